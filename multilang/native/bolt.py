"""The worker's side of a bolt on the native path: the batched protocol, with the wire's limits."""

from squall.multilang.batched.bolt import BatchedBoltSession
from squall.multilang.batched.messages import Results, Setup
from squall.multilang.shell.read_ahead import ReadAhead
from squall.multilang.task import Task


class NativeBoltSession(BatchedBoltSession):
    """A library's bolt may pass its inputs to threads, so nothing but `ReadAhead` bounds them."""

    def __init__(self, task: Task, setup: Setup, now: float) -> None:
        super().__init__(task, setup, now)
        self._read_ahead = ReadAhead(task, self._feeder)
        self._ended = 0  # inputs that the child has acked, failed or forgotten

    @property
    def _held(self) -> int:
        return self._backlog.sent - self._origin - self._ended

    def _take(self, results: Results, now: float) -> None:
        consumed, allowance = self._backlog.consumed, self._read_ahead.allowance
        super()._take(results, now)
        self._ended += sum([count for each in self._ended_after.values() for _, count in each])
        if results.last_expired:
            allowance.forgotten = self._origin + results.last_expired
        if results.finished:
            count, oldest = results.finished
            allowance.finish(count, self._origin + 1 + oldest, consumed, self._held, now)
        for (name, source, stream), acked in results.counters.items():
            if name == "acked" and acked:
                allowance.took(results.counters["ack_secs", source, stream] / acked)
        self._read_ahead.note_held(self._held)

    def pump(self, now: float, writable: bool) -> None:
        self.wake_at = self._feeder.tick_at
        super().pump(now, writable)

    def _room(self, now: float) -> int:
        room = self._read_ahead.room(self._held, now)
        if room <= 0:
            self.wake_at = min(self.wake_at, self._read_ahead.retry_at(now))
        return room
