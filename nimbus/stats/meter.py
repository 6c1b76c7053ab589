"""Rates and latencies, from the differences between a worker's reports."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from squall.cluster.protocol.messages import Report
from squall.cluster.protocol.questions import Figures
from squall.cluster.store.records import Slot
from squall.stream.counters import LATENCY_BOUNDS, Key, growth, is_system

Rates = dict[Key, float]  # per second
# Rates summed over tasks and streams: by metric, and by the index of a latency bucket.
Summary = defaultdict[str | int, float]

_SPAN_SECS = 5.0  # the window for current rates: steady enough to read, and quick to show a change
_STALE_SECS = 3.0  # reports come every second
_SHORTEST_SECS = 0.5  # over a shorter time, jitter in the reports' arrival would distort a rate


class Reading(NamedTuple):
    report: Report
    at: float


class Meter:
    """Keeps each worker's last few seconds of reports, and derives current rates from them."""

    def __init__(self) -> None:
        # A slot's readings all come from one worker process.
        self._readings: dict[Slot, deque[Reading]] = {}
        self._last_counted: dict[Slot, Reading] = {}
        self._epoch = 0

    def record(self, report: Report, now: float) -> None:
        if report.epoch < self._epoch:
            return
        if report.epoch > self._epoch:  # tasks may have moved
            self._epoch, self._readings, self._last_counted = report.epoch, {}, {}
        readings, reading = self._readings.get(report.slot), Reading(report, now)
        if not readings or readings[-1].report.started_at != report.started_at:
            readings = self._readings[report.slot] = deque()
            self._last_counted[report.slot] = reading
        readings.append(reading)
        while len(readings) > 2 and now - readings[1].at >= _SPAN_SECS:
            readings.popleft()

    def _fresh(self, now: float) -> Iterable[deque[Reading]]:
        return (each for each in self._readings.values() if now - each[-1].at < _STALE_SECS)

    def reports(self, now: float) -> list[Report]:
        """The latest report of each worker that is still reporting."""
        return [each[-1].report for each in self._fresh(now)]

    def rates(self, now: float) -> dict[int, Rates]:
        """Each task's rates over the last few seconds."""
        spans = (rates_between(each[0], each[-1]) for each in self._fresh(now))
        return {task: rates for span in spans for task, rates in span.items()}

    def timeouts(self, now: float) -> dict[int, float]:
        """The tuples a second that have timed out at each task, over the last few seconds."""
        return {
            task: max(0, total - each[0].report.timed_out.get(task, 0)) / seconds
            for each in self._fresh(now)
            if (seconds := each[-1].at - each[0].at) >= _SHORTEST_SECS
            for task, total in each[-1].report.timed_out.items()
        }

    def stalled(self, now: float) -> set[int]:
        """The tasks that had input waiting throughout the window, and finished none of it.

        A task that was mostly held back by a full queue downstream does not count.
        """
        waiting = {
            task
            for readings in self._fresh(now)
            if readings[-1].at - readings[0].at >= _SPAN_SECS
            for task in readings[-1].report.queued
            if all(task in each.report.queued for each in readings)
        }
        rates = self.rates(now) if waiting else {}
        own = {task: summarize([rates.get(task, {})]) for task in waiting}
        return {t for t in waiting if not own[t]["executed"] and own[t]["blocked_secs"] < 0.5}

    def new_rates(self) -> dict[int, Rates]:
        """Each task's rates since the previous call, so that every tuple is counted once."""
        by_task = {}
        for slot, readings in self._readings.items():
            if rates := rates_between(self._last_counted[slot], readings[-1]):
                by_task.update(rates)
                self._last_counted[slot] = readings[-1]
        return by_task


def rates_between(before: Reading, after: Reading) -> dict[int, Rates]:
    seconds = after.at - before.at
    if seconds < _SHORTEST_SECS:
        return {}
    return {
        task: {
            key: value / seconds
            for key, value in growth(before.report.counters.get(task, {}), counters).items()
        }
        for task, counters in after.report.counters.items()
    }


def summarize(tasks: Sequence[Rates], any_stalled: bool = False) -> Summary:
    """Sum the tasks' rates.

    A stuck or dead child finishes nothing, and so reports no busy time. `any_stalled` therefore
    makes the summary fully busy.
    """
    summary: Summary = defaultdict(float)
    summary["busy"] = float(any_stalled)
    for rates in tasks:
        busy = 0.0
        for key, value in rates.items():
            if key[0] == "execute_secs":
                busy += value
            elif key[0] == "acked_within":
                summary[int(key[1])] += value
            elif not is_system(key):
                summary[key[0]] += value
        summary["busy"] = max(summary["busy"], min(1.0, busy))
    summary["blocked_secs"] /= len(tasks) or 1
    return summary


def of_topology(spout_tasks: Sequence[Rates], components: Iterable[Summary]) -> Summary:
    summary = summarize(spout_tasks)
    summary["busy"] = max((each["busy"] for each in components), default=0.0)
    return summary


def figures(summary: Mapping[str | int, float]) -> Figures:
    buckets = sorted((key, rate) for key, rate in summary.items() if isinstance(key, int))
    return Figures(
        summary.get("emitted", 0.0),
        summary.get("executed", 0.0),
        summary.get("acked", 0.0),
        summary.get("failed", 0.0),
        summary.get("busy", 0.0),
        min(1.0, summary.get("blocked_secs", 0.0)),
        *(_percentile(buckets, share) for share in (0.5, 0.95, 0.99)),
    )


def _percentile(buckets: list[tuple[int, float]], share: float) -> float | None:
    left = share * sum(rate for _, rate in buckets)
    for index, rate in buckets:
        if left <= rate:
            low = LATENCY_BOUNDS[index - 1] if index else 0.0
            # The last bucket has no upper bound.
            high = min(LATENCY_BOUNDS[index], LATENCY_BOUNDS[-2])
            return low + (high - low) * left / rate
        left -= rate
    return None
