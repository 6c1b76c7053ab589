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
from squall.cluster.host.processes import LEVELS
from squall.cluster.net.frames import Frames, frame
from squall.multilang.batched.messages import DIALECT, DIALECT_VARIABLE, Request, Results, in_parts
from squall.runtime.context import RestartTask, TaskContext
from squall.runtime.imports import locate
from squall.runtime.operator import OperatorFactory, Processor, Source
from squall.runtime.python.batched import batched_task
from squall.runtime.python.batched.task import BatchedTask
from squall.runtime.python.plain import as_message, messages, plain_task
from squall.runtime.python.task import PipeClosed, PythonTask
from squall.stream.timing import NEVER

_FLUSH_SECS = 0.01  # the longest that an emit waits while its hook goes on
_GC_THRESHOLD = 50_000  # tuples are many small containers without cycles, so collect seldom


class _Handler(logging.Handler):
    def __init__(self, context: TaskContext) -> None:
        super().__init__()
        self._context = context
        self.setFormatter(logging.Formatter("%(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._context.log(record.levelno, self.format(record))
        except Exception:
            self.handleError(record)


def serve(make_component: Callable[[], OperatorFactory]) -> None:
    """Run one task on standard input and output, until the worker closes the pipe."""
    reader, writer = _take_pipes()

    def write(data: bytes) -> None:
        try:
            writer.write(data)
            writer.flush()
        except BrokenPipeError:
            _exit(0)

    is_batched = os.environ.pop(DIALECT_VARIABLE, None) == DIALECT
    os.environ.setdefault("PYTHONBREAKPOINT", "squall.runtime.python.debugger.set_trace")
    operator = make_component().create_operator()
    incoming = messages(reader)
    handshake = next(incoming, None) or sys.exit()
    Path(handshake["pidDir"], str(os.getpid())).touch()
    write(as_message({"pid": os.getpid()} | ({"dialect": DIALECT} if is_batched else {})))
    with suppress(PipeClosed):
        if is_batched:
            _serve_batched(operator, handshake, reader.fileno(), write)
        else:
            task = plain_task(operator, incoming, write)
            with _running(task, handshake):
                task.serve()


def _serve_batched(
    operator: Source | Processor, handshake: Any, descriptor: int, write: Callable[[bytes], None]
) -> None:
    frames: Frames[Any] = Frames(Request, sys.maxsize)  # each sender has its own limit on tuples
    requests: deque[Any] = deque()

    def take(due_at: float = NEVER) -> Any:
        """Wait for the next request. Return None if `due_at` comes first."""
        while not requests:
            wait = due_at - time.monotonic()
            if due_at != NEVER and not select.select([descriptor], [], [], max(0, wait))[0]:
                return None
            data = read_pipe(descriptor)
            if not data:
                raise PipeClosed
            requests.extend(frames.feed(data))
        return requests.popleft()

    def send(results: Results) -> None:
        for part in in_parts(results):
            write(frame(part))

    task = batched_task(operator, take(), send)
    task.set_routing(take())
    with _running(task, handshake):
        threading.Thread(target=_keep_flushing, args=[task], name="flusher", daemon=True).start()
        task.announce()
        while True:
            task.step(take(task.timers.due_at))
    task.flush(closed=True)


def _keep_flushing(task: BatchedTask[Any]) -> None:
    """Send what a slow hook has emitted so far, and what the component's own threads emit."""
    while task.has_output.wait():
        time.sleep(_FLUSH_SECS)
        if not task.is_busy:
            task.has_output.clear()
            if task.is_busy:  # it has become busy since the check above
                task.has_output.set()
        if task.is_flush_useful:
            task.flush()


@contextmanager
def _running(task: PythonTask[Any], handshake: Any) -> Iterator[None]:
    def stop(cause: BaseException) -> NoReturn:
        """End the process without waiting for the component's threads, which might never end."""
        task.leave(is_blameless=isinstance(cause, RestartTask))
        if isinstance(cause, RestartTask):  # its traceback has been reported
            print(*traceback.format_exception_only(cause.__cause__), end="", file=sys.stderr)
        else:
            traceback.print_exception(cause)
        _exit(cause.code if isinstance(cause, SystemExit) and type(cause.code) is int else 1)

    task.worker_folder = Path(handshake["pidDir"]).parent
    own_pid = os.getpid()
    os.register_at_fork(after_in_child=task.disown)
    conf = handshake["conf"]
    level = "debug" if conf.get("topology.debug") else conf.get("pystorm.log.level")
    handlers = [*logging.root.handlers, _Handler(task)]
    logging.root.handlers = [each for each in handlers if not _only_prints(each)]
    logging.root.setLevel(LEVELS.get(str(level).lower(), logging.INFO))
    try:
        task.start(handshake, locate, stop)
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)
        with suppress(PipeClosed):
            yield
        task.operator.close()
    except BaseException as cause:
        if isinstance(cause, PipeClosed) or os.getpid() != own_pid:
            raise
        stop(cause)


def _only_prints(handler: logging.Handler) -> bool:
    """True for a handler like `basicConfig`'s, which would put each line in the log twice."""
    return getattr(handler, "stream", None) in (sys.stdout, sys.stderr)


def _exit(status: int) -> NoReturn:
    """End the process from any thread."""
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
