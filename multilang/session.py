"""A session is the worker's side of the protocol with one child process.

It does no IO. Its owner passes in the child's output and the time, and writes `outgoing` to the
child. When the child is restarted, the task gets a new session.
"""

import logging
from abc import ABC, abstractmethod
from typing import Any

from squall.multilang.task import Task
from squall.stream.timing import NEVER
from squall.stream.values import describe

_MAX_METRICS = 1000


class Session(ABC):
    def __init__(self, task: Task, opening: bytes, now: float) -> None:
        self.task = task
        self.outgoing = [opening]  # the owner writes these to the child, and clears the list
        self.pid: int | None = None
        self.ready = False  # the child has finished its own set-up
        self.has_worked = False  # it has survived a tuple, so it is not in a crash loop
        self.left_blameless = False  # it has exited for a reason that is no input's fault
        self.wake_at = NEVER  # when `pump` has work even if nothing else happens
        self.heard_at = now
        self._metrics: dict[str, Any] = {}

    @abstractmethod
    def receive(self, data: bytes, now: float) -> None:
        """Act on the child's stdout."""

    @abstractmethod
    def pump(self, now: float, writable: bool) -> None:
        """Queue whatever the child should get now. Data waits until its pipe is `writable`."""

    def pulse(self, now: float) -> None:
        """Call once a second."""
        self._log_metrics()

    def close(self) -> None:
        """The child is gone."""
        self._log_metrics()

    def owed(self) -> str | None:
        """What the child has yet to answer, if anything."""
        return "the handshake" if self.pid is None else self._awaited()

    def hang(self, now: float) -> str | None:
        """What the child has left unanswered for too long, if anything."""
        silence = now - self.heard_at
        if silence <= self._silence_allowed():
            return None
        awaited = self.owed()
        return awaited and f"gave no answer to {awaited} for {silence:.0f} s"

    @property
    @abstractmethod
    def drained(self) -> bool: ...

    @property
    def backlog_secs(self) -> float:
        """How long the child will be busy, so that the worker can leave it alone meanwhile."""
        return 0.0

    def uncounted_secs(self, now: float) -> float:
        """How long a bolt has been at work that its counters will show only when it is done."""
        return 0.0

    @property
    def needs_turns(self) -> bool:
        """Whether the child is waiting for the worker to answer it."""
        return False

    @property
    def is_at_work(self) -> bool:
        """Whether the child has something to go on with, once it has what is `outgoing`."""
        return False

    @property
    def is_closing(self) -> bool:
        """Whether a child whose input has ended is known to be in its `close` hook."""
        return False

    def catch_up(self, now: float) -> None:  # noqa: B027
        """Do the bookkeeping that was put off while the task was coalescing."""

    @abstractmethod
    def _awaited(self) -> str | None: ...

    def _silence_allowed(self) -> float:
        return self.task.settings.silence_allowed(self.ready)

    def _note_metric(self, name: str, value: Any) -> None:
        if len(self._metrics) >= _MAX_METRICS:
            self._log_metrics()
        self._metrics[name] = value
        if name in self.task.metrics or len(self.task.metrics) < _MAX_METRICS:
            self.task.metrics[name] = value

    def _log_metrics(self) -> None:
        if self._metrics:
            self.task.journal.log(logging.INFO, f"Metrics: {describe(self._metrics, 10_000)}")
            self._metrics = {}
