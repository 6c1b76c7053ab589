"""The spout's side of acking: which tuple trees are still open.

Every delivery has a random 64-bit edge id, which is XORed into its root twice: once when the
tuple it came from is acked (or at the spout's emit), and once when it is acked itself. The value
returns to zero just when the whole tree is done, in whatever order the updates arrive. A lost
update leaves it non-zero, so loss can delay a verdict but never make a false ack.
"""

from collections import deque
from collections.abc import Hashable, Iterable
from enum import IntEnum
from itertools import dropwhile, repeat, starmap, takewhile
from operator import and_
from random import getrandbits
from sys import maxsize
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from squall.stream.batch import Roots

# A root id is three marks, then a serial number, then the id of the spout task.
TASK_BITS = 16
TASK_MASK = (1 << TASK_BITS) - 1
SUSPECT = 1 << 62  # a replay after a child's crash; bolts get such a tuple by itself
REPLAY = 1 << 61  # any other replay; `process_all` gets such a tuple by itself
TAG = 1 << 60  # not a root at all, but the tag of a checkpointed record
_MAX_MARKED = 100_000  # a spout that replays only some would otherwise add more for ever
_MAX_UNHEEDED = 1000  # timeouts and drops that are remembered if the spout never replays
_EXCEPTION_CHARACTERS = 500

T = TypeVar("T")


class Cause(IntEnum):
    FAILED = 0  # by a bolt
    CRASHED = 1  # a child died holding it
    TIMEOUT = 2
    LOST = 3  # with a worker or a connection
    DROPPED = 4  # by a full cycle
    RENEWED = 5  # no failure: a Java bolt's `resetTimeout`, which travels as one


class Failure(NamedTuple):
    cause: Cause
    task: int = 0  # where it happened, if that is known
    exception: str = ""  # as `exception_in` gives it, if that was the cause


def exception_in(report: str) -> str:
    """The exception's type and message in an error report, short enough to travel with a fail."""
    _, is_python, traceback = report.rpartition("Traceback (most recent call last):\n")
    lines = traceback.splitlines()
    own = list(dropwhile(lambda line: line.startswith(" "), lines)) if is_python else lines[:1]
    text = "\n".join(own).strip().encode(errors="backslashreplace").decode()
    if len(text) <= _EXCEPTION_CHARACTERS:
        return text
    # Drop the word that the cut splits, because half of a secret would not be masked.
    return f"{text[:_EXCEPTION_CHARACTERS].rpartition(' ')[0]} ..."


class Verdict(Struct, gc=False):
    """The outcome of a spout's tuple, until the spout is told of it."""

    failure: Failure | None  # None for an ack
    message_id: Any  # as JSON; or the root, for a spout that keeps its own ids
    stream: str
    emitted_at: float
    edges: int = 0  # the XOR of the edges that are not yet acked


class Updates:
    """What bolts have to tell the ledgers, merged per root."""

    def __init__(self) -> None:
        self.acks: dict[int, int] = {}
        self.fails: dict[int, Failure] = {}

    def __bool__(self) -> bool:
        return bool(self.acks or self.fails)

    def ack(self, trees: list[Roots], edges: list[int]) -> None:
        acks = self.acks
        for roots, edge in zip(trees, edges, strict=True):
            for root in roots:
                acks[root] = acks.get(root, 0) ^ edge

    def merge(self, acks: dict[int, int], fails: dict[int, Failure]) -> None:
        for root, failure in fails.items():
            self.fail([(root,)], failure)
        if not self.acks:
            self.acks.update(acks)
            return
        own = self.acks
        for root, edges in acks.items():
            own[root] = own.get(root, 0) ^ edges

    def fail(self, trees: Iterable[Roots], failure: Failure) -> None:
        """The first failure of a root stands, but the ledger must hear of a crash."""
        for roots in trees:
            for root in roots:
                first = self.fails.get(root)
                if not first or first.cause is Cause.RENEWED or failure.cause is Cause.CRASHED:
                    self.fails[root] = failure


def by_task(updates: dict[int, T]) -> dict[int, dict[int, T]]:
    """Group the updates by the spout task that owns their roots."""
    tasks = set(map(and_, updates, repeat(TASK_MASK)))
    if len(tasks) <= 1:
        return dict.fromkeys(tasks, updates)
    shares: dict[int, dict[int, T]] = {task: {} for task in tasks}
    for root, update in updates.items():
        shares[root & TASK_MASK][root] = update
    return shares


class RootIds:
    """Numbers the roots of one process of a spout task."""

    def __init__(self, task: int) -> None:
        # A random start keeps updates for an earlier process's roots from meaning anything here.
        self._last = getrandbits(43) << TASK_BITS | task
        self.marks: dict[Hashable, int] = {}  # by message id; take one out when it is acked
        self._replays = False

    def new(self, message_id: Hashable) -> int:
        self._last += 1 << TASK_BITS
        if self.marks and (mark := self.marks.get(message_id)):
            self._replays = True
            return self._last | mark
        return self._last

    def new_unmarked(self, count: int) -> range:
        step, first = 1 << TASK_BITS, self._last
        self._last += count * step
        return range(first + step, self._last + step, step)

    def note(self, message_id: Hashable, failure: Failure) -> None:
        is_overload = failure.cause in (Cause.TIMEOUT, Cause.DROPPED)
        if is_overload and not self._replays and len(self.marks) >= _MAX_UNHEEDED:
            return
        if len(self.marks) >= _MAX_MARKED:
            self.marks.clear()
        mark = SUSPECT if failure.cause is Cause.CRASHED else REPLAY
        self.marks[message_id] = self.marks.get(message_id, 0) | mark


class Ledger:
    """The open roots of one process of a spout task."""

    def __init__(self, task: int, is_checkpointed: bool = False) -> None:
        """If `is_checkpointed`, commits and rollbacks alone decide on its roots."""
        self._is_checkpointed = is_checkpointed
        self._ids = RootIds(task)
        self.new_root = self._ids.new
        self._open: dict[int, Verdict] = {}
        self._renewed: set[int] = set()
        self.verdicts: deque[Verdict] = deque()

    @property
    def pending(self) -> int:
        """Tuples of which the spout has not yet been told the outcome."""
        return len(self._open) + len(self.verdicts)

    def open(self, root: int, edges: int, message_id: bytes, stream: str, now: float) -> None:
        self._open[root] = Verdict(None, message_id, stream, now, edges)
        if not edges:  # no task gets the tuple
            self.update({root: 0})

    def open_all(self, edges: dict[int, int], stream: str, now: float) -> None:
        """Open roots that the spout has numbered itself. Their edges must not be zero."""
        verdicts = map(Verdict, repeat(None), edges, repeat(stream), repeat(now), edges.values())
        self._open.update(zip(edges, verdicts, strict=True))

    def decide(self, failure: Failure | None, message_id: bytes, stream: str, now: float) -> None:
        """Give the verdict on a tuple that has no tree to wait for."""
        self.verdicts.append(Verdict(failure, message_id, stream, now))

    def update(self, acks: dict[int, int]) -> None:
        open_, marks, acked = self._open, self._ids.marks, []
        for root, edges in acks.items():
            if verdict := open_.get(root):
                if verdict.edges == edges:
                    del open_[root]
                    acked.append(verdict)
                else:
                    verdict.edges ^= edges
        self.verdicts += acked
        for verdict in acked if marks else ():
            marks.pop(verdict.message_id, None)

    def complete(self, roots: Iterable[int]) -> None:
        """Ack these whatever their edges, because a checkpoint holds all that came of them."""
        open_ = self._open
        self.update({root: open_[root].edges for root in roots if root in open_})

    def fail(self, root: int, failure: Failure) -> None:
        if failure.cause is Cause.RENEWED:
            self._renewed.add(root)
        elif verdict := self._open.pop(root, None):
            verdict.failure = failure
            self.verdicts.append(verdict)
            self._ids.note(verdict.message_id, failure)

    def take(self, most: int = maxsize) -> list[Verdict]:
        """Remove and return the oldest verdicts."""
        return list(starmap(self.verdicts.popleft, repeat((), min(most, len(self.verdicts)))))

    def renew(self, now: float) -> None:
        """Start the timeout again for the roots whose bolts have asked for that."""
        for root in self._renewed & self._open.keys() if self._renewed else ():
            self._open[root] = verdict = self._open.pop(root)
            verdict.emitted_at = now
        self._renewed.clear()

    def fail_older_than(self, time: float, cause: Cause) -> int:
        if self._is_checkpointed:
            return 0
        old = list(takewhile(lambda root: self._open[root].emitted_at < time, self._open))
        for root in old:
            self.fail(root, Failure(cause))
        return len(old)
