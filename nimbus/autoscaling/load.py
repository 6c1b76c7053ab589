"""Measures a topology's load, one interval after another, from its workers' reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from squall.cluster.protocol.messages import Report
from squall.cluster.store.records import RELEASE, Deployment, Slot, Status
from squall.nimbus.stats.meter import Rates, Reading, rates_between, summarize
from squall.nimbus.stats.topology import tasks_by_component
from squall.stream.topology import Component, Input

_BACKLOG_METRICS = "backlog", "kafka.lag"  # the records that wait at a spout task's source
_MOST_UNCOUNTED = 0.2  # of an interval


@dataclass(frozen=True)
class SpoutLoad:
    rate: float  # records a second
    blocked: float = 0.0  # the share of the time for which a full queue held it back
    backlog: float | None = None  # None if it does not report one
    growth: float = 0.0  # of the backlog, a second


@dataclass(frozen=True)
class BoltLoad:
    busy: list[float]  # the share of the time for which each task was working
    inputs: dict[Input, float] = field(default_factory=dict)  # tuples a second
    # Summed over its tasks: the share of the time on a CPU, and waiting for one.
    running: float = 0.0
    waiting: float = 0.0

    @property
    def rate(self) -> float:
        return sum(self.inputs.values())

    @property
    def capacity(self) -> float:
        """The tuples a second that its tasks would take if all worked all of the time."""
        return self.rate * len(self.busy) / sum(self.busy) if any(self.busy) else 0.0


@dataclass(frozen=True)
class Load:
    spouts: dict[str, SpoutLoad]
    bolts: dict[str, BoltLoad]


class Sampler:
    """Gives a `Load` only for an interval in which every task ran, under one assignment."""

    def __init__(self) -> None:
        self._latest: dict[Slot, Reading] = {}
        self._first: dict[Slot, Reading] = {}  # of the present interval
        self._began_at = 0.0

    def record(self, report: Report, now: float) -> None:
        self._latest[report.slot] = Reading(report, now)

    def is_due(self, interval: float, now: float) -> bool:
        """An interval lasts until long calls have ended, or it would miss most of their tuples."""
        reports = (each.report for slot, each in self._latest.items() if slot in self._first)
        longest = max(
            (secs for each in reports for secs in each.uncounted_secs.values()), default=0
        )
        return not self._first or now - self._began_at >= max(interval, longest / _MOST_UNCOUNTED)

    def forget(self) -> None:
        self._latest, self._first = {}, {}

    def take(self, deployment: Deployment, now: float) -> Load | None:
        """End the interval, and begin the next."""
        first, last = self._first, self._running(deployment)
        self._first, self._began_at = last, now
        if not last or first.keys() != last.keys():
            return None
        spans = [(first[slot], last[slot]) for slot in last]
        if not all(_is_unbroken(before, after) for before, after in spans):
            return None
        rates = {task: each for span in spans for task, each in rates_between(*span).items()}
        if any(("restarts", "", "") in each for each in rates.values()):
            return None
        tasks = tasks_by_component(deployment.program)
        span_of = {task: span for span in spans for task in span[1].report.counters}
        if not all(task in rates for own in tasks.values() for task in own):
            return None
        load = Load({}, {})
        for each in deployment.program.topology.components:
            own = {task: (rates[task], *span_of[task]) for task in tasks[each.id]}
            if own and each.role == "spout":
                load.spouts[each.id] = _spout_load(own)
            elif own:
                load.bolts[each.id] = _bolt_load(each, own)
        return load

    def _running(self, deployment: Deployment) -> dict[Slot, Reading]:
        """Each worker's latest reading. Empty unless all tasks have started."""
        self._latest = {s: self._latest[s] for s in deployment.slots if s in self._latest}
        reports = [each.report for each in self._latest.values()]
        ready = sum(len(e.ready) for e in reports if e.epoch == deployment.assignment.epoch)
        tasks = sum(len(each.tasks) for each in deployment.program.executors)
        return dict(self._latest) if ready == tasks else {}


def is_steady(deployment: Deployment) -> bool:
    """Whether its spouts are meant to be running, and a change could be made in place."""
    is_running = deployment.status is Status.ACTIVE and not deployment.changing
    return is_running and deployment.release >= RELEASE


def _is_unbroken(before: Reading, after: Reading) -> bool:
    old, new = before.report, after.report
    return (old.started_at, old.epoch) == (new.started_at, new.epoch)


_Spans = Mapping[int, tuple[Rates, Reading, Reading]]  # by task


def _spout_load(tasks: _Spans) -> SpoutLoad:
    summary = summarize([rates for rates, _, _ in tasks.values()])
    backlogs, growth = [], 0.0
    for task, (_, before, after) in tasks.items():
        old, new = _backlog(before.report, task), _backlog(after.report, task)
        if old is not None and new is not None:
            backlogs.append(new)
            growth += (new - old) / (after.at - before.at)
    # A record may lead to any number of emits, but it is acked once.
    rate = summary["acked"] or summary["emitted"]
    return SpoutLoad(rate, summary["blocked_secs"], sum(backlogs) if backlogs else None, growth)


def _backlog(report: Report, task: int) -> float | None:
    metrics = report.metrics.get(task, {})
    found = (metrics[name] for name in _BACKLOG_METRICS if name in metrics)
    return next((each for each in found if 0 <= each < 1e18), None)  # which also refuses NaN


def _bolt_load(bolt: Component, tasks: _Spans) -> BoltLoad:
    rates = [each for each, _, _ in tasks.values()]
    busy, running, waiting = [], 0.0, 0.0
    for task, (own, before, after) in tasks.items():
        seconds = after.at - before.at
        first, last = (each.report.uncounted_secs.get(task, 0.0) for each in (before, after))
        counted = sum(value for key, value in own.items() if key[0] == "execute_secs")
        busy.append(min(1.0, max(0.0, counted + (last - first) / seconds)))
        old, new = (each.report.cpu_secs.get(task, (0.0, 0.0)) for each in (before, after))
        running += max(0.0, new[0] - old[0]) / seconds
        waiting += max(0.0, new[1] - old[1]) / seconds
    inputs = {
        given: sum(each.get(("executed", given.component, given.stream), 0.0) for each in rates)
        for given in bolt.inputs
    }
    return BoltLoad(busy, inputs, running, waiting)
