"""Carries bytes between one child process and its session."""

import logging
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from squall.cluster.host.pipes import PIPE_BYTES, WIDE_PIPE_BYTES
from squall.cluster.platform import pipe_has_unread
from squall.multilang.batched.bolt import BatchedBoltSession
from squall.multilang.batched.messages import DIALECT, Setup
from squall.multilang.batched.session import BatchedSession
from squall.multilang.batched.spout import BatchedSpoutSession
from squall.multilang.session import Session
from squall.multilang.shell.bolt import ShellBoltSession
from squall.multilang.shell.coordinated import CoordinatedSession
from squall.multilang.shell.serializers import runs_streamparse, speaks_msgpack
from squall.multilang.shell.session import ShellSession
from squall.multilang.shell.spout import ShellSpoutSession
from squall.multilang.shell.spout_quirks import SpoutQuirks
from squall.multilang.task import Task
from squall.stream.errors import BadMessageError
from squall.stream.topology import Component
from squall.worker.child.memory import ProcessTable
from squall.worker.child.process import Child
from squall.worker.loop import WRITE, Loop

log = logging.getLogger(__name__)

_MB = 1 << 20
_STDERR_TAIL_BYTES = 2000
_LAST_READS = 16  # what a dead child can have left in a pipe, even one that it enlarged


@dataclass(frozen=True)
class Launch:
    """How to start a task's child."""

    component: Component
    cwd: str
    environment: Mapping[str, str]
    handshake: bytes
    pid_dir: Path
    setup: Setup
    offers_native: bool = False
    wire_reason: str | None = None  # why it does not, if the child might have accepted


class ChildDriver:
    """Does the IO for one child process. A restart gets a new driver."""

    def __init__(
        self, task: Task, launch: Launch, quirks: SpoutQuirks, loop: Loop, now: float
    ) -> None:
        self.child = self._start_child(launch)
        self.path: tuple[str, str] | None = None  # "native" or "wire", and why, once it is known
        self.wire_reason = launch.wire_reason
        self._output = self.child.stdout  # the pipe that the session reads
        bolt_kind = CoordinatedSession if task.part else ShellBoltSession
        session = (
            ShellSpoutSession(task, launch.handshake, now, quirks)
            if launch.component.role == "spout"
            else bolt_kind(task, launch.handshake, now)
        )
        if speaks_msgpack(launch.component.argv, task.settings.serializer):
            session.use_msgpack()
        session.is_pystorm = runs_streamparse(launch.component.argv)
        self.session: Session = session
        self._pack = session.pack
        self.died_of_activate = False
        self.started_at = now
        self.stderr_tail = b""
        self.killed_for: str | None = None
        self._launch = launch
        self._loop = loop
        self._stderr_line = self._stderr_line_at_pulse = b""  # not yet ended
        self._stdout_open = True
        self._held_back = False
        self._pipe_was_full = False
        self._hung_up = False
        loop.watch(self.child.stdout, self._on_stdout)
        loop.watch(self.child.stderr, self._on_stderr)

    def _start_child(self, launch: Launch) -> Child:
        return Child(launch.component.argv, launch.cwd, launch.environment)

    @property
    def must_restart(self) -> bool:
        """Whether the child has taken the native path, and `wire_reason` has come up since."""
        return False

    @property
    def has_full_pipe(self) -> bool:
        return self._pipe_was_full or bool(self.child.unwritten)

    def pump(self, now: float) -> float:
        session, child = self.session, self.child
        if isinstance(session, ShellSpoutSession) and now >= session.check_at:
            session.check(self._has_read_all() and not self._held_back, now)
        session.pump(now, writable=not child.unwritten)
        if session.outgoing:
            self._write()
        self._loop.watch(child.stdin, self._on_writable if child.unwritten else None, WRITE)
        if self._held_back:
            session.heard_at = now
            self._throttle()
        return session.wake_at

    def begin_coalescing(self) -> None:
        self.session.task.is_coalescing = True

    def end_coalescing(self, now: float) -> None:
        self.session.task.is_coalescing = False
        self.session.task.flush()
        self.session.catch_up(now)
        self._throttle()

    def serve_between_turns(self, now: float) -> bool:
        """Read and answer, between full turns. False once it is no longer to be read."""
        self._read(now)
        session = self.session
        if not session.is_at_work:
            self.pump(now)
        elif session.outgoing:
            self._write()
        return self._stdout_open

    def _write(self) -> None:
        outgoing = self.session.outgoing
        data = b"".join(outgoing)
        try:
            self.child.write([self._pack(data) if self._pack and data else data])
        except BadMessageError as error:
            self._kill(str(error))
        outgoing.clear()

    def _has_read_all(self) -> bool:
        child = self.child
        return not (child.unwritten or pipe_has_unread(child.stdin))

    def _throttle(self) -> None:
        self._held_back = self.session.task.overflowing
        reading = self._stdout_open and not self._held_back
        self._loop.watch(self._output, self._on_stdout if reading else None)

    def pulse(self, now: float) -> None:
        if self._stderr_line == self._stderr_line_at_pulse:  # its end is not about to come
            self._flush_stderr()
        self._stderr_line_at_pulse = self._stderr_line
        self.session.pulse(now)
        if not self._held_back and not self.killed_for and (hang := self.session.hang(now)):
            self._kill(hang)

    def limit_memory(self, megabytes: float, processes: ProcessTable) -> None:
        if not self.killed_for and (used := processes.excess(self.child.pid, int(megabytes * _MB))):
            self._kill(
                f"took {used / _MB:,.0f} MB of memory, which is over its limit "
                f"of {megabytes:,g} MB (topology.task.max.memory.mb)"
            )
            processes.kill(self.child.pid)

    def _kill(self, reason: str) -> None:
        self.killed_for = reason
        self.child.signal(signal.SIGKILL)

    def _on_writable(self, now: float) -> None:
        self.child.write()

    def _on_stdout(self, now: float) -> None:
        self._read(now)
        self._throttle()

    def _read(self, now: float) -> None:
        data = self.child.read(self._output)
        self._stdout_open = data != b""
        self._pipe_was_full = len(data or b"") > WIDE_PIPE_BYTES * 3 // 4
        if data:
            self._receive(data, now)

    def _receive(self, data: bytes, now: float) -> None:
        session = self.session
        if self._hung_up:
            session.outgoing.clear()
        self._feed(session, data, now)
        if not self.path and session.pid and isinstance(session, ShellSession):
            self._on_handshake(session, now)

    def _feed(self, session: Session, data: bytes, now: float) -> None:
        try:
            session.receive(data, now)
        except BadMessageError as error:
            self._kill(str(error))
        except Exception as error:  # a fault of ours, but it need not cost the other tasks
            log.exception("Cannot handle the output of task %d", session.task.id)
            self._kill(f"wrote something that Squall could not handle ({error!r})")

    def _on_handshake(self, session: ShellSession, now: float) -> None:
        if session.dialect == DIALECT and not self._hung_up:
            reason = "it is written on Squall's Python API"
            self._take_batched(BatchedSpoutSession, BatchedBoltSession, reason, now)
        else:
            self._note_path("wire", self.wire_reason or "it has asked for no other protocol")

    def _take_batched(
        self, spout: type[BatchedSession], bolt: type[BatchedSession], reason: str, now: float
    ) -> None:
        before, kind = self.session, spout if self._launch.component.role == "spout" else bolt
        self.session = kind(before.task, self._launch.setup, now)
        self.session.pid, self._pack = before.pid, None
        self._note_path("native", reason)

    def _note_path(self, path: str, reason: str) -> None:
        self.path = path, reason
        self.session.task.journal.log(logging.INFO, f"Takes the {path} path, because {reason}")

    def _close_session(self, now: float) -> None:
        self.session.close()

    def _on_stderr(self, now: float) -> None:
        data = self.child.read(self.child.stderr)
        if data:
            self.session.heard_at = now
            self._log_stderr(data)
        elif data is not None:
            self._loop.watch(self.child.stderr, None)

    def _log_stderr(self, data: bytes) -> None:
        self.stderr_tail = (self.stderr_tail + data)[-_STDERR_TAIL_BYTES:]
        lines, _, self._stderr_line = (self._stderr_line + data).rpartition(b"\n")
        if lines:
            self.session.task.journal.printed("stderr", lines)
        if len(self._stderr_line) >= PIPE_BYTES:
            self._flush_stderr()

    def _flush_stderr(self) -> None:
        if self._stderr_line:
            self.session.task.journal.printed("stderr", self._stderr_line)
            self._stderr_line = b""

    def hang_up(self) -> None:
        self._hung_up = True
        self._loop.watch(self.child.stdin, None)
        self.child.close_stdin()

    def finish(self, now: float) -> None:
        """The child has exited. What it said before that still counts."""
        child = self.child
        child.kill_leftovers()
        for _ in range(_LAST_READS):
            stdout, stderr = child.read(self._output), child.read(child.stderr)
            if stdout:
                self._receive(stdout, now)
            if stderr:
                self._log_stderr(stderr)
        self._flush_stderr()
        self._close_session(now)
        if not self._hung_up:
            if isinstance(self.session, ShellSpoutSession):
                killed = bool(self.killed_for)
                self.died_of_activate = self.session.note_death(self._has_read_all(), killed)
            self.hang_up()
        self._loop.watch(child.stdout, None)
        self._loop.watch(child.stderr, None)
        child.close()
        (self._launch.pid_dir / str(self.session.pid)).unlink(missing_ok=True)
