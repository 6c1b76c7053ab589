"""A Python task on Storm's own multilang protocol.

It is used under Apache Storm, under a worker of another Squall version, and for DRPC gathering.
Each tuple is one JSON message, and the worker does all routing and tracking.
"""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import IO, Any

from squall.checkpoints.retries import Verdict
from squall.multilang.shell.framing import END
from squall.runtime.context import Anchors
from squall.runtime.operator import Processor, Source
from squall.runtime.python.task import Op, PipeClosed, PythonTask
from squall.runtime.tuples import Tuples, ids_of, tick_tuple
from squall.stream.python_values import decode, encode_line, encode_value, quote_long_decimals
from squall.stream.timing import NEVER, SYSTEM, TICK_STREAM

_MAX_READ_AHEAD = 64  # commands; it reads further only to reach task ids that it waits for


def messages(lines: IO[bytes]) -> Iterator[Any]:
    text = b""
    for line in lines:
        if line.strip() == b"end":
            yield decode(text)
            text = b""
        else:
            text += line


def as_message(message: dict[str, Any]) -> bytes:
    return quote_long_decimals(encode_value(message)) + END


class PlainTask(PythonTask[Op]):
    """A task on plain multilang. One thread reads, so that any other can wait for task ids."""

    def __init__(
        self, operator: Op, incoming: Iterator[Any], write: Callable[[bytes], None]
    ) -> None:
        super().__init__(operator)
        self._write = write
        self._changed = threading.Condition()
        self._commands: deque[Any] = deque()
        self._replies: deque[list[int]] = deque()
        self._wants_reply = self._ended = False
        threading.Thread(target=self._read, args=[incoming], name="reader", daemon=True).start()

    def _read(self, incoming: Iterator[Any]) -> None:
        try:
            for message in incoming:
                with self._changed:
                    (self._replies if isinstance(message, list) else self._commands).append(message)
                    self._changed.notify_all()
                    self._changed.wait_for(
                        lambda: self._wants_reply or len(self._commands) < _MAX_READ_AHEAD
                    )
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _take(self, queue: deque[Any], seconds: float = NEVER) -> Any:
        """Wait for the queue's next item. Return None if the time runs out."""
        with self._changed:
            self._changed.notify_all()
            timeout = None if seconds == NEVER else seconds
            if not self._changed.wait_for(lambda: queue or self._ended, timeout):
                return None
            if not queue:
                raise PipeClosed
            return queue.popleft()

    def _send(self, command: str, **fields: Any) -> None:
        message = as_message({"command": command, **fields})
        with self.lock:
            self._write(message)

    def _emit_each(
        self,
        tup: Sequence[Any],
        stream: str | None,
        tasks: list[int | None],
        need_task_ids: bool,
        **fields: Any,
    ) -> list[int] | None:
        encode_line(tup)  # refuses what is not a tuple
        reached = [task for task in tasks if task is not None]
        fields |= {"tuple": tup} | ({} if stream is None else {"stream": stream})
        with self.lock:
            for task in reached[:]:
                self._send("emit", task=task, need_task_ids=False, **fields)
            if None in tasks:
                self._send("emit", need_task_ids=bool(need_task_ids), **fields)
                if need_task_ids:
                    self._wants_reply = True
                    reached += self._take(self._replies)
                    self._wants_reply = False
        return reached if need_task_ids else None

    def log(self, level: int, text: str) -> None:
        self._send("log", msg=text, level=max(0, min(level, logging.ERROR) // 10))

    def error(self, text: str) -> None:
        self._send("error", msg=text)

    def metric(self, name: str, value: Any) -> None:
        self._send("metrics", name=name, params=value)

    def flush(self) -> None:
        if ids := self._take_acks():
            self.ack(ids)

    def leave(self, is_blameless: bool = False) -> None:
        self.flush()


class PlainBolt(PlainTask[Processor]):
    def __init__(
        self, operator: Processor, incoming: Iterator[Any], write: Callable[[bytes], None]
    ) -> None:
        super().__init__(operator, incoming, write)
        # The ids of unacked inputs. Storm's worker dies if a message names any other id.
        self._held: set[Any] = set()

    def serve(self) -> None:
        while True:
            message = self._take(self._commands, self.timers.due_at - self.clock())
            if message and message["stream"] == "__heartbeat":
                self._send("sync")
            elif message:
                self._on_tuple(message)
            self._fire_timers(self.clock())
            self.flush()

    def _on_tuple(self, message: dict[str, Any]) -> None:
        tuple_id, source, stream = message["id"], message["comp"], message["stream"]
        self._held.add(tuple_id)
        if (source, stream) == (SYSTEM, TICK_STREAM):
            self.operator.on_tick(tick_tuple(message["tuple"][0], tuple_id))
            self.ack_one(tuple_id)
        else:
            values = self._fields_of(source, stream).name(message["tuple"])
            self.operator.process(Tuples([tuple_id], source, stream, message["task"], [values]))

    def emit(
        self,
        tup: Sequence[Any],
        stream: str | None = None,
        anchors: Anchors = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> list[int] | None:
        self._check_may_emit()
        ids = ids_of(self._origin_of(anchors))
        tasks = self._custom_groupings.targets(tup, stream, direct_task)
        with self.lock:
            held = [each for each in ids if each in self._held]
            return self._emit_each(tup, stream, tasks, need_task_ids, anchors=held)

    def ack(self, ids: Iterable[Any]) -> None:
        self._finish("ack", ids)

    def fail(self, ids: Sequence[Any], verdict: Verdict = Verdict.FAILED, reason: str = "") -> None:
        self._finish("fail", ids)

    def _finish(self, command: str, ids: Iterable[Any]) -> None:
        with self.lock:
            for tuple_id in filter(self._held.__contains__, ids):
                self._held.remove(tuple_id)
                self._send(command, id=tuple_id)


class PlainSpout(PlainTask[Source]):
    def __init__(
        self, operator: Source, incoming: Iterator[Any], write: Callable[[bytes], None]
    ) -> None:
        super().__init__(operator, incoming, write)
        # The spout's own ids need not be JSON, so the worker gets a key in place of each.
        self._keys = map(f"{os.getpid()}-{{}}".format, count())
        self._open: dict[str, tuple[Any, int]] = {}  # by key: the id, and the acks still due for it
        self._unsent: list[str] = []  # keys of tuples that a custom grouping gave to no task

    def serve(self) -> None:
        while True:
            message = self._take(self._commands)
            command = message["command"]
            if command == "next":
                self.operator.poll(iter([None]))
            elif command in ("activate", "deactivate"):
                self.operator.set_active(command == "activate")
            else:
                self._on_verdict(message.get("id"), command == "ack")
            self._fire_timers(self.clock())  # a spout may speak only between a command and `sync`
            while self._unsent:
                self._on_verdict(self._unsent.pop(), acked=True)
            self._send("sync")

    def _on_verdict(self, key: Any, acked: bool) -> None:
        if key not in self._open:  # an earlier process emitted it, or another copy has failed
            return
        tuple_id, due = self._open.pop(key)
        if not acked:
            self.operator.on_failed([tuple_id])
        elif due > 1:
            self._open[key] = tuple_id, due - 1
        else:
            self.operator.on_acked([tuple_id])

    def emit(
        self,
        tup: Sequence[Any],
        stream: str | None = None,
        anchors: Anchors = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> list[int] | None:
        (tuple_id,) = self._origin_of(anchors)
        tasks = self._custom_groupings.targets(tup, stream, direct_task)
        if tuple_id is None:
            return self._emit_each(tup, stream, tasks, need_task_ids)
        key = next(self._keys)
        self._open[key] = tuple_id, len(tasks)
        self._unsent += [] if tasks else [key]
        return self._emit_each(tup, stream, tasks, need_task_ids, id=key)


def plain_task(
    operator: Source | Processor, incoming: Iterator[Any], write: Callable[[bytes], None]
) -> PlainSpout | PlainBolt:
    if isinstance(operator, Source):
        return PlainSpout(operator, incoming, write)
    return PlainBolt(operator, incoming, write)
