"""The worker's side of a bolt on the batched protocol.

The child anchors and acks by itself, so the worker only hands it whole batches. It keeps each batch
until the child has finished it, in order to fail its trees if the child dies.
"""

from collections.abc import Sequence
from typing import Any

from squall.checkpoints.bolts import BoltParticipant
from squall.checkpoints.open_inputs import Span
from squall.checkpoints.participant import Participant
from squall.multilang.batched.messages import BoltRequest, Results, Setup
from squall.multilang.batched.session import BatchedSession
from squall.multilang.feeder import Feeder
from squall.multilang.task import Task
from squall.stream.anchors import Receipt
from squall.stream.batch import FULL_BYTES, Batch
from squall.stream.ledger import Cause, Failure
from squall.stream.timing import NEVER

_MAX_BACKLOG = 16_384


class _Payloads(Sequence[bytes]):
    """A batch's payloads. The batch is opened only if an error message has to quote one."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def __len__(self) -> int:
        return self._batch.count

    def __getitem__(self, index: Any) -> Any:
        self._batch.open()
        return self._batch.payloads[index]


class BatchedBoltSession(BatchedSession):
    def __init__(self, task: Task, setup: Setup, now: float) -> None:
        super().__init__(task, setup, now)
        self._feeder = Feeder(task, _MAX_BACKLOG, now)
        self._inbox, self._backlog = self._feeder.inbox, self._feeder.backlog
        self._origin = self._backlog.sent  # the position before the child's id 0
        self._handed: dict[int, Batch] = {}  # by first id: those that the child has not finished
        self._receipts: dict[int, Receipt] = {}  # of the same batches
        # By source and stream, for the results in hand: how many inputs have ended, after how long.
        self._ended_after: dict[tuple[str, str], list[tuple[float, int]]] = {}
        self._unfinished: dict[int, int] = {}  # by first id: the inputs left in a partly done batch
        self._before_tick = 0  # how many answers are due, up to and including the last tick's
        self._leaving = False

    def _take(self, results: Results, now: float) -> None:
        self._ended_after = {}
        for first, left in results.unfinished.items():
            sent = self._receipts[first]
            ended = self._unfinished.get(first, self._handed[first].count) - left
            self._note_ended(sent.component, sent.stream, ended, now - sent.time)
        super()._take(results, now)
        self._before_tick -= results.answered
        if results.tick_secs:
            self._backlog.count_other_work(results.tick_secs, now)
        self._feeder.advance(self._origin + results.consumed, now)
        self._backlog.synced = self._backlog.consumed  # its emits come with that news
        self.has_worked |= bool(results.answered and results.consumed)
        self._unfinished |= results.unfinished
        for first, count in results.unfinished.items():
            if not count:
                del self._handed[first], self._receipts[first], self._unfinished[first]
        self.task.warn_of_unacked(results.expired)
        self._leaving |= results.leaving
        self.left_blameless |= results.is_blameless
        self._feeder.limit_inbox(self.ready)
        if self.ready and self._feeder.tick_at == NEVER:
            self._feeder.start_ticks(now)
            self.wake_at = self._feeder.tick_at

    def _note_ended(self, source: str, stream: str, count: int, waited: float) -> None:
        self._ended_after.setdefault((source, stream), []).append((waited, count))

    def _count_acks(self, source: str, stream: str, count: int, seconds: float) -> None:
        """Time acks by the worker's clock, from the sending, as the execute latency is timed.

        The child's clock misses the wait in the pipes and the decoding. Inputs that have ended
        without an ack are taken to be the oldest.
        """
        for waited, ended in sorted(self._ended_after.get((source, stream), ())):
            if acked := min(count, ended):
                super()._count_acks(source, stream, acked, waited)
                count -= acked
        if count:
            super()._count_acks(source, stream, count, seconds)

    def _tell_participant(self, participant: Participant, results: Results, now: float) -> None:
        assert isinstance(participant, BoltParticipant)
        participant.restarts_in_outage |= results.restarts_in_outage
        if results.passed:
            participant.on_acked(self._positions(results.passed))
        for call in results.failed:
            participant.on_failed(self._positions(call.inputs), call.verdict, call.reason, now)
        if results.forgotten:
            participant.on_expired(self._positions(results.forgotten))
        super()._tell_participant(participant, results, now)

    def _positions(self, ids: list[Span]) -> list[Span]:
        first = self._origin + 1
        return [(first + start, first + stop) for start, stop in ids]

    def pump(self, now: float, writable: bool) -> None:
        feeder = self._feeder
        feeder.begin_turn(now)
        if not self.ready:
            return
        self._pass_on_checkpoint_requests(now)
        if feeder.take_tick(now):
            self.wake_at = feeder.tick_at
            if self._before_tick <= 0:  # otherwise the one before is still waiting
                self._request(BoltRequest(tick=True), now)
                self._before_tick = self._unanswered
        if writable and feeder.has_input and not self._leaving:
            self._feed(now)
        feeder.end_turn()

    def _feed(self, now: float) -> None:
        inbox, backlog, feeder = self._inbox, self._backlog, self._feeder
        batches: list[Batch] = []
        window, largest, room = feeder.window, feeder.largest_batch, FULL_BYTES
        if feeder.has_slow_calls and self._unanswered > 1:
            return  # it has its next request already, so let the batch after that grow
        while feeder.has_next and room > 0 and len(backlog) < window:
            if (batches or self._unanswered) and feeder.needs_empty_backlog:
                break
            if (allowed := self._room(now)) <= 0:
                break
            if feeder.has_slow_calls:
                inbox.merge_oldest(largest)
            # A packed batch may overfill the window, rather than be opened.
            most = window if inbox.batches[0].packed_count else window - len(backlog)
            batch = feeder.take(min(most, largest, allowed), FULL_BYTES, now)
            room -= batch.size
            first = backlog.sent - self._origin
            receipt = Receipt(self.task.components[batch.source], batch.stream, now)
            self._handed[first], self._receipts[first] = batch, receipt
            backlog.add(_Payloads(batch), receipt)
            batches.append(batch)
        if batches:
            self._request(BoltRequest(batches, alone=feeder.last_was_alone), now)

    def _room(self, now: float) -> int:
        """A further limit on the tuples that the child may be sent now."""
        return _MAX_BACKLOG

    def pulse(self, now: float) -> None:
        super().pulse(now)
        if self._handed and self._unanswered < 2:
            settings = self.task.settings
            request = BoltRequest(expire_secs=settings.message_timeout, timeouts=settings.timeouts)
            self._request(request, now)

    def _awaited(self) -> str | None:
        if oldest := self._feeder.describe_oldest():
            return oldest
        if not self._unanswered:
            return None
        return "a tick or a timer" if self.ready else "its start, in `initialize`"

    def close(self) -> None:
        super().close()
        if self._leaving and not self.task.is_stopping:
            self._give_back()
        self._feeder.limit_inbox(False)
        for first, batch in self._handed.items():
            self.task.exchange.updates.fail(batch.roots, Failure(Cause.CRASHED, self.task.id))
            source, count = (
                self.task.exchange.component_of(batch.source),
                self._unfinished.get(first),
            )
            self.task.counters["failed", source, batch.stream] += count or batch.count

    def uncounted_secs(self, now: float) -> float:
        return self._feeder.backlog.uncounted_secs(now)

    def _give_back(self) -> None:
        """Put the inputs that the child never began back in the inbox, for its successor."""
        consumed = self._backlog.consumed - self._origin
        while self._handed:
            first, batch = self._handed.popitem()
            if batch.attempt:  # the task's participant delivers what is left of it
                self.task.exchange.discard(batch)
            elif first + batch.count > consumed:
                if first < consumed:
                    self._cut(batch, consumed - first)
                self._inbox.put_back(batch)

    def _cut(self, batch: Batch, count: int) -> None:
        runs = len(batch.roots)
        head = batch.split_off(count)
        if len(head.roots) + len(batch.roots) > runs:  # the child's acks of this run are gone
            self.task.exchange.updates.fail(head.roots[-1:], Failure(Cause.LOST, self.task.id))

    @property
    def drained(self) -> bool:
        return not (self._handed or self._unanswered)
