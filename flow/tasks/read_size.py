"""Decides how many records a flow's source reads at a time.

A checkpoint waits for every batch that is under way, so a batch should be about a second of work
for the slowest step. A source is held back by full queues and by checkpoints, so its own rate on
the clock is the rate of that step, in whichever task it runs.
"""

from collections.abc import Iterable
from inspect import isasyncgenfunction, iscoroutinefunction

from squall.flow.plan.steps import Step, Transform
from squall.stream.pace import Pace

_LEAST, _MOST = 16, 1 << 20
_USUAL_BATCH = 1000  # for a `map_batch` that names no size
# A step that takes many records at once is as slow with a few. It would never get more, if
# batches had to be quicker than one of its calls.
_SECS, _SECS_AT_ONCE = 1.0, 5.0
_SAMPLE_SECS = 0.02  # a shorter sample would only show the queues filling
_LONGEST_SAMPLE = 10  # in batches' seconds, so that an idle source is soon quick again


class ReadSize:
    def __init__(self, steps: Iterable[Step]) -> None:
        at_once = max(map(_records_at_once, steps))
        self._secs = _SECS if at_once == 1 else _SECS_AT_ONCE
        self._size = self._least = max(_LEAST, at_once)
        self._pace, self._records = Pace(), 0
        self._since: float | None = None

    def on_read(self, records: int) -> None:
        self._records += records

    def next(self, now: float) -> int:
        if self._since is None:
            self._since = now
        elif (seconds := now - self._since) >= _SAMPLE_SECS:
            self._pace.record(self._records, min(seconds, _LONGEST_SAMPLE * self._secs))
            self._size = max(self._least, self._pace.worth(self._secs, _MOST))
            self._records, self._since = 0, now
        return self._size


def _records_at_once(step: Step) -> int:
    if not isinstance(step, Transform):
        return 1
    if step.kind == "map_batch":
        return step.size or _USUAL_BATCH
    is_async = iscoroutinefunction(step.function) or isasyncgenfunction(step.function)
    return step.concurrency if is_async else 1
