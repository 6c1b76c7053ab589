"""What the suite asks of Nimbus, and what it may therefore expect to find running."""

import json
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from faults.testbed import DAEMONS, HOSTS, JVM_MARK, THRIFT_PORT
from faults.versions import idle_version, java_classes
from squall.cluster.host.java.jvm import QUICK_START
from squall.stream.errors import SquallError
from squall.thrift.client import open_nimbus
from squall.thrift.idl import storm
from squall.ui.client import Nimbus
from topologies import upload, zipped

_CALL_MILLIS = 12_000


@dataclass
class Job:
    """A topology of the suite's, and what it should now be running."""

    name: str
    build: Callable  # takes a number and a source of randomness, and returns a `Version`
    worker_counts: tuple[int, ...] = ()  # to rebalance among
    resizable: tuple[str, ...] = ()  # the components whose task counts a rebalance may change
    is_checkpointed: bool = False
    version: int = 0
    workers: int = 0


class Orders:
    def __init__(self, jobs, patience):
        """Each update and rebalance goes to all of `jobs`."""
        self.killed = set()  # names
        self.risen = set()
        self.victim = None  # the name of a topology that has yet to be killed
        self.undone = 0  # updates
        self._changing = jobs
        self._submitted = {}  # jobs by name
        self._versions = {}  # by number
        self._patience = patience

    @property
    def alive(self):
        return self._submitted.keys() - self.killed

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

    def _deliver(self, job, random, method, *rest):
        number = len(self._versions) + 1
        version = self._versions[number] = job.build(number, random)
        scripts = {f"resources/{name}": text for name, text in version.files.items()}
        archive = zipped(scripts | java_classes())
        conf = version.conf | {
            "test.version": number,
            "topology.worker.childopts": " ".join([*QUICK_START, f"{JVM_MARK}{number}"]),
            "topology.workers": version.workers,
            "topology.sleep.spout.wait.strategy.time.ms": 50,
        }

        def call(nimbus):
            code = upload(nimbus, archive)
            with suppress(storm.AlreadyAliveException):
                getattr(nimbus, method)(job.name, code, json.dumps(conf), version.topology, *rest)

        self._insist(call)
        job.version, job.workers = number, version.workers
        self._submitted[job.name] = job

    def submit(self, random):
        for job in self._changing:
            self._deliver(job, random, "submitTopology")

    def update(self, random):
        for job in self._changing:
            self._deliver(job, random, "updateTopology", random.choice([0, 3]))

    def rebalance(self, random):
        for job in self._changing:
            self._rebalance(job, random)

    def _rebalance(self, job, random):
        """It changes a task count, the number of workers, or both."""
        workers = random.choice([job.workers, *job.worker_counts])
        resizes = workers == job.workers or random.random() < 0.5
        tasks = {random.choice(job.resizable): random.randint(1, 3)} if resizes else {}
        options = storm.RebalanceOptions(random.choice([0, 3]), workers)

        def call(nimbus):
            if self._look_at(job, nimbus).status == "REBALANCING":
                raise SquallError("an earlier change is under way")
            nimbus.rebalanceTasks(job.name, options, tasks)  # which clears the rollback reason

        self._insist(call)
        job.workers = workers

    def submit_victim(self):
        job = Job(f"victim{len(self._versions)}", idle_version)
        self._deliver(job, None, "submitTopology")
        self.victim = job.name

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

    def _look_at(self, job, nimbus):
        """An update that meets a crash goes back to the old version, and must say so."""
        state = Nimbus(nimbus).topology(job.name)
        if state.rollback_reason:
            version = json.loads(nimbus.getTopologyConf(state.id))["test.version"]
            self.undone += version != job.version
            job.version, job.workers = version, state.workers_wanted
        return state

    def _compare(self, nimbus, census):
        killed = set(self.killed)
        cluster = nimbus.getClusterInfo()
        self.risen |= {t.name for t in cluster.topologies if t.status != "KILLED"} & killed
        if len(cluster.nimbuses) + len(cluster.supervisors) != len(DAEMONS) * len(HOSTS):
            return f"{len(cluster.nimbuses)} Nimbuses and {len(cluster.supervisors)} supervisors"
        statuses = {each.name: each.status for each in cluster.topologies}
        if statuses != dict.fromkeys(self._submitted.keys() - killed, "ACTIVE"):
            return f"the topologies are {statuses}"
        expected = Counter()
        for summary in cluster.topologies:
            job = self._submitted[summary.name]
            self._look_at(job, nimbus)
            if summary.num_workers != job.workers:
                return f"{job.name} has {summary.num_workers} of {job.workers} workers"
            children = self._versions[job.version].children
            executors = nimbus.getTopologyInfo(summary.id).executors
            with_jvm = set()
            for each in executors:
                if each.component_id in children:
                    expected["child", each.host, children[each.component_id]] += 1
                else:
                    with_jvm.add((each.host, each.port))
            for host, port in {(each.host, each.port) for each in executors}:
                expected["worker", host, str(port)] += 1
                expected["JVM", host, str(job.version)] += (host, port) in with_jvm
                expected["storage", host, ""] += job.is_checkpointed
        running = Counter(each[:3] for each in census())
        if running != +expected:
            return f"missing {list(expected - running)}, orphans {list(running - expected)}"
        return None
