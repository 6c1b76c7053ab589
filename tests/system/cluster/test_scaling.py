"""Changing a task count in place, and autoscaling, on real workers."""

import json
import os
import socket
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from daemons import as_options
from probes import Bolt, Numbers, Relay, UntrackedSpout
from projects import write
from topologies import bolt, jar, spout, to_thrift, upload
from waiting import until
from web import Web

TWO_WORKERS = {"topology.workers": 2, "topology.message.timeout.secs": 3600}
OFTEN = {"topology.autoscale.interval.secs": 1}


def resize(topology, count):
    return topology.cluster.squall("rebalance", topology.name, "--tasks", count)


def starts(topology, component):
    return len(topology.notes(component, "start"))


def on_each_path(*quick):
    """The paths that are not named are heavy."""
    paths = [
        pytest.param(each, marks=() if each in quick else pytest.mark.heavy)
        for each in ("native", "wire", "squall")
    ]
    return pytest.mark.parametrize("path", paths, indirect=True)


@pytest.fixture
def path(request, submit):
    submit.library = "squall" if request.param == "squall" else "pystorm"
    submit.is_native = request.param != "wire"


@on_each_path("native", "squall")
def test_only_the_resized_component_restarts(submit, path):
    topology = submit(
        TWO_WORKERS,
        spout=spout(Numbers),
        relay=bolt(Relay, {"spout": ["value"]}, par=2),
        sink=bolt(inputs={"relay": "shuffle"}, par=2),
    )
    for count in "relay=3", "relay=1", "spout=2":
        topology.keeps_flowing()
        assert (result := resize(topology, count)).returncode == 0, result.stderr
    topology.keeps_flowing()
    topology.lost_nothing()

    assert [starts(topology, each) for each in ("spout", "relay", "sink")] == [1 + 2, 2 + 3 + 1, 2]
    got = Counter(topology.notes("sink", "got"))
    assert (topology.failed(), max(got.values())) == ([], 1)
    until(lambda: topology.total("relay", "acked") == topology.total("spout", "acked") == len(got))


class SlowToStart(Bolt):
    def __init__(self):
        Path(os.environ["WAITING"]).touch()
        while not Path(os.environ["GATE"]).exists():
            time.sleep(0.01)
        super().__init__()

    def setup(self):
        self.note("relays", list(self.context["task->component"].values()).count("relay"))


@on_each_path("squall")
def test_a_task_that_is_still_starting_runs_on_after_the_change(submit, path, tmp_path):
    waiting, gate = tmp_path / "waiting", tmp_path / "gate"
    files = {"topology.environment": {"WAITING": str(waiting), "GATE": str(gate)}}
    topology = submit(
        files,
        spout=spout(Numbers),
        relay=bolt(Relay),
        sink=bolt(SlowToStart, {"relay": "shuffle"}),
    )
    until(waiting.exists)
    with ThreadPoolExecutor() as pool:
        words = "rebalance", topology.name, "--tasks", "relay=2", "-w", 0
        result = pool.submit(topology.cluster.squall, *words)
        until(lambda: topology.by_task("relay", "start").keys() >= {4, 5})
        gate.touch()
    assert result.result().returncode == 0, result.result().stderr
    topology.keeps_flowing()
    assert starts(topology, "sink") == 1
    # pystorm keeps the handshake that it was started with.
    assert topology.notes("sink", "relays") == [2 if submit.library == "squall" else 1]


class HoldsUntilTold(Bolt):
    auto_ack = False

    def setup(self):
        self.held = []

    def process(self, tup):
        super().process(tup)
        self.held.append(tup)

    def process_tick(self, tup):
        while self.held and self.is_open("ack"):
            self.ack(self.held.pop())


@on_each_path("wire")
def test_trees_that_a_later_bolt_holds_neither_delay_the_change_nor_fail(submit, path):
    ticks = {"topology.tick.tuple.freq.secs": 0.1}
    topology = submit(
        TWO_WORKERS | {"test.count": 20},
        spout=spout(),
        relay=bolt(Relay, par=2),
        sink=bolt(HoldsUntilTold, {"relay": "shuffle"}, par=2, conf=ticks),
    )
    topology.notes("sink", "got", 20)
    assert resize(topology, "relay=3").returncode == 0
    topology.open("ack")
    assert (sorted(topology.acked(20)), topology.failed()) == (list(range(20)), [])


class Waits(Bolt):
    def process(self, tup):
        self.note("waiting")
        self.wait_for("go")
        self.emit(list(tup.values))


@on_each_path()
def test_tuples_that_outlast_the_wait_go_to_the_new_tasks_by_their_keys(submit, path):
    topology = submit(
        TWO_WORKERS | {"test.values": [*range(30), *range(30)]},
        spout=spout(UntrackedSpout),
        waits=bolt(Waits),
        sink=bolt(inputs={"waits": ["value"]}, par=2),
    )
    topology.notes("waits", "waiting", 1)
    assert not topology.cluster.squall(
        "rebalance", topology.name, "--tasks", "sink=3", "-w", 0
    ).returncode
    topology.open("go")
    topology.notes("sink", "got", 60)
    shares = list(topology.by_task("sink", "got").values())
    assert len(shares) == 3 and starts(topology, "waits") == 1
    assert sorted(n for each in shares for n in Counter(each).values()) == [2] * 30


class Picks(Bolt):
    def process(self, tup):
        owners = self.context["task->component"]
        tasks = [int(task) for task in owners if owners[task] == "sink"]
        self.emit(list(tup.values), direct_task=tasks[tup.values[0] // 100 % len(tasks)])


class AtMostTwo(Bolt):
    def setup(self):
        if list(self.context["task->component"].values()).count("sink") > 2:
            raise ValueError("too many tasks")


@pytest.mark.heavy
def test_a_sender_that_picks_tasks_restarts_too_and_a_failed_change_is_undone(submit):
    topology = submit(
        TWO_WORKERS,
        spout=spout(Numbers),
        picks=bolt(Picks),
        sink=bolt(AtMostTwo, {"picks": "direct"}),
    )
    topology.keeps_flowing()
    assert resize(topology, "sink=2").returncode == 0
    topology.keeps_flowing()
    assert len(topology.by_task("sink", "got")) == 3 and starts(topology, "picks") == 2
    refused = resize(topology, "sink=3")
    assert "is as it was" in refused.stderr and "too many tasks" in refused.stderr
    topology.keeps_flowing()
    topology.lost_nothing()
    assert (starts(topology, "spout"), len(topology.places()), topology.failed()) == (1, 4, [])
    until(lambda: topology.total("picks", "acked") == len(topology.notes("sink", "got")))


@pytest.mark.heavy
def test_acks_go_on_while_an_update_is_built_and_if_that_fails(cluster, submit):
    parts = {"spout": spout(Numbers), "sink": bolt()}
    topology = submit(**parts)
    topology.keeps_flowing()
    conf = {"test.folder": str(topology.folder), "topology.python.requirements": "requirements.txt"}
    with socket.create_server(("127.0.0.1", 0)) as index, cluster.own_client() as nimbus:
        url = f"http://127.0.0.1:{index.getsockname()[1]}/slow-1.0-py3-none-any.whl"
        code = upload(nimbus, jar(parts, {"requirements.txt": f"slow @ {url}"}))
        nimbus.updateTopology(topology.name, code, json.dumps(conf), to_thrift(parts), None)
        index.settimeout(60)
        with index.accept()[0] as download:
            topology.keeps_flowing()
            assert nimbus.getChangeStatus(topology.name).changing
            download.recv(10_000)
            download.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
        index.close()
        reason = until(lambda: nimbus.getChangeStatus(topology.name).rollback_reason, 60)
    assert "could not be built" in reason and "slow" in reason
    assert (starts(topology, "spout"), topology.notes("spout", "deactivate")) == (1, [])


class Slow(Bolt):
    def process(self, tup):
        time.sleep(0.02)
        super().process(tup)


def test_without_a_maximum_advice_is_only_shown(cluster, submit):
    topology = submit(OFTEN, spout=spout(Numbers), sink=bolt(Slow))
    web = Web(cluster)
    advice = until(lambda: web.api(f"topology/{topology.id}/scaling")["bolts"][0]["advice"], 60)
    assert (advice["boltId"], advice["fromTasks"]) == ("sink", 1) and advice["toTasks"] > 1
    shown = json.loads(cluster.squall("scaling", topology.name, "--json").stdout)
    assert (shown["bolts"][0]["autoscaled"], shown["decisions"]) == (False, [])
    assert starts(topology, "sink") == 1
    assert "is not alive" in cluster.squall("scaling", "unknown").stderr
    assert "is not alive" in web.get("/api/v1/topology/unknown/scaling").json()["errorMessage"]


@on_each_path()
def test_a_bolt_that_holds_its_spout_back_gets_tasks_up_to_its_maximum(cluster, submit, path):
    sink = bolt(Slow, conf={"topology.autoscale.max.tasks": 3})
    topology = submit(TWO_WORKERS | OFTEN, spout=spout(Numbers), sink=sink)
    until(lambda: "sink: stay at 3 (limit)" in cluster.squall("scaling", topology.name).stdout, 90)
    topology.lost_nothing()
    assert (starts(topology, "spout"), topology.failed()) == (1, [])
    assert max(Counter(topology.notes("sink", "got")).values()) == 1


@pytest.mark.heavy
def test_a_bolt_gets_only_the_tasks_that_its_host_has_room_for(cluster, submit):
    [host] = json.loads(cluster.squall("hosts", "--json").stdout)
    part = {"topology.component.resources.offheap.memory.mb": 0.4 * host["capacity"]["memory.mb"]}
    sink = bolt(Slow, conf={"topology.autoscale.max.tasks": 8, **part})
    topology = submit(OFTEN, spout=spout(Numbers), sink=sink)
    until(lambda: "stay at 2 (full host)" in cluster.squall("scaling", topology.name).stdout, 90)
    assert "MB of memory" in cluster.squall("scaling", topology.name).stdout
    assert starts(topology, "sink") == 1 + 2


@contextmanager
def submitted(cluster, folder, source):
    name = f"t{uuid.uuid4().hex[:8]}"
    write(folder / "job", {"job.py": f"FOLDER = {str(folder)!r}\n{source}"})
    result = cluster.squall(
        "submit", folder / "job/job.py", "--name", name, *as_options(cluster.conf)
    )
    assert result.returncode == 0, result.stderr
    try:
        yield name
    finally:
        cluster.squall("kill", "-w", 0, name)


def written(folder):
    paths = folder.glob("out/*.jsonl")
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


FLOW = """
from squall.flow import Files, Flow

flow = Flow(tasks=2, config={"topology.workers": 2})
words = flow.read(Files(f"{FOLDER}/in.txt"), name="lines").key_by(lambda line: line)
words.count(name="count").write(Files(f"{FOLDER}/out", roll_secs=0.2))
"""


def test_a_flows_state_follows_its_keys_while_its_source_runs_on(cluster, tmp_path):
    def add_words():
        with (tmp_path / "in.txt").open("a") as file:
            file.writelines(f"w{n % 50}\n" for n in range(500))

    add_words()
    with submitted(cluster, tmp_path, FLOW) as name:
        for rounds, tasks in enumerate([3, 1], start=2):
            until(lambda rounds=rounds: len(written(tmp_path)) >= 500 * (rounds - 1), 60)
            result = cluster.squall("rebalance", name, "--tasks", f"count={tasks}")
            assert result.returncode == 0, result.stderr
            add_words()
        until(lambda: len(written(tmp_path)) >= 1500, 60)
        assert sorted(written(tmp_path)) == sorted(
            [f"w{k}", n + 1] for k in range(50) for n in range(30)
        )
        assert cluster.squall("logs", name, "lines", "-g", "Started `").stdout.count("as pid") == 2


SLEEPER = """
import json, time
from pathlib import Path

from squall import Grouping, Spout, Topology
from squall.connectors import JsonLinesBolt
from squall.state import StatefulBolt

class Clock(Spout):
    outputs = ["n", "key"]
    reported_at = 0

    def restore(self, positions):
        self.next = positions.get("next", 0)

    def snapshot(self):
        return {"next": self.next}

    def next_tuple(self):
        since, before, rate = json.loads(Path(FOLDER, "rate").read_text())
        due = before + int((time.time() - since) * rate)
        if time.time() - self.reported_at > 0.2:
            self.reported_at = time.time()
            self.report_metric("backlog", due - self.next)
        if self.next < due:
            self.emit([self.next, self.next % 500])
            self.next += 1

class Sleeper(StatefulBolt):
    outputs = ["n", "key", "count"]
    config = {"topology.autoscale.max.tasks": 10, "topology.autoscale.down.delay.secs": 6}

    def update(self, state, tup):
        time.sleep(0.02)
        state["count"] = state.get("count", 0) + 1

    def report(self, state, tup):
        self.emit([*tup.values, state["count"]])

class Job(Topology):
    config = {"topology.autoscale.interval.secs": 2}
    clock = Clock.spec()
    sleeper = Sleeper.spec(inputs={clock: Grouping.fields("key")})
    out = JsonLinesBolt.spec(inputs=[sleeper], folder=f"{FOLDER}/out", roll_secs=0.5)
"""


class Arrivals:
    def __init__(self, folder):
        self._file, self._phase = folder / "rate", (time.time(), 0, 0)
        self.set_rate(0)

    @property
    def total(self):
        since, before, rate = self._phase
        return before + int((time.time() - since) * rate)

    def set_rate(self, rate):
        """A few extra records make sure that the spout has read none beyond the new total."""
        self._phase = time.time(), self.total + self._phase[2], rate
        self._file.with_suffix(".new").write_text(json.dumps(self._phase))
        self._file.with_suffix(".new").replace(self._file)


@pytest.mark.heavy
@pytest.mark.timeout(300)
def test_a_sleeping_bolt_follows_a_tenfold_rise_and_fall_with_exact_counts(cluster, tmp_path):
    arrivals, web = Arrivals(tmp_path), Web(cluster)
    with submitted(cluster, tmp_path, SLEEPER) as name:

        def tasks():
            return {e["boltId"]: e["tasks"] for e in web.api(f"topology/{name}/scaling")["bolts"]}

        arrivals.set_rate(20)  # one task takes 50 a second
        until(lambda: len(written(tmp_path)) >= 60, 60)
        assert tasks() == {"sleeper": 1, "out": 1}
        arrivals.set_rate(200)
        until(
            lambda: tasks()["sleeper"] >= 5 and arrivals.total - len(written(tmp_path)) < 400, 120
        )
        arrivals.set_rate(20)
        until(lambda: tasks()["sleeper"] == 1, 120)
        arrivals.set_rate(0)
        until(lambda: len(written(tmp_path)) >= arrivals.total, 60)

        rows = sorted((each["n"], each["key"], each["count"]) for each in written(tmp_path))
        assert rows == [(n, n % 500, n // 500 + 1) for n in range(arrivals.total)]
        decisions = json.loads(cluster.squall("scaling", name, "--json").stdout)["decisions"]
        print(shown := cluster.squall("scaling", name).stdout)
        assert (decisions[0]["fromTasks"], decisions[0]["cause"]) == (1, "backlog")
        steps = [
            each["toTasks"] > each["fromTasks"]
            for each in decisions
            if each["toTasks"] != each["fromTasks"]
        ]
        assert steps == sorted(steps, reverse=True) and max(Counter(steps).values()) <= 3
        assert "1 to 10" in shown and "sleeper: go from 1 to" in shown
        assert cluster.squall("logs", name, "clock", "-g", "Started `").stdout.count("as pid") == 1
