"""All that an operator can ask of its task: emit, ack, fail, timers, clocks, log and metrics."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from squall.checkpoints.retries import Verdict
from squall.runtime.tuples import Tuple, Tuples
from squall.stream import counters

if TYPE_CHECKING:  # most tasks have no state, and start sooner without the settings
    from squall.cluster.host.state_location import StateLocation

Anchors = Iterable[Any] | None  # inputs, each as a `Tuple` or its id; None for the default ones
EncodedBatch = tuple[Sequence[Any], bytes | list[bytes]]  # ids, and lines of JSON: joined or not


class RestartTask(BaseException):
    """The task cannot go on. Whoever raises this has already reported its `__cause__`."""


class Anchoring(Protocol):
    @property
    def auto_anchor(self) -> bool: ...


class NoAutoAnchor:
    auto_anchor = False


class TaskContext(ABC):
    """Any thread may emit, ack, fail and log. Only the operator's calls may set timers."""

    conf: dict[str, Any]
    handshake: dict[str, Any]  # the `context` of Storm's multilang handshake
    supports_checkpoints = False  # plain multilang has no messages for them
    is_checkpointed = False  # whether the topology has checkpoints
    # Whether the worker retries a failed input. If so, an exception is no reason to restart.
    retries_inputs = False

    def __init__(self) -> None:
        # `squall.testing` replaces these three.
        self.clock: Callable[[], float] = time.monotonic
        self.wall_clock: Callable[[], float] = time.time
        self.state_location: StateLocation | None = None  # None: where the worker says

        self.worker_folder: Path | None = None  # it outlasts the task's process, if there is one

        # How far event time has come for each of a source's splits that is behind.
        self.split_times: dict[str, int] = {}
        # As of the last commit: each component's watermark, and the sources with no backlog.
        self.watermarks: Mapping[str, int] = {}
        self.caught_up: Collection[str] = ()
        self.has_store = False  # a task may open its stored state only once
        # The inputs that the operator began last. It sets this, and after a crash the worker
        # learns from it which inputs were never touched.
        self.current: Sequence[Tuple] = ()
        # An emit that names no anchors is anchored to `current` if `anchoring.auto_anchor` is
        # true at that moment, and otherwise to what `find_anchors` returns.
        self.anchoring: Anchoring = NoAutoAnchor()
        self.find_anchors: Callable[[], Iterable[Any]] = tuple
        self.no_emit_reason: object = None  # while this is set, an emit raises it as its message
        self.encoded_batch: EncodedBatch | None = None  # the last batch as it arrived, if known

    @property
    def task_id(self) -> int:
        return int(self.handshake["taskid"])

    @property
    def component_id(self) -> str:
        return str(self.handshake["task->component"][str(self.task_id)])

    @property
    def task_index(self) -> int:
        """The task's index among the tasks of its component, from 0."""
        owners = self.handshake["task->component"].items()
        return sum(
            owner == self.component_id and int(task) < self.task_id for task, owner in owners
        )

    @abstractmethod
    def emit(
        self,
        tup: Sequence[Any],
        stream: str | None = None,
        anchors: Anchors = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> list[int] | None: ...

    @abstractmethod
    def emit_all(self, rows: Iterable[Sequence[Any]], stream: str | None, anchors: Anchors) -> None:
        """Emit each row with the same anchors."""

    def emit_together(
        self, rows: Sequence[Sequence[Any]], stream: str | None, ids: Sequence[Any]
    ) -> bool:
        """Emit a source's rows as one tree. If that cannot be, emit none and return False."""
        return False

    def try_emit_all(self, rows: Sequence[Sequence[Any]], stream: str, anchors: Anchors) -> bool:
        """Emit all the rows in one step. If it returns False or raises, it has emitted none."""
        return False

    def note_read(self, count: int) -> None:  # noqa: B027
        """A source has read that many records, so it is not idle even if it has emitted none."""

    def one_by_one(self, items: Sequence[Any]) -> Iterator[Any]:
        """Iterate over a source's acks or fails. Each step shows the worker that it is not hung."""
        return iter(items)

    def report_alive(self) -> None:  # noqa: B027
        """Show the worker that the task is not hung. Any thread may call it."""

    def add_count(self, key: counters.Key, count: int) -> None:  # noqa: B027
        """Add to one of the task's counters, for records that are not tuples of their own."""

    @property
    def is_watched(self) -> bool:
        """Whether a tap or the log wants to see its emits."""
        return False

    def show(self, stream: str, lines: bytes) -> None:  # noqa: B027
        """Give the watchers these lines of JSON, as if they had been emitted on that stream."""

    @abstractmethod
    def ack(self, ids: Iterable[Any]) -> None: ...

    # The quickest way to ack, for a loop over a batch. The ack leaves when the call returns.
    ack_one: Callable[[Any], None]

    @abstractmethod
    def fail(self, ids: Sequence[Any], verdict: Verdict = Verdict.FAILED, reason: str = "") -> None:
        """With checkpoints, the verdict decides how they are retried, and the reason is kept."""

    @abstractmethod
    def flush(self) -> None:
        """Send the emits and acks that are waiting. The runtime does so after each call."""

    @abstractmethod
    def set_timer(self, secs: float, key: Hashable = None) -> None:
        """Call the operator's `on_timer(key)` once in `secs`, unless that is already due sooner."""

    @abstractmethod
    def set_periodic_timer(self, secs: float, key: Hashable) -> None:
        """Call `on_timer(key)` every `secs`. A task has one such timer."""

    def request_checkpoint(self, is_urgent: bool = False) -> None:  # noqa: B027
        """Ask for a checkpoint of a change that no emit or ack shows. Urgent: pause sources now."""

    def dead_letter(
        self, values: Sequence[Any] | bytes, reason: str, source: str = "", stream: str = "default"
    ) -> None:
        """Set aside a tuple that is not an open input. A source gives no `source`.

        Bytes are taken as the tuple's line of JSON. A letter with no `source` can be replayed if
        it names one of this component's streams other than the default. A source then gets it in
        `replay`, and a processor as an input from its own component on that stream.
        """
        raise TypeError("Only a checkpointed topology has dead letters")

    def set_split(self, name: str) -> None:  # noqa: B027
        """Name the split that a source's following emits come from."""

    def note_times(self, batch: Tuples, times: Sequence[int | None]) -> None:  # noqa: B027
        """Report the event times of the batch in progress, which move the watermark."""

    def own_call(self) -> AbstractContextManager[None]:
        """A block for emits that no input causes. They are tracked, and dropped if it raises."""
        return nullcontext()

    @abstractmethod
    def log(self, level: int, text: str) -> None:
        """Write to the task's log, at one of `logging`'s levels."""

    @abstractmethod
    def error(self, text: str) -> None:
        """Report an error of this component, which the UI and `squall errors` show."""

    @abstractmethod
    def metric(self, name: str, value: Any) -> None: ...

    @abstractmethod
    def on_close(self, close: Callable[[], None]) -> None:
        """Release a resource with this call if the task ends inside a unit test's process."""

    @abstractmethod
    def restart(self, cause: RestartTask) -> None:
        """End the task from a thread of the operator's own, where raising would not."""
