"""A cluster of supervisors and topologies that only `reconcile` sees, with no process."""

import json
from collections import Counter, defaultdict

from records import deployment, program
from squall.cluster.protocol.messages import Report
from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.store.records import RELEASE, Drain, Slot
from squall.nimbus import lifecycle
from squall.nimbus.reconcile import Observed, Save, Short, reconcile
from squall.nimbus.scheduling.scheduler import Host
from squall.nimbus.stats.topology import TopologyStats
from squall.stream.layout import lay_out
from squall.stream.topology import Component, Grouping, Input, Stream, Topology

CPU, MEMORY, GPU = "cpu.pcore.percent", "memory.mb", "gpu.count"


def chain(workers=1, grouping=Grouping.SHUFFLE, **parts):
    """Each part is its executors and what each asks for. It listens to the part before it."""
    names = list(parts)
    components = [
        Component(
            name,
            "bolt" if index else "spout",
            ("run",),
            {"default": Stream(("n",))},
            parallelism=parts[name][0],
            inputs=(Input(names[index - 1], grouping=grouping),) if index else (),
            json_conf=json.dumps({"topology.component.resources.map": parts[name][1]}),
        )
        for index, name in enumerate(names)
    ]
    sizes = {name: size for name, (size, _) in parts.items()}
    topology = Topology(tuple(components))
    return program(
        topology=topology,
        json_conf=json.dumps({"topology.workers": workers}),
        executors=lay_out(sizes, sizes),
        workers_wanted=workers,
    )


class Planned:
    """Each supervisor has its host's name for its id."""

    def __init__(self):
        self.hosts, self.slots, self.drains, self.lost = {}, {}, {}, set()
        self.topologies, self.shortages = {}, {}
        self.stats = defaultdict(TopologyStats)

    def add_host(self, name, capacity=None, slots=4, release=RELEASE):
        self.hosts[name] = Host(capacity, release)
        self.slots[name] = [Slot(name, name, 6700 + n) for n in range(slots)]
        return self

    def drain(self, name, wait_secs=None):
        self.drains[name] = Drain(name, wait_secs)

    def submit(self, name, wanted, **fields):
        at = len(self.topologies)
        self.topologies[name] = deployment(id=name, program=wanted, submitted_at=at, **fields)
        return self.settle()[name]

    def change(self, name, wanted, how=lifecycle.change):
        self.topologies[name] = how(self.topologies[name], wanted, None, 0)

    def step(self):
        """One pass. Return whether it changed a record."""
        offered = {slot for name in self.slots.keys() - self.lost for slot in self.slots[name]}
        seen = Observed(
            *(offered, lambda slot: slot.supervisor in self.lost, self.stats, {}),
            *(ClusterSettings(), 0),
            hosts=self.hosts,
            drains=self.drains,
        )
        actions = reconcile(self.topologies.values(), seen)
        saved = {each.deployment.id: each.deployment for each in actions if isinstance(each, Save)}
        self.topologies |= saved
        self.shortages = {e.deployment.id: e.text for e in actions if isinstance(e, Short)}
        return bool(saved)

    def report(self, name, **fields):
        own = self.topologies[name]
        for each in own.assignment.workers:
            tasks = frozenset(task for executor in each.executors for task in executor.tasks)
            facts = {"epoch": own.assignment.epoch, "slot": each.slot, "ready": tasks, **fields}
            self.stats[name].record(Report(topology_id=name, started_at=0, **facts), 0)

    def settle(self):
        """Pass after pass, with workers that start and drain at once, until nothing changes."""
        for _ in range(20):
            for name, each in self.topologies.items():
                self.report(name, drained={} if each.draining else None)
            if not self.step():
                return self.topologies
        raise AssertionError("the assignments do not settle")

    def homes(self, name):
        return {e: w.slot for w in self.topologies[name].assignment.workers for e in w.executors}

    def workers_by_host(self, name):
        return Counter(slot.host for slot in self.topologies[name].slots)

    def contents(self, name):
        """Each worker as the names of its executors' components, such as `aab`."""
        workers = self.topologies[name].assignment.workers
        return sorted("".join(e.component for e in each.executors) for each in workers)
