"""Windows and their contents, as stored rows.

A row's name is a letter for its kind, the shape, and what it is about. So a window that an update
has left with another shape keeps its own contents. The kinds are:

- `w`, a window, by its start and key;
- `n`, the count of a key's tuples, for counted windows;
- `a`, an accumulator, by its position and key;
- `t`, a task's arrival clock, by the task count and the task;
- `m`, likewise, how far a task's time had come in format 1;
- `u`, with no shape, a record id that must not count as seen, because its record was set aside.

Tuples are stored in chunks. A chunk or an accumulator holds tuples that are all in the same
windows, so a window consists of those whose position lies within it.
"""

import re
from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from squall.state.store.codec import Key, fields_of, hash_of, packer, unpack
from squall.state.store.overlay import TaskState
from squall.state.store.scope import EVERYONES
from squall.state.windows.shapes import Shape
from squall.state.windows.spans import Span, Spans
from squall.stream.values import as_array

Marks = dict[tuple[int, int], list[int]]  # by the task count and the task that wrote them
UNSEEN = b"u "
_NAME = re.compile(r"(?P<kind>[wan]) \d+/\d+/(?P<counted>\d) ((?P<position>-?\d+) )?(?P<key>\[.*)")
_EPOCH = datetime.fromtimestamp(0, UTC)


class Chunk(NamedTuple):
    fields: Sequence[str]
    times: list[int]
    lines: bytes
    source: str = ""  # format 1 did not store these two
    stream: str = ""

    def values(self) -> list[Any]:
        return fields_of(*self.fields).read(as_array(self.lines))


class WindowRows:
    """One task's windows of one shape."""

    def __init__(self, state: TaskState, spans: Spans) -> None:
        self.spans, shape = spans, spans.shape
        self.marks: dict[bytes, Marks] = {b"m": {}, b"t": {}}
        self.panes: dict[Key, list[int]] = {}  # the positions of accumulators, in order
        self.may_have_chunks = True  # if not, the database is spared two statements a window
        self._state, self._pack = state, packer()
        self._label = b"%d/%d/%d" % (shape.size, shape.slide, shape.counted)

    def _name(self, kind: bytes, key: Key, position: int) -> bytes:
        return b"%b %b %d %b" % (kind, self._label, position, key)

    def put_spans(self) -> None:
        spans, state, pack = self.spans, self._state, self._pack
        for (key, start), span in spans.changed.items():
            if span is None:
                state.delete(self._name(b"w", key, start))
                continue
            value = [span.end, span.owed, span.revision, *map(list, span.emitted)]
            state.put(self._name(b"w", key, start), hash_of(key), pack(value))
        spans.changed.clear()

    def put_counts(self, keys: Iterable[Key]) -> None:
        for key in keys:
            name = b"n %b %b" % (self._label, key)
            self._state.put(name, hash_of(key), self._pack(self.spans.counts[key]))

    def put_mark(self, kind: bytes, writer: tuple[int, int], mark: list[int] | None) -> None:
        name = b"%b %b %d %d" % (kind, self._label, *writer)
        if mark is None:
            self._state.delete(name)
        else:
            self._state.put(name, EVERYONES, self._pack(mark))

    def put_chunk(self, key: Key, chunk: Chunk) -> None:
        value = self._pack([list(chunk.fields), *chunk[1:]])
        self._state.append_chunk(self._label + key, chunk.times[0], value)

    def read_ahead(self, spans: Sequence[Span]) -> AbstractContextManager[int]:
        panes = {(e.key, at) for e in spans for at in self.panes_in(e.key, e.start, e.end)}
        ranges = [(self._label + e.key, e.start, e.end) for e in spans if self.may_have_chunks]
        return self._state.read_ahead([self._name(b"a", *each) for each in panes], ranges)

    def chunks(self, span: Span) -> list[Chunk]:
        if not self.may_have_chunks:
            return []
        stored = self._state.chunks(self._label + span.key, span.start, span.end)
        return [Chunk(*unpack(each)) for each in stored]

    def panes_in(self, key: Key, start: int, end: int) -> list[int]:
        panes = self.panes.get(key, [])
        return panes[bisect_left(panes, start) : bisect_left(panes, end)]

    def accumulators(self, panes: Sequence[tuple[Key, int]]) -> list[bytes | None]:
        """Packed, for each key and position."""
        names = [self._name(b"a", *each) for each in panes]
        return list(map(self._state.get(names).get, names)) if names else []

    def put_accumulator(self, key: Key, position: int, packed: bytes) -> None:
        panes = self.panes.setdefault(key, [])
        if not panes or panes[-1] < position or not self.panes_in(key, position, position + 1):
            insort(panes, position)
        self._state.put(self._name(b"a", key, position), hash_of(key), packed)

    def forget(self, final: int) -> None:
        """Drop the windows that have closed, and whatever only they held."""
        self.spans.forget(final)
        for key, start, end in self.spans.cleared:
            if self.may_have_chunks:
                self._state.clear_chunks(self._label + key, start, end)
            if panes := self.panes.get(key):
                within = slice(bisect_left(panes, start), bisect_left(panes, end))
                for position in panes[within]:
                    self._state.delete(self._name(b"a", key, position))
                del panes[within]
                if not panes:
                    del self.panes[key]
        self.spans.cleared.clear()


def describe(name: str) -> str:
    """A row's name for people to read: its key, and what the row is."""
    parts = _NAME.fullmatch(name)
    if not parts:
        return name
    if parts["kind"] == "n":
        return f"{parts['key']} count of tuples"
    start = f"tuple {parts['position']}"
    if parts["counted"] == "0":
        with suppress(OverflowError):
            start = str(_EPOCH + timedelta(microseconds=int(parts["position"])))
    return f"{parts['key']} {'window' if parts['kind'] == 'w' else 'accumulator'} from {start}"


def load(state: TaskState, own: Spans) -> tuple[list[WindowRows], set[bytes]]:
    """This task's windows, those of its `own` shape first, and the ids that are not seen."""
    found = {(own.shape.size, own.shape.slide, own.shape.counted): WindowRows(state, own)}
    windows: list[tuple[Spans, Span]] = []
    unseen = set()
    for name, value in (row for page in state.scan() for row in page.items()):
        if name.startswith(UNSEEN):
            unseen.add(name.removeprefix(UNSEEN))
        if name[:2] not in (b"w ", b"n ", b"a ", b"t ", b"m "):  # a stateful bolt may have left it
            continue
        kind, label, about = name.split(b" ", 2)
        size, slide, counted = map(int, label.split(b"/"))
        if (shape := (size, slide, bool(counted))) not in found:
            found[shape] = WindowRows(state, Spans(Shape(*shape)))
        rows = found[shape]
        if kind == b"n":
            rows.spans.counts[about] = unpack(value)
            continue
        number, rest = about.split(b" ", 1)
        if kind == b"w":
            windows.append((rows.spans, _span(rest, int(number), *unpack(value))))
        elif kind == b"a":
            insort(rows.panes.setdefault(rest, []), int(number))
        else:
            rows.marks[kind][int(number), int(rest)] = unpack(value)
    for spans, span in sorted(windows, key=lambda each: each[1].start):
        spans.insert(span)
    return list(found.values()), unseen


def _span(key: Key, start: int, end: int, owed: bool, revision: int, *emitted: list[int]) -> Span:
    """Format 1 did not store the bounds with which a window was emitted."""
    bounds = tuple((each[0], each[1]) for each in emitted) or ((start, end),) * bool(revision)
    return Span(key, start, end, owed, revision, bounds)
