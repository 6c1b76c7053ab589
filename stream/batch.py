"""Tuples in bulk, and the bounded queue in which they wait for one task."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable
from itertools import accumulate, chain, filterfalse, repeat, takewhile
from operator import attrgetter
from random import getrandbits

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
_JOINED_BYTES = 16 << 10  # each join copies the lines so far


class Batch(Struct, array_like=True, gc=False):
    """Consecutive tuples from one task to another on one stream, as parallel lists.

    Python components send them `packed`, and in runs that share their roots and one edge. A worker
    then handles only runs, and opens the batch only to split it or to feed a shell bolt.
    """

    source: int
    target: int
    stream: str
    payloads: list[bytes] = []  # each tuple's values, as one line of JSON
    roots: list[Roots] = []  # the trees that each run belongs to; none if it is untracked
    edges: list[int] = []
    size: int = 0
    suspect: bool = False  # it holds the replay of a tuple that a child had when it died
    looped: bool = False  # travels an edge that closes a cycle
    runs: list[int] = []  # their lengths; if empty, each tuple is a run
    packed: bytes = b""  # in place of `payloads`: each of them and a newline
    packed_count: int = 0
    attempt: int = 0  # in a checkpointed topology; 0 for DRPC requests
    is_retry: bool = False  # its bolt has failed these tuples before

    @property
    def count(self) -> int:
        return self.packed_count or len(self.payloads)

    def open(self) -> None:
        if self.packed_count:
            self.payloads, self.packed, self.packed_count = self.packed.splitlines(), b"", 0

    def measure(self) -> None:
        self.size = (
            len(self.packed)
            - self.packed_count
            + sum(map(len, self.payloads))
            + ROOT_SIZE * sum(map(len, self.roots))
            + TUPLE_OVERHEAD * self.count
        )

    def count_within(self, count: int, size: int) -> int:
        """How many of the first `count` tuples fit in `size`. One always does."""
        if self.size <= size:
            return min(count, self.count)
        self.open()
        roots: Iterable[Roots] = self.roots
        if self.runs:  # the first tuple of each bears its roots
            runs = zip(self.roots, self.runs, strict=True)
            roots = chain.from_iterable(chain([each], repeat((), n - 1)) for each, n in runs)
        sizes = (
            len(payload) + ROOT_SIZE * len(own) + TUPLE_OVERHEAD
            for payload, own in zip(self.payloads[:count], roots, strict=False)
        )
        return max(1, bisect_right(list(accumulate(sizes)), size))

    def split_off(self, count: int) -> "Batch":
        """Remove and return the first `count` tuples."""
        self.open()
        runs = self._end_a_run_at(count) if self.runs else count
        head = replace(
            self,
            payloads=self.payloads[:count],
            roots=self.roots[:runs],
            edges=self.edges[:runs],
            runs=self.runs[:runs],
        )
        del self.payloads[:count], self.roots[:runs], self.edges[:runs], self.runs[:runs]
        head.measure()
        self.size -= head.size
        return head

    def _end_a_run_at(self, count: int) -> int:
        """Return the number of runs up to there. The edges of a cut run XOR to what it had."""
        ends = list(accumulate(self.runs[:count]))
        index = bisect_right(ends, count - 1)
        if rest := ends[index] - count:
            edge = getrandbits(64)
            self.runs[index : index + 1] = self.runs[index] - rest, rest
            self.edges[index : index + 1] = self.edges[index] ^ edge, edge
            self.roots.insert(index, self.roots[index])
            self.size += ROOT_SIZE * len(self.roots[index])
        return index + 1


_kind = attrgetter("source", "stream", "attempt", "suspect", "is_retry")


def joined(batches: list[Batch]) -> list[Batch]:
    """One task's batches, with the small packed ones that follow each other to a task made one.

    Emits that have waited for their inputs' acks are released as a batch each.
    """
    found: list[Batch] = []
    latest: dict[int, Batch] = {}  # by target
    for each in batches:
        last = latest.get(each.target)
        can_join = last and last.packed_count and each.packed_count and _kind(last) == _kind(each)
        if last and can_join and len(last.packed) + len(each.packed) <= _JOINED_BYTES:
            last.runs = last.runs or [1] * last.count
            last.runs += each.runs or [1] * each.count
            last.roots += each.roots
            last.edges += each.edges
            last.packed += each.packed
            last.packed_count += each.packed_count
            last.size += each.size
        else:
            found.append(each)
            latest[each.target] = each
    return found


class BatchQueue:
    """`put` never refuses: senders look at `full` and `overflowing`, and hold themselves back."""

    def __init__(self) -> None:
        self.batches: deque[Batch] = deque()
        self.count = 0
        self.size = 0
        # In tuples, and set by whoever consumes the queue. Zero while that task is not running.
        self.limit = 0
        self.round_trip = 0.0  # in seconds: the longest that its task's windows must now cover

    @property
    def full(self) -> bool:
        return self.count >= self.limit or self.size >= FULL_BYTES

    @property
    def is_half_full(self) -> bool:
        return 2 * self.count >= self.limit or 2 * self.size >= FULL_BYTES

    @property
    def overflowing(self) -> bool:
        return self.size >= OVERFLOW_BYTES

    def put(self, batch: Batch) -> None:
        self.batches.append(batch)
        self.count += batch.count
        self.size += batch.size

    def put_back(self, batch: Batch) -> None:
        self.put(batch)
        self.batches.rotate(1)

    def remove(self, is_unwanted: Callable[[Batch], object]) -> list[Batch]:
        removed = list(filter(is_unwanted, self.batches))
        self.batches = deque(filterfalse(is_unwanted, self.batches))
        self.count -= sum(each.count for each in removed)
        self.size -= sum(each.size for each in removed)
        return removed

    def merge_oldest(self, count: int) -> None:
        """Join the oldest batches, as far as they are alike, into one of at most `count` tuples."""
        first = self.batches[0]
        alike = takewhile(lambda each: _kind(each) == _kind(first), self.batches)
        joined = sum(1 for _ in takewhile(count.__ge__, accumulate(each.count for each in alike)))
        if joined < 2 or first.suspect or first.is_retry:
            return
        merged = Batch(first.source, first.target, first.stream, attempt=first.attempt)
        for _ in range(joined):
            batch = self.batches.popleft()
            batch.open()
            merged.payloads += batch.payloads
            merged.roots += batch.roots
            merged.edges += batch.edges
            merged.runs += batch.runs or [1] * batch.count
            merged.size += batch.size
        self.batches.appendleft(merged)

    def take(self, count: int, size: int) -> Batch:
        """At least one tuple from the oldest batch, and beyond that no more than asked for."""
        self.batches[0].open()
        return self.take_unopened(count, size)

    def take_unopened(self, count: int, size: int) -> Batch:
        """Like `take`, but a packed batch stays packed if all of it is taken."""
        batch = self.batches[0]
        count = batch.count_within(count, size)
        self.count -= count
        self.size -= batch.size
        if count == batch.count:
            return self.batches.popleft()
        head = batch.split_off(count)
        self.size += batch.size
        return head
