"""The guard on state, dead letters and jobs that end, through the commands of a real cluster."""

import json
import signal
from ast import literal_eval
from collections import Counter
from contextlib import closing
from urllib.request import urlopen

import pytest

from daemons import Daemon, squall
from projects import write
from squall.cluster.host.state_location import Address, StateLocation
from squall.state.checkpoints.stored import StoredState
from waiting import until

TOPOLOGY = """
    from pathlib import Path

    from squall import Bolt, Grouping, Spout, Topology
    from squall.state import StatefulBolt

    class Numbers(Spout):
        outputs = ["number", "third", "fifth"]

        def initialize(self, conf, context):
            self.end = conf["end"]

        def restore(self, positions):
            self.next = positions.get("next", 0)

        def snapshot(self):
            return {{"next": self.next}}

        def next_tuple(self):
            if self.next < self.end + len(list(Path({folder!r}).glob("more-*"))):
                self.emit([self.next, self.next % 3, self.next % 5])
                self.next += 1

    class Count(StatefulBolt):
        def initialize(self, conf, context):
            self.bad, self.fixed = conf.get("bad", []), Path({folder!r}, "fixed")

        def update(self, state, tup):
            if tup.values.number in self.bad and not self.fixed.exists():
                raise ValueError("cannot reach postgresql://me:" + "hunter" * 2 + "@db/orders")
            state["n"] = state.get("n", 0) + 1

    class Idle(Spout):
        outputs = Numbers.outputs

        def next_tuple(self):
            pass

    class Plain(Bolt):
        def process(self, tup):
            pass

    class Counting(Topology):
        {spout} = {spout_class}.spec()
        {bolt} = {bolt_class}.spec(inputs={{{spout}: Grouping.fields({key!r})}})
"""


class Project:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.name = cluster, folder, folder.name
        self.write()

    def write(self, **changes):
        usual = {"spout": "numbers", "bolt": "count", "key": "third", "folder": str(self.folder)}
        classes = {"spout_class": "Numbers", "bolt_class": "Count"}
        write(self.folder / "code", {"topology.py": TOPOLOGY.format(**usual | classes | changes)})

    def words(self, command, end, *more):
        return command, self.folder / "code/topology.py", "-n", self.name, "-c", f"end={end}", *more

    def send(self, *arguments):
        return self.cluster.squall(*self.words(*arguments))

    def ok(self, *arguments):
        result = self.send(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def refused(self, *arguments):
        result = self.send(*arguments)
        assert result.returncode == 1 and "Submitted" not in result.stdout
        assert "did not start" not in result.stderr  # Nimbus has refused, and not a worker
        return result.stderr

    def letters(self, *arguments):
        return self.cluster.squall("dead-letters", self.name, *arguments)

    def counts(self, component="count"):
        location = StateLocation(str(self.cluster.folder / "state/state"), True)
        with closing(StoredState(location, Address(None, self.name))) as stored:
            entries = stored.entries(component) if component in stored.components else ()
            return {literal_eval(key)[0]: value["n"] for key, value in entries}

    def counts_up_to(self, end, component="count", start=0, keys=3):
        until(lambda: self.counts(component) == Counter(n % keys for n in range(start, end)))

    def kill(self):
        self.cluster.squall("kill", self.name, "-w", "5")
        until(lambda: not self.cluster.summary(self.name))


@pytest.fixture
def project(cluster, tmp_path):
    made = Project(cluster, tmp_path)
    yield made
    made.kill()


def test_an_update_that_renames_is_refused_or_keeps_the_count(project):
    assert "Guarantee: exactly once." in project.ok("submit", 1000)
    project.counts_up_to(1000)
    project.write(spout="source")
    assert "--rename-state numbers=NEW" in project.refused("update", 1001)
    project.write(spout="source", bolt="tally")
    assert "--drop-state count" in project.refused("update", 1001, "--rename-state=numbers=source")
    project.ok("update", 1001, "--rename-state=numbers=source", "--rename-state=count=tally")
    project.counts_up_to(1001, "tally")
    shown = project.cluster.squall("state", "show", project.name).stdout.splitlines()[2:]
    assert [each.split()[:2] for each in shown] == [["source", "1"], ["tally", "3"]]
    assert project.cluster.squall("state", "show", project.name, "source").stdout == "next 1001\n"
    # The running bolt's rows now get its present name, and so another file.
    assert project.cluster.squall("state", "clear", project.name, "-y").returncode == 0
    (project.folder / "more-1").touch()
    project.counts_up_to(1002, "tally")
    assert project.cluster.squall("state", "clear", project.name, "source", "-y").returncode == 0
    (project.folder / "more-2").touch()
    twice = Counter(n % 3 for n in [*range(1002), *range(1003)])
    until(lambda: project.counts("tally") == twice)


def test_an_update_that_regroups_is_refused_and_a_drop_happens_once(project):
    project.ok("submit", 30)
    project.counts_up_to(30)
    project.write(key="fifth")
    assert "now grouped by ['fifth']" in project.refused("update", 40)
    project.ok("update", 40, "--drop-state", "count")
    project.counts_up_to(40, start=30, keys=5)
    assert project.cluster.squall("restart", project.name, "-c", "end=50").returncode == 0
    project.counts_up_to(50, start=30, keys=5)
    project.ok("update", 60)
    project.counts_up_to(60, start=30, keys=5)

    project.write(spout_class="Idle", bolt_class="Plain")
    assert "add --drop-state count --drop-state numbers" in project.refused("update", 0)
    said = project.ok("update", 0, "--drop-state=count", "--drop-state=numbers")
    assert "Guarantee: at least once." in said and project.counts() == {}


def test_a_live_namespace_is_not_taken_and_a_clear_is_not_undone(project):
    project.ok("submit", 30)
    same = "-n", "second", "-c", f"topology.state.namespace={project.name}"
    assert f"{project.name} keeps its state in" in project.refused("submit", 30, *same)
    project.counts_up_to(30)
    project.kill()
    project.write(bolt="tally")
    assert "--rename-state count=NEW" in project.refused("submit", 40)
    assert project.cluster.squall("state", "clear", project.name, "count", "-y").returncode == 0
    project.write()
    assert "set nothing aside" in project.ok("submit", 40, "--until-done")
    project.counts_up_to(40, start=30)
    assert not project.cluster.summary(project.name)


def test_dead_letters_are_listed_replayed_and_cleared(project):
    project.ok("submit", 30, "-c", "bad=[4, 11, 20]")
    until(lambda: "3 dead letter(s)" in project.cluster.squall("list").stdout)
    exported = project.letters("--json").stdout
    ids = {each["values"][0]: each["id"] for each in map(json.loads, exported.splitlines())}
    assert ids.keys() == {4, 11, 20}
    address = f"http://127.0.0.1:{project.cluster.conf['ui.port']}/api/v1/topology/summary"
    with urlopen(address) as reply:
        (own,) = [each for each in json.load(reply)["topologies"] if each["name"] == project.name]
    assert (own["guarantee"], own["checkpoints"]["deadLetters"]) == ("exactly once", 3)
    listed, full = project.letters().stdout, project.letters("--full", "--id", ids[11]).stdout
    assert "[20,2,0]" in listed and "ValueError: cannot reach" in listed
    assert "in update" in full and "[11,2,1]" in full and "[20," not in full
    assert "hunterhunter" not in exported + listed + full
    assert "no such dead letter: 99" in project.letters("--id", 99, "--clear", "-y").stderr
    assert project.letters("--id", ids[4], "--clear", "-y").returncode == 0

    (project.folder / "fixed").touch()
    project.write(bolt="tally")
    project.ok("update", 30, "--rename-state", "count=tally")
    until(lambda: project.counts("tally"))
    assert "2 letter(s) will be replayed now" in project.letters("-m", "tally", "--replay").stdout
    until(lambda: project.counts("tally") == {0: 10, 1: 9, 2: 10})
    assert "has no dead letters" in project.letters().stdout


def test_a_job_gives_its_result_through_the_restart_of_every_process(own_cluster, tmp_path):
    project, first = Project(own_cluster, tmp_path), own_cluster.start("dev")
    words = project.words("submit", 10**9, "--until-done", "-c", "bad=[4]")
    client = Daemon([*words, "-c", f"nimbus.thrift.port={own_cluster.port}"], tmp_path / "log")
    try:
        until(lambda: project.letters("--json").stdout)
        assert client.process.poll() is None
        client.process.send_signal(signal.SIGSTOP)
        project.send("update", 0)  # the new workers have nothing left to read
        until(lambda: not own_cluster.summary(project.name))
        first.stop(signal.SIGKILL)
        client.process.send_signal(signal.SIGCONT)
        own_cluster.start("dev")
        assert client.process.wait(60) == 1
    finally:
        client.process.kill()
    assert "has finished, but set 1 tuple(s) aside" in client.output


def test_a_run_saves_its_dead_letters(tmp_path):
    words = Project(None, tmp_path).words("run", 30, "--until-done", "-c", "bad=[7]")
    result = squall(*words, cwd=tmp_path)
    (saved,) = tmp_path.glob("*.jsonl")
    assert json.loads(saved.read_text())["values"] == [7, 1, 2]
    assert f"Saved 1 dead letter(s) to {saved}" in result.stdout
    assert result.returncode == 1 and "set 1 tuple(s) aside" in result.stderr
