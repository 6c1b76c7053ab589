"""The inputs that a bolt's child has been given and has not yet acked or failed.

Inputs are known by their position, as in `Backlog`. The worker keeps their values, so that it can
retry them, put them in a checkpoint, or give them to the next child after a crash.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, groupby
from operator import sub

from msgspec.structs import replace

from squall.checkpoints.tags import roots_of_each, select
from squall.stream.batch import Batch

Span = tuple[int, int]  # the first position, and the one after the last


def spans_of(positions: Iterable[int]) -> list[Span]:
    """Consecutive positions, joined."""
    spans, end = [], 0
    for shift, group in groupby(map(sub, positions, count())):  # no Python call for each
        first, end = end, end + len(list(group))
        spans.append((shift + first, shift + end))
    return spans


@dataclass(slots=True)
class _Entry:
    first: int
    batch: Batch
    given_at: float
    open: range | set[int]  # a range for as long as the bolt finishes them in order

    def take(self, start: int, stop: int) -> range | list[int]:
        if isinstance(self.open, range):
            if start <= self.open.start:
                count = max(0, stop - self.open.start)
                taken, self.open = self.open[:count], self.open[count:]
                return taken
            self.open = set(self.open)
        own = range(max(start, self.first), min(stop, self.first + self.batch.count))
        found = [each for each in own if each in self.open]
        self.open.difference_update(found)
        return found

    def tuples(self, positions: Iterable[int]) -> Batch:
        if self.batch.runs:  # spelled out once, or each failure would cost as much as the batch
            self.batch = replace(self.batch, roots=list(roots_of_each(self.batch)), runs=[])
        return select(self.batch, [each - self.first for each in positions])


class OpenInputs:
    def __init__(self) -> None:
        self._firsts: list[int] = []
        self._entries: dict[int, _Entry] = {}

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, first: int, batch: Batch, now: float) -> None:
        self._firsts.append(first)
        self._entries[first] = _Entry(first, batch, now, range(first, first + batch.count))

    def _take(self, spans: Iterable[Span]) -> Iterator[tuple[_Entry, range | list[int]]]:
        for start, stop in spans:
            index = max(0, bisect_right(self._firsts, start) - 1)
            while index < len(self._firsts) and self._firsts[index] < stop:
                entry = self._entries[self._firsts[index]]
                if taken := entry.take(start, stop):
                    yield entry, taken
                if entry.open:
                    index += 1
                else:
                    del self._entries[self._firsts.pop(index)]

    def ack(self, spans: Iterable[Span]) -> tuple[bool, list[Batch]]:
        """Returns whether any was open, and those that were retries or suspects."""
        found, troubled = False, []
        for entry, taken in self._take(spans):
            found = True
            if entry.batch.is_retry or entry.batch.suspect:
                troubled.append(entry.tuples(taken))
        return found, troubled

    def take(self, spans: Iterable[Span]) -> list[Batch]:
        batches = [entry.tuples(taken) for entry, taken in self._take(spans)]
        return [each for each in batches if each.count]

    def unfinished(self) -> list[Batch]:
        batches = [each.tuples(sorted(each.open)) for each in self._entries.values()]
        return [each for each in batches if each.count]

    def oldest_record_at(self) -> float | None:
        """When the child was given the oldest batch that has tracked tuples."""
        return next((e.given_at for e in self._entries.values() if any(e.batch.roots)), None)
