"""Jobs that read files give exact results on a real cluster, with default settings."""

import json
import sqlite3
import uuid
from collections import Counter
from contextlib import closing

import pytest

from daemons import as_options
from projects import write
from topologies import Running
from waiting import until

PRELUDE = """
import json, os, signal
from pathlib import Path

from squall import Bolt, Grouping, Topology
from squall.connectors import FileSpout, JsonLinesBolt, SqlBolt
from squall.state import StatefulBolt

class Parse(Bolt):
    outputs = ["word"]

    def process(self, tup):
        self.emit([json.loads(tup.values.line)["word"]])

class Count(StatefulBolt):
    outputs = ["word", "count"]

    def update(self, state, tup):
        state["count"] = state.get("count", 0) + 1

    def report(self, state, tup):
        self.emit([tup.values.word, state["count"]])

class Kill(Bolt):
    '''Kills its worker the first time that it sees each line that says so.'''

    def process(self, tup):
        if "kill" in tup.values.line:
            mark = Path(self.storm_conf["test.folder"], f"killed-{tup.values.id}")
            if not mark.exists():
                mark.touch()
                os.kill(os.getppid(), signal.SIGKILL)

class Job(Topology):
    lines = FileSpout.spec()
"""
COUNT = [
    "parse = Parse.spec(inputs=[lines])",
    "count = Count.spec(inputs={parse: Grouping.fields('word')}, par=2)",
    "out = JsonLinesBolt.spec(inputs=[count])",
]
COPY = ["out = JsonLinesBolt.spec(inputs=[lines])"]
KILL = "kill = Kill.spec(inputs=[lines])"


class Job:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.running = cluster, folder, None
        self.log = folder / "in.log"

    def add(self, lines):
        with self.log.open("a") as file:
            file.writelines(f"{each}\n" for each in lines)

    def submit(self, *specs, conf=()):
        name, code = f"t{uuid.uuid4().hex[:8]}", PRELUDE + "".join(f"    {e}\n" for e in specs)
        conf = dict(conf) | {"file.path": str(self.log), "test.folder": str(self.folder)}
        conf |= {"jsonl.folder": str(self.folder / "out"), "jsonl.roll.secs": 0.2}
        path = write(self.folder / "job", {"topology.py": code}) / "topology.py"
        result = self.cluster.squall("submit", path, "--name", name, *as_options(conf))
        assert result.returncode == 0, result.stdout + result.stderr
        self.running = Running(self.cluster, name, self.folder)

    def written(self, at_least=0):
        """The rows of the finished files, once there are that many."""

        def read():
            files = (self.folder / "out").glob("[!_.]*.jsonl")
            lines = [line for each in files for line in each.read_text().splitlines()]
            return len(lines) >= at_least and [lines]

        return list(map(json.loads, until(read, 60)[0]))

    def dead_letters(self, count):
        """Once there are that many."""

        def read():
            result = self.cluster.squall("dead-letters", self.running.name, "--json")
            assert result.returncode == 0, result.stdout + result.stderr
            letters = list(map(json.loads, result.stdout.splitlines()))
            return len(letters) >= count and letters

        return until(read, 60)

    def finish(self, rows):
        """All that it has written after a drain, which follows that many rows."""
        self.written(rows)
        self.running.drain()
        return self.written()

    @property
    def kills(self):
        return len(list(self.folder.glob("killed-*")))


@pytest.fixture
def job(cluster, tmp_path):
    made = Job(cluster, tmp_path)
    yield made
    if made.running:
        print(made.running.log()[-20_000:])
        if cluster.summary(made.running.name):
            made.running.kill(0)


def records(count, kills=()):
    """In turn, the words 0 to 6."""
    return [json.dumps({"word": n % 7, "kill" if n in kills else "n": n}) for n in range(count)]


def has_counted(rows, count):
    """Each word's running count has had each value once."""
    expected = [(n % 7, n // 7 + 1) for n in range(count)]
    return sorted((row["word"], row["count"]) for row in rows) == sorted(expected)


def test_3002_lines_are_counted_through_a_kill(job):
    lines = records(3002, kills=[2500])
    job.add(lines[:1000])
    job.submit(*COUNT, KILL)
    job.written(1000)
    job.add(lines[1000:])
    assert has_counted(job.finish(3002), 3002) and job.kills == 1


def test_40005_lines_are_copied_through_four_kills(job):
    lines = records(40_005, kills=[8000, 17_000, 26_000, 35_000])
    job.submit(*COPY, KILL)
    for start in range(0, len(lines), 10_000):  # so that there are commits between the kills
        job.written(start // 2)
        job.add(lines[start : start + 10_000])
    rows = job.finish(len(lines))
    assert Counter(row["line"] for row in rows) == Counter(lines) and job.kills == 4


def test_100_lines_are_counted_while_a_sibling_sink_refuses_one(job):
    lines, path = records(100), job.folder / "lines.sqlite"
    job.add(lines)
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"CREATE TABLE lines (line text CHECK (line != '{lines[40]}'))")
        sink = (
            f"SqlBolt.spec(inputs=[lines], url='sqlite:///{path}', table='lines', columns=['line'])"
        )
        job.submit(*COUNT, f"rows = {sink}")
        (letter,) = job.dead_letters(1)
        assert (letter["component"], letter["values"][0]) == ("rows", lines.pop(40))
        assert has_counted(job.finish(100), 100)
        assert sorted(line for (line,) in database.execute("SELECT * FROM lines")) == sorted(lines)


def test_30_malformed_lines_of_3000_are_set_aside(job):
    lines = [each[:-1] if n % 100 == 50 else each for n, each in enumerate(records(3000))]
    job.add(lines)
    job.submit("parse = Parse.spec(inputs=[lines])", "out = JsonLinesBolt.spec(inputs=[parse])")
    assert sorted(each["values"][0] for each in job.dead_letters(30)) == sorted(lines[50::100])
    words = Counter(row["word"] for row in job.finish(2970))
    assert words == Counter(n % 7 for n in range(3000) if n % 100 != 50)


def test_lines_that_are_too_long_are_set_aside(job):
    job.add(["a", "x" * 2_500_000, "b", "y" * 25_000_000, "c"])
    job.submit(*COPY, conf={"topology.max.tuple.bytes": 1_000_000})
    letters = job.dead_letters(2)
    assert sorted(each["values"][0] for each in letters) == ["x" * 2_500_000, "y" * 1024]
    assert sorted(row["line"] for row in job.finish(3)) == ["a", "b", "c"]
