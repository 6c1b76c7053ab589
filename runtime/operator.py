"""The one interface through which a task runs its code.

An operator is a `Source` or a `Processor`. The runtime opens it with a `TaskContext`, and then
calls it from one thread, one call at a time. The operator acts only through its context, so it
never knows which protocol carries its tuples. `Spout`, `Bolt`, the stateful bolts and the
connectors all reach the runtime through this interface.

An operator handles its own errors. Any exception that leaves one of these methods ends the
process, and the worker starts another.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Protocol

from squall.checkpoints.messages import Committed, Cut, Restore, Split
from squall.checkpoints.plan import Declaration
from squall.checkpoints.records import DeadLetter
from squall.runtime.context import TaskContext
from squall.runtime.tuples import Tuple, Tuples


class Operator(ABC):
    # Its part in checkpoints, as `open` leaves it. Only an operator that takes part, in a topology
    # that has them, is asked to restore and save itself, and hears of commits and watermarks.
    declaration = Declaration()
    restarts_in_outage = False  # whether a new process may help when all its inputs fail

    @abstractmethod
    def open(self, context: TaskContext) -> None:
        """Called once, before any other method."""

    def restore(self, restore: Restore) -> None:
        """Go back to a checkpoint. Called before any input, and again after each rollback."""

    def save(self, checkpoint: int) -> Cut:
        """Return what that checkpoint is to hold for this task."""
        return Cut()

    def on_commit(self, committed: Committed) -> None:
        """Called when what `save` last returned has been committed."""

    def on_timer(self, key: Hashable) -> None:
        """The timer that it set with this key is due."""

    def wait_until_idle(self) -> None:
        """Return when the work that earlier calls left running in the background has ended."""

    def close(self) -> None:
        """Called last, when the task is stopped in good order. It is not called after a crash."""


class Source(Operator):
    """Brings tuples into the topology. Each emit's only anchor is the tuple's id, or None."""

    can_rewind = False  # known before `open`, unlike its declaration
    forwards_letters = False

    @property
    def is_behind(self) -> bool:
        """Whether it is reading a backlog out of order, so that windows should wait."""
        return False

    @property
    def has_replays(self) -> bool:
        """Whether failed tuples are waiting to be emitted again, so that a drain should wait."""
        return False

    def splits(self) -> Sequence[Split] | None:
        """All of this task's splits. None if the task is its one split."""
        return None

    def forward(self, letters: Sequence[DeadLetter]) -> None:
        """Pass on dead letters that came of its records, if it sets `forwards_letters`.

        Each is given again after a rollback, until a `Cut` has listed it as `forwarded`.
        """

    def replay(self, letters: Sequence[DeadLetter]) -> None:
        """Try again the dead letters that it has made for its own streams."""

    def set_active(self, is_active: bool) -> None:
        """Called when polling starts or pauses."""

    @abstractmethod
    def poll(self, turns: Iterator[None]) -> None:
        """Emit whatever is ready, once for each turn.

        The turns end when the source has emitted enough, has taken too long or emits nothing.
        """

    def on_acked(self, ids: Sequence[Any]) -> None:
        """The tuples with these ids have been fully processed."""

    def on_failed(self, ids: Sequence[Any]) -> None:
        """The tuples with these ids have failed or timed out."""


class Processor(Operator):
    """Takes tuples. Sooner or later it must ack or fail each through its context."""

    # True if it anchors to whole batches. Each replayed tuple then comes in a batch by itself, so
    # that one bad tuple cannot fail the others again.
    takes_batches = False
    acks_after_batch = False  # it acks no input of a batch until it has processed them all

    @property
    def acks_untracked(self) -> bool:
        """Whether it is sure to ack even an untracked input, so that emits can wait for that."""
        return False

    @abstractmethod
    def process(self, batch: Tuples) -> None: ...

    def on_tick(self, tick: Tuple) -> None:
        """Handle Storm's tick tuple. The runtime acks it."""

    def on_watermark(self, time: int) -> None:
        """No more records will come from before that event time, in microseconds."""

    def end_input(self) -> None:
        """No more input will come, so it should emit whatever it has held back."""


class OperatorFactory(Protocol):
    """What a topology names for a Python component, such as a subclass of `Bolt`."""

    def create_operator(self) -> Source | Processor: ...
