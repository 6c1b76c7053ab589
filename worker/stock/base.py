"""What the worker expects of a stock component, and what it does for a stock bolt."""

from abc import ABC, abstractmethod
from itertools import count
from typing import Any, NamedTuple

from squall.checkpoints.bolts import BoltParticipant
from squall.checkpoints.tags import select
from squall.multilang.task import Task
from squall.stream.anchors import HeldInputs, Receipt
from squall.stream.batch import FULL_BYTES
from squall.stream.counters import count_acks
from squall.stream.errors import BadMessageError
from squall.stream.groupings import Targets
from squall.stream.ledger import Cause
from squall.stream.stock import SIGNATURES
from squall.stream.timing import NEVER
from squall.stream.topology import DEFAULT_STREAM, Component
from squall.stream.values import decode, excerpt
from squall.worker.stock.drpc_servers import Servers

_MAX_QUEUED = 1024


class Stock(ABC):
    def __init__(self, task: Task, component: Component, servers: Servers) -> None:
        self.task = task
        self.component = component
        self.servers = servers
        task.note_ready()

    @abstractmethod
    def pump(self, now: float) -> float:
        """Do what is due, and return when to call again if nothing else happens."""

    @abstractmethod
    def pulse(self, now: float) -> None:
        """Called once a second."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    @abstractmethod
    def drained(self) -> bool: ...


class Tuple(NamedTuple):
    id: str
    component: str
    values: list[Any]
    time: float  # of its arrival


class StockBolt(Stock):
    def __init__(self, task: Task, component: Component, servers: Servers) -> None:
        super().__init__(task, component, servers)
        self.held = HeldInputs(task.exchange.updates, task.id)
        self._inbox = task.exchange.queues[task.id]
        self._inbox.limit = _MAX_QUEUED
        self._ids = map(str, count())
        self._now = 0.0
        self._reads = SIGNATURES[component.stock or ""].reads

    @abstractmethod
    def execute(self, tup: Tuple) -> None:
        """Ack it now or later. `BadMessageError` fails it, and is reported."""

    def emit(
        self, values: list[Any], anchors: list[Tuple], stream: str = DEFAULT_STREAM
    ) -> Targets:
        """A submitter need not declare the streams that nobody listens to."""
        if stream not in self.component.streams:
            return ()
        ids = [each.id for each in anchors]
        targets, edges = self.task.emit(stream, values, None, self.held.roots(ids))
        self.held.anchor(ids, edges)
        return targets

    def ack(self, tup: Tuple) -> None:
        if receipt := self.held.ack(tup.id):
            seconds = self._now - tup.time
            count_acks(self.task.counters, receipt.component, receipt.stream, 1, seconds)

    def fail(self, tup: Tuple, cause: Cause = Cause.FAILED) -> None:
        if receipt := self.held.fail(tup.id, cause):
            self.task.counters["failed", receipt.component, receipt.stream] += 1

    def pump(self, now: float) -> float:
        self._now = now
        if self._has_next and not self.task.blocked:
            while self._has_next:
                self._execute_batch(now)
            self.task.flush()
        return NEVER

    @property
    def _has_next(self) -> bool:
        own, inbox = self.task.checkpoints, self._inbox
        if inbox.count and isinstance(own, BoltParticipant):
            return own.room_for(inbox.batches[0]) > 0
        return bool(inbox.count)

    def _execute_batch(self, now: float) -> None:
        batch = self._inbox.take(_MAX_QUEUED, FULL_BYTES)
        receipt = Receipt(self.task.components[batch.source], batch.stream, now)
        ids = [next(self._ids) for _ in batch.payloads]
        self.held.hold(ids, batch, receipt)
        self.task.counters["executed", receipt.component, batch.stream] += len(ids)
        for index, (tuple_id, payload) in enumerate(zip(ids, batch.payloads, strict=True)):
            tup = Tuple(tuple_id, receipt.component, decode(payload), now)
            try:
                if len(tup.values) < self._reads:
                    raise BadMessageError(f"it needs {self._reads} value(s)")
                self.execute(tup)
            except BadMessageError as error:
                self.task.journal.error(
                    f"Bad tuple from [{tup.component}], because {error}: {excerpt(payload)}"
                )
                self.fail(tup)
                if isinstance(own := self.task.checkpoints, BoltParticipant):
                    own.set_aside([select(batch, [index])], f"Bad tuple, because {error}")

    def pulse(self, now: float) -> None:
        self._now = now

    def close(self) -> None:
        for tuple_id in self.held.older_than(NEVER):
            self.held.fail(tuple_id, Cause.LOST)

    @property
    def drained(self) -> bool:
        """What it holds belongs to open trees, for which their spout waits."""
        return True
