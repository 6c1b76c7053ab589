"""A task on plain multilang, as Apache Storm speaks it."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import IO, Any

from squall.multilang.shell.framing import END
from squall.runtime.context import Ended, Origin, Port
from squall.runtime.tuples import Tuples, ids_of
from squall.sdk.driver import BoltDriver, SpoutDriver
from squall.stream.python_values import decode, encode_line, encode_value
from squall.stream.timing import NEVER, SYSTEM, TICK_STREAM

_MOST_READ_AHEAD = 64  # commands, unless a reply has to be fetched from behind them


def messages(lines: IO[bytes]) -> Iterator[Any]:
    text = b""
    for line in lines:
        if line.strip() == b"end":
            yield decode(text)
            text = b""
        else:
            text += line


def as_message(message: dict[str, Any]) -> bytes:
    return encode_value(message) + END


class PlainTask(Port):
    """One thread reads, so that any other can wait for task ids."""

    def __init__(self, incoming: Iterator[Any], write: Callable[[bytes], None]) -> None:
        super().__init__()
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
                        lambda: self._wants_reply or len(self._commands) < _MOST_READ_AHEAD
                    )
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _take(self, queue: deque[Any], seconds: float = NEVER) -> Any:
        """None if the time runs out."""
        with self._changed:
            self._changed.notify_all()
            timeout = None if seconds == NEVER else seconds
            if not self._changed.wait_for(lambda: queue or self._ended, timeout):
                return None
            if not queue:
                raise Ended
            return queue.popleft()

    def _say(self, command: str, **fields: Any) -> None:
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
                self._say("emit", task=task, need_task_ids=False, **fields)
            if None in tasks:
                self._say("emit", need_task_ids=bool(need_task_ids), **fields)
                if need_task_ids:
                    self._wants_reply = True
                    reached += self._take(self._replies)
                    self._wants_reply = False
        return reached if need_task_ids else None

    def log(self, level: int, text: str) -> None:
        self._say("log", msg=text, level=max(0, min(level, logging.ERROR) // 10))

    def error(self, text: str) -> None:
        self._say("error", msg=text)

    def metric(self, name: str, value: Any) -> None:
        self._say("metrics", name=name, params=value)

    def flush(self) -> None:
        self.ack(self._take_done())

    def leave(self) -> None:
        self.flush()


class PlainBolt(PlainTask):
    driver: BoltDriver

    def __init__(self, incoming: Iterator[Any], write: Callable[[bytes], None]) -> None:
        super().__init__(incoming, write)
        self._held: set[Any] = set()  # Storm's worker dies of any mention of another id

    def serve(self, clock: Callable[[], float]) -> None:
        driver = self.driver
        while True:
            message = self._take(self._commands, driver.due_at - clock())
            if message and message["stream"] == "__heartbeat":
                self._say("sync")
            elif message:
                tuple_id, source, stream = message["id"], message["comp"], message["stream"]
                self._held.add(tuple_id)
                if (source, stream) == (SYSTEM, TICK_STREAM):
                    driver.tick(message["tuple"][0], tuple_id)
                else:
                    values = driver.fields(source, stream).name(message["tuple"])
                    driver.execute(Tuples([tuple_id], source, stream, message["task"], [values]))
            driver.on_time(clock())
            self.flush()

    def emit_to(
        self,
        tup: Sequence[Any],
        stream: str | None,
        origin: Origin,
        tasks: list[int | None],
        need_task_ids: bool,
    ) -> list[int] | None:
        self._check_refusal()
        with self.lock:
            anchors = [each for each in ids_of(origin) if each in self._held]
            return self._emit_each(tup, stream, tasks, need_task_ids, anchors=anchors)

    def ack(self, ids: Iterable[Any]) -> None:
        self._finish("ack", ids)

    def fail(self, ids: Sequence[Any]) -> None:
        self._finish("fail", ids)

    def _finish(self, command: str, ids: Iterable[Any]) -> None:
        with self.lock:
            for tuple_id in filter(self._held.__contains__, ids):
                self._held.remove(tuple_id)
                self._say(command, id=tuple_id)


class PlainSpout(PlainTask):
    driver: SpoutDriver

    def __init__(self, incoming: Iterator[Any], write: Callable[[bytes], None]) -> None:
        super().__init__(incoming, write)
        self._keys = map(f"{os.getpid()}-{{}}".format, count())
        # By key: the spout's id, which need not be JSON, and the acks that are due for it.
        self._open: dict[str, tuple[Any, int]] = {}
        self._unsent: list[str] = []  # keys of tuples that a custom grouping gave to no task

    def serve(self, clock: Callable[[], float]) -> None:
        driver, spout = self.driver, self.driver.component
        hooks = {"next": "next_tuple", "activate": "activate", "deactivate": "deactivate"}
        while True:
            message = self._take(self._commands)
            if message["command"] in hooks:
                driver.call(getattr(spout, hooks[message["command"]]))
            else:
                self._on_verdict(message.get("id"), message["command"] == "ack")
            while self._unsent:
                self._on_verdict(self._unsent.pop(), acked=True)
            self._say("sync")

    def _on_verdict(self, key: Any, acked: bool) -> None:
        if key not in self._open:  # from before a restart, or part of what has failed
            return
        tuple_id, due = self._open.pop(key)
        if acked and due > 1:
            self._open[key] = tuple_id, due - 1
        else:
            spout = self.driver.component
            self.driver.call(spout.ack if acked else spout.fail, tuple_id)

    def emit_to(
        self,
        tup: Sequence[Any],
        stream: str | None,
        origin: Origin,
        tasks: list[int | None],
        need_task_ids: bool,
    ) -> list[int] | None:
        if origin[0] is None:
            return self._emit_each(tup, stream, tasks, need_task_ids)
        key = next(self._keys)
        self._open[key] = origin[0], len(tasks)
        self._unsent += [] if tasks else [key]
        return self._emit_each(tup, stream, tasks, need_task_ids, id=key)
