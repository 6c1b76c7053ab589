"""A native spout's task. The library's loop gets the same commands as on the wire."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from squall.runtime.context import TaskContext
from squall.runtime.operator import Source
from squall.runtime.python.batched.spout import SpoutTask
from squall.runtime.python.native.library import Library, Message
from squall.runtime.python.native.outbox import Route
from squall.runtime.python.native.task import NativeTask, stream_of
from squall.stream.errors import BadMessageError
from squall.stream.groupings import Targets
from squall.stream.topology import DEFAULT_STREAM
from squall.stream.values import encode

_NEXT = {"command": "next", "id": ""}
_INTEGERS = range(-(2**63), 2**63)


class LibrarySpout(Source):
    """Hands commands to the library's loop."""

    def __init__(self, library: Library) -> None:
        self._bridge = library.outbox.bridge

    def open(self, context: TaskContext) -> None:
        assert isinstance(context, NativeTask)
        self._task = context
        self._bridge.wait_for_start()

    def set_active(self, is_active: bool) -> None:
        self._hand_over(iter([{"command": "activate" if is_active else "deactivate", "id": ""}]))

    def poll(self, turns: Iterator[None]) -> None:
        self._hand_over(_NEXT for _ in turns)

    def on_acked(self, ids: Sequence[Any]) -> None:
        if ids:
            self._hand_over(self._task.one_by_one([{"command": "ack", "id": each} for each in ids]))

    def on_failed(self, ids: Sequence[Any]) -> None:
        self._hand_over(self._task.one_by_one([{"command": "fail", "id": each} for each in ids]))

    def _hand_over(self, commands: Iterator[Message]) -> None:
        self._bridge.hand_over(commands)
        self._task.take_records()


class NativeSpoutTask(NativeTask[Source], SpoutTask):
    commands: tuple[str, ...] = ("emit",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._refused: list[Any] = []  # the ids of bad emits, which the spout has yet to hear of

    def emit_quickly(self, values: Any, stream: Any, id_: Any, need_ids: Any) -> Targets | None:
        """`Outbox.emit`, if the id's form after the wire is known. Any thread may call it."""
        if type(id_) in (list, tuple):
            if not all(map(_is_unchanged, id_ := list(id_))):
                return None
        elif not _is_unchanged(id_):
            return None
        targets = self.outbox.emit(values, stream, id_, need_ids)
        self._emits += targets is not None  # the poll must see this before the record is taken
        return targets

    def send_message(self, message: Message) -> list[int] | None:
        self._emits += 1
        return super().send_message(message)

    def note_error(self, text: str) -> None:
        """A spout's errors fail nothing."""

    def ask(self, *arguments: Any) -> bool:
        dry = super().ask(*arguments)
        if self._refused:
            refused, self._refused = self._refused, []
            self.operator.on_failed(refused)
        return dry

    def _add_rows(self, route: Route, keys: list[Any], lines: bytes) -> bool:
        self._add_runs(route, range(len(keys)), keys, lines, len(keys))
        return True

    def _as_message(self, key: Any) -> Message:
        return {"id": key}

    def _id_of(self, message: Message) -> Any:
        """The id as the spout will get it back."""
        return self._library.read_value(encode(message.get("id")))

    def _on_message(self, message: Message, note: Any) -> None:
        self._emit_message(message, (self._id_of(message),), note)

    def _fail_tuple_of(self, message: Message, reason: str) -> None:
        with suppress(BadMessageError):  # it may be the id that is bad
            if (tuple_id := self._id_of(message)) is not None:
                stream = stream_of(message)
                is_name = isinstance(stream, str) and stream.isprintable()
                self._counters["failed", "", stream if is_name else DEFAULT_STREAM] += 1
                self._refused.append(tuple_id)


def _is_unchanged(value: Any) -> Any:
    """Whether every serializer is sure to give it back as it is."""
    kind = type(value)
    return value.isascii() if kind is str else value in _INTEGERS if kind is int else value is None
