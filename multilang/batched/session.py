"""What the batched sessions of spouts and bolts share."""

import logging
from sys import maxsize

from squall.checkpoints.messages import ChildRequest
from squall.checkpoints.participant import Participant
from squall.checkpoints.plan import Declaration, declaration_of
from squall.cluster.net.frames import MAX_FRAME_BYTES, Frames, frame
from squall.multilang.batched.messages import BoltRequest, Results, Routing, Setup, SpoutRequest
from squall.multilang.session import Session
from squall.multilang.task import Task
from squall.stream.batch import Batch
from squall.stream.counters import count_acks
from squall.stream.topology import Topology
from squall.stream.values import decode


def setup_for(task: Task, topology: Topology) -> Setup:
    settings, component = task.settings, task.components[task.id]
    stages = map(topology.component, topology.downstream(component) if task.checkpoints else ())
    return Setup(
        task.id,
        topology,
        task.components,
        settings.max_tuple_bytes,
        settings.tracking,
        settings.tick_secs or 0.0,
        is_checkpointed=task.checkpoints is not None,
        keeps_splits_apart=any(declaration_of(each).role.has_keys for each in stages),
    )


class BatchedSession(Session):
    """Sends requests to a child on the batched protocol, and applies its `Results` to the task."""

    def __init__(self, task: Task, setup: Setup, now: float) -> None:
        super().__init__(task, frame(setup), now)
        self._unanswered = 1  # requests
        self._expected = declaration_of(setup.topology.component(task.components[task.id]))
        self._is_misdeclared = False
        self._partial: list[Batch] = []
        # A cut holds all of a task's changes, so it has no limit but that of a frame.
        most_bytes = maxsize if task.checkpoints else MAX_FRAME_BYTES + setup.max_tuple_bytes
        self._frames: Frames[Results] = Frames(Results, most_bytes)
        self._watched = self._has_closed = False
        self._components = setup.components  # as the child knows them
        self._local: object = None
        self._shares: dict[int, float] = {}
        self._tell_of_changes()

    def receive(self, data: bytes, now: float) -> None:
        self.heard_at = now
        for results in self._frames.feed(data):
            self._unanswered -= results.answered
            if results.declaration:
                self._on_start(results, results.declaration)
            self.ready |= results.answered > 0 and not self._is_misdeclared
            self._has_closed |= results.closed
            self._take(results, now)
            if self.task.checkpoints:
                self._tell_participant(self.task.checkpoints, results, now)

    def _on_start(self, results: Results, declared: Declaration) -> None:
        """If the child's role is not the declared one, it gets no work until Nimbus corrects it."""
        own = self.task.checkpoints
        if declared.role != self._expected.role if own else declared.needs_checkpoints:
            self.task.declaration, self._is_misdeclared = declared, True
        elif own:
            own.child_is_ready, own.forwards_letters = True, results.forwards_letters

    def _tell_participant(self, participant: Participant, results: Results, now: float) -> None:
        if results.restored:
            participant.on_restored(results.restored)
        if results.want:
            participant.request_checkpoint(results.want)
        participant.add_letters(results.letters)
        if results.attempt:
            participant.on_new_attempt(results.attempt, now)
        if results.cut:
            participant.on_cut(results.cut, now)

    def _pass_on_checkpoint_requests(self, now: float) -> None:
        while self.task.checkpoints and self.task.checkpoints.child_requests:
            self._request(self.task.checkpoints.child_requests.popleft(), now)

    @property
    def is_closing(self) -> bool:
        return not (self._unanswered or self._has_closed)

    def _take(self, results: Results, now: float) -> None:
        task = self.task
        self._partial += results.batches
        if not (results.is_partial and task.checkpoints):
            batches, self._partial = self._partial, []
            task.send(batches)
        task.exchange.updates.merge(results.acks, results.fails)
        for key, count in results.counters.items():
            metric, source, stream = key
            if metric == "acked" and count:
                mean = results.counters.get(("ack_secs", source, stream), 0.0) / count
                self._count_acks(source, stream, int(count), mean)
            elif metric != "ack_secs":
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

    def _count_acks(self, source: str, stream: str, count: int, seconds: float) -> None:
        """`seconds` is their mean latency by the child's clock."""
        count_acks(self.task.counters, source, stream, count, seconds)

    def _tell_of_changes(self) -> None:
        local, watched = self.task.router.local, bool(self.task.tap or self.task.logged)
        shares = self.task.router.shares.reduced
        if local is not self._local or watched != self._watched or shares != self._shares:
            self._local, self._watched, self._shares = local, watched, shares
            known, self._components = self._components, self.task.components
            components = None if known == self._components else self._components
            self.outgoing.append(frame(Routing(frozenset(local), watched, shares, components)))

    def _request(self, request: BoltRequest | SpoutRequest | ChildRequest, now: float) -> None:
        if not self._unanswered:
            self.heard_at = now  # the hang clock starts
        self._unanswered += 1
        self._tell_of_changes()
        self.outgoing.append(frame(request))
