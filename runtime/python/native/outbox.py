"""Records what the component emits, acks and fails, in the order of its calls.

A record is three items of one flat list, which is the quickest thing to extend atomically:

- A `Route`, a key and a row are an emit. The key is a spout's id, the id of a bolt's one anchor,
  or a tuple of several. The row is a copy of the values if they are all small and immutable, and
  otherwise their line of JSON.
- `ACK`, an id and None are an ack.
- `MESSAGE`, a note and a dict are any multilang message, as the worker would have parsed it.

The first two are shortcuts. They are only for values of JSON's own types, which every serializer
treats alike, and for emits that are sure to be accepted unless they are too large.
"""

import marshal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import is_
from typing import Any

from orjson import dumps

from squall.runtime.python.native.bridge import Bridge
from squall.stream.groupings import Chooser, Targets
from squall.stream.python_values import encode_line
from squall.stream.router import Router
from squall.stream.topology import DEFAULT_STREAM
from squall.stream.values import decode

ACK, MESSAGE = object(), object()
NO_ANCHOR = "0"  # no input has this id
_SCALARS = frozenset([int, float, bool, type(None)])
_QUICK_TYPES = frozenset([str, int, bool, type(None)])
_LONGEST_TEXT = 1024  # a longer one is encoded at once, so that its size is counted
Row = tuple[Any, ...] | bytes


@dataclass(slots=True, eq=False)
class Route:
    """A stream, or those of its tuples that have been promised to one task."""

    stream: str
    width: int
    tasks: frozenset[int]  # that its tuples may reach
    choosers: list[Chooser]
    fixed: Targets | None  # the tasks, if they are the same for every tuple
    target: int = 0
    by_target: dict[Targets, "Route"] = field(default_factory=dict)


class Outbox:
    """`is_json`: the serializer takes any integer and any string, which MessagePack does not."""

    def __init__(self, bridge: Bridge, is_json: bool) -> None:
        self.row_types: set[type] = {list, tuple}
        self.bridge = bridge
        self._scalars = _SCALARS if is_json else frozenset()
        self._longest = _LONGEST_TEXT if is_json else -1
        self._routes: dict[Any, Route] = {}
        self._extend = bridge.records.extend

    def connect(self, router: Router, widths: dict[str, int]) -> None:
        """`widths` has the number of fields in each of the component's streams."""
        routes: dict[Any, Route] = {}
        for name, width in widths.items():
            tasks, (choosers, fixed) = router.targets(name), router.choosers(name)
            single = {t: Route(name, width, frozenset([t]), choosers, (t,), t) for t in tasks}
            whole = Route(name, width, frozenset(tasks), choosers, fixed)
            if fixed is None and len(choosers) == 1:
                whole.by_target = {(task,): single[task] for task in tasks}
            for given in (name, None) if name == DEFAULT_STREAM else (name,):
                routes |= {(given, task): single[task] for task in router.direct_targets(name)}
                if router.width(name) is not None:
                    routes[given] = whole
        self._routes = routes

    def emit(self, values: Any, stream: Any, key: Any, need_task_ids: Any) -> Targets | None:
        """Return None if there is no shortcut for this emit. Otherwise return its tasks, if asked.

        For a direct emit, `stream` comes from `direct`.
        This runs for every emit, so the usual case calls nothing else.
        """
        try:
            route = self._routes[stream]
        except (KeyError, TypeError):
            return None
        if type(values) not in self.row_types:
            return None
        row: Any = tuple(values)
        if len(row) != route.width:
            return None
        for value in row:
            kind = type(value)
            if len(value) > self._longest if kind is str else kind not in self._scalars:
                if (row := _plain_line(row)) is None:
                    return None
                self.bridge.make_room(len(row))
                break
        if need_task_ids and route.fixed is None:
            if not route.by_target:
                return None
            route = route.by_target[route.choosers[0](_as_hashed(row))]
        self._extend((route, key, row))
        if not self.bridge.is_attended:
            self.bridge.notify()
        return route.fixed or ()

    def add_message(self, message: dict[str, Any], note: Any) -> None:
        self._extend((MESSAGE, note, message))
        if not self.bridge.is_attended:
            self.bridge.notify()


class AnchorKeys:
    """Finds the key of an emit. A batching bolt gives the same anchors many times over."""

    def __init__(self, id_of: Callable[[Any], Any]) -> None:
        self._id_of = id_of
        self._last: tuple[Sequence[Any], Any] = (), NO_ANCHOR  # one attribute, because of threads

    def of(self, anchors: Any) -> Any:
        """Return None if there is no shortcut for these anchors."""
        if type(anchors) not in (list, tuple):
            return None
        if not anchors:
            return NO_ANCHOR
        before, key = self._last
        if len(before) != len(anchors) or not all(map(is_, before, anchors)):
            ids = tuple(map(self._id_of, anchors := tuple(anchors)))
            key = None if set(map(type, ids)) != {str} else ids if len(ids) > 1 else ids[0]
            self._last = anchors, key
        return key


def direct(stream: Any, task: Any) -> tuple[Any, int | None]:
    """What `Outbox.emit` takes for a direct emit. The wire refuses a task such as 3.0 or True."""
    return stream, task if type(task) is int else None


def _plain_line(row: tuple[Any, ...]) -> bytes | None:
    """The row's line, if it holds only JSON's own types. No other type passes both encoders."""
    try:
        if _QUICK_TYPES.issuperset(map(type, row)):  # the two checks below cost more than `dumps`
            return dumps(row) + b"\n"
        marshal.dumps(row)
        line = dumps(row)
    except (TypeError, ValueError):
        return None
    # orjson writes NaN as null. The copy frees its large buffer.
    return b"%b" % encode_line(row) if b"null" in line else line + b"\n"


def _as_hashed(row: Row) -> list[Any]:
    """The values as the worker would give them to a grouping. It keeps some numbers as text."""
    if isinstance(row, tuple) and set(map(type, row)) == {str}:
        return list(row)
    values: list[Any] = decode(row if isinstance(row, bytes) else encode_line(row))
    return values
