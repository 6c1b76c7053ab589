"""Which windows there are, and which are due or can be forgotten. No IO, and no tuples.

A window is *owed* from when a tuple joins it until it has been emitted with that tuple. It is due
when it is owed and the watermark has passed its end. It *closes* when `final` has passed its end
too, which is the watermark less any grace. Without grace, a window that has been emitted is closed.

A closed window is forgotten. A session is remembered for one more gap, because until then a tuple
that belongs to it could pass for the beginning of a new one.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from operator import attrgetter

from msgspec import Struct

from squall.checkpoints.records import EARLIEST, END_OF_TIME
from squall.state.store.codec import Key
from squall.state.windows.shapes import Shape

_START = attrgetter("start")


class Span(Struct, eq=False, gc=False):
    key: Key
    start: int
    end: int
    owed: bool = True
    revision: int = 0  # times that it has been emitted
    emitted: tuple[tuple[int, int], ...] = ()  # the bounds of the results that it would replace
    gone: bool = False


class _Queue:
    """Spans by a time. The taker checks whether each still belongs there."""

    def __init__(self) -> None:
        self.heap: list[int] = []
        self.at: dict[int, list[Span]] = {}

    def put(self, time: int, span: Span) -> None:
        if (spans := self.at.get(time)) is None:
            self.at[time] = [span]
            heappush(self.heap, time)
        else:
            spans.append(span)

    def take(self, until: int) -> Iterator[Span]:
        while self.heap and self.heap[0] <= until:
            yield from self.at.pop(heappop(self.heap))


class Spans:
    """Those of one shape. The caller stores `changed` and `cleared`, and empties them."""

    def __init__(self, shape: Shape, may_revise: bool = False) -> None:
        self.shape = shape
        self.owed = 0  # how many are
        self.counts: dict[Key, int] = {}  # of each key's tuples, for counted windows
        self.changed: dict[tuple[Key, int], Span | None] = {}  # by key and start; None if gone
        self.cleared: list[tuple[Key, int, int]] = []  # ranges whose tuples no window needs
        self._may_revise = may_revise
        self._memory = 0 if shape.slide else shape.size  # for which a closed window is remembered
        self._by_key: dict[Key, list[Span]] = {}  # in order
        self._size = 0  # of all those lists
        self._due, self._resting = _Queue(), _Queue()
        self._starts: list[tuple[int, int, Span]] = []  # a heap of sessions
        self._order = count()

    def __iter__(self) -> Iterator[Span]:
        return (span for spans in self._by_key.values() for span in spans)

    def insert(self, span: Span) -> Span:
        """For a counted window, `counts` must be up to date."""
        insort(self._by_key.setdefault(span.key, []), span, key=_START)
        self._size += 1
        self.owed += span.owed
        self._queue(span)
        if not self.shape.slide:
            heappush(self._starts, (span.start, next(self._order), span))
            if len(self._starts) > 2 * self._size + 1000:  # one long session keeps the others in
                self._starts = [each for each in self._starts if not each[2].gone]
                heapify(self._starts)
        return span

    def _queue(self, span: Span) -> None:
        if not span.owed:
            self._resting.put(span.end + self._memory, span)
        elif self.counts.get(span.key, span.end) >= span.end:
            self._due.put(span.end, span)

    def add(self, key: Key, position: int, final: int) -> Span | int:
        """Return a window that it has joined. If it is late, return the end of the closed one."""
        size, starts = self.shape.size, self.shape.starts(position)
        if starts[0] + size <= final:
            return starts[0] + size
        spans = self._by_key.get(key, [])
        first = bisect_left(spans, starts[0], key=_START)
        found = spans[first : bisect_right(spans, position, first, key=_START)]
        if (end := self._reopen(found, final)) is not None:
            return end
        if len(found) < len(starts):
            for start in sorted(set(starts).difference(map(_START, found))):
                found.append(self._new(key, start, start + size))
        return found[0]

    def add_to_session(self, key: Key, start: int, final: int) -> Span | int:
        """Like `add`."""
        spans, end = self._by_key.get(key, []), start + self.shape.size
        if spans and (last := spans[-1]).start <= start < last.end and last.owed:  # the usual case
            if end > last.end:
                last.end, self.changed[key, last.start] = end, last
            return last
        after = first = bisect_left(spans, end, key=_START)
        while first and spans[first - 1].end > start:
            first -= 1
        touched = spans[first:after]
        is_inside = bool(touched) and touched[0].start <= start
        if end <= final and not is_inside:
            return end
        if (closed := self._reopen(touched, final)) is not None:
            return closed
        for other in touched[is_inside:]:
            self._remove(other)
        span = touched[0] if is_inside else self._new(key, start, end)
        if touched:
            span.end = max(end, touched[-1].end)
            span.revision = max([each.revision for each in touched])
            span.emitted = tuple([bounds for each in touched for bounds in each.emitted])
            self.changed[key, span.start] = span
        return span

    def _reopen(self, spans: list[Span], final: int) -> int | None:
        """Make them all owed. If one has closed, return its end instead."""
        emitted = [each for each in spans if not each.owed]
        if emitted and (not self._may_revise or emitted[0].end <= final):
            return emitted[0].end
        for span in emitted:
            span.owed, self.changed[span.key, span.start] = True, span
            self.owed += 1
            self._queue(span)
        return None

    def _new(self, key: Key, start: int, end: int) -> Span:
        span = self.changed[key, start] = Span(key, start, end)
        return self.insert(span)

    def fill(self, key: Key, before: int) -> None:
        """The key's count has risen from `before`, which may complete windows."""
        spans, size = self._by_key[key], self.shape.size
        first = bisect_right(spans, before - size, key=_START)
        for span in spans[first : bisect_right(spans, self.counts[key] - size, key=_START)]:
            self._queue(span)

    @property
    def next_end(self) -> int:
        """No window is due before the watermark has got here."""
        return self._due.heap[0] if self._due.heap else END_OF_TIME

    def due(self, watermark: int) -> Iterator[Span]:
        """The caller emits each, and calls `on_emitted`."""
        for span in self._due.take(watermark):
            if span.owed and not span.gone:
                if span.end > watermark:  # a session that has gone on
                    self._queue(span)
                else:
                    yield span

    def on_emitted(self, span: Span) -> None:
        span.owed, span.emitted = False, ((span.start, span.end),)
        span.revision += 1
        self.owed -= 1
        self.changed[span.key, span.start] = span
        self._queue(span)

    def forget(self, final: int) -> None:
        for span in self._resting.take(final):
            if not (span.gone or span.owed) and span.end + self._memory <= final:
                start, end = self._remove(span)
                if start < end:
                    self.cleared.append((span.key, start, end))

    def _remove(self, span: Span) -> tuple[int, int]:
        """Return the part of it that no other window covers."""
        spans = self._by_key[span.key]
        index = bisect_left(spans, span.start, key=_START)
        del spans[index]
        if not spans:
            del self._by_key[span.key]
        span.gone, self.changed[span.key, span.start] = True, None
        self._size -= 1
        self.owed -= span.owed
        start = max(span.start, spans[index - 1].end) if index else span.start
        return start, min(span.end, spans[index].start) if index < len(spans) else span.end

    def earliest(self, final: int) -> tuple[int, int]:
        """No future result starts or ends before these. All that were due have been emitted."""
        if final in (EARLIEST, END_OF_TIME):
            return final, final
        if self.shape.slide:
            start = self.shape.starts(final).start
            return start, start + self.shape.size
        starts = self._starts
        while starts and (starts[0][2].gone or starts[0][2].end <= final):
            heappop(starts)
        return min(final + 1 - self.shape.size, starts[0][0] if starts else final), final + 1
