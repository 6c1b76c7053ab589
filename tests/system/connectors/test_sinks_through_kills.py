"""Lines are copied to PostgreSQL and JSON Lines by real workers, which are killed meanwhile."""

import json
import os
import re
import signal

import pytest

from daemons import as_options
from projects import write
from waiting import until

TOPOLOGY = """
    from squall import Topology
    from squall.connectors import FileSpout, JsonLinesBolt, SqlBolt

    class Job(Topology):
        lines = FileSpout.spec()
        table = SqlBolt.spec(inputs=[lines], par=2, table="t", columns={"n": "line"})
        files = JsonLinesBolt.spec(inputs=[lines], par=2)
"""
PART = 10_000


@pytest.mark.heavy
@pytest.mark.timeout(240)
def test_each_line_is_written_once_and_a_drain_finishes_the_files(own_cluster, database, tmp_path):
    cluster, log, out = own_cluster, tmp_path / "in.log", tmp_path / "out"
    write(tmp_path / "job", {"topology.py": TOPOLOGY})
    database.execute("CREATE TABLE t (n integer)")
    conf = {"file.path": str(log), "sql.url": database.url, "jsonl.folder": str(out)}
    log.touch()
    cluster.start("dev")
    result = cluster.squall("submit", tmp_path / "job/topology.py", *as_options(conf))
    assert result.returncode == 0, result.stdout + result.stderr

    def stored():
        return sorted(n for (n,) in database.execute("SELECT n FROM t"))

    for start in range(0, 3 * PART, PART):
        with log.open("a") as file:
            file.writelines(f"{n}\n" for n in range(start, start + PART))
        until(lambda start=start: len(stored()) > start, 60)
        if start < 2 * PART:
            pids = re.findall(r"Started worker \S+ .* pid (\d+)", cluster.daemons[0].output)
            os.kill(int(pids[-1]), signal.SIGKILL)
    until(lambda: len(stored()) >= 3 * PART, 60)
    assert cluster.squall("kill", "job", "-w", 60).returncode == 0
    until(lambda: not cluster.summary("job"), 30)
    assert {each.suffix for each in out.iterdir()} == {".jsonl"}
    lines = [line for each in out.iterdir() for line in each.read_text().splitlines()]
    assert sorted(int(json.loads(each)["line"]) for each in lines) == list(range(3 * PART))
    assert stored() == list(range(3 * PART))
