"""A flow from CSV to Parquet on real processes, and data files in a mock of S3."""

import csv
import gzip
import io
import os
import re
import signal

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import servers
from projects import write
from records_read import UNTIL_DONE, Reading
from waiting import until

pytestmark = pytest.mark.heavy

FLOW = """
    from squall.flow import Files, Flow

    flow = Flow()
    rows = flow.read(Files("{folder}/in", types={{"n": int, "day": "%d.%m.%Y"}}))
    rows.write(Files("{folder}/out", "parquet", roll_secs=0.2))
"""
ROWS = 200_000


@pytest.mark.timeout(300)
def test_each_row_of_a_shared_file_is_written_once(own_cluster, tmp_path):
    cluster, out = own_cluster, tmp_path / "out"
    (tmp_path / "in").mkdir()
    with (tmp_path / "in/a.csv").open("w", newline="") as file:
        csv.writer(file).writerow(["n", "note", "day"])
        csv.writer(file).writerows([n, f'"{n}"\n,', "" if n else "1.3.2025"] for n in range(ROWS))
    write(tmp_path / "job", {"job.py": FLOW.format(folder=tmp_path)})
    cluster.start("dev")
    interval = "topology.checkpoint.interval.secs=0.02"
    result = cluster.squall("submit", tmp_path / "job/job.py", "-c", interval)
    assert result.returncode == 0, result.stdout + result.stderr

    def written():
        return sum(pq.read_metadata(each).num_rows for each in out.glob("*.parquet"))

    until(lambda: any(out.glob("_*")), 90)
    pids = re.findall(r"Started worker \S+ .* pid (\d+)", cluster.daemons[0].output)
    os.kill(int(pids[-1]), signal.SIGKILL)
    until(lambda: written() >= ROWS, 180)
    assert cluster.squall("kill", "job", "-w", 60).returncode == 0
    until(lambda: not cluster.summary("job"), 60)
    rows = [row for each in out.iterdir() for row in pq.read_table(each).to_pylist()]
    assert sorted((e["n"], e["note"]) for e in rows) == [(n, f'"{n}"\n,') for n in range(ROWS)]
    assert [str(each["day"]) for each in rows if each["day"]] == ["2025-03-01"]


def test_objects_are_read_as_they_appear_and_only_once(tmp_path, ports):
    pq.write_table(pa.table({"n": ["2"]}), parquet := io.BytesIO())
    with servers.s3(tmp_path, ports.reserve()) as storage:
        s3, reading = fsspec.filesystem("s3", **storage), Reading(tmp_path)
        options = {"path": "s3://data/in", "format": "auto", "fields": ["n"], "storage": storage}
        s3.mkdir("data")
        s3.pipe({"data/in/a.csv.gz": gzip.compress(b"n,x\n1,\n"), "data/in/_SUCCESS": b"no"})
        assert reading.start(**options).read() == ["1"]
        s3.pipe("data/in/day=1/b.parquet", parquet.getvalue())
        assert reading.read() == ["2"]
        s3.pipe("data/in/a.csv.gz", gzip.compress(b"n,x\n3,\n"))
        assert reading.start(UNTIL_DONE, **options).read() == ["3"]
        assert reading.is_finished and not reading.errors()
        reading.stop()
