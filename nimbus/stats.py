"""What a topology's workers have reported: exact counters, errors, and whether it has drained."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping

from squall.cluster.messages import ERRORS_KEPT, ComponentError, Report
from squall.cluster.settings import ClusterSettings
from squall.cluster.state import Assignment, Slot
from squall.stream.counters import Counters, Key, new_counters

ALL_TIME = ":all-time"
WINDOWS = {"600": 600.0, "10800": 10_800.0, "86400": 86_400.0, ALL_TIME: float("inf")}
_BUCKETS = 20  # so a window is exact to a twentieth of its length


class _Window:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._buckets: deque[tuple[float, Counters]] = deque(maxlen=_BUCKETS + 1)

    def add(self, growth: Mapping[Key, float], since: float, now: float) -> None:
        if now - since > self._seconds:
            return  # gathered while no Nimbus was listening, and mostly older than this window
        if not self._buckets or now - self._buckets[-1][0] >= self._seconds / _BUCKETS:
            self._buckets.append((now, new_counters()))
        _add_to(self._buckets[-1][1], growth)

    def recent(self, now: float) -> Iterable[Counters]:
        return (counters for start, counters in self._buckets if now - start <= self._seconds)


def _add_to(total: Counters, more: Mapping[Key, float]) -> None:
    for key, value in more.items():
        total[key] += value


class TopologyStats:
    """Counters carry on across restarts of children and workers."""

    def __init__(self) -> None:
        self._reports: dict[Slot, tuple[Report, float]] = {}
        self._windows: dict[int, dict[str, _Window]] = defaultdict(
            lambda: {name: _Window(seconds) for name, seconds in WINDOWS.items()}
        )
        self._errors: dict[str, dict[ComponentError, Slot]] = defaultdict(dict)
        self._first_epoch = 0  # of the present numbering of tasks
        self._crash: tuple[int, str] | None = None  # the first in that epoch
        self._down: dict[Slot, tuple[float, bool]] = {}  # since when, and whether it had ever run

    def renumber(self, epoch: int) -> None:
        """From `epoch` on, task ids mean other tasks."""
        self._first_epoch = epoch
        self._windows.clear()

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
            growth = {
                key: value - before.get(key, 0)
                for key, value in counters.items()
                if value > before.get(key, 0)
            }
            for window in self._windows[task].values() if growth else ():
                window.add(growth, since, now)
        for error in report.errors:
            kept = self._errors[error.component]
            kept[error] = report.slot
            if len(kept) > ERRORS_KEPT:
                del kept[min(kept)]

    def counters(self, tasks: Iterable[int], window: str, now: float) -> Counters:
        total = new_counters()
        for task in tasks:
            for counters in self._windows[task][window].recent(now):
                _add_to(total, counters)
        return total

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
