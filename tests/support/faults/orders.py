"""What the suite asks of Nimbus, and what it may therefore expect to find running."""

import json
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

from faults.testbed import DAEMONS, HOSTS, THRIFT_PORT
from squall.stream.errors import SquallError
from squall.thrift.client import open_nimbus
from squall.thrift.idl import storm
from squall.ui.client import Nimbus
from topologies import bolt, spout, to_thrift, upload, zipped

RATE = 100  # numbers a second
TASKS = 2  # of each component
_LIBRARIES = "pystorm", "squall"
_SOURCE = Path(__file__).with_name("components.py").read_text()
_CALL_MILLIS = 12_000


def _script(component, library):
    return f"import {library} as library\n{_SOURCE}\n{component.title()}().run()\n"


class Orders:
    def __init__(self, notes, patience):
        self.began_at = time.time()
        self.killed = set()  # names
        self.risen = set()
        self.victim = None  # the name of a topology that has yet to be killed
        self.workers = 3
        self.undone = 0  # updates
        self._version = None
        self._numbers = count(1)
        self._notes = notes
        self._patience = patience

    def _insist(self, call):
        """A call that failed may still have been carried out, so each is safe to repeat."""
        deadline = time.monotonic() + self._patience
        for attempt in count():
            seed = HOSTS[attempt % len(HOSTS)], THRIFT_PORT
            try:
                with open_nimbus([seed], _CALL_MILLIS) as nimbus:
                    return call(nimbus)
            except SquallError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.2)

    def _deliver(self, send, parts, libraries, conf):
        scripts = {
            f"resources/{part.code[1]}": _script(name, library)
            for (name, part), library in zip(parts.items(), libraries, strict=True)
        }
        conf = json.dumps(conf | {"topology.sleep.spout.wait.strategy.time.ms": 50})

        def call(nimbus):
            with suppress(storm.AlreadyAliveException):
                send(nimbus, upload(nimbus, zipped(scripts)), conf, to_thrift(parts))

        self._insist(call)

    def _deliver_main(self, send, random):
        """Each version has its own scripts' names, and its own mix of the two dialects."""
        version = next(self._numbers)

        def part(make, name, *inputs, fields):
            command = sys.executable, f"{name}-{version}.py"
            return make(command, *inputs, streams={"default": fields}, par=TASKS)

        parts = {
            "numbers": part(spout, "numbers", fields=["number", "attempt"]),
            "split": part(bolt, "split", {"numbers": "shuffle"}, fields=["number", "attempt", "h"]),
            "sink": part(bolt, "sink", {"split": ["number", "h"]}, fields=[]),
        }
        parts["sink"].conf = {"topology.tick.tuple.freq.secs": 0.25}
        conf = {
            "test.folder": str(self._notes),
            "test.began.at": self.began_at,
            "test.rate": RATE,
            "test.version": version,
            "topology.workers": 3,
            "topology.message.timeout.secs": 3600,  # so that a tree that Squall forgets is lost
            "topology.max.spout.pending": 300,
        }
        self._deliver(send, parts, random.choices(_LIBRARIES, k=len(parts)), conf)
        self.workers, self._version = 3, version

    def submit(self, random):
        self._deliver_main(lambda nimbus, *rest: nimbus.submitTopology("main", *rest), random)

    def update(self, random):
        wait = random.choice([0, 3])
        self._deliver_main(lambda nimbus, *rest: nimbus.updateTopology("main", *rest, wait), random)

    def rebalance(self, random):
        workers = random.choice([each for each in (2, 3, 4, 5) if each != self.workers])
        options = storm.RebalanceOptions(random.choice([0, 3]), workers)

        def call(nimbus):
            if self._look_at_main(nimbus).status == "REBALANCING":
                raise SquallError("an earlier change is under way")
            nimbus.rebalance("main", options)  # which clears the rollback reason

        self._insist(call)
        self.workers = workers

    def submit_victim(self):
        name = f"victim{next(self._numbers)}"
        parts = {"idle": spout((sys.executable, f"{name}.py"))}
        self._deliver(
            lambda nimbus, *rest: nimbus.submitTopology(name, *rest), parts, ["pystorm"], {}
        )
        self.victim = name

    def kill(self, name, wait):
        def call(nimbus):
            with suppress(storm.NotAliveException):
                nimbus.killTopologyWithOpts(name, storm.KillOptions(wait))

        self._insist(call)
        self.killed.add(name)

    def leader(self):
        with suppress(SquallError), open_nimbus([(h, THRIFT_PORT) for h in HOSTS], 2000) as nimbus:
            return nimbus.getLeader().host
        return None

    def what_is_amiss(self, census):
        """None if the cluster is whole, and runs just what it has been told to."""
        try:
            with open_nimbus([(each, THRIFT_PORT) for each in HOSTS], _CALL_MILLIS) as nimbus:
                return self._compare(nimbus, census)
        except SquallError as error:
            return str(error)

    def _look_at_main(self, nimbus):
        """An update that meets a crash goes back to the old version, and must say so."""
        state = Nimbus(nimbus).topology("main")
        if state.rollback_reason:
            version = json.loads(nimbus.getTopologyConf(state.id))["test.version"]
            self.undone += version != self._version
            self._version, self.workers = version, state.workers_wanted
        return state

    def _compare(self, nimbus, census):
        killed = set(self.killed)
        cluster = nimbus.getClusterInfo()
        self.risen |= {t.name for t in cluster.topologies if t.status != "KILLED"} & killed
        if len(cluster.nimbuses) + len(cluster.supervisors) != len(DAEMONS) * len(HOSTS):
            return f"{len(cluster.nimbuses)} Nimbuses and {len(cluster.supervisors)} supervisors"
        statuses = {each.name: each.status for each in cluster.topologies}
        if statuses != dict.fromkeys({"main", self.victim} - killed - {None}, "ACTIVE"):
            return f"the topologies are {statuses}"
        expected = Counter()
        for summary in cluster.topologies:
            script, workers = f"{summary.name}.py", 1
            if summary.name == "main":
                self._look_at_main(nimbus)
                script, workers = f"{{}}-{self._version}.py", self.workers
            if summary.num_workers != workers:
                return f"{summary.name} has {summary.num_workers} of {workers} workers"
            for each in nimbus.getTopologyInfo(summary.id).executors:
                expected["worker", each.host, str(each.port)] = 1
                expected["child", each.host, script.format(each.component_id)] += 1
        running = Counter(each[:3] for each in census())
        if running != expected:
            return f"missing {list(expected - running)}, orphans {list(running - expected)}"
        return None
