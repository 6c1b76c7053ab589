"""All that an operator can ask of its task: emit, ack, fail, timers, clocks, log and metrics."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from squall.runtime.tuples import Tuple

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


class OwnTrees(Protocol):
    """Lets a processor begin tuple trees, as a source does, for results whose inputs are acked."""

    # Set it to ask for room. It is called once, with the number of trees that may then be begun.
    on_room: Callable[[int], None] | None

    def begin(
        self, name: Hashable, on_verdict: Callable[[Any, bool], None]
    ) -> AbstractContextManager[None]:
        """The block's emits make one tree. `on_verdict` gets its name, and whether it was acked."""


class TaskContext(ABC):
    """Any thread may emit, ack, fail and log. Only the operator's calls may set timers."""

    conf: dict[str, Any]
    handshake: dict[str, Any]  # the task's place in the topology: Storm's multilang `context`
    own_trees: OwnTrees | None = None  # None on plain multilang, which has no words for them

    def __init__(self) -> None:
        # `squall.testing` replaces these three.
        self.clock: Callable[[], float] = time.monotonic
        self.wall_clock: Callable[[], float] = time.time
        self.state_location: StateLocation | None = None  # None: where the worker says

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
    def has_backlog(self) -> bool:
        """Whether the batch in progress comes from a source that is behind."""
        return False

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

    @abstractmethod
    def ack(self, ids: Iterable[Any]) -> None: ...

    # The quickest way to ack, for a loop over a batch. The ack leaves when the call returns.
    ack_one: Callable[[Any], None]

    @abstractmethod
    def fail(self, ids: Sequence[Any]) -> None: ...

    @abstractmethod
    def flush(self) -> None:
        """Send the emits and acks that are waiting. The runtime does so after each call."""

    @abstractmethod
    def set_timer(self, secs: float, key: Hashable = None) -> None:
        """Call the operator's `on_timer(key)` once in `secs`, unless that is already due sooner."""

    @abstractmethod
    def set_periodic_timer(self, secs: float, key: Hashable) -> None:
        """Call `on_timer(key)` every `secs`. A task has one such timer."""

    @abstractmethod
    def save_within(self, secs: float) -> None:
        """Call the operator's `save` in `secs`, unless that is already due sooner."""

    @abstractmethod
    def log(self, level: int, text: str) -> None:
        """The level is one of `logging`'s."""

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
