"""What a component needs of the dialect that its task speaks."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from random import getrandbits
from typing import Any

from fastrlock.rlock import FastRLock

from squall.runtime.tuples import Tuple, Tuples
from squall.stream.batch import Roots

# What an emit comes of: a bolt's anchors, or a spout's id or None, alone in a new tuple. It never
# changes, so emits with the same object have the same origin.
Origin = Sequence[Any]
Anchors = Iterable[Any] | None  # None: the current inputs, if the bolt anchors automatically
Emit = Callable[[Sequence[Any], str | None, Anchors, int | None, bool], list[int] | None]


class OwnTree(list[Any]):
    """An origin with no inputs."""

    def __init__(self, root: int) -> None:
        self.roots: Roots = (root,)
        self.edges = getrandbits(64) or 1  # holds it open, as an input's would


class Ended(BaseException):
    """The worker has closed the pipe."""


class _Forbidden:
    def acquire(self) -> None:
        raise RuntimeError("Only the task's own process can emit or fail, not one that it forks")

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        pass


class Port(ABC):
    """Any thread may call these."""

    bolt: Any
    # A test gives its own of these three.
    clock: Callable[[], float] = staticmethod(time.monotonic)
    wall_clock: Callable[[], float] = staticmethod(time.time)
    place: Any = None  # of state
    has_state = False
    # The ids of the last batch of inputs, and their JSON: packed, or each by itself.
    arrival: tuple[Sequence[Any], bytes | list[bytes]] | None = None

    def __init__(self) -> None:
        self.lock: Any = FastRLock()  # each emit takes it, at a quarter of an `RLock`'s cost
        self.current: Sequence[Tuple] = ()  # the inputs that the bolt is processing
        self.refusal: object = None  # why the bolt may not emit just now, if it may not
        self.done: list[Any] = []  # the ids of inputs to ack at the next `flush`
        self.closers: list[Callable[[], None]] = []  # for a run that ends before its process

    def origin_of(self, anchors: Anchors) -> Origin:
        if anchors is None:
            return self.current if self.bolt.auto_anchor else ()
        if type(anchors) is Tuples or type(anchors) is OwnTree:
            return anchors
        return (anchors,) if type(anchors) is Tuple else tuple(anchors)

    def emit(
        self,
        tup: Sequence[Any],
        stream: str | None = None,
        anchors: Anchors = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> list[int] | None:
        return self.emit_to(tup, stream, self.origin_of(anchors), [direct_task], need_task_ids)

    @abstractmethod
    def emit_to(
        self,
        tup: Sequence[Any],
        stream: str | None,
        origin: Origin,
        tasks: list[int | None],
        need_task_ids: bool,
    ) -> list[int] | None:
        """One emit, directly to each of `tasks`. None stands for those that groupings pick."""

    def emit_all(self, rows: Iterable[Sequence[Any]], stream: str | None, anchors: Anchors) -> None:
        origin = self.origin_of(anchors)
        for row in rows:
            self.emit(row, stream, origin, None, False)

    def emit_together(
        self, rows: Sequence[Sequence[Any]], stream: str | None, ids: Sequence[Any]
    ) -> bool:
        """A spout's tuples, as one tree. False, with none of them sent, if that cannot be."""
        return False

    def ack(self, ids: Iterable[Any]) -> None:  # noqa: B027
        """Only a bolt has inputs."""

    def fail(self, ids: Sequence[Any]) -> None:  # noqa: B027
        """Likewise."""

    @abstractmethod
    def log(self, level: int, text: str) -> None:
        """With one of `logging`'s levels."""

    @abstractmethod
    def error(self, text: str) -> None: ...

    @abstractmethod
    def metric(self, name: str, value: Any) -> None: ...

    @abstractmethod
    def flush(self) -> None: ...

    def disown(self) -> None:
        """In a forked process, whose writes would mix with the task's own."""
        self.lock = _Forbidden()
        vars(self)["log"] = lambda _, text: print(text, file=sys.stderr)
        vars(self)["error"] = lambda text: print(text, file=sys.stderr)

    def _check_refusal(self) -> None:
        if self.refusal:
            raise RuntimeError(self.refusal)

    def _take_done(self) -> list[Any]:
        """Safe while other threads append."""
        ids = self.done[:]
        del self.done[: len(ids)]
        return ids
