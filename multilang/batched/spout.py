"""The worker's side of a spout on the batched protocol: it asks for tuples, and passes on acks."""

from collections import deque
from typing import Any

from squall.multilang.batched.messages import POLL_SECS, Results, Setup, SpoutRequest
from squall.multilang.batched.session import BatchedSession
from squall.multilang.task import Task
from squall.stream.ledger import Failure
from squall.stream.pace import ROUND_TRIPS
from squall.stream.timing import NEVER

_MAX_ROOM = 1024  # tuples, in a request that polls for `POLL_SECS`
_REQUESTS_AHEAD = 2  # so that a busy spout never waits for the next
# The pending limit is asked for in shares: one batch would keep only one task of a chain busy at
# a time. But a share that is split among many tasks must still be worth waking each of them.
_SHARES, _LEAST_FOR_A_TASK = 4, 64


class BatchedSpoutSession(BatchedSession):
    def __init__(self, task: Task, setup: Setup, now: float) -> None:
        super().__init__(task, setup, now)
        self._ledger = task.exchange.open_ledger(task.id)
        # For each unanswered request, the most tuples that it should lead to.
        self._promised = deque([0])
        self._activated = False
        self._is_busy = self._has_replays = self._has_emitted = False
        self._busy_at = self._asked_at = now
        self._resume_at = 0.0
        self._silence = 0.0  # the longest since its last answer

    def receive(self, data: bytes, now: float) -> None:
        if self.ready and self._unanswered:
            self._silence = max(self._silence, now - self.heard_at)
        super().receive(data, now)

    def _take(self, results: Results, now: float) -> None:
        for stream, edges in results.opened.items():
            self._ledger.open_all(edges, stream, now)
        super()._take(results, now)
        if results.counters:
            self._busy_at = now
        self._has_emitted |= bool(results.batches)
        if sum(self._promised.popleft() for _ in range(results.answered)):
            self._is_busy = not (results.dry or results.slow)
            is_dry = results.dry and not results.has_replays  # or a job could end without them
            self.task.note_poll(self._has_emitted, is_dry, results.is_behind, now)
            self._has_emitted = False
        if results.answered:
            self._has_replays = results.has_replays
            if not results.slow:  # a wait for its source is no part of the round trip
                self.task.note_round_trip(self._silence)
            self._silence = 0.0
        if results.dry:
            self._resume_at = self.task.next_poll(self._asked_at, now - self._busy_at)

    def pump(self, now: float, writable: bool) -> None:
        self.wake_at = NEVER
        self._pass_on_checkpoint_requests(now)
        if not (writable and self.ready) or self._unanswered > _REQUESTS_AHEAD:
            return
        # A request that only passes on acks must not hold up a poll for a whole round trip.
        if sum(map(bool, self._promised)) >= (_REQUESTS_AHEAD if self._is_busy else 1):
            return
        task, verdicts = self.task, self._ledger.verdicts
        if verdicts:  # they often give the spout something to emit
            self._busy_at, self._resume_at = now, 0.0
        acked, failed = self._take_verdicts(now)
        wanted = self._wanted(len(failed), now) if task.active and task.may_poll else 0
        if wanted or acked or failed or self._activated != task.active:
            self._activated = task.active
            self._asked_at = now
            self._request(SpoutRequest(task.active, acked, failed, wanted, self._poll_secs), now)
            self._promised[-1] = wanted + len(failed)  # a fail may turn into a replay

    def _request(self, request: Any, now: float) -> None:
        super()._request(request, now)
        self._promised.append(0)

    def _take_verdicts(self, now: float) -> tuple[list[int], dict[int, Failure]]:
        acked: list[int] = []
        failed: dict[int, Failure] = {}
        for failure, roots in self.task.take_verdicts(self._ledger, now):
            if failure:
                failed |= dict.fromkeys(roots, failure)
            else:
                acked += roots
        return acked, failed

    @property
    def _poll_secs(self) -> float:
        """The requests under way must keep the spout busy for one round trip."""
        return max(POLL_SECS, self.task.window_secs / ROUND_TRIPS / _REQUESTS_AHEAD)

    def _room(self) -> int:
        """How many tuples to ask for: no more than the smallest inbox downstream may hold."""
        task = self.task
        limits = [task.exchange.queues[target].limit for target in task.router.forward]
        return 0 if task.blocked else min([int(_MAX_ROOM * self._poll_secs / POLL_SECS), *limits])

    def _wanted(self, replays: int, now: float) -> int:
        task = self.task
        if now < self._resume_at:
            self.wake_at = self._resume_at
            return 0
        wanted = self._room()
        if limit := task.settings.max_pending:
            free = limit - self._ledger.pending - sum(self._promised) - replays
            least = _LEAST_FOR_A_TASK * task.exchange.most_tasks
            wanted = min(wanted, free, max(least, limit // _SHARES))
        return max(0, wanted)

    def pulse(self, now: float) -> None:
        super().pulse(now)
        self.task.time_out(self._ledger, now)

    def _awaited(self) -> str | None:
        if not self._unanswered:
            return None
        return "`next_tuple`, `ack` or `fail`" if self.ready else "its start, in `initialize`"

    def close(self) -> None:
        super().close()
        self.task.exchange.close_ledger(self.task.id, self._ledger)

    @property
    def drained(self) -> bool:
        is_waiting = self.task.drains_trees and (self._ledger.pending or self._has_replays)
        return not (self._activated or self._unanswered or is_waiting)
