"""The part of a Python task that is the same on both protocols.

A task is its operator's `TaskContext`, and also what calls the operator. `plain.py` and `batched/`
add how tuples arrive and leave. Emits may come from any thread, so one lock guards all output.
"""

import sys
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from fastrlock.rlock import FastRLock

from squall.checkpoints.retries import Verdict
from squall.runtime.context import Anchors, RestartTask, TaskContext
from squall.runtime.fields import Fields
from squall.runtime.operator import Operator
from squall.runtime.python.custom_groupings import CustomGroupings
from squall.runtime.python.timers import Timers
from squall.runtime.tuples import Tuple, Tuples
from squall.stream.batch import Roots
from squall.stream.groupings import Choice

# What an emit stems from: a bolt's anchors, or a spout's tuple id (or None) as the only item. An
# origin is never changed, so two emits with the same object are known to have the same anchors.
Origin = Sequence[Any]
Op = TypeVar("Op", bound=Operator)


class OwnOrigin(list[Any]):
    """The origin of emits that no input causes. It holds no inputs."""

    def __init__(self, roots: Roots, call: int) -> None:
        self.roots, self.call = roots, call


class PipeClosed(BaseException):
    """The worker has closed the task's input."""


class _ForbiddenLock:
    def acquire(self) -> None:
        raise RuntimeError("Only the task's own process can emit or fail, not one that it forks")

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        pass


class PythonTask(TaskContext, Generic[Op]):
    """Calls one operator, and serves as its context."""

    def __init__(self, operator: Op) -> None:
        super().__init__()
        self.operator = operator
        self.handshake = {}  # new task ids can come before `start`, and are then the later news
        self.timers = Timers()
        self.lock: Any = FastRLock()  # each emit takes it, at a quarter of an `RLock`'s cost
        self._acks: list[Any] = []  # the ids of inputs to ack at the next `flush`
        self.ack_one = self._acks.append
        self._fields: dict[tuple[str, str], Fields] = {}
        self._closers: list[Callable[[], None]] = []

    def start(
        self,
        handshake: dict[str, Any],
        resolve: Callable[[str], Choice],
        on_restart: Callable[[RestartTask], None],
    ) -> None:
        """`resolve` finds the function of a custom grouping by its name."""
        self.conf, self.handshake = handshake["conf"], handshake["context"] | self.handshake
        self._custom_groupings = CustomGroupings(self.conf, self.handshake, resolve)
        self._on_restart = on_restart
        self.operator.open(self)

    @abstractmethod
    def leave(self, is_blameless: bool = False) -> None:
        """Tell the worker what it needs to know before this process ends.

        `is_blameless`: the cause is known to be no input's fault.
        """

    def restart(self, cause: RestartTask) -> None:
        self._on_restart(cause)

    def on_close(self, close: Callable[[], None]) -> None:
        self._closers.append(close)

    def call_closers(self) -> None:
        for close in self._closers:
            close()

    def disown(self) -> None:
        """Call this in a forked process, whose writes would mix with the task's own."""
        self.lock = _ForbiddenLock()
        vars(self)["log"] = lambda _, text: print(text, file=sys.stderr)
        vars(self)["error"] = lambda text: print(text, file=sys.stderr)

    def set_timer(self, secs: float, key: Hashable = None) -> None:
        self.timers.set(key, self.clock() + secs)

    def set_periodic_timer(self, secs: float, key: Hashable) -> None:
        self.timers.set_periodic(key, secs, self.clock())

    def _fire_timers(self, now: float) -> None:
        for key in self.timers.take_due(now):
            self.operator.on_timer(key)

    def emit_all(self, rows: Iterable[Sequence[Any]], stream: str | None, anchors: Anchors) -> None:
        origin = self._origin_of(anchors)
        for row in rows:
            self.emit(row, stream, origin, None, False)

    def ack(self, ids: Iterable[Any]) -> None:
        raise TypeError("A source has no inputs to ack")

    def fail(self, ids: Sequence[Any], verdict: Verdict = Verdict.FAILED, reason: str = "") -> None:
        raise TypeError("A source has no inputs to fail")

    def _origin_of(self, anchors: Anchors) -> Origin:
        if anchors is None:
            if self.anchoring.auto_anchor:
                return self.current
            anchors = self.find_anchors()
        if type(anchors) is Tuples or type(anchors) is OwnOrigin:
            return anchors
        origin = (anchors,) if type(anchors) is Tuple else tuple(anchors)
        if type(self.current) is OwnOrigin:  # in which a stored tuple has a negative id
            ids = (each.id if type(each) is Tuple else each for each in origin)
            if any(type(each) is int and each < 0 for each in ids):
                return self.current
        return origin

    def _fields_of(self, source: str, stream: str) -> Fields:
        if (source, stream) not in self._fields:
            known = self.handshake.get("source->stream->fields", {})
            self._fields[source, stream] = Fields(known.get(source, {}).get(stream, []))
        return self._fields[source, stream]

    def _check_may_emit(self) -> None:
        if self.no_emit_reason:
            raise RuntimeError(self.no_emit_reason)

    def _take_acks(self) -> list[Any]:
        """Take the ids that are waiting to be acked. Other threads may append meanwhile."""
        ids = self._acks[:]
        del self._acks[: len(ids)]
        return ids
