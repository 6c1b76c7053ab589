"""The batched dialect: what a worker and a child on Squall's Python API tell each other.

The worker offers it in the environment, and the child takes it up in its answer to the handshake.
From then on both send frames, the worker first.
"""

import logging
from typing import Self

from msgspec.structs import replace

import squall
from squall.cluster.frames import MAX_FRAME_BYTES, Frames, Message, frame
from squall.multilang.dialogue import Dialogue
from squall.multilang.task import Task
from squall.stream.batch import OVERFLOW_BYTES, Batch
from squall.stream.counters import Key
from squall.stream.ledger import Failure
from squall.stream.topology import Topology
from squall.stream.values import decode

_MOST_ROOM = 1024
DIALECT_VARIABLE = "SQUALL_DIALECT"
DIALECT = f"batched-{squall.__version__}"  # any other Squall falls back to plain multilang


class Welcome(Message, frozen=True):
    """What the child needs in order to route."""

    task: int
    topology: Topology
    components: dict[int, str]
    max_tuple_bytes: int
    tracking: bool
    tick_secs: float

    @classmethod
    def of(cls, task: Task, topology: Topology) -> Self:
        limit, ticks = task.settings.max_tuple_bytes, task.settings.tick_secs or 0.0
        return cls(task.id, topology, task.components, limit, task.settings.tracking, ticks)


class Surroundings(Message, frozen=True):
    """Sent after the welcome, and whenever they change."""

    local: frozenset[int]  # the tasks in this worker
    watched: bool  # by a tap or by the log, so that the worker wants to see the emits


class BoltOrder(Message, frozen=True):
    batches: list[Batch] = []
    tick: bool = False
    alone: bool = False  # finish with these, even if they are asynchronous, before answering
    expire_secs: float | None = None  # forget inputs that have been held this long
    timeouts: bool = True  # tracked ones too
    verdicts: dict[int, Failure | None] = {}  # on the roots that it has opened itself
    room: int = 0  # for that many more, once it has asked


class SpoutOrder(Message, frozen=True):
    active: bool
    acked: list[int]  # roots
    failed: dict[int, Failure]
    wanted: int  # tuples


Order = Welcome | Surroundings | BoltOrder | SpoutOrder


class Results(Message, frozen=True, omit_defaults=True):
    """All that has happened in the child since its last message."""

    answered: int = 0  # orders, counting its start as one
    batches: list[Batch] = []
    acks: dict[int, int] = {}
    fails: dict[int, Failure] = {}
    counters: dict[Key, float] = {}
    shown: list[tuple[str, bytes]] = []  # stream and packed tuples, while it is watched
    logs: list[tuple[int, bytes]] = []  # with their levels
    errors: list[bytes] = []
    warnings: list[str] = []
    metrics: dict[str, bytes] = {}  # as JSON
    # Of a bolt. It numbers its inputs from 0.
    consumed: int = 0  # inputs, in all
    unfinished: dict[int, int] = {}  # by first id, for batches with news: inputs that are left
    tick_secs: float = 0.0  # that it has just spent on a tick or a timer
    expired: int = 0  # tracked inputs
    leaving: bool = False  # it has failed what it held, and has not touched the rest
    wants_room: bool = False  # to open roots of its own
    # Of a spout, or of such a bolt.
    opened: dict[str, dict[int, int]] = {}  # by stream: roots and their edges
    dry: bool = False  # its last `next_tuple` emitted nothing
    slow: bool = False  # it took long for each tuple, as one that waits for its source does


def in_parts(results: Results) -> list[Results]:
    """Large tuples, each for many tasks, would not fit one frame.

    Roots must be open before their tuples arrive, and an order is answered after them.
    """
    if sum([batch.size for batch in results.batches]) <= OVERFLOW_BYTES:
        return [results]
    parts = [Results(batches=[batch]) for batch in results.batches]
    return [Results(opened=results.opened), *parts, replace(results, batches=[], opened={})]


class BatchedDialogue(Dialogue):
    """As far as spouts and bolts are alike."""

    def __init__(self, task: Task, welcome: Welcome, now: float) -> None:
        super().__init__(task, frame(welcome), now)
        self._unanswered = 1  # orders
        most_bytes = MAX_FRAME_BYTES + welcome.max_tuple_bytes
        self._frames: Frames[Results] = Frames(Results, most_bytes)
        self._watched = False
        self._local: object = None
        self._tell_of_changes()

    def receive(self, data: bytes, now: float) -> None:
        self.heard_at = now
        for results in self._frames.feed(data):
            self._unanswered -= results.answered
            self.ready |= results.answered > 0
            self._take(results, now)

    def _take(self, results: Results, now: float) -> None:
        task = self.task
        task.exchange.deliver(results.batches)
        task.exchange.updates.merge(results.acks, results.fails)
        for key, count in results.counters.items():
            task.counters[key] += count
        for stream, packed in results.shown:
            for payload in packed.splitlines():
                task.show(stream, payload)
        for level, text in results.logs:
            task.journal.log(min(level, logging.ERROR), text.decode())
        for text in results.errors:
            task.journal.error(text.decode())
        for warning in results.warnings:
            task.journal.warn(warning)
        for name, value in results.metrics.items():
            self._note_metric(name, decode(value))

    def _room(self) -> int:
        """For new roots: no more at a time than the slowest bolt downstream may have waiting."""
        task = self.task
        limits = [task.exchange.queues[target].limit for target in task.router.forward]
        return 0 if task.blocked else min([_MOST_ROOM, *limits])

    def _tell_of_changes(self) -> None:
        local, watched = self.task.router.local, bool(self.task.tap or self.task.logged)
        if local is not self._local or watched != self._watched:
            self._local, self._watched = local, watched
            self.outgoing.append(frame(Surroundings(frozenset(local), watched)))

    def _order(self, order: BoltOrder | SpoutOrder, now: float) -> None:
        if not self._unanswered:
            self.heard_at = now  # the hang clock starts
        self._unanswered += 1
        self._tell_of_changes()
        self.outgoing.append(frame(order))
