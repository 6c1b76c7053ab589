"""What the batched sessions of spouts and bolts share."""

import logging

from squall.cluster.net.frames import MAX_FRAME_BYTES, Frames, frame
from squall.multilang.batched.messages import BoltRequest, Results, Routing, Setup, SpoutRequest
from squall.multilang.session import Session
from squall.multilang.task import Task
from squall.stream.topology import Topology
from squall.stream.values import decode

_MAX_ROOM = 1024


def setup_for(task: Task, topology: Topology) -> Setup:
    limit, ticks = task.settings.max_tuple_bytes, task.settings.tick_secs or 0.0
    return Setup(task.id, topology, task.components, limit, task.settings.tracking, ticks)


class BatchedSession(Session):
    def __init__(self, task: Task, setup: Setup, now: float) -> None:
        super().__init__(task, frame(setup), now)
        self._unanswered = 1  # requests
        most_bytes = MAX_FRAME_BYTES + setup.max_tuple_bytes
        self._frames: Frames[Results] = Frames(Results, most_bytes)
        self._watched = self._has_closed = False
        self._local: object = None
        self._tell_of_changes()

    def receive(self, data: bytes, now: float) -> None:
        self.heard_at = now
        for results in self._frames.feed(data):
            self._unanswered -= results.answered
            self.ready |= results.answered > 0
            self._has_closed |= results.closed
            self._take(results, now)

    @property
    def is_closing(self) -> bool:
        return not (self._unanswered or self._has_closed)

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
        """How many tuples to ask for: no more than the smallest inbox downstream may hold."""
        task = self.task
        limits = [task.exchange.queues[target].limit for target in task.router.forward]
        return 0 if task.blocked else min([_MAX_ROOM, *limits])

    def _tell_of_changes(self) -> None:
        local, watched = self.task.router.local, bool(self.task.tap or self.task.logged)
        if local is not self._local or watched != self._watched:
            self._local, self._watched = local, watched
            self.outgoing.append(frame(Routing(frozenset(local), watched)))

    def _request(self, request: BoltRequest | SpoutRequest, now: float) -> None:
        if not self._unanswered:
            self.heard_at = now  # the hang clock starts
        self._unanswered += 1
        self._tell_of_changes()
        self.outgoing.append(frame(request))
