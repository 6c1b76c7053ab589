"""Keeps one task's child running, until it is told to stop."""

import logging
import signal
from dataclasses import replace

from squall.cluster.host.processes import describe_exit
from squall.cluster.settings.keys import CLOSE_SECS
from squall.cluster.settings.masking import shown_command
from squall.multilang.shell.spout_quirks import SpoutQuirks
from squall.multilang.task import Task
from squall.stream.backoff import Backoff
from squall.stream.counters import OTHER_RESTARTS, RESTARTS_AFTER_START
from squall.stream.timing import NEVER
from squall.worker.child.driver import ChildDriver, Launch
from squall.worker.child.native import NativeDriver
from squall.worker.journal import TaskJournal
from squall.worker.loop import Loop

# A child that starts well and then dies has met a bad tuple, and the good ones are waiting.
_LONGEST_BACKOFF_AFTER_START_SECS = 1.0


class Runner:
    """Starts a task's child, restarts it with a backoff, and stops it."""

    def __init__(self, task: Task, launch: Launch, journal: TaskJournal, loop: Loop) -> None:
        self.task = task
        self.journal = journal
        self._launch = launch
        self._loop = loop
        self._backoff = Backoff()
        self._quirks = SpoutQuirks()
        self.driver: ChildDriver | None = None
        self._start_at = 0.0
        self._is_restarting = False  # on purpose, so that its exit is no crash
        self._stopped_at = self._waiting_since = NEVER
        self._signals = [signal.SIGTERM, signal.SIGKILL]  # that are yet to be sent

    @property
    def ready(self) -> bool:
        return self.driver is not None and self.driver.session.ready

    @property
    def drained(self) -> bool:
        return self.task.draining and (self.driver is None or self.driver.session.drained)

    def use(self, launch: Launch) -> None:
        """For its next child. One that has had to leave the native path stays on the wire."""
        old = self._launch
        self._launch = replace(launch, offers_native=old.offers_native, wire_reason=old.wire_reason)

    def describe(self) -> str:
        if self.driver is None:
            return "waiting to restart"
        blocked = ", held back by a full queue" if self.task.blocked else ""
        owed = self.driver.session.owed() or "nothing"
        return f"pid {self.driver.child.pid}, has yet to answer {owed}{blocked}"

    def pump(self, now: float) -> float:
        """Do what is due, and return when to call again if nothing else happens."""
        if self.task.is_stopping:
            wake_at = self._keep_stopping(now)
        else:
            if self.driver is None and now >= self._start_at:
                self._start(now)
            self._restart_if_asked()
            wake_at = self.driver.pump(now) if self.driver else self._start_at
        self.journal.file.flush()
        return wake_at

    def _restart_if_asked(self) -> None:
        own, driver = self.task.checkpoints, self.driver
        if driver is None or self._is_restarting:
            return
        if driver.must_restart:
            self.journal.log(
                logging.WARNING, f"Restarting on the wire, because {driver.wire_reason}"
            )
        elif own and own.restart_reason:
            self.journal.log(logging.INFO, f"Restarting the task, because {own.restart_reason}")
        else:
            return
        self._is_restarting = True
        driver.child.signal(signal.SIGKILL)

    def pulse(self, now: float) -> None:
        self.journal.pulse()
        if self.driver and not self.task.is_stopping:
            self.driver.pulse(now)

    def _start(self, now: float) -> None:
        kind = NativeDriver if self._launch.offers_native else ChildDriver
        try:
            self.driver = kind(self.task, self._launch, self._quirks, self._loop, now)
        except (OSError, ValueError) as error:
            self._died(f"could not be started: {error}", b"", self._backoff.after_death(0), now)
        else:
            command = shown_command(self._launch.component.argv)
            self.journal.log(logging.INFO, f"Started `{command}` as pid {self.driver.child.pid}")

    def reap(self, now: float) -> None:
        """Call when some child of this process has exited."""
        driver = self.driver
        if driver is None or (status := driver.child.exit_status()) is None:
            return
        self.driver = None
        driver.finish(now)
        if driver.must_restart:
            self._launch = replace(
                self._launch, offers_native=False, wire_reason=driver.wire_reason
            )
            driver.session.left_blameless = True
        cause = (
            f"{driver.killed_for}, and was killed" if driver.killed_for else describe_exit(status)
        )
        if self.task.checkpoints:
            self.task.checkpoints.on_child_exit(cause, now, driver.session.left_blameless)
        was_asked, self._is_restarting = self._is_restarting, False
        if self.task.is_stopping or was_asked:
            return
        if driver.session.has_worked:
            self._backoff.reset()
        lived = now - driver.started_at
        if driver.session.ready:
            wait = self._backoff.after_death(lived, _LONGEST_BACKOFF_AFTER_START_SECS)
        else:
            wait = self._backoff.after_death(lived)
        if driver.died_of_activate:
            cause += " on `activate`"
            cause += "" if self._quirks.takes_activate else ", which its next process will not get"
        self._died(
            cause, driver.stderr_tail, wait, now, driver.died_of_activate, driver.session.ready
        )

    def _died(
        self,
        cause: str,
        stderr: bytes,
        wait: float,
        now: float,
        excused: bool = False,
        had_started: bool = False,
    ) -> None:
        """An `excused` death is an error, but no reason to take back an update."""
        self.task.has_crashed = True
        self.task.counters[RESTARTS_AFTER_START if had_started else OTHER_RESTARTS] += 1
        self._start_at = now + wait
        launch = self._launch
        lines = [
            f"Task {self.task.id} of {launch.component} {cause}. "
            + (f"Restarting it in {wait:g} s." if wait else "Restarting it."),
            f"Command: {shown_command(launch.component.argv)}",
            f"Directory: {launch.cwd}",
        ]
        if stderr.strip():
            lines += ["End of stderr:", stderr.decode(errors="replace").rstrip()]
        (self.journal.error if excused else self.journal.crashed)("\n".join(lines))

    def stop(self, now: float) -> None:
        """End the child for good: close its stdin, then send SIGTERM, then SIGKILL.

        Most libraries exit when stdin closes, and need time to run exit hooks and flush files.
        """
        self.task.is_stopping = True
        self._stopped_at = self._waiting_since = now
        if self.driver:
            self.driver.hang_up()

    def close_if_stopped(self) -> bool:
        if self.driver is None:
            self.journal.file.close()
        return self.driver is None

    def _keep_stopping(self, now: float) -> float:
        if not (self.driver and self._signals):
            return NEVER
        if self.driver.session.is_closing and now < self._stopped_at + CLOSE_SECS:
            self._waiting_since = now
        elif now >= self._waiting_since + self.task.settings.shutdown_secs:
            self.driver.child.signal(self._signals.pop(0))
            self._waiting_since = now
        return self._waiting_since + self.task.settings.shutdown_secs
