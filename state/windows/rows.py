"""Windows and their tuples, as stored rows.

A row's key is a letter for its kind, the shape, and what it is about. So a window that an update
has left with another shape keeps its own tuples.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from squall.state.store.codec import Key, fields_of, hash_of, packer, unpack
from squall.state.store.scope import EVERYONES, Changes, Scope
from squall.state.windows.shapes import Shape
from squall.state.windows.spans import Span, Spans
from squall.stream.python_values import encode_lines
from squall.stream.values import as_array

Marks = dict[tuple[int, int], tuple[int, int, int]]  # by the task count and task that wrote them


class WindowRows:
    def __init__(self, scope: Scope, shape: Shape) -> None:
        self._scope = scope
        self._label = b"%d/%d/%d" % (shape.size, shape.slide, shape.counted)
        self._pack = packer()

    def put_spans(self, changes: Changes, spans: Spans, counted: Sequence[Key]) -> None:
        label, pack = self._label, self._pack
        for (key, start), span in spans.changed.items():
            name = b"w %b %d %b" % (label, start, key)
            if span:
                changes.put.append((name, hash_of(key), pack([span.end, span.owed, span.revision])))
            else:
                changes.deleted.append(name)
        for key in counted:
            changes.put.append((b"n %b %b" % (label, key), hash_of(key), pack(spans.counts[key])))
        changes.cleared += [(label + key, start, end) for key, start, end in spans.cleared]
        spans.changed.clear()
        spans.cleared.clear()

    def put_marks(self, changes: Changes, marks: tuple[int, int, int]) -> None:
        name = b"m %b %d %d" % (self._label, self._scope.share.tasks, self._scope.share.task)
        changes.put.append((name, EVERYONES, self._pack(list(marks))))

    def put_chunk(
        self, changes: Changes, key: Key, fields: Sequence[str], times: list[int], rows: list[Any]
    ) -> None:
        """Tuples that are all in the same windows."""
        value = self._pack([list(fields), times, encode_lines(list(map(tuple, rows)))])
        changes.chunks.append((self._label + key, times[0], value))

    def values(self, span: Span) -> list[Any]:
        """By time, and then by arrival."""
        timed: list[tuple[int, Any]] = []
        for chunk in self._scope.chunks(self._label + span.key, span.start, span.end):
            fields, times, lines = unpack(chunk)
            timed += zip(times, fields_of(*fields).read(as_array(lines)), strict=True)
        timed.sort(key=itemgetter(0))
        return list(map(itemgetter(1), timed))


def load(scope: Scope, own: Shape) -> tuple[list[Spans], Marks]:
    """This task's windows, those of its `own` shape first, and the marks for that shape."""
    found = {(own.size, own.slide, own.counted): Spans(own)}
    marks: Marks = {}
    spans: list[tuple[Spans, Span]] = []
    for name, value in (row for page in scope.scan() for row in page.items()):
        if name.startswith(b"["):  # left by a stateful bolt of this name
            continue
        kind, label, about = name.split(b" ", 2)
        size, slide, counted = map(int, label.split(b"/"))
        shape = size, slide, bool(counted)
        group = found[shape] if shape in found else found.setdefault(shape, Spans(Shape(*shape)))
        if kind == b"w":
            start, key = about.split(b" ", 1)
            spans.append((group, Span(key, int(start), *unpack(value))))
        elif kind == b"n" and group.shape is own:
            group.counts[about] = unpack(value)
        elif kind == b"m" and group.shape is own:
            tasks, task = map(int, about.split())
            marks[tasks, task] = tuple(unpack(value))
    for group, span in sorted(spans, key=lambda each: each[1].start):
        group.restore(span)
    return list(found.values()), marks
