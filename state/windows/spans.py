"""Which windows there are, and which are due or can be forgotten. No IO, and no tuples.

A window is owed from when a tuple joins it until it has been emitted with that tuple, and acked.
It is due when it is owed and has ended, and it is forgotten once it is final and not owed.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from operator import attrgetter

from msgspec import Struct

from squall.state.store.codec import Key
from squall.state.windows.shapes import Shape

_START = attrgetter("start")


class Span(Struct, eq=False, gc=False):
    key: Key
    start: int
    end: int
    owed: bool = True
    revision: int = 0  # times that it has been emitted and acked
    grown: bool = False  # since it was last emitted
    busy: bool = False  # in the heap of those owed, or being emitted
    resting: bool = False  # in the heap of those not owed
    gone: bool = False
    failures: int = 0
    deferrals: int = 0


class Spans:
    """Those of one shape. The caller stores `changed`, `counts` and `cleared`, and empties them."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.counts: dict[Key, int] = {}  # of each key's tuples, for counted windows
        self.changed: dict[tuple[Key, int], Span | None] = {}  # by key and start; None if gone
        self.cleared: list[tuple[Key, int, int]] = []  # ranges whose tuples no window needs
        self._by_key: dict[Key, list[Span]] = {}  # in order
        self._owed: list[tuple[float, int, Span]] = []
        self._resting: list[tuple[int, int, Span]] = []
        self._order = count()

    def __bool__(self) -> bool:
        return bool(self._by_key)

    @property
    def resting(self) -> int:
        """About how many have been emitted, and are not final."""
        return len(self._resting)

    def restore(self, span: Span) -> None:
        """After `counts`."""
        insort(self._by_key.setdefault(span.key, []), span, key=_START)
        self._queue(span)

    def add(self, key: Key, position: int, final: float) -> Span | None:
        """Return one of the windows that it has joined: none that ends by `final` is new."""
        if not self.shape.slide:
            return self._add_to_session(key, position, final)
        joined, size = None, self.shape.size
        for start in reversed(self.shape.starts(position)):
            if start + size > final:
                joined = self._find(key, start) or self._new(key, start, start + size)
                self._owe(joined)
        return joined

    def fill(self, key: Key, before: int) -> None:
        """The key's count has risen from `before`."""
        spans = self._by_key[key]
        first = bisect_right(spans, before - self.shape.size, key=_START)
        for span in spans[
            first : bisect_right(spans, self.counts[key] - self.shape.size, key=_START)
        ]:
            self._queue(span)

    def _add_to_session(self, key: Key, start: int, final: float) -> Span | None:
        spans, end = self._by_key.get(key, []), start + self.shape.size
        after = first = bisect_left(spans, end, key=_START)
        while first and spans[first - 1].end > start:
            first -= 1
        touched = spans[first:after]
        if not touched and end <= final:
            return None
        span = touched[0] if touched and touched[0].start <= start else None
        others = touched[span is not None :]
        for other in others:
            self._remove(other)
        span = span or self._new(key, start, end)
        if touched:
            span.end = max(end, touched[-1].end)
            span.revision = max([each.revision for each in touched])
        self.changed[key, span.start] = span
        self._owe(span)
        return span

    def _find(self, key: Key, start: int) -> Span | None:
        spans = self._by_key.get(key, [])
        index = bisect_left(spans, start, key=_START)
        return spans[index] if index < len(spans) and spans[index].start == start else None

    def _new(self, key: Key, start: int, end: int) -> Span:
        span = self.changed[key, start] = Span(key, start, end)
        insort(self._by_key.setdefault(key, []), span, key=_START)
        return span

    def _owe(self, span: Span) -> None:
        span.grown = True
        if not span.owed:
            span.owed = True
            self.changed[span.key, span.start] = span
        if not self.shape.counted:
            self._queue(span)

    def _queue(self, span: Span) -> None:
        if not span.owed and not span.resting:
            span.resting = True
            heappush(self._resting, (span.end, next(self._order), span))
        elif span.owed and not span.busy and self.counts.get(span.key, span.end) >= span.end:
            span.busy = True
            heappush(self._owed, (span.end, next(self._order), span))

    @property
    def next_end(self) -> float:
        """No window is due before the watermark has got here."""
        return self._owed[0][0] if self._owed else float("inf")

    def due(self, watermark: float) -> Iterator[Span]:
        """The caller clears each one's `grown` and emits it, then calls `delivered` or `again`."""
        while self._owed and self._owed[0][0] <= watermark:
            span = heappop(self._owed)[2]
            if span.end > watermark:  # a session that has gone on
                self.again(span)
            elif not span.gone:
                yield span

    def again(self, span: Span) -> None:
        span.busy = False
        if not span.gone:
            self._queue(span)

    def delivered(self, span: Span) -> None:
        if not span.gone:
            span.owed, span.failures = span.grown, 0
            span.revision += 1
            self.changed[span.key, span.start] = span
        self.again(span)

    def forget(self, final: float) -> None:
        while self._resting and self._resting[0][0] <= final:
            span = heappop(self._resting)[2]
            span.resting = False
            if span.gone or span.owed:
                continue
            if span.end > final:
                self._queue(span)
            elif (unused := self._remove(span))[0] < unused[1]:
                self.cleared.append((span.key, *unused))

    def _remove(self, span: Span) -> tuple[int, int]:
        """Return the part of it that no other window covers."""
        spans = self._by_key[span.key]
        index = bisect_left(spans, span.start, key=_START)
        del spans[index]
        if not spans:
            del self._by_key[span.key]
        span.gone = True
        self.changed[span.key, span.start] = None
        start = max(span.start, spans[index - 1].end) if index else span.start
        return start, min(span.end, spans[index].start) if index < len(spans) else span.end
