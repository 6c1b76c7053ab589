"""The process of one Python task: its pipes, its logging, and its choice of dialect."""

import gc
import logging
import os
import select
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NoReturn

from squall.cluster.host.pipes import read_pipe
from squall.cluster.net.frames import Frames, frame
from squall.multilang.batched.messages import DIALECT, DIALECT_VARIABLE, Order, Results, in_parts
from squall.runtime.context import Ended, Port
from squall.runtime.imports import locate
from squall.runtime.python.batched.bolt import BoltTask
from squall.runtime.python.batched.spout import SpoutTask
from squall.runtime.python.plain import PlainBolt, PlainSpout, as_message, messages
from squall.sdk.component import LEVELS, Component
from squall.sdk.driver import Stop, driver_for
from squall.sdk.spout import Spout
from squall.stream.timing import NEVER

_FLUSH_SECS = 0.01  # the longest that an emit waits while its hook goes on
_GC_THRESHOLD = 50_000  # tuples are many small containers without cycles


class _Handler(logging.Handler):
    def __init__(self, port: Port) -> None:
        super().__init__()
        self._port = port
        self.setFormatter(logging.Formatter("%(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._port.log(record.levelno, self.format(record))
        except Exception:
            self.handleError(record)


def serve(make_component: Callable[[], Component]) -> None:
    """Until the worker closes the pipe."""
    reader, writer = _take_pipes()

    def write(data: bytes) -> None:
        try:
            writer.write(data)
            writer.flush()
        except BrokenPipeError:
            _exit(0)

    is_batched = os.environ.pop(DIALECT_VARIABLE, None) == DIALECT
    os.environ.setdefault("PYTHONBREAKPOINT", "squall.runtime.python.debugger.set_trace")
    component = make_component()
    incoming = messages(reader)
    handshake = next(incoming, None) or sys.exit()
    Path(handshake["pidDir"], str(os.getpid())).touch()
    write(as_message({"pid": os.getpid()} | ({"dialect": DIALECT} if is_batched else {})))
    with suppress(Ended):
        if is_batched:
            _serve_batched(component, handshake, reader.fileno(), write)
        task = (PlainSpout if isinstance(component, Spout) else PlainBolt)(incoming, write)
        with _running(component, task, handshake):
            task.serve(time.monotonic)


def _serve_batched(
    component: Component, handshake: Any, descriptor: int, write: Callable[[bytes], None]
) -> NoReturn:
    frames: Frames[Any] = Frames(Order, sys.maxsize)  # each sender has its own limit on tuples
    orders: deque[Any] = deque()

    def take(due_at: float = NEVER) -> Any:
        """None if the time comes first."""
        while not orders:
            wait = due_at - time.monotonic()
            if due_at != NEVER and not select.select([descriptor], [], [], max(0, wait))[0]:
                return None
            data = read_pipe(descriptor)
            if not data:
                raise Ended
            orders.extend(frames.feed(data))
        return orders.popleft()

    def send(results: Results) -> None:
        for part in in_parts(results):
            write(frame(part))

    kind = SpoutTask if isinstance(component, Spout) else BoltTask
    task = kind(take(), send, time.monotonic)
    task.adapt(take())
    with _running(component, task, handshake):
        threading.Thread(target=_keep_flushing, args=[task], name="flusher", daemon=True).start()
        task.flush(answered=1)
        while True:
            task.step(take(task.driver.due_at))


def _keep_flushing(task: SpoutTask | BoltTask) -> None:
    """For a hook that takes long, and for the component's own threads."""
    while task.stirred.wait():
        time.sleep(_FLUSH_SECS)
        if not task.is_busy:
            task.stirred.clear()
            if task.is_busy:  # by now
                task.stirred.set()
        task.flush()


@contextmanager
def _running(component: Component, task: Any, handshake: Any) -> Iterator[None]:
    def stop(cause: BaseException) -> NoReturn:
        """Without waiting for the component's threads, which might never end."""
        task.leave()
        if isinstance(cause, Stop):  # reported in full
            print(*traceback.format_exception_only(cause.__cause__), end="", file=sys.stderr)
        else:
            traceback.print_exception(cause)
        _exit(cause.code if isinstance(cause, SystemExit) and type(cause.code) is int else 1)

    own_pid = os.getpid()
    os.register_at_fork(after_in_child=task.disown)
    conf = handshake["conf"]
    level = "debug" if conf.get("topology.debug") else conf.get("pystorm.log.level")
    handlers = [*logging.root.handlers, _Handler(task)]
    logging.root.handlers = [each for each in handlers if not _only_prints(each)]
    logging.root.setLevel(LEVELS.get(str(level).lower(), logging.INFO))
    task.driver = driver_for(component, task, stop)
    try:
        task.driver.start(conf, handshake["context"], locate, time.monotonic)
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)
        yield
    except BaseException as cause:
        if isinstance(cause, Ended) or os.getpid() != own_pid:
            raise
        stop(cause)


def _only_prints(handler: logging.Handler) -> bool:
    """As from `basicConfig`. Each line would be in the log twice."""
    return getattr(handler, "stream", None) in (sys.stdout, sys.stderr)


def _exit(status: int) -> NoReturn:
    """From any thread, whatever others there are."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Whatever prints from now on, even a C library or a subprocess, goes to the log."""
    reader, writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    return reader, writer
