"""pystorm on the native path. streamparse's classes are pystorm's too.

The serializer's two methods are replaced, which is enough by itself. `read_tuple`, `emit`, `ack`
and `_run` get shortcuts, which call the library's own for whatever is unusual.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from itertools import repeat
from types import FrameType, ModuleType
from typing import Any

from squall.multilang.shell.framing import END
from squall.runtime.python.native.bridge import Bridge
from squall.runtime.python.native.inputs import rows_of
from squall.runtime.python.native.library import (
    Library,
    Message,
    SpoutEmit,
    Task,
    is_pipe,
    is_stock_json,
    replace,
)
from squall.runtime.python.native.outbox import ACK, AnchorKeys, Outbox, direct
from squall.stream.batch import Batch
from squall.stream.errors import BadMessageError
from squall.stream.python_values import has_marks
from squall.stream.values import decode, may_hold_huge_integer

_METHODS = "read_message", "read_command", "read_task_ids", "send_message", "is_heartbeat", "_run"
_SERIALIZER_METHODS = "read_message", "send_message", "serialize_dict"
_NAMED_TUPLES_AS_OBJECTS = "pystorm 3.0.0", "pystorm 3.0.1"


class Pystorm(Library):
    def __init__(self, module: ModuleType, release: str, caller: FrameType) -> None:
        super().__init__(module, release, caller)
        self._serializer: Any = getattr(self._component, "serializer", None)
        self._json: Any = module.serializers.json_serializer.json
        self._value_types: set[Any] = set()  # the named tuples that the library has made
        self._msgpack: Any = None  # the component's own module, if it uses that
        if type(self._serializer).__name__ == "MsgpackSerializer":
            self._msgpack = module.serializers.msgpack_serializer.msgpack

    def doubt(self) -> str | None:
        if not isinstance(self._component, self._module.Bolt | self._module.Spout):
            return "it is neither a Bolt nor a Spout of pystorm's"
        return super().doubt()

    def _protocol(self) -> Iterator[tuple[str, Any]]:
        component, pystorm = self._component, self._module
        kind = pystorm.Bolt if isinstance(component, pystorm.Bolt) else pystorm.Spout
        yield from ((name, getattr(component, name)) for name in _METHODS)
        for name in _SERIALIZER_METHODS:
            yield f"serializer.{name}", getattr(component.serializer, name, None)
        # A subclass may override `emit` and `ack`, because it comes before the shortcuts.
        yield "emit", kind.emit
        yield "emit", getattr(super(kind, component), "emit", None)
        if kind is pystorm.Bolt:
            yield "ack", kind.ack
            yield "is_tick", kind.is_tick
            yield "read_tuple", component.read_tuple

    def _doubt_about_streams(self) -> str | None:
        serializer, pystorm = self._component.serializer, self._module
        if serializer is not self._serializer:
            return "it replaces the library's `serializer`"
        if pystorm.bolt.Tuple.__module__ != "pystorm.component":
            return "it replaces the library's `Tuple`"
        if not (is_pipe(serializer.input_stream, 0) and is_pipe(serializer.output_stream, 1)):
            return "it gives the library streams of its own"
        if self._msgpack:
            return None if self._msgpack.version >= (1,) else "its msgpack is older than 1.0"
        is_stock = is_stock_json(pystorm.serializers.json_serializer.json)
        return None if is_stock else "it replaces the library's JSON functions"

    def prepare(self) -> None:
        super().prepare()
        self.read_wire = self._serializer.read_message
        self.write_wire = self._serializer.send_message
        if self._msgpack:
            from squall.multilang.shell import messagepack

            self._messagepack = messagepack
            self.outbox = Outbox(Bridge(), is_json=False)

    def _reroute(self, task: Task) -> None:
        self._task, read = task, self.outbox.bridge.read

        def read_message() -> Any:
            if type(item := read()) is dict:
                return item
            keys = "id", "comp", "stream", "task", "tuple"
            return dict(zip(keys, [*item[:4], list(item.values)], strict=True))

        self._serializer.read_message = read_message
        self._serializer.send_message = self._send

    def reroute_spout(self, task: Task, emit_quickly: SpoutEmit) -> None:
        self._reroute(task)
        spout, kind, bridge = self._component, self._module.Spout, self.outbox.bridge
        own_emit, own_run, parked = kind.emit, kind._run, spout._pending_commands

        def emit(
            self: Any,
            tup: Any,
            tup_id: Any = None,
            stream: Any = None,
            direct_task: Any = None,
            need_task_ids: Any = False,
        ) -> Any:
            if self is spout and type(need_task_ids) is bool:
                route = stream if direct_task is None else direct(stream, direct_task)
                tasks = emit_quickly(tup, route, tup_id, need_task_ids)
                if tasks is not None:
                    return list(tasks) if need_task_ids else None
            return own_emit(self, tup, tup_id, stream, direct_task, need_task_ids)

        def _run(self: Any) -> None:
            """The library's own step, for all the `next` or `ack` commands at hand."""
            if self is spout and not parked:
                for command in bridge.items:
                    if (name := command["command"]) == "next":
                        self.next_tuple()
                    elif name == "ack":
                        self.ack(command["id"])
                    else:
                        parked.append(command)
                        break
            own_run(self)

        for function in emit, _run:
            replace(kind, function.__name__, function)

    def reroute_bolt(self, task: Task) -> None:
        self._reroute(task)
        bolt, kind, tuple_type = self._component, self._module.Bolt, self._module.Tuple
        own_read, own_emit, own_ack = kind.read_tuple, kind.emit, kind.ack
        own_run, is_tick = kind._run, kind.is_tick
        bridge, emit_quickly = self.outbox.bridge, self.outbox.emit
        parked, extend = bolt._pending_commands, bridge.records.extend
        key_of = AnchorKeys(lambda each: each[0] if type(each) is tuple_type else each).of

        def read_tuple(self: Any) -> Any:
            if self is bolt and not parked:
                item = next(bridge.items, None) or bridge.read()
                if type(item) is tuple_type:
                    return item
                parked.append(item)
            return own_read(self)

        def emit(
            self: Any,
            tup: Any,
            stream: Any = None,
            anchors: Any = None,
            direct_task: Any = None,
            need_task_ids: Any = False,
        ) -> Any:
            if anchors is None:
                anchors = self._current_tups if self.auto_anchor else []
            if self is bolt and type(need_task_ids) is bool:
                if type(anchors) is list and len(anchors) == 1 and type(anchors[0]) is tuple_type:
                    key = anchors[0][0]
                    key = key if type(key) is str else None
                else:
                    key = key_of(anchors)
                if key is not None:
                    route = stream if direct_task is None else direct(stream, direct_task)
                    if (tasks := emit_quickly(tup, route, key, need_task_ids)) is not None:
                        return list(tasks) if need_task_ids else None
            return own_emit(self, tup, stream, anchors, direct_task, need_task_ids)

        def ack(self: Any, tup: Any) -> None:
            key = tup[0] if type(tup) is tuple_type else tup
            if self is bolt and type(key) is str:
                extend((ACK, key, None))
                if not bridge.is_attended:
                    bridge.notify()
            else:
                own_ack(self, tup)

        def _run(self: Any) -> None:
            """The library's own step, for all the tuples at hand. None of those is a tick."""
            if self is bolt and not parked and self.is_tick is is_tick:
                for item in bridge.items:
                    if type(item) is not tuple_type:
                        parked.append(item)
                        break
                    self._current_tups = [item]
                    self.process(item)
                    if self.auto_ack:
                        self.ack(item)
                    self._current_tups = []
                    if parked:
                        break
            own_run(self)

        for function in read_tuple, emit, ack, _run:
            replace(kind, function.__name__, function)

    def flush_output(self) -> None:
        self._serializer.output_stream.flush()

    def read_value(self, text: bytes) -> Any:
        if self._msgpack:
            return self._msgpack.unpackb(self._messagepack.pack(text + END))
        return self._json.loads(text.decode(), parse_constant=float)  # or it may refuse NaN

    def values_of(self, batch: Batch, source: str, width: int) -> Iterator[Any] | None:
        if self._msgpack:
            text = batch.packed or b"".join(batch.payloads)
            if has_marks(text) or may_hold_huge_integer(text):
                return None
        kind = self._component._source_tuple_types[source].get(batch.stream)
        if kind not in self._value_types:
            if not (kind and self._is_ours({"__name__": kind.__module__})):
                return None
            self._value_types.add(kind)
            if self._release not in _NAMED_TUPLES_AS_OBJECTS:
                self.outbox.row_types.add(kind)
        rows = rows_of(batch, width)
        return None if rows is None else map(tuple.__new__, repeat(kind), rows)

    def tuples(self, *columns: Iterable[Any]) -> Iterator[Any]:
        return map(tuple.__new__, repeat(self._module.Tuple), zip(*columns, strict=False))

    def _as_parsed(self, message: Message) -> Message | None:
        try:
            data = self._serialize(message)
        except Exception:
            if message["command"] == "emit" and "need_task_ids" not in message:
                # The library would wait for ever for the task ids.
                self.give_up(f"it has emitted what it cannot serialize: {sys.exception()}")
            self.write_wire(message)  # which fails again, and logs or raises as it does on the wire
            return None
        self.outbox.bridge.make_room(len(data))
        try:
            parsed: Any = (
                self._messagepack.Decoder(len(data)).feed(data)[0]
                if self._msgpack
                else decode(data.encode().removesuffix(END))
            )
            return dict(parsed)
        except (BadMessageError, IndexError, RecursionError, TypeError, ValueError):
            self.give_up("it has sent a message that cannot be read")

    def _serialize(self, message: Message) -> Any:
        try:
            return self._serializer.serialize_dict(message)
        except ValueError:  # simplejson 3.19 and later refuse NaN, unless they are told otherwise
            if self._msgpack:
                raise
            as_object = self._release in _NAMED_TUPLES_AS_OBJECTS
            return self._json.dumps(message, namedtuple_as_object=as_object, allow_nan=True)

    def _reply(self, task_ids: list[int]) -> None:
        self._component._pending_task_ids.append(task_ids)

    def _serialized(self, message: Message) -> bytes:
        data: bytes = (
            self._msgpack.packb(message) if self._msgpack else json.dumps(message).encode() + END
        )
        return data
