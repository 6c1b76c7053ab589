"""How the timers of keys are stored, and found in order of time.

A key's timers are one row beside its state. To find them by time there are three *queues*: for
event time, for the clock, and for the times at which timers hold windows back. A queue's entry is a
row too, whose name begins with a time. All these rows have their key's hash, so they move with it.

A key has at most one entry in each queue, at or before its earliest time there. When that time gets
later, as it does at each input of a key that expires, the entry stays until it reaches the front.
Only the front of a queue is in memory, so idle keys cost nothing at a checkpoint or a restore.
"""

from collections.abc import Callable, Iterable
from enum import IntEnum
from hashlib import blake2b
from heapq import heappop, heappush

import msgspec

from squall.checkpoints.records import EARLIEST
from squall.state.store import codec
from squall.state.store.codec import Key
from squall.state.store.overlay import TaskState
from squall.state.store.tables import TIMER_MARK

_RECORD = TIMER_MARK + b"k"
_PAGE_ROWS = 20_000
_FETCHED_KEYS = 1000  # that are read together when the front of a queue is due


class Queue(IntEnum):
    EVENT = 0
    CLOCK = 1
    HOLD = 2


_HOLD = Queue.HOLD  # a member is slow to look up


class StoredTimer(msgspec.Struct, array_like=True, frozen=True):
    queue: Queue  # EVENT or CLOCK
    time: int  # in microseconds, like all times here
    hold: int | None  # the event time at which windows downstream wait for it


class KeyTimers(msgspec.Struct, array_like=True):
    timers: dict[str, StoredTimer] = {}
    last_input: int | None = None  # kept only while it has timers, or keys expire
    queued: dict[Queue, int] = {}  # the time of its entry in each queue


class Expiry(msgspec.Struct, frozen=True):
    queue: Queue
    after: int  # the time from a key's last input
    has_hook: bool  # so it may emit


_ENCODE, _DECODE = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(KeyTimers).decode


class _Front:
    """A heap with every entry of one queue up to the name `_last`, and perhaps deleted ones."""

    def __init__(self, state: TaskState, queue: Queue) -> None:
        self._state, self._prefix = state, b"%b%d" % (TIMER_MARK, queue)
        self._heap: list[tuple[bytes, Key]] = []
        self._last, self._end = self._prefix, self._prefix + b"~"

    def _name(self, time: int, key: Key) -> bytes:
        digest = blake2b(key, digest_size=12).hexdigest().encode()
        return b"%b%016x%b" % (self._prefix, time - EARLIEST, digest)

    def add(self, time: int, key: Key, hashed: int) -> None:
        self._state.put(name := self._name(time, key), hashed, key)
        if name <= self._last:
            self.push((name, key))

    def push(self, entry: tuple[bytes, Key]) -> None:
        heappush(self._heap, entry)

    def delete(self, time: int, key: Key) -> None:
        self._state.delete(self._name(time, key))

    def first(self) -> tuple[int, Key] | None:
        while not self._heap and self._last != self._end:
            self._heap, self._last = self._state.between(self._last, self._end, _PAGE_ROWS)
        if not self._heap:
            return None
        name, key = self._heap[0]
        return int(name[len(self._prefix) :][:16], 16) + EARLIEST, key

    def pop(self) -> tuple[bytes, Key]:
        return heappop(self._heap)

    def keys_until(self, time: int) -> list[Key]:
        """The first few that are in memory."""
        limit, taken = (
            self._name(time + 1, b"")[: len(self._prefix) + 16],
            list[tuple[bytes, Key]](),
        )
        while self._heap and self._heap[0][0] < limit and len(taken) < _FETCHED_KEYS:
            taken.append(self.pop())
        for entry in taken:
            self.push(entry)
        return [key for _, key in taken]

    def trim(self) -> None:
        if len(self._heap) > 4 * _PAGE_ROWS:
            self._heap = sorted(self._heap)[: 2 * _PAGE_ROWS]
            self._last = self._heap[-1][0]


class TimerRows:
    """One task's timers. Change a cached `KeyTimers`, and `save` it before using the queues."""

    def __init__(self, state: TaskState, expiry: Expiry | None) -> None:
        self.cache: dict[Key, KeyTimers] = {}
        self._state, self._expiry = state, expiry
        self._fronts = [_Front(state, queue) for queue in Queue]
        self._queues = list(zip(Queue, self._fronts, strict=True))

    def fetch(self, keys: Iterable[Key]) -> None:
        if missing := set(keys).difference(self.cache):
            stored = self._state.get([_RECORD + key for key in missing])
            for key in missing:
                row = stored.get(_RECORD + key)
                self.cache[key] = _DECODE(row) if row else KeyTimers()

    def reload(self, key: Key) -> None:
        self.cache.pop(key, None)
        self.fetch([key])

    def next_of(self, own: KeyTimers, queue: Queue) -> tuple[int, str | None] | None:
        """The key's earliest time in that queue, and the timer's name. Expiry has no name."""
        expiry, last, timers = self._expiry, own.last_input, own.timers.items()
        if queue is _HOLD:
            hold = last if expiry and expiry.has_hook and expiry.queue is Queue.EVENT else None
            for _, each in timers:
                if each.hold is not None and (hold is None or each.hold < hold):
                    hold = each.hold
            return None if hold is None else (hold, None)
        first = None
        for name, each in timers:
            if each.queue is queue and (first is None or (each.time, name) < first):
                first = each.time, name
        if expiry and expiry.queue is queue and last is not None:
            return (
                first if first and first[0] <= last + expiry.after else (last + expiry.after, None)
            )
        return first

    def save(self, key: Key, exact: Queue | None = None) -> None:
        """Its entry in the queue `exact` is moved even if that time has become later."""
        own, had_row = self.cache[key], bool(self.cache[key].queued)
        if not (own.timers or self._expiry or had_row):
            own.last_input = None
            return
        hashed = codec.hash_of(key)
        for queue, front in self._queues:
            due, queued = self.next_of(own, queue), own.queued.get(queue)
            if due and queued is not None and queued <= due[0] and queue is not exact:
                continue
            if queued is not None:
                front.delete(own.queued.pop(queue), key)
            if due:
                front.add(own.queued.setdefault(queue, due[0]), key, hashed)
        if own.queued:
            self._state.put(_RECORD + key, hashed, _ENCODE(own))
        elif had_row:
            self._state.delete(_RECORD + key)

    def not_before(self, queue: Queue) -> int | None:
        """No key has an earlier time in that queue. None if the queue is empty."""
        first = self._fronts[queue].first()
        return first[0] if first else None

    def first_due(
        self, queue: Queue, until: int, on_fetch: Callable[[list[Key]], None]
    ) -> tuple[Key, int, str | None] | None:
        """The key with the earliest time, if that is up to `until`, and what `next_of` says of it.

        `on_fetch` is told which keys are read next, and may `trim`.
        """
        front = self._fronts[queue]
        while (first := front.first()) and first[0] <= until:
            time, key = first
            if key not in self.cache:
                on_fetch(keys := front.keys_until(until))
                self.fetch(keys)
            own = self.cache[key]
            if own.queued.get(queue) != time:
                front.pop()
            elif (due := self.next_of(own, queue)) and due[0] == time:
                return key, *due
            else:
                front.pop()
                self.save(key, exact=queue)
        return None

    def skip(self, queue: Queue) -> None:
        """Pass over the first key until the next restore. It stays stored."""
        self._fronts[queue].pop()

    def trim(self, most_keys: int) -> None:
        """Bound the memory. Every change must have been saved."""
        if len(self.cache) > most_keys:
            self.cache.clear()
        for front in self._fronts:
            front.trim()
