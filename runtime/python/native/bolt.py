"""A native bolt's task.

The component sees ids as the wire gives them: text of 15 digits that counts up from a random
start. The runtime numbers the same inputs from 0. Ticks count down from that start, and so get
negative numbers, which no input has.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress, count, islice, repeat
from operator import is_not, length_hint, sub
from random import randrange
from typing import Any

from squall.checkpoints.retries import Verdict
from squall.multilang.backlog import TUPLE_ID
from squall.runtime.context import TaskContext
from squall.runtime.operator import Processor
from squall.runtime.python.batched.bolt import BoltTask
from squall.runtime.python.batched.checkpointed_bolt import CheckpointedBoltTask
from squall.runtime.python.native.inputs import payloads_of, texts_of
from squall.runtime.python.native.library import Library, Message
from squall.runtime.python.native.outbox import NO_ANCHOR, Route
from squall.runtime.python.native.task import NativeTask
from squall.runtime.tuples import Tuple, Tuples
from squall.stream.anchors import as_id, as_ids
from squall.stream.batch import ROOT_SIZE, Batch
from squall.stream.values import describe, encode

_SMALL_BYTES = 4096  # about 30 tuples, which take as long as passing them between the threads


class LibraryBolt(Processor):
    """Hands inputs to the library's loop."""

    def __init__(self, library: Library) -> None:
        self.first_id = randrange(2 * 10**14, 9 * 10**14)
        self.numbers: Sequence[int] = ()  # of the inputs in progress
        self.ids: list[str] = []  # likewise
        self._library = library
        self._unread: Iterator[str] = iter(())
        self._waiting: list[tuple[Batch, str, int]] = []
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

    def add(self, batch: Batch, source: str, width: int) -> None:
        self._waiting.append((batch, source, width))

    def process(self, batch: Tuples) -> None:
        """Hand over all that has been added. `batch` gives only the numbers of those inputs."""
        self.ids = texts_of(self.first_id + batch.ids[0], self.first_id + batch.ids[-1] + 1)
        self._unread, self.numbers = iter(self.ids), batch.ids
        parts, self._waiting = [self._items(*each) for each in self._waiting], []
        self._hand_over(parts[0] if len(parts) == 1 else chain.from_iterable(parts))
        self.numbers, self.ids, self._task.current = (), [], ()

    def _items(self, batch: Batch, source: str, width: int) -> Iterator[Any]:
        """The library's own tuples, or else messages for it to make them from."""
        ids = islice(self._unread, batch.count)
        origin = repeat(source), repeat(batch.stream), repeat(batch.source)
        if values := self._library.values_of(batch, source, width):
            return self._library.tuples(ids, *origin, values)
        return map(self._message, ids, *origin, payloads_of(batch))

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
        self._finished: tuple[int, int] | None = None  # as in `Results`
        self._last_expired = 0
        self._batches_left = 0  # in the request
        self._widths = {
            (component.id, name): len(stream.fields)
            for component in self._setup.topology.components
            for name, stream in component.streams.items()
        }

    def _handle(self, request: Any) -> None:
        # A bolt that acks a tuple and then crashes would otherwise be given it again for ever.
        self._bridge.is_careful = getattr(request, "alone", False)
        self._batches_left = len(getattr(request, "batches", ()))
        super()._handle(request)
        self._error, self._bridge.is_careful = None, False

    def _execute(self, batch: Batch) -> None:
        """A small batch waits for the next one of its request, and they are handed over as one."""
        self._hold()
        self._admit(batch)
        source = self._setup.components[batch.source]
        self.operator.add(batch, source, self._widths[source, batch.stream])
        self._batches_left -= 1
        if batch.size >= _SMALL_BYTES or not self._batches_left:
            self.operator.process(Tuples(range(self._consumed, self._taken), "", "", 0, []))
            self._end_batch()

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

    def _numbers(self, ids: list[str]) -> Sequence[int]:
        """The number of the input that has each id, or a negative one."""
        operator = self.operator
        if ids and TUPLE_ID.fullmatch(ids[0]) and (first := int(ids[0]) - operator.first_id) >= 0:
            start = first - operator.numbers[0] if operator.numbers else -1
            if start >= 0 and ids == operator.ids[start : start + len(ids)]:
                return range(first, first + len(ids))
        if set(map(len, ids)) == {15} and (digits := "".join(ids)).isascii() and digits.isdigit():
            return list(map(sub, map(int, ids), repeat(operator.first_id)))
        return [int(each) - operator.first_id if TUPLE_ID.fullmatch(each) else -1 for each in ids]

    def _add_rows(self, route: Route, keys: list[Any], lines: bytes) -> bool:
        self._report_failures()
        is_new = list(map(is_not, keys, [None, *keys]))
        starts, anchors = list(compress(count(), is_new)), list(compress(keys, is_new))
        if tuple not in map(type, anchors):
            self._add_runs(route, starts, self._numbers(anchors), lines, len(keys))
            return True
        origins = [tuple(self._numbers(_ids_in(each))) for each in anchors]
        if ROOT_SIZE * max(map(len, map(self._roots, origins))) > self._setup.max_tuple_bytes // 2:
            return False
        buffer = self._buffer_for(route)
        self._anchor_pending_in(buffer)
        for start, origin in zip(starts, origins, strict=True):
            self._add_run(buffer, buffer.count + start, origin)
        buffer.data += lines
        buffer.count += len(keys)
        return True

    def _as_message(self, key: Any) -> Message:
        return {"anchors": _ids_in(key)}

    def _on_acks(self, ids: list[str]) -> None:
        if not ids:
            return
        self._report_failures()
        numbers = self._numbers(ids)
        self._note_finished(numbers)
        self._anchor_pending()
        if type(numbers) is range and self._batch and self._batch.ids.start == numbers.start:
            self._ack_in_order(self._batch, len(numbers))
        else:
            self._acks += numbers
            self._apply_acks()

    def _note_finished(self, numbers: Sequence[int]) -> None:
        if type(numbers) is not range:
            numbers = sorted([each for each in numbers if each >= 0])
        if numbers:
            total, lowest = self._finished or (0, numbers[0])
            self._finished = total + len(numbers), min(lowest, numbers[0])

    def _on_message(self, message: Message, note: Any) -> None:
        command = message["command"]
        if command == "fail":
            numbers = self._numbers([as_id(message.get("id"))])
            self._note_finished(numbers)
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
            numbers = self.operator.numbers
        else:
            numbers = self._numbers(re.findall(r"\d+", describe(anchors, 1 << 24)))
        self.fail(numbers, Verdict.RAISED, reason)

    def _on_expired(self, ids: Sequence[int], time: float) -> None:
        super()._on_expired(ids, time)
        self._last_expired = max([self._last_expired, *(each + 1 for each in ids)])

    def _take_results(self) -> dict[str, Any]:
        fields = super()._take_results()
        fields |= {"finished": self._finished, "last_expired": self._last_expired}
        self._finished, self._last_expired = None, 0
        return fields


class CheckpointedNativeBoltTask(NativeBoltTask, CheckpointedBoltTask):
    pass


def _ids_in(key: str | tuple[str, ...]) -> list[str]:
    return list(key) if isinstance(key, tuple) else [] if key == NO_ANCHOR else [key]
