"""Tuples in bulk, and the bounded queue in which they wait for one task."""

from bisect import bisect_right
from collections import deque
from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

Roots = tuple[int, ...]

# Sizes estimate memory, so that one bound in bytes also limits tiny tuples.
TUPLE_OVERHEAD = 128
ROOT_SIZE = 10
# Past this, senders get no new input. It covers a few scheduler delays at any speed.
FULL_BYTES = 2 << 20
# Past this, senders are not even read: one input may lead to any amount of output.
OVERFLOW_BYTES = 8 << 20
# A cycle cannot wait for itself, so past this it drops. It leaves room for several huge tuples.
CYCLE_BYTES = 64 << 20


class Batch(Struct, array_like=True, gc=False):
    """Consecutive tuples from one task to another on one stream, as parallel lists."""

    source: int
    target: int
    stream: str
    payloads: list[bytes] = []  # each tuple's values, as one line of JSON
    roots: list[Roots] = []  # the trees that each belongs to; none if it is untracked
    edges: list[int] = []
    size: int = 0
    suspect: bool = False  # holds a replay of something that a child died with
    looped: bool = False  # travels an edge that closes a cycle

    def measure(self) -> None:
        self.size = (
            sum(map(len, self.payloads))
            + ROOT_SIZE * sum(map(len, self.roots))
            + TUPLE_OVERHEAD * len(self.payloads)
        )

    def count_within(self, count: int, size: int) -> int:
        """How many of the first `count` tuples fit in `size`. One always does."""
        if self.size <= size:
            return min(count, len(self.payloads))
        sizes = (
            len(payload) + ROOT_SIZE * len(roots) + TUPLE_OVERHEAD
            for payload, roots in zip(self.payloads[:count], self.roots, strict=False)
        )
        return max(1, bisect_right(list(accumulate(sizes)), size))

    def split_off(self, count: int) -> "Batch":
        """Remove and return the first `count` tuples."""
        head = replace(
            self, payloads=self.payloads[:count], roots=self.roots[:count], edges=self.edges[:count]
        )
        del self.payloads[:count], self.roots[:count], self.edges[:count]
        head.measure()
        self.size -= head.size
        return head


class BatchQueue:
    """`put` never refuses: senders look at `full` and `overflowing`, and hold themselves back."""

    def __init__(self) -> None:
        self.batches: deque[Batch] = deque()
        self.count = 0
        self.size = 0
        # In tuples, and set by whoever consumes the queue. Zero while that task is not running.
        self.limit = 0

    @property
    def full(self) -> bool:
        return self.count >= self.limit or self.size >= FULL_BYTES

    @property
    def overflowing(self) -> bool:
        return self.size >= OVERFLOW_BYTES

    def put(self, batch: Batch) -> None:
        self.batches.append(batch)
        self.count += len(batch.payloads)
        self.size += batch.size

    def take(self, count: int, size: int) -> Batch:
        """At least one tuple from the oldest batch, and beyond that no more than asked for."""
        batch = self.batches[0]
        count = batch.count_within(count, size)
        batch = batch.split_off(count) if count < len(batch.payloads) else self.batches.popleft()
        self.count -= count
        self.size -= batch.size
        return batch
