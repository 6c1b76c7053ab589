"""One run of a bolt's child on the batched dialect."""

from collections.abc import Sequence
from typing import Any

from squall.multilang.backlog import PROBATION_TUPLES, Backlog
from squall.multilang.batched.messages import BoltRequest, Results, Setup
from squall.multilang.batched.session import BatchedSession
from squall.multilang.task import Task
from squall.stream.anchors import Receipt
from squall.stream.batch import FULL_BYTES, Batch
from squall.stream.ledger import Cause, Failure, Ledger
from squall.stream.timing import NEVER, next_tick
from squall.stream.values import excerpt

_MOST_BACKLOG = 16_384


class _Payloads(Sequence[bytes]):
    """Those of a batch, which is opened only if one of them has to be named."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def __len__(self) -> int:
        return self._batch.count

    def __getitem__(self, index: Any) -> Any:
        self._batch.open()
        return self._batch.payloads[index]


class BatchedBoltSession(BatchedSession):
    def __init__(self, task: Task, welcome: Setup, now: float) -> None:
        super().__init__(task, welcome, now)
        self._inbox = task.exchange.queues[task.id]
        self._backlog = Backlog(task.counters, now)
        self._origin = self._backlog.sent  # the position before the child's id 0
        self._handed: dict[int, Batch] = {}  # by first id: those that the child has not finished
        self._unfinished: dict[int, int] = {}  # likewise, if it has finished part of one
        self._probation = PROBATION_TUPLES if task.has_crashed else 0
        self._alone = False  # the last tuple sent must be answered before any other follows
        self._before_tick = 0  # answers due up to that of the last tick
        self._resting = True  # nothing was waiting for the child at the last pump
        self._leaving = False
        self._ledger: Ledger | None = None  # for a bolt that opens roots of its own
        self._wants_room = False

    def _take(self, results: Results, now: float) -> None:
        for stream, edges in results.opened.items():
            if not self.task.dismissed:
                self._ledger = self._ledger or self.task.exchange.open_ledger(self.task.id)
                self._ledger.open_all(edges, stream, now)
        self._wants_room |= results.wants_room
        super()._take(results, now)
        self._before_tick -= results.answered
        if results.tick_secs:
            self._backlog.count_other_work(results.tick_secs, now)
        self._backlog.advance(
            self._origin + results.consumed, now, self.task.exchange.unwatched_secs
        )
        self.has_worked |= bool(results.answered and results.consumed)
        self._unfinished |= results.unfinished
        for first, count in results.unfinished.items():
            if not count:
                del self._handed[first], self._unfinished[first]
        self.task.warn_of_unacked(results.expired)
        self._leaving |= results.leaving
        if self.ready and not self.task.dismissed:
            self._inbox.limit = self._backlog.queue_limit
            if self.wake_at == NEVER:
                self.wake_at = now + (self.task.settings.tick_secs or NEVER)

    def pump(self, now: float, writable: bool) -> None:
        if self._resting:
            self._backlog.rest(now)
        if not self.ready:
            return
        if now >= self.wake_at:
            self.wake_at = next_tick(self.wake_at, self.task.settings.tick_secs or NEVER, now)
            if self._before_tick <= 0:  # otherwise the one before is still waiting
                self._order(BoltRequest(tick=True), now)
                self._before_tick = self._unanswered
        if writable and (self._ledger or self._wants_room):
            self._serve_own_trees(now)
        # What it owes goes before more input, which would only add to that.
        is_held = self._leaving or self._wants_room or self.task.blocked
        if writable and self._inbox.count and not is_held:
            self._feed(now)
        self._resting = not (self._backlog or self._inbox.count)

    def _serve_own_trees(self, now: float) -> None:
        taken = self._ledger.take() if self._ledger else ()
        verdicts = {each.message_id: each.failure for each in taken}
        room = self._room() if self._wants_room else 0
        if verdicts or room:
            self._wants_room &= not room
            self._order(BoltRequest(verdicts=verdicts, room=room), now)

    def _feed(self, now: float) -> None:
        inbox, backlog = self._inbox, self._backlog
        if self._unanswered and (self._alone or self._is_risky()):
            return
        self._alone = self._is_risky()
        self._probation -= self._probation > 0
        allowed = min(self.task.settings.max_backlog or _MOST_BACKLOG, _MOST_BACKLOG)
        window = backlog.window(allowed, self.task.exchange.turn_secs)
        batches: list[Batch] = []
        room = FULL_BYTES
        while inbox.count and room > 0 and len(backlog) < window:
            if batches and (self._alone or self._is_risky()):
                break
            # A packed batch may overfill the window, rather than be opened.
            most = window if inbox.batches[0].packed_count else window - len(backlog)
            batch = inbox.take_unopened(1 if self._alone else most, FULL_BYTES)
            room -= batch.size
            self._handed[backlog.sent - self._origin] = batch
            source = self.task.components[batch.source]
            backlog.add(_Payloads(batch), Receipt(source, batch.stream, now))
            batches.append(batch)
        if batches:
            self._order(BoltRequest(batches, alone=self._alone), now)

    def _is_risky(self) -> bool:
        return self._probation > 0 or self._inbox.batches[0].suspect

    def pulse(self, now: float) -> None:
        super().pulse(now)
        if self._ledger:
            self.task.time_out(self._ledger, now)
        if self._handed and self._unanswered < 2:
            settings = self.task.settings
            order = BoltRequest(expire_secs=settings.message_timeout, timeouts=settings.timeouts)
            self._order(order, now)

    def _awaited(self) -> str | None:
        if oldest := self._backlog.oldest():
            payload, receipt = oldest
            return f"the tuple {excerpt(payload)} from [{receipt.component}]"
        if not self._unanswered:
            return None
        return "a tick or a timer" if self.ready else "its start, in `initialize`"

    def close(self) -> None:
        super().close()
        if self._ledger:
            self.task.exchange.close_ledger(self.task.id, self._ledger)
        if self._leaving and not self.task.dismissed:
            self._give_back()
        if not self.task.dismissed:
            self._inbox.limit = 0
        for first, batch in self._handed.items():
            self.task.exchange.updates.fail(batch.roots, Failure(Cause.CRASHED, self.task.id))
            source, count = self.task.components[batch.source], self._unfinished.get(first)
            self.task.counters["failed", source, batch.stream] += count or batch.count

    def _give_back(self) -> None:
        """What the child never looked at waits for its successor."""
        consumed = self._backlog.consumed - self._origin
        while self._handed:
            first, batch = self._handed.popitem()
            if first + batch.count > consumed:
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
        is_emitting = self._wants_room or (self._ledger and self._ledger.pending)
        return not (self._handed or self._unanswered or is_emitting)
