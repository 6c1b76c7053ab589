"""Holds back the input of a bolt that reads ahead and acks later.

Such a bolt is *quiet*: it batches or is asynchronous, so that reading a tuple shows no progress.
`Allowance` bounds what it may hold.
"""

from sys import maxsize

from squall.multilang.feeder import Feeder
from squall.multilang.shell.allowance import Allowance
from squall.multilang.task import Task
from squall.stream.timing import NEVER

# Suspect tuples wait for each other's acks for at most this share of the message timeout.
_PATIENCE, _LONGEST_PATIENCE_SECS = 1 / 6, 5.0


class ReadAhead:
    def __init__(self, task: Task, feeder: Feeder) -> None:
        self.allowance = Allowance(task.settings.message_timeout)
        self.is_quiet = False  # the child has been seen to consume a tuple without acking it
        self._task, self._inbox, self._backlog = task, feeder.inbox, feeder.backlog
        self._patient_until = self._report_limit_at = -NEVER

    def note_held(self, held: int) -> None:
        """`held` counts the child's unfinished inputs, whether or not it has read them."""
        self.is_quiet |= held > len(self._backlog)

    def retry_at(self, now: float) -> float:
        return now + self.allowance.step_secs / 4

    def room(self, held: int, now: float) -> int:
        """How many tuples of the inbox's first batch the child may be sent now."""
        batch, settings = self._inbox.batches[0], self._task.settings
        if batch.suspect and held and self._has_patience(now):
            return 0  # an asynchronous child reads at once, and dies of a tuple later
        is_tracked = any(batch.roots)
        if (is_tracked and settings.max_pending) or not self.is_quiet:
            return maxsize
        room = self.allowance.room(self._backlog.sent, held, is_tracked, now)
        if room <= 0 and self.allowance.is_at_limit and now >= self._report_limit_at:
            self._report_limit_at = now + settings.message_timeout
            self._task.journal.error(
                f"The bolt holds {held:,} tuples and is finishing none, so it gets no "
                "more for now. If it waits for a larger batch, set topology.max.spout.pending."
            )
        return room

    def _has_patience(self, now: float) -> bool:
        """Whether to go on waiting for acks. A batching bolt acks nothing until it gets more."""
        timeout = self._task.settings.message_timeout
        if now > self._patient_until + timeout:
            self._patient_until = now + min(_PATIENCE * timeout, _LONGEST_PATIENCE_SECS)
        return now < self._patient_until
