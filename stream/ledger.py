"""The spout's side of acking: which tuple trees are still open.

Every delivery has a random 64-bit edge id, which is XORed into its root twice: once when the
tuple it came from is acked (or at the spout's emit), and once when it is acked itself. The value
returns to zero just when the whole tree is done, in whatever order the updates arrive. A lost
update leaves it non-zero, so loss can delay a verdict but never make a false ack.
"""

from collections import deque
from collections.abc import Iterable
from enum import IntEnum
from itertools import takewhile
from random import getrandbits
from typing import NamedTuple

from squall.stream.batch import Roots

# A root id is the suspect bit, then a serial number, then the id of the spout task.
TASK_BITS = 16
TASK_MASK = (1 << TASK_BITS) - 1
SUSPECT = 1 << 62
_MOST_SUSPECTS = 100_000  # a spout that never replays would otherwise grow the set for ever


class Cause(IntEnum):
    FAILED = 0  # by a bolt
    CRASHED = 1  # a child died holding it
    TIMEOUT = 2
    LOST = 3  # with a worker or a connection
    DROPPED = 4  # by a full cycle


class Failure(NamedTuple):
    cause: Cause
    task: int = 0  # where it happened, if that is known


class Verdict(NamedTuple):
    failure: Failure | None  # None for an ack
    message_id: bytes
    stream: str
    emitted_at: float


class Updates:
    """What bolts have to tell the ledgers, merged per root."""

    def __init__(self) -> None:
        self.acks: dict[int, int] = {}
        self.fails: dict[int, Failure] = {}

    def __bool__(self) -> bool:
        return bool(self.acks or self.fails)

    def fail(self, trees: Iterable[Roots], failure: Failure) -> None:
        """The first failure of a root stands, but the ledger must hear of a crash."""
        for roots in trees:
            for root in roots:
                if root not in self.fails or failure.cause is Cause.CRASHED:
                    self.fails[root] = failure


class Ledger:
    """The open roots of one run of one spout task."""

    def __init__(self, task: int) -> None:
        # A random start keeps updates for an earlier run's roots from meaning anything here.
        self._last_root = getrandbits(45) << TASK_BITS | task
        self._values: dict[int, int] = {}
        self._origins: dict[int, tuple[bytes, str, float]] = {}
        self._suspects: set[bytes] = set()
        self.verdicts: deque[Verdict] = deque()

    @property
    def pending(self) -> int:
        """Tuples of which the spout has not yet been told the outcome."""
        return len(self._values) + len(self.verdicts)

    def new_root(self, message_id: bytes) -> int:
        """A replay of what a child died with is marked, so that bolts take it on its own."""
        self._last_root += 1 << TASK_BITS
        return self._last_root | SUSPECT if message_id in self._suspects else self._last_root

    def open(self, root: int, edges: int, message_id: bytes, stream: str, now: float) -> None:
        self._values[root] = 0
        self._origins[root] = (message_id, stream, now)
        self.update(root, edges)

    def decide(self, failure: Failure | None, message_id: bytes, stream: str, now: float) -> None:
        """Give the verdict on a tuple that has no tree to wait for."""
        self.verdicts.append(Verdict(failure, message_id, stream, now))

    def update(self, root: int, edges: int) -> None:
        value = self._values.get(root)
        if value == edges:
            self._suspects.discard(self._close(root, None))
        elif value is not None:
            self._values[root] = value ^ edges

    def fail(self, root: int, failure: Failure) -> None:
        if root in self._values:
            message_id = self._close(root, failure)
            if failure.cause is Cause.CRASHED:
                if len(self._suspects) >= _MOST_SUSPECTS:
                    self._suspects.clear()
                self._suspects.add(message_id)

    def fail_older_than(self, time: float, cause: Cause) -> int:
        old = list(takewhile(lambda root: self._origins[root][2] < time, self._origins))
        for root in old:
            self.fail(root, Failure(cause))
        return len(old)

    def _close(self, root: int, failure: Failure | None) -> bytes:
        del self._values[root]
        origin = self._origins.pop(root)
        self.verdicts.append(Verdict(failure, *origin))
        return origin[0]
