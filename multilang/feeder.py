"""Decides what a bolt's child gets next, on either protocol.

The child has a *window* of tuples written to it, sized as `stream/pace.py` describes.

A tuple that may kill the child is given *alone*: nothing else is written until the child has shown
that it is still alive, so that a crash is blamed on the right tuple. That applies to a replay of
something that a child died with, and to the first tuples after any crash, which is called
*probation*.
"""

from squall.checkpoints.bolts import BoltParticipant
from squall.multilang.backlog import Backlog
from squall.multilang.task import Task
from squall.stream.batch import FULL_BYTES, TUPLE_OVERHEAD, Batch
from squall.stream.timing import NEVER, next_tick
from squall.stream.values import excerpt

_PROBATION_TUPLES = 100
# The least work that may wait. Ticks wait behind the child's window, so that is the shorter one.
_WINDOW_SECS, _INBOX_SECS = 0.05, 0.25
_MAX_QUEUED = FULL_BYTES // TUPLE_OVERHEAD
_CALLS_IN_A_BATCH = 4  # so a fixed cost for each call takes at most a quarter of the bolt's time


class Feeder:
    """Takes tuples from a bolt's inbox, as far as its child and the checkpoints allow."""

    def __init__(self, task: Task, max_window: int, now: float) -> None:
        self.inbox = task.exchange.queues[task.id]
        self.backlog = Backlog(task.counters, now)
        self.last_was_alone = False
        self.tick_at = NEVER
        self.checkpoints = (
            task.checkpoints if isinstance(task.checkpoints, BoltParticipant) else None
        )
        self._task = task
        self._max_window = min(task.settings.max_backlog or max_window, max_window)
        self._tick_secs = task.settings.tick_secs or NEVER
        self._probation = _PROBATION_TUPLES if task.has_crashed else 0
        self._was_idle = True  # at the end of the last turn

    @property
    def has_input(self) -> bool:
        """Whether tuples are waiting, and there is room downstream for what comes of them."""
        return self.has_next and not self._task.blocked

    @property
    def has_next(self) -> bool:
        if not self.inbox.count:
            return False
        return self.checkpoints is None or self.checkpoints.room_for(self.inbox.batches[0]) > 0

    @property
    def window(self) -> int:
        """How many tuples the child should have waiting."""
        return self._worth(_WINDOW_SECS, self._max_window)

    def _worth(self, least_secs: float, most: int) -> int:
        task = self._task
        most = int(min(most, task.fanout.most_inputs(task.exchange.queues)))
        return self.backlog.pace.worth(max(least_secs, task.window_secs), most)

    @property
    def largest_batch(self) -> int:
        """A bolt that takes whole batches is silent during each, which looks like a round trip.

        So batches must not grow with the window, or each would keep enlarging the other.
        """
        seconds = min(_CALLS_IN_A_BATCH * self.backlog.call_secs, self._task.longest_queue_secs)
        return self.backlog.own_pace.worth(max(_WINDOW_SECS, seconds), self._max_window)

    @property
    def has_slow_calls(self) -> bool:
        """Whether even one tuple takes so long that the bolt may gain by getting many at once."""
        return _CALLS_IN_A_BATCH * self.backlog.call_secs > _WINDOW_SECS

    def advance(self, position: int, now: float) -> None:
        """The child has consumed its tuples up to there."""
        task = self._task
        task.fanout.on_consumed(max(0, position - self.backlog.consumed))
        task.note_round_trip(self.backlog.advance(position, now, task.exchange.unwatched_secs))

    @property
    def next_goes_alone(self) -> bool:
        return self._probation > 0 or self.inbox.batches[0].suspect

    def isolate_next(self) -> None:
        self._probation = max(1, self._probation)

    @property
    def needs_empty_backlog(self) -> bool:
        """Whether the next tuple must wait until the child has survived all those before it."""
        return self.last_was_alone or self.next_goes_alone

    def take(self, count: int, size: int, now: float) -> Batch:
        """Take the child's next tuples. A packed batch stays packed if all of it is taken."""
        self.last_was_alone = self.next_goes_alone
        self._probation -= self._probation > 0
        if self.checkpoints:
            count = min(count, self.checkpoints.room_for(self.inbox.batches[0]))
        batch = self.inbox.take_unopened(1 if self.last_was_alone else count, size)
        # A batch that an earlier child has given back may be from a task that is retired by now.
        batch.source = self._task.exchange.retired.successor(batch.source)
        if self.checkpoints:
            self.checkpoints.on_given(self.backlog.sent + 1, batch, now)
        return batch

    def start_ticks(self, now: float) -> None:
        self.tick_at = now + self._tick_secs

    def take_tick(self, now: float) -> bool:
        """Whether a tick is due. If so, the next one is scheduled."""
        if now < self.tick_at:
            return False
        self.tick_at = next_tick(self.tick_at, self._tick_secs, now)
        return True

    def begin_turn(self, now: float) -> None:
        if self._was_idle:
            self.backlog.rest(now)

    def end_turn(self) -> None:
        self._was_idle = not (self.backlog or self.inbox.count)

    def limit_inbox(self, is_running: bool) -> None:
        """Tell the senders how many tuples may wait. A stopping task's inbox is its successor's."""
        if not self._task.is_stopping:
            self.inbox.limit = self._inbox_limit() if is_running else 0
        if self.checkpoints and is_running:
            self.checkpoints.progress, self.checkpoints.child_is_ready = self.backlog, True

    def _inbox_limit(self) -> int:
        """Keep three binary digits, because each change is a message to the other workers."""
        tuples = self._worth(_INBOX_SECS, _MAX_QUEUED)
        dropped = max(0, tuples.bit_length() - 3)
        return max(2, tuples >> dropped << dropped)

    def describe_oldest(self) -> str | None:
        """The tuple that the child is presumably working on."""
        oldest = self.backlog.oldest()
        return oldest and f"the tuple {excerpt(oldest[0])} from [{oldest[1].component}]"
