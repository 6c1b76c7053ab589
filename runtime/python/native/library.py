"""What the native path needs to know of a multilang library, and what all of them share."""

import io
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import update_wrapper
from types import FrameType, ModuleType
from typing import Any, NoReturn, Protocol

from squall.multilang.native.stdout import GIVE_UP_COMMAND
from squall.runtime.python.native.bridge import Bridge
from squall.runtime.python.native.outbox import Outbox
from squall.stream.batch import Batch
from squall.stream.groupings import Targets

Message = dict[str, Any]
# They switch threads only where they choose, so the runtime's thread would not run.
_GREEN_THREADS = "gevent.monkey", "eventlet.patcher"
_PACKAGE = __name__.rpartition(".")[0]


class Task(Protocol):
    commands: tuple[str, ...]

    def send_message(self, message: Message) -> list[int] | None: ...

    def note_error(self, text: str) -> None: ...


SpoutEmit = Callable[[Any, Any, Any, Any], Targets | None]


class Library(ABC):
    """One component's library. `caller` is the frame that has asked for the handshake."""

    outbox: Outbox
    read_wire: Callable[[], Any]  # the library's own, which the end of the input is left to
    write_wire: Callable[[Message], None]
    _task: Task

    def __init__(self, module: ModuleType, release: str, caller: FrameType) -> None:
        self._module, self._release = module, release
        self._component: Any = caller.f_locals.get("self")
        self._has_own_loop = not (
            caller.f_code.co_name == "run" and self._is_ours(caller.f_globals)
        )

    def doubt(self) -> str | None:
        """The reason to stay on the wire, if there is one."""
        if self._has_own_loop:
            return "it does not use the library's own `run`"
        if green := next((each for each in _GREEN_THREADS if each in sys.modules), None):
            return f"it uses {green.partition('.')[0]}"
        changed = next((name for name, each in self._protocol() if not self._is_known(each)), None)
        return f"it replaces the library's `{changed}`" if changed else self._doubt_about_streams()

    def _is_ours(self, namespace: dict[str, Any]) -> bool:
        name = namespace.get("__name__", "")
        return any(f"{name}.".startswith(f"{each}.") for each in (self._module.__name__, _PACKAGE))

    def _is_known(self, function: Any) -> bool:
        """Whether the library or Squall defined it. `functools.wraps` does not copy globals."""
        function = getattr(function, "__func__", function)
        if type(function) is not type(is_pipe):
            return False
        return self._is_ours(function.__globals__)

    @abstractmethod
    def _protocol(self) -> Iterable[tuple[str, Any]]:
        """The functions that the native path replaces or passes by, as the component has them."""

    @abstractmethod
    def _doubt_about_streams(self) -> str | None: ...

    def prepare(self) -> None:
        """Import what is needed, while Squall's own libraries are still within reach."""
        self.outbox = Outbox(Bridge(), is_json=True)

    @abstractmethod
    def reroute_bolt(self, task: Task) -> None: ...

    @abstractmethod
    def reroute_spout(self, task: Task, emit: SpoutEmit) -> None: ...

    @abstractmethod
    def flush_output(self) -> None:
        """Flush what the library flushes whenever it sends a message."""

    @abstractmethod
    def read_value(self, text: bytes) -> Any:
        """What the library makes of this JSON when the worker sends it."""

    @abstractmethod
    def values_of(self, batch: Batch, source: str, width: int) -> Iterator[Any] | None:
        """Each tuple's `values`, or None unless the library is sure to read them the same."""

    @abstractmethod
    def tuples(self, *columns: Iterable[Any]) -> Iterator[Any]:
        """The library's tuples, from their ids, sources, streams, tasks and values."""

    @abstractmethod
    def _as_parsed(self, message: Message) -> Message | None:
        """What the worker would read if the library sent this, or None if it would send nothing."""

    @abstractmethod
    def _reply(self, task_ids: list[int]) -> None:
        """Put the task ids where the library looks for them first."""

    def _send(self, message: Message) -> None:
        command = message.get("command")
        if command == "sync":
            return
        if command not in self._task.commands:
            self.write_wire(message)
            if command == "error":
                self._task.note_error(str(message.get("msg")))
        elif parsed := self._as_parsed(message):
            task_ids = self._task.send_message(parsed)
            if task_ids is not None:
                self._reply(task_ids)

    def give_up(self, reason: str) -> NoReturn:
        """Ask the worker to restart the task on the wire, and wait to be killed."""
        os.write(1, self._serialized({"command": GIVE_UP_COMMAND, "msg": reason}))
        while True:
            time.sleep(60)

    @abstractmethod
    def _serialized(self, message: Message) -> bytes:
        """A message of plain text as it goes on the wire, whatever the component has replaced."""


def replace(owner: Any, name: str, function: Any) -> None:
    """The new function keeps the name and the documentation of the old."""
    setattr(owner, name, update_wrapper(function, getattr(owner, name)))


def is_pipe(stream: Any, descriptor: int) -> bool:
    """Whether this is a plain stream on that descriptor, which reads or writes UTF-8 if text."""
    if type(stream) is io.TextIOWrapper:
        return stream.encoding.lower() in ("utf-8", "utf8") and is_pipe(stream.buffer, descriptor)
    return type(stream) in (io.BufferedReader, io.BufferedWriter, io.FileIO) and (
        stream.fileno() == descriptor
    )


def is_stock_json(module: Any) -> bool:
    functions = getattr(module, "dumps", None), getattr(module, "loads", None)
    return any(module is sys.modules.get(name) for name in ("json", "simplejson")) and all(
        getattr(each, "__globals__", None) is vars(module) for each in functions
    )
