"""The worker's side of one JVM, whose tasks share a pair of pipes.

Tuples between two of its tasks never reach the worker, unless the topology is checkpointed. So the
worker cannot tell which trees the JVM holds, and fails all that may have passed through it when it
dies.

Storm lets a component stay in a call for as long as it likes, and many spouts wait in `nextTuple`.
So a JVM counts as hung only if its timer falls silent, or if a bolt shows no sign of life in a
tuple that has timed out by then.
"""

import logging
from collections.abc import Mapping
from sys import maxsize

from squall.cluster.host.processes import LOG_LEVELS
from squall.cluster.net.frames import Frames, Message, frame
from squall.cluster.settings.keys import TopologySettings
from squall.multilang.batched.session import setup_for
from squall.multilang.java.messages import Controls, Crash, Output, Start, Status
from squall.multilang.java.tasks import JavaBoltSession, JavaSession, JavaSpoutSession
from squall.multilang.task import Journal, Task
from squall.stream.ledger import exception_in
from squall.stream.topology import Topology

_ID_BYTES = 4


class HostSession:
    """Passes each task's messages to its own session. A restart of the JVM gets a new one."""

    def __init__(
        self,
        start: Start,
        tasks: Mapping[int, Task],
        topology: Topology,
        settings: TopologySettings,
        journal: Journal,
        now: float,
    ) -> None:
        """`journal` is for what belongs to no task."""
        self.sessions: dict[int, JavaSession] = {}
        for setup in start.tasks:
            kind = JavaSpoutSession if setup.is_spout else JavaBoltSession
            self.sessions[setup.id] = kind(
                tasks[setup.id], setup_for(tasks[setup.id], topology), now
            )
        self.statuses: dict[int, Status] = {}
        self.crash: Crash | None = None
        self.is_idle = True
        self._outgoing: list[bytes] = []
        self._controls = start.controls
        self._settings, self._journal = settings, journal
        self._exchange = next(iter(tasks.values())).exchange
        self._frames: Frames[Output] = Frames(Output, maxsize)
        self._heard_at = now
        self._has_pulsed = False
        self.send(start)

    def send(self, message: Message) -> None:
        self._outgoing += [bytes(_ID_BYTES), frame(message)]

    def follow(self, controls: Controls) -> None:
        if controls != self._controls:
            self._controls = controls
            self.send(controls)

    def take_outgoing(self) -> bytes:
        outgoing, self._outgoing = self._outgoing, []
        for task, session in self.sessions.items():
            session.grant()
            for each in session.outgoing:
                outgoing += [task.to_bytes(_ID_BYTES), each]
            session.outgoing.clear()
        return b"".join(outgoing)

    def receive(self, data: bytes, now: float) -> None:
        for output in self._frames.feed(data):
            for task, results in output.results:
                self.sessions[task].receive(results, now)
            fails = {
                root: each._replace(exception=exception_in(each.exception))
                if each.exception
                else each
                for root, each in output.fails.items()
            }
            self._exchange.updates.merge(output.acks, fails)
            for task, kind, text in output.notes:
                _note(self.sessions[task].task.journal if task else self._journal, kind, text)
            self.is_idle, self.crash = output.is_idle, self.crash or output.crash
            if output.statuses is not None:
                self.statuses, self._has_pulsed = output.statuses, True
        self._heard_at = now

    @property
    def is_ready(self) -> bool:
        return all(each.ready for each in self.sessions.values())

    def hang(self, now: float) -> Crash | None:
        """The task that has hung, or 0 for the whole JVM, and a description."""
        silence, settings = now - self._heard_at, self._settings
        if silence > (settings.worker_timeout if self._has_pulsed else settings.start_timeout):
            return Crash(0, f"gave no sign of life for {silence:.0f} s")
        for task, (_, seconds, stack) in self.statuses.items():
            own = self.sessions[task].task.settings
            if own.timeouts and seconds > max(own.silence_allowed(True), own.message_timeout):
                return Crash(task, f"was in `execute` of one tuple for {seconds} s{stack}")
        return None


def _note(journal: Journal, kind: str, text: str) -> None:
    if kind in ("stdout", "stderr"):
        journal.printed(kind, text.encode())
    elif kind == "error":
        journal.error(text)
    elif kind == "warn":
        journal.warn(text)
    else:
        journal.log(min(LOG_LEVELS[kind], logging.ERROR), text)
