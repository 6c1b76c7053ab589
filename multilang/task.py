"""What a task keeps when its child process restarts. Sessions act on it, and it does no IO."""

import logging
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from random import random
from sys import maxsize
from typing import Any, Protocol

from squall.checkpoints.participant import Participant
from squall.checkpoints.plan import Declaration
from squall.checkpoints.spouts import SpoutParticipant
from squall.cluster.settings.keys import TopologySettings
from squall.stream.batch import Batch, Roots
from squall.stream.coordination import REPORT_STREAM, Part
from squall.stream.counters import Counters, count_acks
from squall.stream.exchange import Exchange
from squall.stream.groupings import Targets
from squall.stream.ledger import Cause, Failure, Ledger
from squall.stream.pace import ROUND_TRIPS, Fanout
from squall.stream.router import Router
from squall.stream.tap import Tap
from squall.stream.timing import next_poll
from squall.stream.topology import Topology
from squall.stream.values import encode, excerpt

Emit = Callable[[str, list[Any], int | None, Roots], tuple[Targets, int]]
_OUTCOME, _MESSAGE_ID = attrgetter("failure", "stream", "emitted_at"), attrgetter("message_id")
_IS_FULL = attrgetter("full")


class Journal(Protocol):
    def log(self, level: int, text: str) -> None: ...

    def printed(self, source: str, lines: bytes) -> None:
        """Log what the child wrote to `source`, stdout or stderr, outside the protocol."""

    def error(self, text: str) -> None:
        """Log a problem, and report it to Nimbus."""

    def warn(self, text: str) -> None:
        """Report an error that may recur with every tuple, and so must be throttled."""

    def masked(self, text: str) -> str:
        """The text without the secrets in it."""


@dataclass
class Task:
    """The worker's record of one task: its router, counters, journal and settings."""

    id: int
    components: dict[int, str]  # of every task in the topology
    settings: TopologySettings
    exchange: Exchange
    router: Router
    counters: Counters
    journal: Journal
    part: Part | None = None  # its part in gathering DRPC requests
    active: bool = False  # whether spouts should be activated
    flowing: bool = False  # whether they may also be asked for tuples
    draining: bool = False
    drains_trees: bool = True  # a spout has drained only when none of its trees is open
    has_crashed: bool = False
    reads_nan: bool | None = None  # whether a shell bolt's JSON parser does, once that is known
    is_coalescing: bool = False  # emits wait for the worker's next full turn, to make fewer batches
    is_stopping: bool = False  # its inbox may by now serve a successor
    metrics: dict[str, Any] = field(default_factory=dict)  # the latest that its child has reported
    timed_out: int = (
        0  # a spout's trees, or tracked inputs that a bolt has neither acked nor failed
    )
    tap: Tap | None = None
    logged: float = 0.0  # the fraction of its emits
    checkpoints: Participant | None = None  # if the topology has them
    declaration: Declaration | None = None  # the child's own, if it differs from the topology's
    fanout: Fanout = field(default_factory=Fanout)
    _blocked_since: float | None = None

    def __post_init__(self) -> None:
        self.sample(0.0)
        self._deliver = self.checkpoints.send if self.checkpoints else self.exchange.deliver
        if self.checkpoints:
            self.checkpoints.is_blocked = lambda: self.blocked

    def sample(self, fraction: float) -> None:
        """Log that fraction of the emits, or all of them under `topology.debug`."""
        self.logged = 1.0 if self.settings.debug else fraction
        self.set_tap(self.tap)

    def set_tap(self, tap: Tap | None) -> None:
        self.tap = tap
        self.emit: Emit = self._emit_and_show if self.logged or tap else self.router.emit

    def _emit_and_show(
        self, stream: str, values: list[Any], direct: int | None, roots: Roots
    ) -> tuple[Targets, int]:
        targets, edges = self.router.emit(stream, values, direct, roots)
        self.show(stream, encode(values), targets)
        return targets, edges

    def show(self, stream: str, payload: bytes, targets: Targets | None = None) -> None:
        """Give an emit to the tap and the log, as far as they want it."""
        if self.tap and self.tap.wants(stream):
            self.tap.keep(stream, payload)
        if random() < self.logged:
            to = "" if targets is None else f" to tasks {list(targets)}"
            self.journal.log(logging.INFO, f"Emitting on [{stream}]{to}: {excerpt(payload, 1000)}")

    def connect(
        self, topology: Topology, components: dict[int, str], local: Collection[int]
    ) -> None:
        """Take up an assignment. `components` names every task, and `local` has this worker's."""
        if components != self.components:
            self.components, self.fanout = components, Fanout()
            self.router.shares.reduced = {}
        self.router.connect(topology, components, local)
        if self.part:
            self.router.add_direct_stream(REPORT_STREAM, 2, self.part.targets)

    def send(self, batches: list[Batch]) -> None:
        batches = self.exchange.retired.updated(batches)  # a child may route by older task ids
        self.fanout.on_sent(batches)
        self._deliver(batches)

    def flush(self) -> None:
        """Send on what has been emitted."""
        if not self.is_coalescing:
            self.send(self.router.flush())

    def report(self, request: int, sent: Counter[int], roots: Roots) -> int:
        """Tell the coordinated tasks downstream what they were `sent`. Return the edges' XOR."""
        edges = 0
        for target in self.part.targets if self.part else ():
            edges ^= self.router.emit(REPORT_STREAM, [request, sent[target]], target, roots)[1]
        return edges

    def take_verdicts(
        self, ledger: Ledger, now: float, most: int = maxsize
    ) -> list[tuple[Failure | None, list[Any]]]:
        """Take and count the oldest verdicts. Return their message ids, grouped by outcome."""
        groups = []
        for (failure, stream, emitted_at), alike in groupby(ledger.take(most), _OUTCOME):
            ids = list(map(_MESSAGE_ID, alike))
            groups.append((failure, ids))
            if failure:
                self.counters["failed", "", stream] += len(ids)
            else:
                count_acks(self.counters, "", stream, len(ids), now - emitted_at)
        return groups

    @property
    def may_poll(self) -> bool:
        """Whether a spout may be asked for tuples now."""
        own = self.checkpoints
        return self.flowing and (own.may_poll if isinstance(own, SpoutParticipant) else True)

    def note_poll(self, has_emitted: bool, is_dry: bool, is_behind: bool, now: float) -> None:
        if isinstance(self.checkpoints, SpoutParticipant):
            self.checkpoints.on_poll(has_emitted, is_dry, is_behind, now)

    def note_ready(self) -> None:
        if self.checkpoints:
            self.checkpoints.child_is_ready = True

    def next_poll(self, asked_at: float, idle_secs: float) -> float:
        shortest, longest = self.settings.empty_millis / 1000, self.settings.idle_millis / 1000
        return next_poll(asked_at, idle_secs, shortest, longest)

    def note_round_trip(self, seconds: float) -> None:
        """The child has answered after that long. The tasks that it sends to wait as long."""
        if seconds > self.exchange.queues[self.id].round_trip:
            self.exchange.note_round_trip([self.id, *self.router.forward], seconds)

    @property
    def window_secs(self) -> float:
        """The seconds of work that cover the task's round trips, within the message timeout."""
        round_trip = self.exchange.queues[self.id].round_trip
        return min(ROUND_TRIPS * round_trip, self.longest_queue_secs)

    @property
    def longest_queue_secs(self) -> float:
        return self.settings.message_timeout / 2 / self.exchange.queues_in_a_row

    def balance_shuffles(self) -> None:
        """Call once a second."""
        if not self.settings.even_shuffle:
            self.router.shares.pulse(self.router.shuffles, self.exchange.queues)

    def time_blocking(self, now: float) -> None:
        """Call at the end of each turn."""
        if self._blocked_since is not None:
            self.counters["blocked_secs", "", ""] += now - self._blocked_since
        self._blocked_since = now if self.blocked else None

    def time_out(self, ledger: Ledger, now: float) -> None:
        seconds = self.settings.message_timeout
        if self.settings.timeouts and (
            late := ledger.fail_older_than(now - seconds, Cause.TIMEOUT)
        ):
            self.timed_out += late
            self.journal.log(logging.WARNING, f"{late} tuples timed out after {seconds:g} s")

    def warn_of_unacked(self, count: int) -> None:
        if count:
            self.timed_out += count
            text = f"{count} tuples were neither acked nor failed within the message timeout"
            self.journal.log(logging.WARNING, text)

    @property
    def blocked(self) -> bool:
        """Whether a task downstream has all that it can take for now."""
        queues = self.exchange.queues
        return any(map(_IS_FULL, map(queues.__getitem__, self.router.forward)))

    @property
    def overflowing(self) -> bool:
        queues = self.exchange.queues
        if self.checkpoints and self.checkpoints.is_overflowing:
            return True
        return any(queues[target].overflowing for target in self.router.forward)
