"""Spouts that treat `activate` in their own way, without a setting."""

import sys

from topologies import bolt, spout

# Emits 0 to 9 in turn. Its argument says what it does with `activate`.
SPOUT = """
import json, os, sys, time

def read():
    return json.loads("".join(iter(lambda: sys.stdin.readline() or sys.exit(), "end\\n")))

def send(**message):
    print(json.dumps(message), "end", sep="\\n", flush=True)

manner, values = sys.argv[1], []
read()
send(pid=os.getpid())
if manner == "cannot start":
    time.sleep(0.1)
    sys.exit("no database")
if manner in ("dies", "ignores"):
    values = list(range(10))
while True:
    command = read()["command"]
    if command.endswith("activate") and manner == "dies":
        sys.exit(f"what is {command}?")
    if command.endswith("activate") and manner == "ignores":
        continue
    if command == "activate":
        time.sleep(3 if manner == "is slow" else 0)
        values = list(range(10))
    if command == "next" and values:
        send(command="emit", id=values[0], tuple=[values.pop(0)], need_task_ids=False)
    send(command="sync")
"""


def start(submit, manner):
    files = {"spout.py": f"#!{sys.executable}{SPOUT}"}
    return submit(files=files, spout=spout(("./spout.py", manner)), sink=bolt())


def test_spouts_that_ignore_activate_need_it_or_are_slow_over_it(submit):
    topologies = {manner: start(submit, manner) for manner in ("ignores", "needs", "is slow")}
    for manner, topology in topologies.items():
        assert topology.notes("sink", "got", 10) == list(range(10))
        assert topology.errors("spout") == []
        topology.drain()
        assert ("sends no sync for `activate`" in topology.log()) == (manner == "ignores")


def test_a_spout_that_dies_of_activate_runs_without_and_survives_a_restart(cluster, submit):
    topology = start(submit, "dies")
    assert topology.notes("sink", "got", 10) == list(range(10))
    assert "what is activate?" in topology.error("spout", "which its next process will not get")
    result = cluster.squall("restart", topology.name)
    assert result.returncode == 0, result.stderr
    assert topology.notes("sink", "got", 20) == [*range(10), *range(10)]


def test_a_death_before_it_has_read_activate_is_not_blamed_on_that(submit):
    topology = start(submit, "cannot start")
    assert "no database" in topology.error("spout", "Restarting it in 0.4 s")
    assert "`activate`" not in topology.log()
