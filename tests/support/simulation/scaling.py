"""A chain of a spout and two bolts under the real autoscaler, a second at a time.

Records flow like a fluid, as fast as the slowest task allows, and the rest wait at the source.
Arrivals and costs are noisy. The autoscaler sees only the reports that a worker would send.
"""

import json
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from records import deployment, slots
from squall.cluster.protocol.messages import Report
from squall.cluster.store.records import Assignment, Placement
from squall.nimbus.autoscaling.autoscaler import Autoscaler
from squall.nimbus.scheduling.scheduler import Host, Scheduler
from squall.nimbus.stats.topology import TopologyStats, tasks_by_component
from squall.nimbus.submission import program_of
from squall.stream.topology import Component, Grouping, Input, Stream, Topology

[SLOT] = slots(1, 1)
AUTOMATIC = {"topology.autoscale.max.tasks": 200}
PAUSE_SECS = 2  # that a change takes
_STREAMS = {"default": Stream(("key",))}
_KEYS = 2000


@dataclass
class Stage:
    cost: float  # the seconds that a tuple takes
    tuples: float = 1.0  # for each record of the spout
    tasks: int = 2
    hot_share: float = 0.0  # of its tuples, that have one key
    shared_limit: float = float("inf")  # the tuples a second that its database takes
    cores: float | None = None  # if it computes, and does not sleep
    conf: dict | None = None
    call_secs: float = 1  # its counters move only this often


class Simulation:
    """`parse` takes a shuffle, and `store` is grouped by key. `arrivals` maps a time to a rate."""

    def __init__(self, seed, arrivals, parse=None, store=None, conf=AUTOMATIC, tells_backlog=False):
        self.random, self.arrivals, self.tells_backlog = (
            random.Random(seed),
            arrivals,
            tells_backlog,
        )
        self.stages = {"parse": parse or Stage(0.01), "store": store or Stage(0.004, tuples=3)}
        self.now, self.backlog, self.rate, self.loads = 0, 0.0, 0.0, {}
        self.autoscaler, self.changes, self.refuses = Autoscaler(), [], None
        self.capacity = None  # of its one host
        self._hashes = [self.random.getrandbits(32) for _ in range(_KEYS)]
        self._counters, self._cpu = defaultdict(Counter), defaultdict(lambda: [0.0, 0.0])
        self._paused_until, self._counted = 0, defaultdict(Counter)
        inputs = {
            "parse": Input("spout"),
            "store": Input("parse", "default", Grouping.FIELDS, ("key",)),
        }
        roles = {"parse": {}, "store": {"topology.checkpoint.role": "state"}}
        bolts = [
            Component(
                *(name, "bolt", ("x",), _STREAMS, (inputs[name],), each.tasks),
                json.dumps(roles[name] | (each.conf or {})),
            )
            for name, each in self.stages.items()
        ]
        topology = Topology((Component("spout", "spout", ("x",), _STREAMS), *bolts))
        self.deployment = deployment()
        self._start(program_of(topology, conf, ""))

    def _start(self, program):
        epoch = self.deployment.assignment.epoch + 1
        assignment = Assignment(epoch, (Placement(SLOT, program.executors),))
        self.deployment = replace(
            self.deployment, program=program, change=None, assignment=assignment
        )
        self.tasks = tasks_by_component(program)
        count = len(self.tasks["store"])
        keys, hot = Counter(each % count for each in self._hashes), self.stages["store"].hot_share
        self.shares = {
            "parse": [1 / len(self.tasks["parse"])] * len(self.tasks["parse"]),
            "store": [(1 - hot) * keys[n] / _KEYS + hot * (n == 0) for n in range(count)],
        }

    @property
    def counts(self):
        return {name: len(self.tasks[name]) for name in self.stages}

    def steps(self, name):
        """The bolt's task counts, one after each change."""
        return [counts[name] for _, counts in self.changes if name in counts]

    def causes(self, name):
        return [each.cause for each in self.deployment.decisions if each.component == name]

    def run(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.backlog += self.arrivals(self.now) * self.random.gauss(1, 0.1)
            if self.deployment.change:
                self._apply_change()
                continue
            self._flow()
            self.autoscaler.record(self._report(), self.now)
            self.deployment = self.autoscaler.step(self.deployment, self.now, self._shortage)
            self._paused_until = self.now + PAUSE_SECS
        return self

    def _shortage(self, program):
        hosts = {SLOT.supervisor: Host(self.capacity)}
        stats = defaultdict(TopologyStats)
        scheduler = Scheduler([self.deployment], {SLOT}, hosts, (), stats)
        return scheduler.shortage_for_resize(self.deployment, program)

    def _apply_change(self):
        self.autoscaler.step(self.deployment, self.now, self._shortage)
        if self.now < self._paused_until:
            return
        if self.refuses:
            self.deployment = replace(self.deployment, change=None, rollback_reason=self.refuses)
            return
        before = self.counts
        self._start(self.deployment.change.program)
        self.changes.append((self.now, dict(self.counts.items() - before.items())))

    def _flow(self):
        costs = {name: e.cost * self.random.gauss(1, 0.05) for name, e in self.stages.items()}
        limits = {
            name: min(1 / (max(self.shares[name]) * costs[name]), self._shared(name, costs[name]))
            / each.tuples
            for name, each in self.stages.items()
        }
        self.rate = min(self.backlog, *limits.values())
        self.backlog -= self.rate
        spout = self._counters[self.tasks["spout"][0]]
        spout["acked", "", "default"] += self.rate
        spout["blocked_secs", "", ""] += 0.9 * (self.backlog > 0)
        for name, source in ("parse", "spout"), ("store", "parse"):
            stage, shares = self.stages[name], self.shares[name]
            tuples = self.rate * stage.tuples
            # When the shared thing is at its limit, each tuple waits for it as long as it must.
            is_limit = self.backlog > 0 and self.rate == limits[name]
            cost = 1 / (max(shares) * tuples) if is_limit else costs[name]
            self.loads[name] = max(shares) * tuples * cost
            for task, share in zip(self.tasks[name], shares, strict=True):
                self._counters[task]["executed", source, "default"] += share * tuples
                self._counters[task]["execute_secs", source, "default"] += share * tuples * cost
                if stage.cores:
                    self._cpu[task][0] += share * tuples * costs[name]
                    self._cpu[task][1] += share * tuples * max(0.0, cost - costs[name])

    def _shared(self, name, cost):
        stage = self.stages[name]
        return min(stage.shared_limit, stage.cores / cost if stage.cores else float("inf"))

    def _report(self):
        tasks = [task for each in self.tasks.values() for task in each]
        uncounted = {}
        for name, own in self.tasks.items():
            call_secs = self.stages[name].call_secs if name in self.stages else 1
            for task in own:
                if self.now % call_secs == 0:
                    self._counted[task] = self._counters[task].copy()
                else:
                    later = self._counters[task] - self._counted[task]
                    uncounted[task] = sum(n for key, n in later.items() if key[0] == "execute_secs")
        return Report(
            topology_id=self.deployment.id,
            epoch=self.deployment.assignment.epoch,
            slot=SLOT,
            started_at=0,
            counters={task: self._counted[task] for task in tasks},
            uncounted_secs=uncounted,
            ready=frozenset(tasks),
            metrics={self.tasks["spout"][0]: {"backlog": self.backlog}}
            if self.tells_backlog
            else {},
            cpu_secs={task: tuple(self._cpu[task]) for task in tasks},
        )
