"""What the sessions of spouts and bolts share on Storm's multilang protocol."""

import logging
import re
from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Protocol

from squall.cluster.host.processes import TRACE
from squall.multilang.session import Session
from squall.multilang.shell.framing import END, Decoder, Event, Garbled, Message, Stray
from squall.multilang.task import Emit, Task
from squall.stream.batch import Roots
from squall.stream.errors import BadMessageError
from squall.stream.topology import DEFAULT_STREAM
from squall.stream.values import describe, encode, excerpt

_LOG_LEVELS = {0: TRACE, 1: logging.DEBUG, 2: logging.INFO, 3: logging.WARNING, 4: logging.ERROR}
_PYSTORM_BANNER = "pystorm StormHandler logging enabled"
_END_OF_INPUT = re.compile("Read EOF from stdin|end of file reached")  # storm.py, storm.rb
_ESCAPING = 4  # a child's JSON may be this much longer than ours for the same tuple
_LEAST_FRAME_BYTES = 1 << 20  # for logs and errors, however small tuples must be


class _Reader(Protocol):
    def feed(self, data: bytes) -> list[Event]: ...

    def finish(self) -> list[Event]: ...


class ShellSession(Session):
    _route: Emit | None = None  # if set, it is called in place of the task's `emit`

    def __init__(self, task: Task, handshake: bytes, now: float) -> None:
        super().__init__(task, handshake, now)
        self.is_pystorm = False
        self.dialect: object = None  # that the child has asked for, with its pid
        self._now = now
        self._replied = False  # the child's last output made it wait for task ids
        self._max_frame_bytes = max(_LEAST_FRAME_BYTES, _ESCAPING * task.settings.max_tuple_bytes)
        self._decoder: _Reader = Decoder(self._max_frame_bytes)
        self.pack: Callable[[bytes], bytes] | None = None  # for a child that does not read JSON
        self._commands: dict[str, Callable[[Message], None]] = {
            "emit": self._on_emit,
            "sync": self._on_sync,
            "log": self._on_log,
            "error": self._on_error,
            "metrics": self._on_metrics,
        }

    def use_msgpack(self) -> None:
        from squall.multilang.shell import messagepack  # only workers that need it import it

        self._decoder, self.pack = messagepack.Decoder(self._max_frame_bytes), messagepack.pack

    def receive(self, data: bytes, now: float) -> None:
        self._now = self.heard_at = now
        self._replied = False
        commands = self._commands
        event: Any
        for event in self._decoder.feed(data):
            try:
                handle = commands[event["command"]]
            except (KeyError, TypeError):
                self._on_other(event)
                continue
            try:
                handle(event)
            except (BadMessageError, TypeError) as error:
                self._reject(event, str(error))
        self.task.flush()

    def close(self) -> None:
        for event in self._decoder.finish():
            self._on_other(event)
        super().close()

    @property
    def needs_turns(self) -> bool:
        return self._replied

    @abstractmethod
    def _on_emit(self, message: Message) -> None: ...

    @abstractmethod
    def _on_sync(self, message: Message) -> None: ...

    @abstractmethod
    def _fail_tuple_of(self, event: Message | Garbled, reason: str) -> None: ...

    def _emit(self, message: Message, roots: Roots) -> int:
        """Route an emit and answer it. Return the XOR of the new edges."""
        values = message.get("tuple", [])
        if type(values) is not list:
            raise BadMessageError('"tuple" must be a list')
        direct = message.get("task")
        stream = message.get("stream")
        targets, edges = (self._route or self.task.emit)(
            DEFAULT_STREAM if stream is None else stream, values, direct, roots
        )
        if not direct and message.get("need_task_ids") is not False:
            self._reply(targets)
        return edges

    def _reply(self, targets: tuple[int, ...]) -> None:
        self.outgoing.append(_task_ids(targets))
        self._replied = True

    def _on_log(self, message: Message) -> None:
        text = _text(message.get("msg"))
        self.is_pystorm |= text.startswith(_PYSTORM_BANNER)
        level = message.get("level")
        self.task.journal.log(
            _LOG_LEVELS.get(level if type(level) is int else 2, logging.INFO), text
        )

    def _on_error(self, message: Message) -> None:
        text = _text(message.get("msg"))
        if not (self.task.is_stopping and _END_OF_INPUT.search(text)):  # we have closed its stdin
            self.task.journal.error(f"Shell Process Exception: {text}")

    def _on_metrics(self, message: Message) -> None:
        self._note_metric(_text(message.get("name")), message.get("params"))

    def _on_other(self, event: Event) -> None:
        if isinstance(event, Stray):
            self.task.journal.printed("stdout", event.text)
        elif isinstance(event, Garbled):
            self._reject(event, f"it {event.reason}")
        elif self.pid is None and type(event.get("pid")) is int:
            self.pid, self.dialect = event["pid"], event.get("dialect")
        elif isinstance(event.get("command"), str):
            self.task.journal.error(f"Ignored an unknown command: {describe(event)}")
        else:
            self._reject(event, "it has no command")

    def _reject(self, event: Message | Garbled, reason: str) -> None:
        if isinstance(event, Garbled):
            shown = excerpt(event.text)
            squeezed = event.text.replace(b" ", b"")
            waits = b'"command":"emit"' in squeezed and not (
                self.is_pystorm or b'"need_task_ids":false' in squeezed or b'"task":' in squeezed
            )
        else:
            shown = describe(event)
            waits = event.get("command") == "emit" and not (
                event.get("task") or event.get("need_task_ids") is False
            )
        self.task.journal.error(f"Bad message, because {reason}: {shown}")
        self._fail_tuple_of(event, f"Bad message, because {reason}: {shown}")
        if waits:
            self._reply(())


@lru_cache(maxsize=4096)
def _task_ids(targets: tuple[int, ...]) -> bytes:
    return encode(targets) + END


def _text(value: Any) -> str:
    return value if isinstance(value, str) else encode(value).decode()
