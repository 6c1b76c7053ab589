"""Data files that several tasks share, through crashes, new task counts and changes to files."""

import csv
import gzip
import io
import json
import random
from itertools import pairwise

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from records_read import UNTIL_DONE
from squall import Grouping, Topology
from squall.connectors import FileSpout
from squall.connectors.files.ranges import input as range_input
from squall.connectors.files.ranges import position, readers, stripe
from squall.state import WindowBolt
from squall.testing import LocalCluster

NOTES = ["plain", 'a "b"\nc,d', "\n\n", '"', "x" * 700]
RECORDS = [{"n": str(n), "note": random.Random(n).choice(NOTES)} for n in range(300)]
SLOW = {"topology.checkpoint.interval.secs": 10}


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    for module in position, readers, stripe, range_input:
        monkeypatch.setattr(module, "RANGE_BYTES", 500)


def content(name, records=RECORDS):
    if name.endswith(".gz"):
        return gzip.compress(content(name[:-3], records))
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(records), file := io.BytesIO(), row_group_size=7)
        return file.getvalue()
    if name.endswith(".jsonl"):
        return "\n".join(map(json.dumps, records)).encode()
    writer = csv.DictWriter(text := io.StringIO(), ["n", "note"])
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode("utf-16" if "wide" in name else "utf-8")


def in_order(records):
    return sorted(records, key=lambda each: int(each["n"]))


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "wide.csv", "a.csv.gz", "a.parquet"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_each_record_counts_once_through_crashes_and_new_task_counts(
    reading, tmp_path, name, is_remote
):
    folder = f"memory:/{tmp_path}" if is_remote else str(tmp_path)
    with fsspec.open(f"{folder}/{name}", "wb") as file:
        file.write(content(name))
    for par in 3, 2, 4:
        cluster = reading.start(SLOW | UNTIL_DONE, path=folder, format="auto", par=par).cluster
        for _ in range(2):
            cluster.next_tuple("read", 2)
            cluster.advance(10)
            cluster.next_tuple("read")
            cluster.restart("read")
    assert 0 < len(reading.records) < len(RECORDS)
    reading.start(UNTIL_DONE, path=folder, format="auto", par=2).read()
    assert in_order(reading.records) == RECORDS
    assert reading.is_finished and not reading.letters()


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_every_task_reads_a_part_of_one_file(reading, tmp_path, name):
    (tmp_path / name).write_bytes(content(name))
    reading.start(UNTIL_DONE | SLOW, path=str(tmp_path / name), format="auto", par=3)
    reading.cluster.next_tuple("read")
    splits = [each for spout in reading.cluster.instances("read") for each in spout.splits()]
    assert len({each.name for each in splits}) == len({each.position for each in splits}) == 3
    assert 0 < sum(each.lag for each in splits) <= len(content(name))


def test_line_numbers_are_right_in_every_stripe(reading, tmp_path):
    lines = ["bad" if n % 37 == 0 else json.dumps({"n": n}) for n in range(1, 500)]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    reading.start(UNTIL_DONE, path=f"{tmp_path}/*.jsonl", format="json", par=3).read()
    assert sorted(each[1] for each in reading.letters()) == list(range(37, 500, 37))


@pytest.mark.parametrize("conf", [UNTIL_DONE, {}])
def test_windows_wait_for_the_slowest_stripe_and_close_before_the_end(tmp_path, conf):
    class Job(Topology):
        read = FileSpout.spec(
            path=str(tmp_path), format="csv", fields=["t"], types={"t": "int"}, par=3
        )
        count = WindowBolt.spec(
            inputs={read: Grouping.GLOBAL}, time_field="t", secs=100, lag_secs=0
        )

    def write():
        (tmp_path / "a.csv").write_text("t,x\n" + "".join(f"{t},x\n" for t in range(3000)))

    if conf:
        write()
    with LocalCluster(Job, conf) as cluster:
        if not conf:
            write()
        closed = []
        for turn in range(45):
            if cluster._checkpoints.has_input_ended:
                break
            for run in cluster._runs_of("read")[: 3 if turn % 3 == 0 else 2]:
                run.ask(1)
            cluster.advance(1)
            closed.append(len(cluster.emitted("count")))
        assert len(set(closed)) > 5 and closed[-1] >= 29
        assert not cluster.dead_letters("count")


@pytest.mark.parametrize("par", [1, 3])
def test_a_file_that_is_being_written_is_read_as_it_grows(reading, tmp_path, par):
    data, path = b"A title of a kind\r\n\r\n" + content("a.csv", RECORDS[:40]), tmp_path / "a.csv"
    reading.start(path=f"{tmp_path}/*.csv", format="auto", par=par)
    cuts = [0, 3, 19, 24, 30, *range(31, len(data), 611), len(data)]
    for start, end in pairwise(cuts):
        append(path, data[start:end])
        reading.read(2)
    reading.read()
    assert in_order(reading.records) == RECORDS[:40]
    assert not reading.letters() and not reading.errors()


def test_a_file_that_grows_while_it_is_open_is_read_to_its_new_end(reading, tmp_path):
    lines = [f"{n},{'x' * 90}\n".encode() for n in range(20)]
    append(path := tmp_path / "a.csv", b"n,note\n" + b"".join(lines[:15]))
    reading.start(path=str(path), format="csv", fields=["n"]).cluster.next_tuple("read")
    append(path, b"".join(lines[15:]))
    reading.read()
    assert reading.records == list(map(str, range(20)))


def test_a_damaged_row_group_is_reported_by_whichever_task_has_it(reading, tmp_path):
    data = bytearray(content("a.parquet"))
    start = pq.read_metadata(io.BytesIO(data)).row_group(1).column(0).dictionary_page_offset
    data[start : start + 20] = bytes(20)
    (tmp_path / "a.parquet").write_bytes(data)
    reading.start(UNTIL_DONE, path=str(tmp_path), format="auto", par=2).read()
    assert (
        len(reading.records) == len([n for n in range(300) if n // 7 % 2 == 0])
        and "Cannot read" in reading.reasons()[0]
    )


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet"])
def test_a_file_that_is_being_copied_in_is_no_error(reading, tmp_path, name):
    reading.start(path=str(tmp_path), format="auto", par=2)
    append(tmp_path / name, content(name)[:400])
    reading.read(2)
    append(tmp_path / name, content(name)[400:])
    reading.read()
    assert in_order(reading.records) == RECORDS and not reading.errors()


def test_a_last_line_without_a_line_end_waits_and_is_read_once(reading, tmp_path):
    append(path := tmp_path / "a.csv", b"a,b\n1,2\n3,4")
    options = {"path": str(path), "format": "csv", "fields": ["b"]}
    assert reading.start(**options).read(2) == ["2"]
    assert reading.read(5) == ["4"]
    append(path, b"\r\n5,6")
    assert reading.start(**options).read(7) == ["6"]
    append(path, b"7\n8,9\n")
    assert reading.read() == ["9"]
    assert reading.letters() == [("5,67", 4, str(path))]


@pytest.mark.parametrize("par", [1, 3])
def test_a_renamed_file_goes_on_and_a_rewritten_one_starts_over(reading, tmp_path, par):
    options = {"path": str(tmp_path), "format": "auto", "par": par}
    (path := tmp_path / "a.csv").write_bytes(content("a.csv", RECORDS[:20]))
    (tmp_path / "_unfinished.csv").write_bytes(content("a.csv"))
    reading.start(**options).read()
    reading.stop()
    path.write_bytes(content("a.csv", RECORDS[:40]))
    path.rename(tmp_path / "b.csv")
    path.write_bytes(content("a.csv", RECORDS[40:60]))
    reading.start(**options).read()
    path.write_bytes(content("a.csv", RECORDS[60:90]))
    reading.read()
    path.unlink()
    (tmp_path / "c.csv").write_bytes(content("a.csv", RECORDS[90:99]))
    reading.read()
    assert in_order(reading.records) == RECORDS[:99] and not reading.errors()


def test_a_job_reads_what_was_there_at_its_start_and_the_next_one_the_rest(reading, tmp_path):
    options = {"path": str(tmp_path), "format": "auto", "par": 2}
    (tmp_path / "a.csv").write_bytes(content("a.csv", RECORDS[:20]))
    reading.start(UNTIL_DONE, **options).cluster.advance(1)
    (tmp_path / "a.csv").write_bytes(content("a.csv", RECORDS[:40]))
    (tmp_path / "b.csv").write_bytes(content("a.csv", RECORDS[40:50]))
    reading.cluster.restart("read")
    assert in_order(reading.read()) == RECORDS[:20] and reading.is_finished
    assert in_order(reading.start(UNTIL_DONE, **options).read()) == RECORDS[20:50]


@pytest.mark.parametrize("change", [lambda p: p.unlink(), lambda p: p.write_text("x,y\n" * 9999)])
def test_a_job_whose_file_goes_away_does_not_succeed(reading, tmp_path, change):
    (path := tmp_path / "a.csv").write_bytes(content("a.csv"))
    reading.start(UNTIL_DONE, path=str(tmp_path), format="auto").cluster.next_tuple("read")
    change(path)
    records = reading.read()
    assert records == RECORDS[: len(records)] and reading.is_finished
    assert len(reading.letters()) == 1 and "a.csv" in reading.errors()[0]


@pytest.mark.parametrize("call", ["glob", "cat_file"])
@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet"])
def test_a_job_waits_for_a_store_that_is_away(reading, tmp_path, monkeypatch, call, name):
    system = fsspec.filesystem("memory")
    system.pipe_file(f"{tmp_path}/{name}", content(name))
    works, calls = getattr(type(system), call), []

    def fails(*arguments, **keywords):
        calls.append(call)
        if len(calls) in (1, 2, 5, 7, 8):
            raise ConnectionResetError("it is away")
        return works(*arguments, **keywords)

    monkeypatch.setattr(type(system), call, fails)
    reading.start(UNTIL_DONE, path=f"memory:/{tmp_path}/*", format="auto").read(20)
    assert reading.records == RECORDS and reading.is_finished
    assert not reading.letters() and "it is away" in reading.errors()[0]
