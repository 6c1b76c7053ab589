"""A native bolt's task.

The component sees ids as the wire gives them: text of 15 digits that counts up from a random
start. The runtime numbers the same inputs from 0. Ticks count down from that start, and so get
negative numbers, which no input has.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import compress, count, repeat
from operator import is_not, length_hint, sub
from random import randrange
from typing import Any

from squall.checkpoints.retries import Verdict
from squall.runtime.context import TaskContext
from squall.runtime.fields import Fields
from squall.runtime.operator import Processor
from squall.runtime.python.batched.bolt import BoltTask
from squall.runtime.python.batched.checkpointed_bolt import CheckpointedBoltTask
from squall.runtime.python.native.library import Library, Message
from squall.runtime.python.native.outbox import NO_ANCHOR
from squall.runtime.python.native.task import NativeTask
from squall.runtime.tuples import Tuple, Tuples
from squall.stream.anchors import as_id, as_ids
from squall.stream.batch import Batch
from squall.stream.values import as_array, describe, encode

_ID = re.compile(r"[1-9][0-9]{14}")


class LibraryBolt(Processor):
    """Hands inputs to the library's loop."""

    def __init__(self, library: Library) -> None:
        self.first_id = randrange(2 * 10**14, 9 * 10**14)
        self.numbers: Sequence[int] = ()  # of the inputs in progress
        self.ids: list[str] = []  # likewise
        self._library = library
        self._unread: Iterator[str] = iter(())
        self._tick_ids = count(self.first_id - 1, -1)

    def open(self, context: TaskContext) -> None:
        assert isinstance(context, NativeTask)
        self._task = context
        self._library.outbox.bridge.wait_for_start()

    @property
    def position(self) -> int | None:
        """The number of the input that the library is working on."""
        numbers = self.numbers
        read = len(numbers) - length_hint(self._unread)
        return numbers[read - 1] if 0 < read <= len(numbers) else None

    def process(self, batch: Tuples) -> None:
        self.ids = list(
            map(str, range(self.first_id + batch.ids[0], self.first_id + batch.ids[-1] + 1))
        )
        self._unread, self.numbers = iter(self.ids), batch.ids
        origin = repeat(batch.component), repeat(batch.stream), repeat(batch.task)
        if type(batch.values[0]) is bytes:
            self._hand_over(map(self._message, self._unread, *origin, batch.values))
        else:
            self._hand_over(self._library.tuples(self._unread, *origin, batch.values))
        self.numbers, self.ids, self._task.current = (), [], ()

    def on_tick(self, tick: Tuple) -> None:
        origin = tick.component, tick.stream, tick.task
        message = self._message(str(next(self._tick_ids)), *origin, encode(tick.values))
        self._hand_over(iter([message]))

    def _hand_over(self, items: Iterator[Any]) -> None:
        self._library.outbox.bridge.hand_over(items)
        self._task.take_records()

    def _message(self, id_: str, source: str, stream: str, task: int, payload: bytes) -> Message:
        values = self._library.read_value(payload)
        return {"id": id_, "comp": source, "stream": stream, "task": task, "tuple": values}


class NativeBoltTask(NativeTask[Processor], BoltTask):
    commands: tuple[str, ...] = "emit", "ack", "fail"
    operator: LibraryBolt

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._error: tuple[int | None, str] | None = None  # the last one, and the input it came at
        self._failing: list[int] = []  # the inputs that have been failed since that error
        self._finished: list[int] = []  # since the last results
        self._last_expired = 0

    def _read(self, ids: range, batch: Batch, fields: Fields) -> tuple[Sequence[int], list[Any]]:
        """If the values cannot be read in bulk, the library gets each tuple as a message."""
        text = as_array(batch.packed) if batch.packed else b"[%b]" % b",".join(batch.payloads)
        rows = self._library.read_rows(self._setup.components[batch.source], batch.stream, text)
        return ids, rows or batch.packed.splitlines() or batch.payloads

    def _handle(self, request: Any) -> None:
        # A bolt that acks a tuple and then crashes would otherwise be given it again for ever.
        self._bridge.is_careful = getattr(request, "alone", False)
        super()._handle(request)
        self._error, self._bridge.is_careful = None, False

    def send_message(self, message: Message) -> list[int] | None:
        if message["command"] == "emit":
            return super().send_message(message)
        self.outbox.add_message(message, self.operator.position)
        return None

    def note_error(self, text: str) -> None:
        if not self._bridge.is_forked:
            self.send_message({"command": "error", "msg": text})

    def take_records(self) -> None:
        position = self.operator.position  # first, so that the output of earlier inputs is taken
        super().take_records()
        self._report_failures()
        if position is not None:
            self.current = (Tuple(position, "", "", 0, None),)

    def _numbers(self, ids: Sequence[str]) -> list[int]:
        first = self.operator.first_id
        if ids and set(map(len, ids)) == {15} and "".join(ids).isdecimal():
            return list(map(sub, map(int, ids), repeat(first)))
        return [int(each) - first if _ID.fullmatch(each) else -1 for each in ids]

    def _runs_of(self, keys: list[Any]) -> tuple[Sequence[int], list[Any]]:
        self._report_failures()
        is_new = list(map(is_not, keys, [None, *keys]))
        return list(compress(count(), is_new)), self._numbers(list(compress(keys, is_new)))

    def _as_message(self, key: Any) -> Message:
        return {"anchors": [] if key == NO_ANCHOR else [key]}

    def _on_acks(self, ids: list[str]) -> None:
        if not ids:
            return
        self._report_failures()
        numbers = self.operator.numbers if ids == self.operator.ids else self._numbers(ids)
        self._finished += numbers
        self.ack(numbers)
        self._anchor_pending()
        self._apply_acks()

    def _on_message(self, message: Message, note: Any) -> None:
        command = message["command"]
        if command == "fail":
            numbers = self._numbers([as_id(message.get("id"))])
            self._finished += numbers
            if self._error and self._error[0] == note:
                self._failing += numbers
            else:
                self._report_failures()
                self.fail(numbers)
            return
        self._report_failures()
        if command == "error":
            self._error = note, message["msg"]
        elif command == "ack":
            self._on_acks([as_id(message.get("id"))])
        else:
            anchors = tuple(self._numbers(as_ids(message.get("anchors") or [])))
            self._emit_message(message, anchors, note)

    def _report_failures(self) -> None:
        """A library reports an exception and then fails its inputs, which count as one call."""
        if self._failing and self._error:
            failing, self._failing = self._failing, []
            self.fail(failing, Verdict.RAISED, self._error[1])

    def _fail_tuple_of(self, message: Message, reason: str) -> None:
        """Fail the inputs that a bad message names, or else all that it may be about."""
        if (anchors := message.get("anchors")) is None:
            numbers = list(self.operator.numbers)
        else:
            numbers = self._numbers(re.findall(r"\d+", describe(anchors, 1 << 24)))
        self.fail(numbers, Verdict.RAISED, reason)

    def _on_expired(self, ids: Sequence[int], time: float) -> None:
        super()._on_expired(ids, time)
        self._last_expired = max([self._last_expired, *(each + 1 for each in ids)])

    def _take_results(self) -> dict[str, Any]:
        fields = super()._take_results()
        finished, self._finished = self._finished, []
        if finished and min(finished) < 0:
            finished = [each for each in finished if each >= 0]
        if finished:
            fields["finished"] = len(finished), min(finished)
        fields["last_expired"], self._last_expired = self._last_expired, 0
        return fields


class CheckpointedNativeBoltTask(NativeBoltTask, CheckpointedBoltTask):
    pass
