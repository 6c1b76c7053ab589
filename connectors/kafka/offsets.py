"""Tracks which offsets a Kafka spout's task may commit, and which records it must emit again.

Each record that is read gets a serial number, which is also its tuple's id. The record is pending
until it is acked or given up. A partition's committable offset is that of its oldest pending
record, or else the position that reading has reached. Offsets have gaps, from compaction and
transactions, so nothing here assumes that they are consecutive. Serial numbers are never reused,
so a late ack or fail for a partition that was revoked changes nothing. There is no IO and no clock.
"""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from heapq import heapify, heappop, heappush
from typing import Generic, TypeVar

from squall.stream.backoff import Retries

Partition = tuple[str, int]
R = TypeVar("R")

_MAX_BYTES = 256 << 20  # of the records that are kept for replay
_MAX_WAITING = 10_000  # so many failures mean an outage, in which further records would fail too


def share_of(sizes: Mapping[str, int], index: int, tasks: int) -> set[Partition]:
    """One task's partitions, assigned round-robin as in Storm. `sizes` counts each topic's."""
    every = [(topic, number) for topic in sorted(sizes) for number in range(sizes[topic])]
    return set(every[index::tasks])


class Uncommitted(Generic[R]):
    """The records that are pending. `done` needs no lock; other calls must not overlap."""

    def __init__(
        self, position_of: Callable[[R], tuple[Partition, int]], limit: int, retries: Retries
    ) -> None:
        self.pending: dict[int, R] = {}  # in the order of reading
        self.positions: dict[Partition, int] = {}  # the next offset to read in each partition
        self.waiting: list[tuple[float, int]] = []  # a heap: the time of each retry, and its serial
        self._position_of = position_of
        self._limit = limit
        self._retries = retries
        self._failures: dict[int, int] = {}
        self._oldest = self._next = 0
        self._reads: deque[tuple[int, int]] = deque()  # each read's end serial and bytes
        self._bytes = 0

    def room(self) -> int:
        """How many more records may be read. All since the oldest pending one count against the
        limit, because a crash would repeat them."""
        serials = range(self._oldest, self._next)
        self._oldest = next(filter(self.pending.__contains__, serials), self._next)
        while self._reads and self._reads[0][0] <= self._oldest:
            self._bytes -= self._reads.popleft()[1]
        if self._bytes >= _MAX_BYTES or len(self.waiting) >= _MAX_WAITING:
            return 0
        return self._limit - (self._next - self._oldest)

    def add(self, records: Sequence[R], size: int, positions: Mapping[Partition, int]) -> range:
        """Return the records' serials. `positions` are the next offsets after this read."""
        serials = range(self._next, self._next + len(records))
        self.pending.update(zip(serials, records, strict=True))
        self._next = serials.stop
        self._reads.append((serials.stop, size))
        self._bytes += size
        self.positions |= {key: at for key, at in positions.items() if key in self.positions}
        return serials

    def done(self, serial: int) -> None:
        self.pending.pop(serial, None)
        if self._failures:
            self._failures.pop(serial, None)

    def fail(self, serial: int, now: float) -> bool:
        """Schedule a retry, or return False if none is left. The record stays pending."""
        most = self._retries.most
        if most is not None and self._failures.get(serial, 0) >= most:
            return False
        self.retry_later(serial, now)
        return True

    def retry_later(self, serial: int, now: float) -> None:
        """Schedule a retry, with a longer delay each time."""
        if serial in self.pending:  # otherwise its partition has been revoked
            self._failures[serial] = failures = self._failures.get(serial, 0) + 1
            heappush(self.waiting, (now + self._retries.delay(failures), serial))

    def due(self, now: float) -> tuple[int, R] | None:
        while self.waiting and self.waiting[0][0] <= now:
            _, serial = heappop(self.waiting)
            if serial in self.pending:
                return serial, self.pending[serial]
        return None

    def committable(self) -> dict[Partition, int]:
        """For each partition, the offset before which no record is pending."""
        firsts: dict[Partition, int] = {}
        for record in list(self.pending.values()):
            firsts.setdefault(*self._position_of(record))
            if len(firsts) == len(self.positions):
                break
        return {key: min(at, firsts.get(key, at)) for key, at in self.positions.items()}

    def revoke(self, partitions: Collection[Partition]) -> None:
        """Forget the partitions. Their next owner reads them from the committed offsets."""
        for serial, record in self.pending.copy().items():
            if self._position_of(record)[0] in partitions:
                self.done(serial)
        for each in partitions:
            del self.positions[each]
        self.waiting = [each for each in self.waiting if each[1] in self.pending]
        heapify(self.waiting)
