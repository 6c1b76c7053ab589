"""Flows and timers whose functions take long, in real processes."""

import json
import subprocess
import sys
from pathlib import Path

from projects import write

SCRIPT = """
import asyncio, os, time
from pathlib import Path

from squall.flow import Files, Flow

def note(name, n):
    with open(f"{name}.calls", "a") as file:
        print(n, file=file)
    return n

def slow(name):
    return lambda n: time.sleep(0.3) or note(name, n)

async def fetch(n):
    await asyncio.sleep(0.3)
    return note("async", n)

def hang_once(n):
    if not Path("hung").exists():
        Path("hung").touch()
        time.sleep(600)
    return n

flow = Flow(tasks=1)
numbers = flow.read(range(16))
keyed = slow("keyed")
%s
flow.run(conf={"topology.subprocess.timeout.secs": 4})
"""
SLOW = """
flow.read(range(16)).map(slow("source")).write(Files("source"))
numbers.shuffle().map(fetch, concurrency=1).write(Files("async"))
numbers.key_by(lambda n: 0).process(lambda _, n: [keyed(n)]).write(Files("keyed"))
"""


def run(folder, steps):
    write(folder, {"job.py": SCRIPT % steps})
    result = subprocess.run([sys.executable, "job.py"], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def written(folder):
    return [json.loads(e) for path in folder.glob("*.jsonl") for e in path.read_text().splitlines()]


def test_a_batch_of_slow_calls_may_outlast_the_timeout(tmp_path):
    assert "was killed" not in run(tmp_path, SLOW)
    for name in "source", "async", "keyed":
        assert written(tmp_path / name) == list(range(16))
        assert (tmp_path / f"{name}.calls").read_text().split() == list(map(str, range(16)))


def test_one_call_that_hangs_is_still_ended(tmp_path):
    assert "was killed" in run(tmp_path, 'numbers.map(hang_once).write(Files("out"))')
    assert written(tmp_path / "out") == list(range(16))


TIMERS = """
import time

from squall import Grouping, Topology
from squall.connectors import FileSpout
from squall.state import StatefulBolt

class Report(StatefulBolt):
    def update(self, state, tup):
        self.set_key_timer(3600)

    def process_key_timer(self, state, timer):
        time.sleep(0.3)
        with open(%r, "a") as file:
            print(*timer.key, file=file)

class Job(Topology):
    config = {"topology.subprocess.timeout.secs": 4}
    lines = FileSpout.spec(path=%r)
    report = Report.spec(inputs={lines: Grouping.fields("line")}, par=1)
"""


def test_many_timers_may_fire_slowly_with_no_emit(tmp_path):
    calls, source, keys = tmp_path / "calls", tmp_path / "keys", [f"k{n:02}" for n in range(20)]
    source.write_text("".join(f"{each}\n" for each in keys))
    write(tmp_path / "job", {"topology.py": TIMERS % (str(calls), str(source))})
    command = [Path(sys.executable).with_name("squall"), "run", "--until-done"]
    result = subprocess.run(command, cwd=tmp_path / "job", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert sorted(calls.read_text().split()) == keys
