"""Storm's own storm.py on the native path.

Its functions find each other through the module's globals, so that is where they are replaced.
`readMsg` and `sendMsgToParent` are enough by themselves. The others are shortcuts, each of which
calls the library's own function for whatever is unusual. `emit` itself stays, because components
import it by name before the handshake.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

from squall.multilang.shell.framing import END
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
from squall.runtime.python.native.outbox import ACK, AnchorKeys, direct
from squall.runtime.python.native.releases import STORM_PY_WITH_LAZY_ANCHORS
from squall.stream.batch import Batch
from squall.stream.values import decode

_FUNCTIONS = (
    *("readMsg", "readCommand", "readTuple", "readTaskIds", "sendMsgToParent", "sync"),
    *("__emit", "emitBolt", "emitSpout", "ack", "json_encode", "json_decode"),
)


class StormPy(Library):
    def _protocol(self) -> Iterator[tuple[str, Any]]:
        storm = self._module
        yield from ((name, getattr(storm, name, None)) for name in _FUNCTIONS)
        for name in "__init__", "is_heartbeat_tuple":
            yield f"Tuple.{name}", getattr(storm.Tuple, name, None)

    def _doubt_about_streams(self) -> str | None:
        if not (is_pipe(sys.stdin, 0) and is_pipe(sys.stdout, 1)):
            return "its sys.stdin or sys.stdout is not the worker's pipe, in UTF-8"
        is_stock = is_stock_json(self._module.json)
        return None if is_stock else "it replaces the library's JSON functions"

    def prepare(self) -> None:
        super().prepare()
        self.read_wire, self.write_wire = self._module.readMsg, self._module.sendMsgToParent

    def _reroute(self, task: Task) -> None:
        self._task, read = task, self.outbox.bridge.read

        def read_message() -> Any:
            if type(item := read()) is dict:
                return item
            origin = {"comp": item.component, "stream": item.stream, "task": item.task}
            return {"id": item.id, **origin, "tuple": item.values}

        replace(self._module, "readMsg", read_message)
        replace(self._module, "sendMsgToParent", lambda msg: self._send(msg))

    def _send(self, message: Any) -> None:
        (super()._send if isinstance(message, dict) else self.write_wire)(message)

    def reroute_spout(self, task: Task, emit_quickly: SpoutEmit) -> None:
        self._reroute(task)
        storm = self._module
        own_emit, reply = storm.emitSpout, storm.pending_taskids.append

        def emit(tup: Any, stream: Any = None, id: Any = None, directTask: Any = None) -> None:
            route = stream if directTask is None else direct(stream, directTask)
            if (tasks := emit_quickly(tup, route, id, True)) is None:
                own_emit(tup, stream, id, directTask)
            elif directTask is None:
                reply(list(tasks))

        replace(storm, "emitSpout", emit)
        vars(storm)["__emit"] = emit
        replace(storm, "sync", lambda: None)

    def reroute_bolt(self, task: Task) -> None:
        self._reroute(task)
        storm, bridge, emit_quickly = self._module, self.outbox.bridge, self.outbox.emit
        own_read, own_emit, own_ack = storm.readTuple, storm.emitBolt, storm.ack
        parked, reply = storm.pending_commands, storm.pending_taskids.append
        extend, key_of = bridge.records.extend, AnchorKeys(attrgetter("id")).of

        def read_tuple() -> Any:
            if not parked:
                item = next(bridge.items, None) or bridge.read()
                if type(item) is not dict:
                    return item
                parked.append(item)
            return own_read()

        def emit(tup: Any, stream: Any = None, anchors: Any = (), directTask: Any = None) -> None:
            if (anchor := storm.ANCHOR_TUPLE) is None:
                key = key_of(anchors)
            elif type(key := anchor.id) is not str:
                key = None
            route = stream if directTask is None else direct(stream, directTask)
            if key is None or (tasks := emit_quickly(tup, route, key, True)) is None:
                own_emit(tup, stream, anchors, directTask)
            elif directTask is None:
                reply(list(tasks))

        def ack(tup: Any) -> None:
            if type(key := tup.id) is str:
                extend((ACK, key, None))
                if not bridge.is_attended:
                    bridge.notify()
            else:
                own_ack(tup)

        replace(storm, "readTuple", read_tuple)
        replace(storm, "ack", ack)
        if self._release != STORM_PY_WITH_LAZY_ANCHORS:
            replace(storm, "emitBolt", emit)
            vars(storm)["__emit"] = emit

    def flush_output(self) -> None:
        sys.stdout.flush()

    def read_value(self, text: bytes) -> Any:
        return self._module.json.loads(text.decode(), parse_constant=float)  # or it may refuse NaN

    def values_of(self, batch: Batch, source: str, width: int) -> Iterator[Any] | None:
        rows = rows_of(batch, width)
        return None if rows is None else map(list, rows)

    def tuples(self, *columns: Iterable[Any]) -> Iterator[Any]:
        return map(self._module.Tuple, *columns)

    def _as_parsed(self, message: Message) -> Message:
        text = self._module.json.dumps(message, allow_nan=True)
        self.outbox.bridge.make_room(len(text))
        try:
            return dict(decode(text.encode()))
        except (RecursionError, ValueError):
            self.give_up("it has sent a message that cannot be read")

    def _reply(self, task_ids: list[int]) -> None:
        self._module.pending_taskids.append(task_ids)

    def _serialized(self, message: Message) -> bytes:
        return json.dumps(message).encode() + END
