"""What a topology's workers have reported: exact counters, errors, and whether it has drained.

A report holds a worker's counters since it started. Nimbus adds the growth since that worker's
previous report to each task's totals, so a lost or repeated report changes nothing, and totals
survive restarts. The count for a time window is the total minus a snapshot from the window's start.
All of this is in memory only.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from itertools import cycle
from math import inf

from squall.checkpoints.messages import Progress
from squall.checkpoints.plan import Declaration
from squall.cluster.protocol.messages import ERRORS_KEPT, ComponentError, Report
from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.store.records import Assignment, Deployment, Outcome, Program, Slot
from squall.nimbus.stats.history import STEP_SECS, History
from squall.nimbus.stats.meter import Meter, Rates, Summary, of_topology, summarize
from squall.nimbus.stats.taps import TapLeases
from squall.stream.counters import Counters, Key, growth, new_counters
from squall.stream.topology import Component

ALL_TIME = ":all-time"
WINDOWS = {"600": 600.0, "10800": 10_800.0, "86400": 86_400.0, ALL_TIME: inf}
_SNAPSHOTS = 20  # so a window is exact to a twentieth of its length
_CAPACITY_SECS = 600.0
_SILENT_SECS = 2 * STEP_SECS
_STREAMLESS = frozenset({"acked_within", "blocked_secs", "restarts"})


class _TaskCounters:
    """A task's totals, and periodic snapshots of them for each window."""

    def __init__(self) -> None:
        self.totals = new_counters()
        self._watched_since = inf
        self._inherited_busy = 0.0
        self._snapshots: dict[float, deque[tuple[float, Counters]]] = {
            seconds: deque(maxlen=_SNAPSHOTS + 1) for seconds in WINDOWS.values() if seconds < inf
        }

    def _by_stream(self) -> Counters:
        return defaultdict(float, {k: n for k, n in self.totals.items() if k[0] not in _STREAMLESS})

    def add(self, more: Mapping[Key, float], since: float, now: float) -> None:
        self._watched_since = min(
            self._watched_since, since if now - since <= _CAPACITY_SECS else now
        )
        for seconds, snapshots in self._snapshots.items() if more else ():
            if now - since > seconds:
                # These counts built up while no Nimbus was listening, and most are older than this
                # window. Adding them to the snapshots keeps them out of it.
                for _, snapshot in snapshots:
                    _add_to(snapshot, more)
            elif not snapshots or now - snapshots[-1][0] >= seconds / _SNAPSHOTS:
                snapshots.append((now, self._by_stream()))
        _add_to(self.totals, more)

    def within(self, seconds: float, now: float) -> Mapping[Key, float]:
        if seconds == inf:
            return self._by_stream()
        snapshot = next(
            (snapshot for at, snapshot in self._snapshots[seconds] if now - at <= seconds), None
        )
        return {} if snapshot is None else growth(snapshot, self._by_stream())

    def absorb(self, other: "_TaskCounters") -> None:
        """Add another task's counts, each in the windows that it was in."""
        for seconds, snapshots in self._snapshots.items():
            for time, snapshot in snapshots:
                later = (each for at, each in other._snapshots[seconds] if at >= time)
                _add_to(snapshot, next(later, other._by_stream()))
        _add_to(self.totals, other.totals)

    def reset_capacity(self) -> None:
        """How busy the earlier tasks were says nothing about one of another number of tasks."""
        self._watched_since, self._inherited_busy = inf, _busy_secs(self.totals)

    def capacity(self, now: float) -> float:
        """The busy share of the last ten minutes, or of as much of them as Nimbus has seen."""
        recent = self.within(_CAPACITY_SECS, now)
        busy = min(_busy_secs(recent), _busy_secs(self.totals) - self._inherited_busy)
        return min(1.0, busy / min(_CAPACITY_SECS, max(1.0, now - self._watched_since)))


def _busy_secs(counters: Mapping[Key, float]) -> float:
    return sum(value for key, value in counters.items() if key[0] == "execute_secs")


def _add_to(total: Counters, more: Mapping[Key, float]) -> None:
    for key, value in more.items():
        total[key] += value


def tasks_by_component(program: Program) -> dict[str, list[int]]:
    tasks: dict[str, list[int]] = {each.id: [] for each in program.topology.components}
    for executor in program.executors:
        tasks[executor.component] += executor.tasks
    return tasks


def counted_once(component: Component, rates: Rates) -> Rates:
    """Each step of a flow's stage is a stream. Only the first counts as what the stage emits."""
    if not (steps := component.steps):
        return rates
    return {key: rate for key, rate in rates.items() if key[0] != "emitted" or key[2] == steps[0]}


def summaries_of(
    program: Program, rates: Mapping[int, Rates], stalled: set[int]
) -> dict[str | None, Summary]:
    """A summary for each component, and one for the whole topology under the key None."""
    tasks = tasks_by_component(program)
    own = {
        each.id: [counted_once(each, rates[task]) for task in tasks[each.id] if task in rates]
        for each in program.topology.components
    }
    summaries: dict[str | None, Summary] = {
        name: summarize(each, not stalled.isdisjoint(tasks[name])) for name, each in own.items()
    }
    spouts = [each.id for each in program.topology.components if each.role == "spout"]
    summaries[None] = of_topology(
        [each for name in spouts for each in own[name]], summaries.values()
    )
    return summaries


class TopologyStats:
    """The statistics of one topology. Counters carry on across child and worker restarts."""

    def __init__(self) -> None:
        self.meter = Meter()
        self.histories: dict[str | None, History] = {}  # by component; None is the topology
        self.tap_leases = TapLeases()
        self._sampled_at = 0.0
        self._reports: dict[Slot, tuple[Report, float]] = {}
        self._task_counters: dict[int, _TaskCounters] = defaultdict(_TaskCounters)
        self._errors: dict[str, dict[ComponentError, Slot]] = defaultdict(dict)
        # Each component's role and tasks.
        self._numbering: Mapping[str, tuple[str, list[int]]] = {}
        self._identity: object = None  # of the program
        self._first_epoch = 0  # the first epoch with the current task ids
        self._crash: tuple[int, str] | None = None  # an epoch, and its first crash
        # For each dead worker: since when, and whether it was running before.
        self._down: dict[Slot, tuple[float, bool]] = {}

    def follow(self, deployment: Deployment) -> None:
        """If the task ids have changed, new tasks inherit the counters or all start from zero."""
        program = deployment.program
        roles = {each.id: each.role for each in program.topology.components}
        numbering = {
            name: (roles[name], tasks) for name, tasks in tasks_by_component(program).items()
        }
        if numbering != self._numbering:
            before, self._task_counters = self._task_counters, defaultdict(_TaskCounters)
            if program.identity == self._identity:
                for name, (_, tasks) in self._numbering.items():
                    self._hand_down([before[task] for task in tasks], numbering[name][1])
            self._numbering, self._first_epoch = numbering, deployment.assignment.epoch
            self.meter = Meter()
        self._identity = program.identity

    def _hand_down(self, counters: list[_TaskCounters], heirs: list[int]) -> None:
        self._task_counters.update(zip(heirs, counters, strict=False))
        for each, heir in zip(counters[len(heirs) :], cycle(heirs)):
            self._task_counters[heir].absorb(each)
        for heir in heirs if len(heirs) != len(counters) else ():
            self._task_counters[heir].reset_capacity()

    def begin_term(self, deployment: Deployment) -> None:
        """A new leader cannot know how the tasks of earlier assignments were numbered."""
        self.follow(deployment)
        self._first_epoch = deployment.assignment.epoch

    def record(self, report: Report, now: float) -> None:
        if report.epoch < self._first_epoch:
            return
        if report.crash and (self._crash is None or self._crash[0] < report.epoch):
            self._crash = report.epoch, report.crash
        last, since = self._reports.get(report.slot, (None, 0.0))
        if last and last.started_at == report.started_at and report.number < last.number:
            return  # an old report, delayed by a supervisor that was paused
        if report.alive:
            self._down.pop(report.slot, None)
        elif last is None or last.alive or last.epoch != report.epoch:
            self._down[report.slot] = now, bool(last and last.alive)
        if last is None or last.started_at != report.started_at:
            last, since = None, report.started_at
        self._reports[report.slot] = report, now
        for task, counters in report.counters.items():
            before = last.counters.get(task, {}) if last else {}
            self._task_counters[task].add(growth(before, counters), since, now)
        self.meter.record(report, now)
        self.tap_leases.record(report.samples, now)
        for error in report.errors:
            kept = self._errors[error.component]
            kept[error] = report.slot
            if len(kept) > ERRORS_KEPT:
                del kept[min(kept)]

    def counters(self, tasks: Iterable[int], window: str, now: float) -> Counters:
        """The tasks' per-stream counters, which are the kind that Storm has, within `window`."""
        total = new_counters()
        for task in tasks:
            _add_to(total, self._task_counters[task].within(WINDOWS[window], now))
        return total

    def totals(self, tasks: Iterable[int]) -> Counters:
        """Every counter, over all time."""
        total = new_counters()
        for task in tasks:
            _add_to(total, self._task_counters[task].totals)
        return total

    def traffic(self, program: Program) -> dict[tuple[str, str], float]:
        """The tuples that each bolt has executed, by the component that sent them and the bolt."""
        tuples: dict[tuple[str, str], float] = defaultdict(float)
        for bolt, tasks in tasks_by_component(program).items() if self._task_counters else ():
            for counters in filter(None, map(self._task_counters.get, tasks)):
                for (metric, sender, _), value in counters.totals.items():
                    if metric == "executed":
                        tuples[sender, bolt] += value
        return tuples

    def capacity(self, tasks: Iterable[int], now: float) -> float:
        """The share of the last ten minutes for which the busiest task's child was working."""
        return max((self._task_counters[task].capacity(now) for task in tasks), default=0.0)

    def update_histories(self, program: Program, now: float) -> None:
        """Add a point to each history if one is due. Call this about once a second."""
        if now // STEP_SECS == self._sampled_at // STEP_SECS:
            return
        rates = self.meter.new_rates()
        # Without points for an outage, the charts' lines would go straight across it.
        if rates or (self.histories and now - self._sampled_at >= _SILENT_SECS):
            self._sampled_at = now
            summaries = summaries_of(program, rates, self.meter.stalled(now))
            self.histories = {name: self.histories.get(name) or History() for name in summaries}
            for name, summary in summaries.items():
                self.histories[name].add(summary, now)

    def errors(self, component: str) -> list[tuple[ComponentError, Slot]]:
        """The component's errors, newest first, each with the slot that reported it."""
        return sorted(self._errors[component].items(), reverse=True)

    def reports(self, assignment: Assignment) -> list[Report | None]:
        """Each worker's latest report, or None if it has not reported on this assignment."""
        latest = [self._reports.get(worker.slot) for worker in assignment.workers]
        return [each[0] if each and each[0].epoch == assignment.epoch else None for each in latest]

    def ready_tasks(self, assignment: Assignment) -> set[int]:
        return {task for each in self.reports(assignment) if each for task in each.ready}

    def declarations(self, assignment: Assignment) -> dict[str, Declaration]:
        reports = filter(None, self.reports(assignment))
        return {name: each for report in reports for name, each in report.declarations.items()}

    def checkpoints(self, assignment: Assignment) -> Progress | None:
        reports = filter(None, self.reports(assignment))
        return next((each.checkpoints for each in reports if each.checkpoints), None)

    def outcome(self, assignment: Assignment) -> Outcome | None:
        """How the topology would have ended if it stopped now."""
        if not (last := self.checkpoints(assignment)):
            return None
        return Outcome(last.is_finished, last.new_dead_letters, last.open_windows)

    def has_started(self, assignment: Assignment) -> bool:
        tasks = {task for each in assignment.workers for e in each.executors for task in e.tasks}
        return bool(tasks) and tasks <= self.ready_tasks(assignment)

    def crash(self, assignment: Assignment) -> str | None:
        return self._crash[1] if self._crash and self._crash[0] == assignment.epoch else None

    def failing_slots(
        self, assignment: Assignment, settings: ClusterSettings, now: float
    ) -> list[Slot]:
        """The slots whose supervisor has failed to start a worker for longer than the timeout."""
        down = [each.slot for each in self.reports(assignment) if each and not each.alive]
        allowed = {True: settings.task_timeout, False: settings.launch_timeout}
        return [slot for slot in down if now - self._down[slot][0] >= allowed[self._down[slot][1]]]

    def is_drained(self, assignment: Assignment) -> bool:
        """Whether every worker is idle, and has received every batch that was sent to it.

        The reports come from different moments, so idleness alone would miss a batch in transit.
        """
        traffic = []
        for report in self.reports(assignment):
            if report is None or report.drained is None:
                return False
            traffic.append(report.drained)
        return all(
            sent == traffic[peer][worker][1]
            for worker, links in enumerate(traffic)
            for peer, (sent, _) in links.items()
        )
