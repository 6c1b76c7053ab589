"""What a Kafka spout's task may commit, and what it must send again. No IO, and no clock."""

from collections import deque
from collections.abc import Callable, Collection, Mapping
from heapq import heapify, heappop, heappush
from typing import Generic, TypeVar

from squall.stream.backoff import Retries

Partition = tuple[str, int]
R = TypeVar("R")

_MOST_BYTES = 256 << 20  # of the records that are kept for replay
_MOST_WAITING = 10_000  # so many failures mean an outage, and more records would only join them


def share_of(sizes: Mapping[str, int], index: int, tasks: int) -> set[Partition]:
    """One task's partitions of topics of those sizes, dealt in turn as Storm deals them."""
    every = [(topic, number) for topic in sorted(sizes) for number in range(sizes[topic])]
    return set(every[index::tasks])


class Uncommitted(Generic[R]):
    """The records that have been read and are not done, by serial number.

    Offsets have gaps, from compaction and transactions, so nothing here counts on them. `done`
    needs no lock; other calls must not overlap.
    """

    def __init__(
        self, place_of: Callable[[R], tuple[Partition, int]], most: int, retries: Retries
    ) -> None:
        self.open: dict[int, R] = {}  # in the order of reading
        self.positions: dict[Partition, int] = {}  # of the task's own: the next offset to read
        self.waiting: list[tuple[float, int]] = []  # a heap: when to try a serial again
        self._place_of = place_of
        self._most = most
        self._retries = retries
        self._failures: dict[int, int] = {}
        self._oldest = self._next = 0
        self._reads: deque[tuple[int, int]] = deque()  # the serial after each one, and its bytes
        self._bytes = 0

    def room(self) -> int:
        """How many more may be read. All from the oldest open one on count, as a crash would
        repeat them."""
        serials = range(self._oldest, self._next)
        self._oldest = next(filter(self.open.__contains__, serials), self._next)
        while self._reads and self._reads[0][0] <= self._oldest:
            self._bytes -= self._reads.popleft()[1]
        if self._bytes >= _MOST_BYTES or len(self.waiting) >= _MOST_WAITING:
            return 0
        return self._most - (self._next - self._oldest)

    def add(self, records: list[R], size: int, positions: Mapping[Partition, int]) -> range:
        """Return their serials. `positions` are where the read has got to."""
        serials = range(self._next, self._next + len(records))
        self.open.update(zip(serials, records, strict=True))
        self._next = serials.stop
        self._reads.append((serials.stop, size))
        self._bytes += size
        self.positions |= {key: at for key, at in positions.items() if key in self.positions}
        return serials

    def done(self, serial: int) -> None:
        self.open.pop(serial, None)
        if self._failures:
            self._failures.pop(serial, None)

    def fail(self, serial: int, now: float) -> bool:
        """False if it has had all its retries. It stays open either way."""
        most = self._retries.most
        if most is not None and self._failures.get(serial, 0) >= most:
            return False
        self.put_off(serial, now)
        return True

    def put_off(self, serial: int, now: float) -> None:
        """Let it fall due again, later each time."""
        if serial in self.open:  # otherwise its partition has moved away
            self._failures[serial] = failures = self._failures.get(serial, 0) + 1
            heappush(self.waiting, (now + self._retries.delay(failures), serial))

    def due(self, now: float) -> tuple[int, R] | None:
        while self.waiting and self.waiting[0][0] <= now:
            _, serial = heappop(self.waiting)
            if serial in self.open:
                return serial, self.open[serial]
        return None

    def committable(self) -> dict[Partition, int]:
        """For each partition, an offset before which all is done."""
        firsts: dict[Partition, int] = {}
        for record in list(self.open.values()):
            firsts.setdefault(*self._place_of(record))
            if len(firsts) == len(self.positions):
                break
        return {key: min(at, firsts.get(key, at)) for key, at in self.positions.items()}

    def revoke(self, partitions: Collection[Partition]) -> None:
        """Their next owner reads them from what was committed."""
        for serial, record in self.open.copy().items():
            if self._place_of(record)[0] in partitions:
                self.done(serial)
        for each in partitions:
            del self.positions[each]
        self.waiting = [each for each in self.waiting if each[1] in self.open]
        heapify(self.waiting)
