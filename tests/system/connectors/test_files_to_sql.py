"""Log files through windows to PostgreSQL and JSON Lines, while workers are killed."""

import json
import os
import re
import runpy
import signal
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psycopg
import pytest

from daemons import as_options, squall
from projects import write
from topologies import Running
from waiting import until

EXAMPLE = Path(__file__).parents[3] / "examples/access-log"
BOLTS = Path(__file__).with_name("access_log_bolts.py")
make_log = runpy.run_path(str(EXAMPLE / "make_log.py"))["lines"]
TOPOLOGY = """
    from example import Parse, PerMinute, table
    from squall import Grouping, Topology
    from squall.connectors import FileSpout, JsonLinesBolt, SqlBolt

    class Job(Topology):
        lines = FileSpout.spec(par=2)
        parse = Parse.spec(inputs=[lines])
        per_minute = PerMinute.spec(inputs={parse: Grouping.fields("page")}, par=2)
        minutes = table("minutes", per_minute)
        requests = SqlBolt.spec(inputs=[parse], table="requests")
        archive = JsonLinesBolt.spec(inputs=[lines], roll_bytes=100_000)
"""


def per_minute(lines):
    return Counter((line.split(":")[2], line.split()[6]) for line in lines)


def test_the_example_runs_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    expected = {}
    for line in (EXAMPLE / "sample.log").read_text().splitlines():
        *_, page, _, status, size = line.split()
        totals = expected.setdefault((line.split(":")[2], page), [0, 0, 0])
        totals[:] = totals[0] + 1, totals[1] + (status == "503"), totals[2] + int(size)
    result = squall("run", EXAMPLE / "topology.py", "--until-done")
    assert result.returncode == 0, result.stdout + result.stderr
    assert (result.stdout + result.stderr).count("ALERT 12:02 /checkout") == 1
    with closing(sqlite3.connect(tmp_path / "access-log.sqlite")) as database:

        def rows(table):
            query = f"SELECT strftime('%M', minute), page, requests, errors, bytes FROM {table}"
            return {(minute, page): own for minute, page, *own in database.execute(query)}

        assert rows("minutes") == expected and list(rows("alerts")) == [("02", "/checkout")]


def test_the_example_takes_its_log_and_its_database_from_the_conf(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "own.log").write_text("".join(make_log(30)))
    conf = {"file.path": str(tmp_path / "*.log"), "sql.url": f"sqlite:///{tmp_path}/own.sqlite"}
    result = squall("run", EXAMPLE / "topology.py", "--until-done", *as_options(conf))
    assert result.returncode == 0, result.stdout + result.stderr
    with closing(sqlite3.connect(tmp_path / "own.sqlite")) as database:
        assert database.execute("SELECT sum(requests) FROM minutes").fetchall() == [(30,)]
    assert not (tmp_path / "access-log.sqlite").exists()


@pytest.mark.timeout(360)
def test_counts_are_exact_through_kills_rotations_and_an_outage(own_cluster, database, tmp_path):
    cluster, log, archive = own_cluster, tmp_path / "access.log", tmp_path / "archive"
    write(tmp_path / "job", {"topology.py": TOPOLOGY})
    (tmp_path / "job/example.py").write_text(BOLTS.read_text())
    database.execute(
        "CREATE TABLE requests (time timestamptz, page text, status smallint, bytes integer)"
    )
    conf = {"file.path": str(log), "sql.url": database.url, "jsonl.folder": str(archive)}
    conf |= {"topology.state.url": database.url, "topology.workers": 2, "alert.errors": 5}
    cluster.start("dev")
    result = cluster.squall("submit", tmp_path / "job/topology.py", *as_options(conf))
    assert result.returncode == 0, result.stdout + result.stderr

    def stored():
        return database.execute("SELECT count(*) FROM requests")[0][0]

    def is_archived(line):
        with suppress(FileNotFoundError):  # finished just now
            return any(json.dumps(line[:-1]) in each.read_text() for each in archive.iterdir())

    lines, part = list(make_log(6001)), 2000
    log.write_text(lines[0])
    until(stored, 90)  # a file that is rotated before the first commit would count as history
    for turn, victims in enumerate([1, 2, 0]):
        # The lock keeps a checkpoint's rows from being written until the fault has come.
        with closing(psycopg.connect(database.url)) as connection:
            connection.execute("LOCK requests")
            with log.open("a") as file:
                file.writelines(lines[1 + turn * part :][:part])
            until(partial(is_archived, lines[turn * part + 20]), 90)
            started = re.findall(r"Started worker (\S+) .* pid (\d+)", cluster.daemons[0].output)
            for pid in list(dict(started).values())[:victims]:
                os.kill(int(pid), signal.SIGKILL)
            if not victims:
                database.server.stop()
                database.server.start()
        log.rename(f"{log}.{9 - turn}")
        until(lambda turn=turn: stored() > (turn + 1) * part, 90)
    # Two lines from later on end the last minute.
    last = [lines[0].replace("2025:12:00", f"2025:13:0{minute}") for minute in (0, 1)]
    log.write_text("".join(last))

    def counted():
        query = "SELECT to_char(minute, 'MI'), page, requests FROM minutes WHERE minute < %s"
        rows = database.execute(query, ["2025-03-01 12:30"])
        return {(minute, page): requests for minute, page, requests in rows}

    until(lambda: stored() >= len(lines) + 2 and sum(counted().values()) >= len(lines), 90)
    assert cluster.squall("kill", "job", "-w", 60).returncode == 0
    until(lambda: not cluster.summary("job") and not list(archive.glob("_*")), 60)
    assert counted() == per_minute(lines) and stored() == len(lines) + 2
    written = [json.loads(x) for each in archive.iterdir() for x in each.read_text().splitlines()]
    assert Counter(each["line"] + "\n" for each in written) == Counter(lines + last)


# Twelve tries take 15 seconds, for which a silent task would be killed.
@pytest.mark.parametrize(
    ("secs", "tries"), [(30, 2), pytest.param(10, 12, marks=pytest.mark.heavy)]
)
def test_flux_names_them_and_a_task_outwaits_its_database(cluster, database, tmp_path, secs, tries):
    log = tmp_path / "in.log"
    log.write_text("a\n")
    flux = f"""
        name: flux-{tries}
        config: {{topology.subprocess.timeout.secs: {secs}}}
        spouts:
          - id: lines
            className: squall.connectors.FileSpout
            properties: [{{name: path, value: "{log}"}}]
        bolts:
          - id: rows
            className: squall.connectors.SqlBolt
            properties:
              - {{name: url, value: "{database.url}"}}
              - {{name: table, value: t}}
              - {{name: columns, value: {{text: line}}}}
        streams:
          - {{from: lines, to: rows, grouping: {{type: SHUFFLE}}}}
    """
    database.execute("CREATE TABLE t (text text)")
    result = cluster.squall("submit", write(tmp_path, {"flux.yaml": flux}) / "flux.yaml")
    assert result.returncode == 0, result.stdout + result.stderr
    topology = Running(cluster, f"flux-{tries}", tmp_path)
    try:
        until(lambda: database.execute("TABLE t"), 60)
        database.server.stop()
        with log.open("a") as file:
            file.write("b\n")
        until(lambda: topology.log("rows").count("Waiting for") >= tries)
        database.server.start()
        until(lambda: len(database.execute("TABLE t")) > 1)
        assert database.execute("TABLE t") == [("a",), ("b",)]
        until(lambda: topology.total("lines", "acked") == 2 and topology.errors("rows"))
        assert len(topology.errors("rows")) == 1 and topology.total("lines", "failed") == 0
    finally:
        topology.kill(0)
