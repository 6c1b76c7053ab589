"""Run the same topologies on one system, `squall` or `storm`, and write down what can be seen.

A program of its own, because it must move into a network namespace: Storm listens everywhere.
"""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from streamparse.thrift import storm_thrift as thrift
from streamparse.util import get_nimbus_client
from thriftpy2.thrift import TException

import functions
from harness.daemons import LOOPBACK, Daemons
from harness.isolation import isolate
from harness.systems import SYSTEMS
from harness.topology import connect
from probes import Bolt, Relay, Spout
from squall.thrift.client import open_nimbus
from topologies import Running, Submitter, bolt, spout, to_thrift, upload, zipped
from waiting import until

COUNT = 60
VALUES = ["héllo 🌀", "", "a\nend\nb", 0, -1, 2**63 - 1, 1.5, 1.0, True, None, [1, [2]], {"k": {}}]
IDS = ["text", "", 0, 7, 1.5, True, [1, "a"], {"k": 1}]
# Otherwise Storm samples its counters, and reports them once a minute.
EXACT = {"topology.stats.sample.rate": 1.0, "executor.metrics.frequency.secs": 1}
# Otherwise Storm's idle bolts spin, and starve its daemons on a small machine.
CALM = {"topology.bolt.wait.progressive.level2.count": 0}


class Source(Spout):
    """Also notes the handshake, and each kind of command."""

    def setup(self):
        super().setup()
        self.note("handshake", [self.storm_conf, self.context])
        self.kinds = set()

    def read_command(self):
        command = super().read_command()
        if command["command"] not in self.kinds:
            self.kinds.add(command["command"])
            self.note("command", [command["command"], sorted(command)])
        return command

    def send(self, value):
        tasks = self.emit([value, value % 7], tup_id=value, need_task_ids=True)
        self.note("sent to", sorted(self.context["task->component"][str(each)] for each in tasks))


class Picky(Bolt):
    """Fails every tenth tuple, and notes the handshake and the form of each kind of input."""

    auto_ack = False  # an ack after a fail would end Storm's worker

    def setup(self):
        self.note("handshake", [self.storm_conf, self.context])
        self.kinds = set()

    def read_command(self):
        message = super().read_command()
        if message["stream"] not in self.kinds:
            self.kinds.add(message["stream"])
            shown = {"id": type(message["id"]).__name__}
            shown |= (
                {"task": "a task", "tuple": len(message["tuple"])} if message["task"] > 0 else {}
            )
            self.note("input", message | shown)
        return message

    def process(self, tup):
        if tup.values[0] == 0:
            self.send_message({"command": "error", "msg": "a complaint"})
        (self.ack if tup.values[0] % 10 else self.fail)(tup)

    def process_tick(self, tup):
        self.ack(tup)


class Exclaim(Bolt):
    auto_ack = False

    def process(self, tup):
        if tup.values.args != "fail":
            self.emit([tup.values.args + "!", tup.values.return_info])
        (self.fail if tup.values.args == "fail" else self.ack)(tup)


class Values(Spout):
    def setup(self):
        self.values = iter(
            [[self.storm_conf["test.values"], each] for each in self.storm_conf["test.ids"]]
        )

    def send(self, pair):
        self.send_message(
            {"command": "emit", "tuple": pair[0], "id": pair[1], "need_task_ids": False}
        )


class Whole(Bolt):
    def process(self, tup):
        self.note("got", json.dumps(tup.values))


class System:
    """As much of a cluster as `Submitter` and `functions` need."""

    def __init__(self, ports):
        self.port = ports.nimbus
        self.conf = {"drpc.port": ports.drpc}

    def client(self):
        return closing(get_nimbus_client(host=LOOPBACK, port=self.port, timeout=60_000))

    def call(self, method, *arguments):
        with self.client() as nimbus:
            return getattr(nimbus, method)(*arguments)

    def summary(self, name):
        return next((t for t in self.call("getClusterInfo").topologies if t.name == name), None)


def routing_parts():
    pair = {"default": ["value", "key"]}
    kinds = {"fields": ["key"], "global": []}
    kinds |= {each: each for each in ("all", "shuffle", "none", "local_or_shuffle")}
    return {
        "spout": spout(Source, streams=pair | {"unused": ["x"]}),
        "relay": bolt(Relay, streams=pair, conf={"topology.tasks": 3}, par=2),
        "picky": bolt(Picky, {"relay": "shuffle"}, conf={"topology.tick.tuple.freq.secs": 1}),
        **{name: bolt(inputs={"spout": kind}, par=2) for name, kind in kinds.items()},
    }


def results(routing, values):
    until(lambda: len(routing.acked() + routing.failed()) == COUNT, 120)
    lists = {
        name: until(
            lambda name=name: (
                (
                    sum(map(len, (found := routing.by_task(name, "got")).values()))
                    == COUNT * (2 if name == "all" else 1)
                )
                and found
            )
        )
        for name in ("fields", "global", "all", "shuffle", "none", "local_or_shuffle")
    }
    tasks = routing.notes("spout", "handshake")[0][1]["task->component"]
    lowest = min(int(task) for task in tasks if tasks[task] == "global")
    return {
        "acked": sorted(routing.acked()),
        "failed": sorted(routing.failed()),
        "received": {
            k: sorted(v for own in each.values() for v in own) for k, each in lists.items()
        },
        "tasks for each key": [
            sum(any(value % 7 == key for value in own) for own in lists["fields"].values())
            for key in range(7)
        ],
        "global goes to the lowest task": list(lists["global"]) == [lowest],
        "order": list(lists["all"].values()),
        "sent to": routing.notes("spout", "sent to"),
        "values": values.notes("sink", "got", len(IDS)),
        "ids": sorted(map(json.dumps, values.acked(len(IDS)))),
    }


def conversation(routing):
    routing.notes("picky", "input", 3)  # a tuple, a heartbeat and a tick
    routing.cluster.call("deactivate", routing.name)
    return {
        "commands": dict(routing.notes("spout", "command", 5)),
        "inputs": {each["stream"]: each for each in routing.notes("picky", "input")},
        "handshakes": {name: routing.notes(name, "handshake")[0] for name in ("spout", "picky")},
    }


def total(running, component, metric):
    """Storm leaves out an executor's stats until it reports, and a window until it has a count."""
    try:
        return running.total(component, metric)
    except (AttributeError, KeyError):
        return 0


def counters(routing):
    wanted = {"spout": ["acked", "failed"], "picky": ["executed", "acked", "failed"]}
    for name in wanted:
        until(lambda n=name: total(routing, n, "acked") + total(routing, n, "failed") >= COUNT, 240)
    return {c: {m: total(routing, c, m) for m in metrics} for c, metrics in wanted.items()}


def fields_set(value, path=""):
    """Every field of a reply that has a value, such as `.executors.stats.rate`."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return {each for item in items for each in fields_set(item, path)}
    if not hasattr(value, "thrift_spec"):
        return {path}
    parts = [(name, part) for name, part in vars(value).items() if part is not None]
    return {path, *(each for name, part in parts for each in fields_set(part, f"{path}.{name}"))}


def replies(routing):
    calls = {
        "getLeader": [],
        "getClusterInfo": [],
        "getTopologySummary": [routing.id],
        "getTopologyInfo": [routing.id],
        "getUserTopology": [routing.id],
        "getTopologyPageInfo": [routing.id, ":all-time", False],
        "getComponentPageInfo": [routing.id, "picky", ":all-time", False],
        "getSupervisorPageInfo": [None, LOOPBACK, False],
        "getOwnerResourceSummaries": [None],
        "getTopologyHistory": [""],
    }
    with open_nimbus([(LOOPBACK, routing.cluster.port)]) as nimbus:
        found = {name: getattr(nimbus, name)(*arguments) for name, arguments in calls.items()}
    executors = {}
    for each in found["getTopologyInfo"].executors:
        size = each.executor_info.task_end - each.executor_info.task_start + 1
        executors.setdefault(each.component_id, []).append((each.executor_info.task_start, size))
    return {
        "fields": sorted(f for name, reply in found.items() for f in fields_set(reply, name)),
        "executors": {name: [size for _, size in sorted(own)] for name, own in executors.items()},
        "errors": routing.errors("picky"),
    }


def outcome(action, *arguments):
    try:
        return ["answer", action(*arguments)]
    except TException as error:
        return [type(error).__name__, getattr(error, "msg", None)]


def refusals(system, taken):
    def submit(name, parts):
        with system.client() as nimbus:
            nimbus.submitTopology(name, upload(nimbus, zipped({})), "{}", to_thrift(parts))

    alone = {"spout": spout()}
    return {
        "name in use": outcome(submit, taken, alone),
        "bad name": outcome(submit, "a/b", alone),
        "reserved id": outcome(submit, "bad", {"__s": spout()}),
        "unknown source": outcome(submit, "bad", {"s": spout(), "b": bolt()}),
        "unknown field": outcome(submit, "bad", alone | {"b": bolt(inputs={"spout": ["z"]})}),
        "no spout": outcome(submit, "empty", {}),
        "name allowed": outcome(system.call, "isTopologyNameAllowed", taken),
        "unknown name": outcome(system.call, "killTopology", "absent"),
        "unknown id": outcome(system.call, "getTopologyInfo", "absent"),
        "unknown blob": outcome(system.call, "getBlobMeta", "absent"),
        "unknown component": outcome(
            system.call, "rebalance", taken, thrift.RebalanceOptions(0, None, {"absent": 1})
        ),
    }


def submit_python_project(system, folder):
    """Spouts and bolts on Squall's Python API, by Squall's own command."""
    folder.mkdir()
    (folder / "topology.py").write_text(Path(__file__).with_name("word_count.py").read_text())
    conf = EXACT | CALM | {"nimbus.thrift.port": system.port}
    options = [word for key, value in conf.items() for word in ("-c", f"{key}={value}")]
    subprocess.run(["squall", "submit", *options], cwd=folder, check=True)
    [summary] = system.call("getClusterInfo").topologies
    return Running(system, summary.name, folder)


def python_project(running):
    until(lambda: min(total(running, each, "acked") for each in ("sentences", "count")) >= 30, 240)
    errors = [each.error for own in running.info().errors.values() for each in own]
    return {"failed": total(running, "sentences", "failed"), "errors": errors}


def observe(system, folder):
    project = submit_python_project(system, folder / "project")
    submit = Submitter(system, folder)
    routing = submit(
        EXACT | CALM | {"test.count": COUNT, "mine": [None]}, name="routing", **routing_parts()
    )
    values = submit(
        CALM | {"test.values": VALUES, "test.ids": IDS},
        spout=spout(Values, streams={"default": [f"v{n}" for n in range(len(VALUES))]}),
        sink=bolt(Whole),
    )
    parts = functions.function(code=Exclaim)
    parts["spout"].streams = {"default": ["args", "return_info"]}  # as pystorm needs on Storm
    submit(CALM, **parts)
    return {
        "results": results(routing, values),
        "drpc": {word: outcome(functions.execute, system, "f", word) for word in ("é", "", "fail")},
        "counters": counters(routing),
        "python project": python_project(project),
        "replies": replies(routing),
        "refusals": refusals(system, routing.name),
        "conversation": conversation(routing),
    }


def main(name, folder):
    if not isolate():
        sys.exit("Cannot make a network namespace")
    with Daemons(folder) as daemons:
        ports = SYSTEMS[{"storm": "storm-drpc"}.get(name, name)].start(daemons, 4)
        with connect(daemons, ports.nimbus):
            (folder / "seen.json").write_text(json.dumps(observe(System(ports), folder)))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
