"""What native spouts and bolts share: turning the outbox's records into batches.

The rules are the wire's, as `multilang/shell/` has them. A bad emit raises nothing in the
component. It is reported as a bad message, and fails its inputs or its spout's id.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import compress
from operator import not_
from typing import Any

from squall.multilang.batched.messages import Results, Routing, Setup
from squall.runtime.python.batched.stream_buffer import StreamBuffer
from squall.runtime.python.batched.task import BatchedTask
from squall.runtime.python.native.library import Library, Message
from squall.runtime.python.native.outbox import ACK, MESSAGE, Outbox, Route, Row
from squall.runtime.python.task import Op, Origin
from squall.stream.batch import Roots
from squall.stream.errors import BadMessageError
from squall.stream.groupings import Targets
from squall.stream.python_values import encode_line, encode_lines
from squall.stream.topology import DEFAULT_STREAM
from squall.stream.values import decode, describe, encode

_Emits = dict[Route, tuple[list[Any], list[Row]]]  # the keys and rows of each


class NativeTask(BatchedTask[Op]):
    """Runs in the runtime's thread, but for `send_message`."""

    commands: tuple[str, ...]  # that the component sends here, and not over stdout

    def __init__(
        self, operator: Op, setup: Setup, send: Callable[[Results], None], library: Library
    ) -> None:
        super().__init__(operator, setup, send)
        self.outbox: Outbox = library.outbox
        self._library, self._bridge = library, library.outbox.bridge

    @abstractmethod
    def _add_rows(self, route: Route, keys: list[Any], lines: bytes) -> bool:
        """Buffer these emits. If one of them may be refused, buffer none and return False."""

    @abstractmethod
    def _as_message(self, key: Any) -> Message:
        """The part of an emit's message that this key stands for."""

    @abstractmethod
    def _on_message(self, message: Message, note: Any) -> None:
        """Act on a message. For an emit, the note is the tasks that it was promised to, if any."""

    @abstractmethod
    def _fail_tuple_of(self, message: Message, reason: str) -> None: ...

    def _on_acks(self, ids: list[str]) -> None:
        """Only a bolt has any."""

    def set_routing(self, routing: Routing) -> None:
        self.take_records()
        super().set_routing(routing)
        component = self._setup.topology.component(self._setup.components[self._setup.task])
        widths = {name: len(stream.fields) for name, stream in component.streams.items()}
        self.outbox.connect(self._router, widths)

    def _check_size(self, roots: Roots) -> None:
        """There is no call left to raise in."""

    def send_message(self, message: Message) -> list[int] | None:
        """Record a message from any thread. Return the reply, if the component waits for one."""
        is_emit = message["command"] == "emit"
        if not is_emit or message.get("task") or message.get("need_task_ids") is False:
            self.outbox.add_message(message, None)
            return None
        targets = None
        if not self._bridge.is_forked:
            with self._bridge.gate, suppress(BadMessageError, TypeError):  # it will be raised again
                targets = self._router.route(stream_of(message), _values_of(message), None, 0)
        self.outbox.add_message(message, targets)
        return list(targets or ())

    def send_output(self) -> None:
        self.take_records()
        self.flush()

    def take_records(self) -> None:
        """Emits are taken in bulk, as far as that changes no order that anyone could see."""
        records = self._bridge.take_records()
        kinds, keys, rows = records[::3], records[1::3], records[2::3]
        if not self._take_at_once(kinds, keys, rows):
            self._take_in_turn(zip(kinds, keys, rows, strict=True))

    def _take_at_once(self, kinds: list[Any], keys: list[Any], rows: list[Any]) -> bool:
        """The usual case: emits on one route at most, and none after the ack of its anchor."""
        routes, acks = set(kinds) - {ACK}, kinds.count(ACK)
        if not routes:
            self._on_acks(keys)
            return True
        route = routes.pop()
        if routes or route is MESSAGE or not route.width:
            return False
        acked: list[str] = []
        if acks:
            last_rows = dict(zip(keys, rows, strict=True))
            acked = list(compress(last_rows, map(not_, last_rows.values())))  # an ack has no row
            if len(acked) != acks or tuple in map(type, last_rows):
                return False
            keys, rows = list(compress(keys, rows)), list(filter(None, rows))
        self._apply_emits({route: (keys, rows)})
        self._on_acks(acked)
        return True

    def _take_in_turn(self, records: Iterable[tuple[Any, Any, Any]]) -> None:
        """Emits wait by route, and acks wait behind them, until a record has to come after them."""
        emits: _Emits = {}
        acked: dict[str, None] = {}
        for kind, key, row in records:
            if kind is ACK:
                acked[key] = None
                continue
            if kind is MESSAGE or (acked and (type(key) is tuple or key in acked)):
                self._apply_emits(emits)
                self._on_acks(list(acked))
                acked.clear()
            if kind is MESSAGE:
                self._take_message(row, key)
                continue
            if kind not in emits:
                if any(not kind.tasks.isdisjoint(each.tasks) for each in emits):
                    self._apply_emits(emits)
                emits[kind] = [], []
            keys, rows = emits[kind]
            keys.append(key)
            rows.append(row)
        self._apply_emits(emits)
        self._on_acks(list(acked))

    def _apply_emits(self, emits: _Emits) -> None:
        for route, (keys, rows) in emits.items():
            is_lone = len(rows) == 1 and type(rows[0]) is tuple  # a buffer would cost it more
            lines = None if is_lone else self._encode(rows)
            if not (lines and self._add_rows(route, keys, lines)):
                for key, row in zip(keys, rows, strict=True):
                    self._emit_alone(route, key, row)
        emits.clear()

    def _encode(self, rows: list[Any]) -> bytes | None:
        """Return None if a row may be refused."""
        try:
            if bytes not in map(type, rows):
                lines = encode_lines(rows)
            else:
                lines = b"".join([e if type(e) is bytes else b"%b" % encode_line(e) for e in rows])
        except ValueError:
            return None
        most = self._setup.max_tuple_bytes // 2
        return lines if len(lines) <= most or max(map(len, lines.split(b"\n"))) <= most else None

    def _add_runs(
        self, route: Route, starts: Sequence[int], origins: Sequence[Any], lines: bytes, count: int
    ) -> None:
        """Each run has a start among the `count` lines, and one input or spout id as its origin."""
        buffer = self._buffer_for(route)
        self._begin_run(buffer, (origins[0],))
        buffer.pending_starts += map(buffer.count.__add__, starts[1:])
        buffer.pending_origins += origins[1:]
        buffer.data += lines
        buffer.count += count

    def _buffer_for(self, route: Route) -> StreamBuffer:
        """The buffers for a stream's separate tasks may be open together."""
        key = f"{route.target} {route.stream}"
        if key not in self._buffers:
            open_ones = self._buffers.values()
            if not (route.target and any(e.target and e.stream == route.stream for e in open_ones)):
                self._close_ahead_of(route.stream)
            self._buffers[key] = StreamBuffer(route.stream, route.width, route.target)
        return self._buffers[key]

    def _emit_alone(self, route: Route, key: Any, row: Row) -> None:
        message = {"command": "emit", "stream": route.stream, **self._as_message(key)}
        try:
            message["tuple"] = decode(row if isinstance(row, bytes) else encode_line(row))
        except ValueError as error:  # an integer has more digits than Python will write
            self._reject(message, str(error))
        else:
            self._take_message(message, (route.target,) if route.target else None)

    def _take_message(self, message: Message, note: Any) -> None:
        try:
            self._on_message(message, note)
        except (BadMessageError, TypeError) as error:
            self._reject(message, str(error))

    def _reject(self, message: Message, reason: str) -> None:
        text = f"Bad message, because {reason}: {describe(message)}"
        self.error(text)
        self._fail_tuple_of(message, text)

    def _emit_message(self, message: Message, origin: Origin, promised: Targets | None) -> None:
        values = _values_of(message)
        tasks: list[Any] = [message.get("task") if promised is None else promised]
        try:
            line = encode(values) + b"\n"
            self._route(line, len(values), stream_of(message), origin, tasks, False)
        except ValueError as error:
            raise BadMessageError(str(error).removeprefix("Cannot emit: ")) from None


def stream_of(message: Message) -> Any:
    stream = message.get("stream")
    return DEFAULT_STREAM if stream is None else stream


def _values_of(message: Message) -> list[Any]:
    values = message.get("tuple", [])
    if type(values) is not list:
        raise BadMessageError('"tuple" must be a list')
    return values
