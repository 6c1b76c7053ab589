"""Keeps a worker's JVM running for as long as it has Java tasks.

Its tasks share the JVM's fate: when it dies, hangs or has to restart for one of them, all start
again, and the worker's other tasks go on. A JVM learns its tasks and their routes only at its
start. So it is also restarted when an assignment changes its tasks or their neighbours.
"""

import logging
import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from squall.cluster.host.processes import describe_exit
from squall.cluster.protocol.messages import WorkerSpec
from squall.cluster.settings.conf import layered
from squall.cluster.settings.keys import CLOSE_SECS
from squall.cluster.settings.masking import shown_command
from squall.multilang.java.host import HostSession
from squall.multilang.java.messages import Crash, DumpHeap
from squall.multilang.java.tasks import JavaSession
from squall.multilang.task import Task
from squall.stream.backoff import Backoff
from squall.stream.exchange import Exchange
from squall.stream.timing import NEVER
from squall.worker.child.process import Child
from squall.worker.java import launch
from squall.worker.journal import LogFile, TaskJournal
from squall.worker.loop import WRITE, Loop
from squall.worker.tasks import jvm_environment, topology_settings

log = logging.getLogger(__name__)

_STDERR_TAIL_BYTES = 2000
_LAST_READS = 16  # what a dead JVM can have left in a pipe
_LONGEST_BACKOFF_AFTER_START_SECS = 1.0
_CHECKPOINT_SPOUT = "$checkpointspout"


class Jvm:
    """Starts, restarts and stops the process, and does its IO."""

    def __init__(self, spec: WorkerSpec, exchange: Exchange, loop: Loop) -> None:
        self.spec = spec
        self.runners: dict[int, JavaRunner] = {}
        self.host: HostSession | None = None
        self.child: Child | None = None
        self._settings = topology_settings(spec)
        self._exchange, self._loop = exchange, loop
        self._journal = TaskJournal(LogFile(Path(spec.log_dir, "jvm.log")), "", self._settings)
        self._journal.file.scrubber.learn(
            layered(spec.cluster_conf, spec.deployment.program.json_conf)
        )
        self._members: list[JavaRunner] = []  # those that the present process runs
        self._local: Collection[int] = ()
        self._backoff = Backoff()
        self._start_at = self._started_at = 0.0
        self._kill_at = NEVER  # set once it has been told to close its tasks
        self._hang: Crash | None = None
        self._is_restarting = False  # on purpose, so that its exit is no crash
        self._stderr_tail = self._stderr_line = b""

    def assign(self, local: Collection[int], is_outdated: bool, now: float) -> None:
        """Call after the tasks' routers are connected. `local` has the worker's tasks."""
        self._local = local
        if is_outdated:
            self.stop(now)
        for runner in self.runners.values():
            if not runner.task.checkpoints:
                runner.task.router.forward -= self.runners.keys()  # the JVM waits for those itself

    def stop(self, now: float) -> None:
        """The end of its input makes it close its tasks and exit."""
        if self.child and self._kill_at == NEVER:
            self._kill_at = now + CLOSE_SECS
            self._loop.watch(self.child.stdin, None)
            self.child.close_stdin()

    @property
    def is_open(self) -> bool:
        return self.child is not None and self._kill_at == NEVER

    def pump(self, now: float) -> float:
        """Call after the runners' turns. Returns when to call again if nothing else happens."""
        self._journal.file.flush()
        if not (self.child and self.host):
            if self.runners and now >= self._start_at:
                self._start(now)
                return now
            return self._start_at if self.runners else NEVER
        if now >= self._kill_at:
            if not self._hang:
                self._journal.log(logging.WARNING, "Killing the JVM, as it has not closed in time")
                self._kill(Crash(0, "did not close its tasks"))
            return NEVER
        if self.is_open:
            self._restart_if_asked(self.child)
            self.child.write([self.host.take_outgoing()])
            self._loop.watch(
                self.child.stdin, self._on_writable if self.child.unwritten else None, WRITE
            )
        return self._kill_at

    def _restart_if_asked(self, child: Child) -> None:
        for runner in self._members:
            own = runner.task.checkpoints
            if own and own.restart_reason and not self._is_restarting:
                self._is_restarting = True
                runner.journal.log(
                    logging.INFO, f"Restarting the JVM, because {own.restart_reason}"
                )
                child.signal(signal.SIGKILL)

    def _start(self, now: float) -> None:
        self._members, self._started_at = list(self.runners.values()), now
        self._kill_at, self._hang, self._is_restarting = NEVER, None, False
        self._stderr_tail = b""
        spec, tasks = self.spec, {each.task.id: each.task for each in self._members}
        try:
            folder = launch.make_folder(spec)
            command = launch.command(spec)
            start = launch.start(spec, tasks.values(), self._local)
            self.child = Child(launch.redirected(command), str(folder), jvm_environment(spec))
        except (OSError, ValueError) as error:
            self._died(0, f"could not be started: {error}", self._backoff.after_death(0), now)
            return
        topology = spec.deployment.program.topology
        self.host = HostSession(start, tasks, topology, self._settings, self._journal, now)
        self._journal.log(
            logging.INFO, f"Started `{shown_command(tuple(command))}` as pid {self.child.pid}"
        )
        for runner in self._members:
            runner.session = self.host.sessions[runner.task.id]
            runner.journal.log(logging.INFO, f"Started in the JVM with pid {self.child.pid}")
        self._loop.watch(self.child.stdout, self._on_stdout)
        self._loop.watch(self.child.stderr, self._on_stderr)

    def _on_writable(self, now: float) -> None:
        assert self.child
        self.child.write()

    def _on_stdout(self, now: float) -> None:
        assert self.child and self.host
        data = self.child.read(self.child.stdout)
        if data == b"":
            self._loop.watch(self.child.stdout, None)
        elif data and not self._hang:
            try:
                self.host.receive(data, now)
            except Exception as error:  # a fault of ours, but it need not cost the other tasks
                log.exception("Cannot handle the output of the JVM")
                self._kill(Crash(0, f"wrote something that Squall could not handle ({error!r})"))

    def _on_stderr(self, now: float) -> None:
        assert self.child
        data = self.child.read(self.child.stderr)
        if data == b"":
            self._loop.watch(self.child.stderr, None)
        elif data:
            self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL_BYTES:]
            lines, _, self._stderr_line = (self._stderr_line + data).rpartition(b"\n")
            if lines:
                self._journal.printed("stderr", lines)

    def _kill(self, hang: Crash) -> None:
        assert self.child
        self._hang = hang
        self.child.signal(signal.SIGKILL)

    def pulse(self, now: float) -> None:
        self._journal.pulse()
        if self._stderr_line:
            self._journal.printed("stderr", self._stderr_line)
            self._stderr_line = b""
        if self.host and self.is_open:
            self.follow(self.spec)  # a log level may have expired
            if not self._hang and (hang := self.host.hang(now)):
                self._kill(hang)

    def follow(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self._journal.file.scrubber.learn({"credentials": spec.deployment.controls.credentials})
        if self.host:
            self.host.follow(launch.controls(spec))

    def dump_threads(self) -> None:
        """The JVM prints them itself. Until it has started, the signal would kill it."""
        if self.child and any(each.ready for each in self._members):
            with suppress(ProcessLookupError):
                os.kill(self.child.pid, signal.SIGQUIT)

    def dump_heap(self) -> None:
        if self.host:
            name = time.strftime("heap-%Y%m%d-%H%M%S.hprof")
            self.host.send(DumpHeap(str(Path(self.spec.log_dir, name))))

    def reap(self, now: float) -> None:
        """Call when some child of this process has exited."""
        child, host = self.child, self.host
        if not (child and host) or (status := child.exit_status()) is None:
            return
        child.kill_leftovers()
        for _ in range(_LAST_READS):
            self._on_stdout(now)
            self._on_stderr(now)
        was_open = self.is_open
        was_asked = self._is_restarting or not was_open
        self.stop(now)
        self._loop.watch(child.stdout, None)
        self._loop.watch(child.stderr, None)
        child.close()
        self.child = self.host = None
        culprit, cause = self._cause(host.crash, status)
        for runner in self._members:
            runner.on_exit(cause, now, is_blameless=was_asked or culprit not in (0, runner.task.id))
        if was_open:  # otherwise a new assignment has already failed the open trees
            self._exchange.lose_tasks([each.task.id for each in self._members])
        if not was_asked:
            lived = now - self._started_at
            longest = [_LONGEST_BACKOFF_AFTER_START_SECS] if host.is_ready else []
            self._died(culprit, cause, self._backoff.after_death(lived, *longest), now)
        self._journal.file.flush()

    def _cause(self, crash: Crash | None, status: int) -> Crash:
        if self._hang:
            summary, _, stack = self._hang.stack_trace.partition("\n")
            return Crash(self._hang.task, f"{summary}, and was killed\n{stack}".rstrip())
        if crash:
            return Crash(crash.task, f"threw an exception\n{crash.stack_trace}")
        stderr = self._stderr_tail.decode(errors="replace").strip()
        return Crash(0, describe_exit(status) + (f"\nEnd of stderr:\n{stderr}" if stderr else ""))

    def _died(self, culprit: int, cause: str, wait: float, now: float) -> None:
        """Report it for the task that is to blame, or else for one task of each component."""
        self._start_at = now + wait
        summary, _, details = cause.partition("\n")
        names = {each.task.id: each.task.components[each.task.id] for each in self._members}
        subject = f"Task {culprit} of [{names[culprit]}]" if culprit else "The JVM"
        text = f"{subject} {summary}. Restarting the JVM" + (f" in {wait:g} s." if wait else ".")
        reporters = {culprit} if culprit else {name: task for task, name in names.items()}.values()
        self._journal.log(logging.ERROR, text)
        for runner in self._members:
            runner.task.has_crashed = True
            runner.task.counters["restarts", "", ""] += 1
            if runner.task.id in reporters:
                runner.journal.crashed(f"{text}\n{details}".rstrip())
            else:
                runner.journal.log(logging.ERROR, text)


class JavaRunner:
    """Gives a Java task the turns that `Runner` gives a child."""

    driver = None  # it has no process of its own

    def __init__(self, task: Task, journal: TaskJournal, jvm: Jvm) -> None:
        self.task = task
        self.journal = journal
        self.session: JavaSession | None = None
        self._jvm = jvm
        # Storm's stateful bolts ack their inputs only at the checkpoints that this spout starts.
        self._runs_through_drain = task.components[task.id] == _CHECKPOINT_SPOUT
        jvm.runners[task.id] = self

    @property
    def ready(self) -> bool:
        return self.session is not None and self.session.ready and self._jvm.is_open

    @property
    def drained(self) -> bool:
        host, session = self._jvm.host, self.session
        if host is None or session is None or self._runs_through_drain:
            return self.task.draining
        return self.task.draining and session.drained and host.is_idle

    def describe(self) -> str:
        if self._jvm.child is None:
            return "waiting for the JVM to restart"
        return f"in the JVM with pid {self._jvm.child.pid}, whose threads are in jvm.log"

    def pump(self, now: float) -> float:
        self.journal.file.flush()
        if not (self.session and self._jvm.child and self._jvm.is_open):
            return NEVER
        if self._runs_through_drain and self.task.draining:
            self.task.active = self.task.flowing = True
        self.session.pump(now, writable=not self._jvm.child.unwritten)
        return self.session.wake_at

    def pulse(self, now: float) -> None:
        self.journal.pulse()
        if self.session and self._jvm.is_open:
            self.session.pulse(now)

    def reap(self, now: float) -> None:
        """The JVM is reaped once for all its tasks."""

    def on_exit(self, cause: str, now: float, is_blameless: bool) -> None:
        assert self.session
        self.session.close()
        self.session = None
        if self.task.checkpoints:
            self.task.checkpoints.on_child_exit(cause.partition("\n")[0], now, is_blameless)

    def stop(self, now: float) -> None:
        self.task.is_stopping = True
        del self._jvm.runners[self.task.id]
        self._jvm.stop(now)

    def close_if_stopped(self) -> bool:
        if self.session is None:
            self.journal.file.close()
        return self.session is None
