"""What a topology's workers have reported: exact counters, errors, and whether it has drained."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from math import inf

from squall.cluster.protocol.messages import ERRORS_KEPT, ComponentError, Report
from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.store.records import Assignment, Program, Slot
from squall.nimbus.stats.history import STEP_SECS, History
from squall.nimbus.stats.meter import Meter, Rates, Summary, of_topology, summarize
from squall.nimbus.stats.taps import Watchers
from squall.stream.counters import Counters, Key, growth, new_counters

ALL_TIME = ":all-time"
WINDOWS = {"600": 600.0, "10800": 10_800.0, "86400": 86_400.0, ALL_TIME: inf}
_MARKS = 20  # so a window is exact to a twentieth of its length
_CAPACITY_SECS = 600.0
_SILENT_SECS = 2 * STEP_SECS
_STREAMLESS = frozenset({"acked_within", "blocked_secs", "restarts"})


class _Tally:
    """A task's totals, and for each window what they were at its start."""

    def __init__(self) -> None:
        self.totals = new_counters()
        self._watched_since = inf
        self._marks: dict[float, deque[tuple[float, Counters]]] = {
            seconds: deque(maxlen=_MARKS + 1) for seconds in WINDOWS.values() if seconds < inf
        }

    def _by_stream(self) -> Counters:
        return defaultdict(float, {k: n for k, n in self.totals.items() if k[0] not in _STREAMLESS})

    def add(self, more: Mapping[Key, float], since: float, now: float) -> None:
        self._watched_since = min(
            self._watched_since, since if now - since <= _CAPACITY_SECS else now
        )
        for seconds, marks in self._marks.items() if more else ():
            if now - since > seconds:
                # Gathered while no Nimbus was listening, and mostly older than this window.
                for _, mark in marks:
                    _add_to(mark, more)
            elif not marks or now - marks[-1][0] >= seconds / _MARKS:
                marks.append((now, self._by_stream()))
        _add_to(self.totals, more)

    def within(self, seconds: float, now: float) -> Mapping[Key, float]:
        if seconds == inf:
            return self._by_stream()
        mark = next((mark for at, mark in self._marks[seconds] if now - at <= seconds), None)
        return {} if mark is None else growth(mark, self._by_stream())

    def capacity(self, now: float) -> float:
        """Over less than its window, if the task is younger or this Nimbus has not seen it all."""
        recent = self.within(_CAPACITY_SECS, now)
        busy = sum(value for key, value in recent.items() if key[0] == "execute_secs")
        return min(1.0, busy / min(_CAPACITY_SECS, max(1.0, now - self._watched_since)))


def _add_to(total: Counters, more: Mapping[Key, float]) -> None:
    for key, value in more.items():
        total[key] += value


def tasks_by_component(program: Program) -> dict[str, list[int]]:
    tasks: dict[str, list[int]] = {each.id: [] for each in program.topology.components}
    for executor in program.executors:
        tasks[executor.component] += executor.tasks
    return tasks


def summaries_of(
    program: Program, rates: Mapping[int, Rates], stalled: set[int]
) -> dict[str | None, Summary]:
    """By component, and under None the topology's."""
    tasks = tasks_by_component(program)
    own = {name: [rates[task] for task in ids if task in rates] for name, ids in tasks.items()}
    summaries: dict[str | None, Summary] = {
        name: summarize(each, not stalled.isdisjoint(tasks[name])) for name, each in own.items()
    }
    spouts = [each.id for each in program.topology.components if each.role == "spout"]
    summaries[None] = of_topology(
        [each for name in spouts for each in own[name]], summaries.values()
    )
    return summaries


class TopologyStats:
    """Counters carry on across restarts of children and workers."""

    def __init__(self) -> None:
        self.meter = Meter()
        self.histories: dict[str | None, History] = {}  # by component, or None for the whole
        self.watchers = Watchers()
        self._charted_at = 0.0
        self._reports: dict[Slot, tuple[Report, float]] = {}
        self._tallies: dict[int, _Tally] = defaultdict(_Tally)
        self._errors: dict[str, dict[ComponentError, Slot]] = defaultdict(dict)
        self._first_epoch = 0  # of the present numbering of tasks
        self._crash: tuple[int, str] | None = None  # the first in that epoch
        self._down: dict[Slot, tuple[float, bool]] = {}  # since when, and whether it had ever run

    def renumber(self, epoch: int) -> None:
        """From `epoch` on, task ids mean other tasks."""
        self._first_epoch = epoch
        self._tallies.clear()
        self.meter = Meter()

    def record(self, report: Report, now: float) -> None:
        if report.epoch < self._first_epoch:
            return
        if report.crash and (self._crash is None or self._crash[0] < report.epoch):
            self._crash = report.epoch, report.crash
        last, since = self._reports.get(report.slot, (None, 0.0))
        if last and last.started_at == report.started_at and report.number < last.number:
            return  # it has lain with a supervisor that stood still
        if report.alive:
            self._down.pop(report.slot, None)
        elif last is None or last.alive or last.epoch != report.epoch:
            self._down[report.slot] = now, bool(last and last.alive)
        if last is None or last.started_at != report.started_at:
            last, since = None, report.started_at
        self._reports[report.slot] = report, now
        for task, counters in report.counters.items():
            before = last.counters.get(task, {}) if last else {}
            self._tallies[task].add(growth(before, counters), since, now)
        self.meter.record(report, now)
        self.watchers.record(report.samples, now)
        for error in report.errors:
            kept = self._errors[error.component]
            kept[error] = report.slot
            if len(kept) > ERRORS_KEPT:
                del kept[min(kept)]

    def counters(self, tasks: Iterable[int], window: str, now: float) -> Counters:
        """Those that are kept for each stream, as Storm's are."""
        total = new_counters()
        for task in tasks:
            _add_to(total, self._tallies[task].within(WINDOWS[window], now))
        return total

    def totals(self, tasks: Iterable[int]) -> Counters:
        """Every counter, over all time."""
        total = new_counters()
        for task in tasks:
            _add_to(total, self._tallies[task].totals)
        return total

    def capacity(self, tasks: Iterable[int], now: float) -> float:
        """The share of the last ten minutes for which the busiest task's child was working."""
        return max((self._tallies[task].capacity(now) for task in tasks), default=0.0)

    def chart(self, program: Program, now: float) -> None:
        """Call about once a second."""
        if now // STEP_SECS == self._charted_at // STEP_SECS:
            return
        rates = self.meter.lap()
        # Without points for an outage, the charts' lines would go straight across it.
        if rates or (self.histories and now - self._charted_at >= _SILENT_SECS):
            self._charted_at = now
            summaries = summaries_of(program, rates, self.meter.stalled(now))
            self.histories = {name: self.histories.get(name) or History() for name in summaries}
            for name, summary in summaries.items():
                self.histories[name].add(summary, now)

    def errors(self, component: str) -> list[tuple[ComponentError, Slot]]:
        """The newest first."""
        return sorted(self._errors[component].items(), reverse=True)

    def reports(self, assignment: Assignment) -> list[Report | None]:
        """The latest from each worker, if it runs this assignment."""
        latest = [self._reports.get(worker.slot) for worker in assignment.workers]
        return [each[0] if each and each[0].epoch == assignment.epoch else None for each in latest]

    def ready_tasks(self, assignment: Assignment) -> set[int]:
        return {task for each in self.reports(assignment) if each for task in each.ready}

    def has_started(self, assignment: Assignment) -> bool:
        tasks = {task for each in assignment.workers for e in each.executors for task in e.tasks}
        return bool(tasks) and tasks <= self.ready_tasks(assignment)

    def crash(self, assignment: Assignment) -> str | None:
        return self._crash[1] if self._crash and self._crash[0] == assignment.epoch else None

    def failing_slots(
        self, assignment: Assignment, settings: ClusterSettings, now: float
    ) -> list[Slot]:
        """Those whose supervisor has long been trying in vain to start a worker."""
        down = [each.slot for each in self.reports(assignment) if each and not each.alive]
        allowed = {True: settings.task_timeout, False: settings.launch_timeout}
        return [slot for slot in down if now - self._down[slot][0] >= allowed[self._down[slot][1]]]

    def is_drained(self, assignment: Assignment) -> bool:
        """Every worker is idle, and has received every batch that the others have sent it.

        The reports are from different moments, so idleness alone would miss a batch under way.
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
