"""How a task knows its inputs' times, and how far time has come.

Windows that end by `watermark` are due. An input that belongs to one that ends by `final` is late.
"""

from collections.abc import Callable, Sequence

from squall.checkpoints.messages import Timing
from squall.checkpoints.records import EARLIEST, END_OF_TIME, MICROS
from squall.runtime.context import TaskContext
from squall.runtime.tuples import Tuple, Tuples
from squall.state.store.codec import Key, hash_of
from squall.state.store.scope import TaskShare
from squall.state.times import UNITS, latest_credible, micros
from squall.state.windows.arrival import ArrivalClock
from squall.state.windows.rows import WindowRows
from squall.state.windows.spans import Span
from squall.state.windows.window import WindowHooks
from squall.stream.timing import NEVER

_COMPLAINT_SECS = 60


class EventTime:
    """The coordinator works out the watermark, from the times that all tasks report."""

    def __init__(
        self, bolt: WindowHooks, context: TaskContext, rows: WindowRows, share: TaskShare
    ) -> None:
        self.watermark = self.final = EARLIEST
        self.lag = round(bolt.lag_secs * MICROS)
        self._bolt, self._context, self._rows, self._share = bolt, context, rows, share
        # In format 1, each task had a watermark and a `final` of its own.
        self._old_marks = rows.marks[b"m"]
        self._complain_at = -NEVER

    def take_overdue(self) -> list[Span]:
        """The windows that were due in format 1, and whose results had not been acked."""
        spans = self._rows.spans if self._old_marks else ()
        overdue = [each for each in spans if each.owed and each.end <= self._old_mark(each.key, 1)]
        for writer, (newest, watermark, final) in self._old_marks.items():
            if self._share.task == 0 and watermark != final:
                self._rows.put_mark(b"m", writer, [newest, final, final])
        return sorted(overdue, key=lambda each: each.end)

    def _old_mark(self, key: Key, index: int) -> int:
        hashed, marks = hash_of(key), self._old_marks.items()
        return max([EARLIEST, *(e[index] for (tasks, task), e in marks if hashed % tasks == task)])

    def final_for(self, key: Key) -> int:
        return max(self.final, self._old_mark(key, 2)) if self._old_marks else self.final

    def advance(self, watermark: int) -> None:
        grace = 0 if watermark == END_OF_TIME else round((self._bolt.grace_secs or 0) * MICROS)
        self.watermark, self.final = watermark, max(EARLIEST, watermark - grace)
        for writer in [writer for writer, mark in self._old_marks.items() if mark[2] <= self.final]:
            del self._old_marks[writer]
            if self._share.task == 0:
                self._rows.put_mark(b"m", writer, None)

    def times(
        self, tups: Tuples, fields: Sequence[str], refuse: Callable[[Tuple, Exception], None]
    ) -> Sequence[int | None]:
        """None for a tuple that has been refused."""
        position, unit = fields.index(self._bolt.time_field), UNITS[self._bolt.time_unit]
        times: list[int | None] = []
        for row in tups.values:
            try:
                times.append(micros(row[position], unit))
            except ValueError as error:
                refuse(tups[len(times)], error)
                times.append(None)
        self._context.note_times(
            tups, self.credible(times, tups.component, lambda at: tups.values[at][position])
        )
        return times

    def credible(
        self, times: Sequence[int | None], sender: str, as_given: Callable[[int], object]
    ) -> Sequence[int | None]:
        """The times, with None for each that is too far ahead to move the watermark."""
        # A test's clock starts at 0, and its records may have any time up to the real present.
        limit = latest_credible(self._context.wall_clock())
        if (newest := max(filter(None, times), default=0)) < limit:
            return times
        self._complain(sender, as_given(times.index(newest)))
        return [None if each is None or each >= limit else each for each in times]

    def _complain(self, sender: str, example: object) -> None:
        if (now := self._context.clock()) >= self._complain_at:
            self._complain_at = now + _COMPLAINT_SECS
            self._context.error(
                f"[{sender}] sends times over an hour in the future, such as {example}. They are "
                "stored, but close no window. A time without an offset is taken to be in UTC."
            )

    def timing(self) -> Timing:
        bolt, earliest = self._bolt, self._rows.spans.earliest(self.final)
        return Timing(self.lag, bolt.idle_secs, bolt.time_field == "end", *earliest)


class ArrivalTime:
    """Each task has a clock of its own, which it stores with its windows."""

    def __init__(self, context: TaskContext, rows: WindowRows, share: TaskShare) -> None:
        self._context, self._rows, self._writer = context, rows, (share.tasks, share.task)
        # After a change of task count, this task's keys may have come from any other.
        stored = [[mark[0], EARLIEST, EARLIEST] for mark in rows.marks[b"m"].values()]
        stored += rows.marks[b"t"].values()
        latest = rows.marks[b"t"].get(self._writer) or max(stored, default=[])
        self._clock = ArrivalClock(rows.spans.shape.size, latest, *self._readings())
        for kind, marks in rows.marks.items() if share.task == 0 else ():
            for writer in marks:
                if kind == b"m" or writer[0] != share.tasks:
                    rows.put_mark(kind, writer, None)
        self.store()

    def _readings(self) -> tuple[int, int]:
        return round(self._context.clock() * MICROS), round(self._context.wall_clock() * MICROS)

    @property
    def now(self) -> int:
        return self._clock.time

    def advance(self) -> bool:
        """Returns True if the time has gone back."""
        return self._clock.advance(*self._readings())

    def store(self) -> None:
        self._rows.put_mark(b"t", self._writer, self._clock.stored)
