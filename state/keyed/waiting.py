"""Keeps a key's inputs and its event-time timers in order, for bolts and flows alike.

A timer fires when the watermark reaches it, and that moves only at a commit. In a backlog, an input
from an hour after the timer would come first, and could cancel it. The result would then depend on
the speed of reading. So an input *waits* if its key has an earlier timer or expiry that has not yet
fired. All other inputs are taken at once.

The inputs that wait are stored in rows beside the key's state. A timer of Squall's own, just before
the earliest of them, marks the key. It makes the key's later inputs wait too, and wakes the key if
the timer that they wait for is cancelled.

After an update that leaves the task without event time, no watermark comes. The stored inputs are
then *stranded*, and are all released before the first new one.
"""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from math import inf
from operator import itemgetter
from typing import Any

from squall.checkpoints.records import MICROS
from squall.runtime.tuples import Tuples
from squall.state.keyed.timed import Call, TimedOperator
from squall.state.keyed.timers import KeyTimers, Queue, StoredTimer, TimerRows
from squall.state.store import codec
from squall.state.store.codec import Key
from squall.state.store.tables import TIMER_MARK
from squall.state.times import latest_credible

Timed = tuple[int, Any]  # an input's time, and the input

_MARK = "\0waiting"  # the name of Squall's own timer
_HEAD = TIMER_MARK + b"w"  # begins the row that has a key, and the number of its rows of inputs
_ROW = TIMER_MARK + b"x"
_PAGE_ROWS = 1000


def first_event_time(timers: Mapping[str, StoredTimer | None]) -> float:
    first = inf
    for each in timers.values():
        if each and each.time < first and each.queue is Queue.EVENT:
            first = each.time
    return first


def _head_of(key: Key) -> bytes:
    """The name is short, because only such rows can be listed."""
    return _HEAD + blake2b(key, digest_size=16).hexdigest().encode()


def _row_of(key: Key, number: int) -> bytes:
    return b"%b%d%b" % (_ROW, number, key)


class WaitingOperator(TimedOperator):
    """A subclass holds inputs back with `_store`, and gets them again in `_release`."""

    _is_releasing = False

    def _pack(self, inputs: Sequence[Timed]) -> bytes:
        return codec.pack(list(map(list, inputs)))

    def _unpack(self, row: bytes) -> list[Timed]:
        return list(map(tuple, codec.unpack(row)))

    @abstractmethod
    def _release(self, key: Key, inputs: list[Timed]) -> Sequence[int]:
        """Give these inputs to the hooks. Returns the positions of those that must still wait."""

    def _load(self) -> None:
        super()._load()
        secs = self.component.expire_secs
        self._lifetime = round(secs * MICROS) if secs else inf
        self._has_stranded = not self.component.time_field and any(self._waiting_keys())
        if self._has_stranded:
            if not self._is_timed:
                self._timers = TimerRows(self.state, None)
            self._wake_at(0)

    def _must_wait(self, time: int, first_timer: float, last_input: int | None) -> bool:
        is_after = first_timer < time or (
            last_input is not None and time > last_input + self._lifetime
        )
        # The watermark never follows a time that is far in the future.
        return is_after and time <= latest_credible(self.context.wall_clock())

    # The stored inputs

    def _timers_of(self, key: Key) -> KeyTimers:
        self._timers.fetch([key])
        return self._timers.cache[key]

    def _store(self, key: Key, inputs: list[Timed]) -> None:
        own, hashed = self._timers_of(key), codec.hash_of(key)
        time = min(map(itemgetter(0), inputs)) - 1
        count = 0
        if mark := own.timers.get(_MARK):
            count, time = self._row_count(key), min(time, mark.time)
        self.state.put(_row_of(key, count), hashed, self._pack(inputs))
        self.state.put(_head_of(key), hashed, codec.pack([key, count + 1]))
        own.timers[_MARK] = StoredTimer(Queue.EVENT, time, None)
        self._timers.save(key)

    def _row_count(self, key: Key) -> int:
        return int(codec.unpack(self.state.get([name := _head_of(key)])[name])[1])

    def _unstore(self, key: Key) -> list[Timed]:
        """In order of time, and then of arrival."""
        names = [_row_of(key, number) for number in range(self._row_count(key))]
        rows = self.state.get(names)
        for name in _head_of(key), *names:
            self.state.delete(name)
        del self._timers_of(key).timers[_MARK]
        self._timers.save(key)
        return sorted((e for name in names for e in self._unpack(rows[name])), key=itemgetter(0))

    def _waiting_keys(self) -> Iterator[Key]:
        last, end = _HEAD, _HEAD + b"~"
        while last != end:
            page, last = self.state.between(last, end, _PAGE_ROWS)
            yield from (codec.unpack(row)[0] for _, row in page)

    # Releasing them

    def process(self, batch: Tuples) -> None:
        if self._has_stranded:
            self._fire_due()
        super().process(batch)

    def _fire_due(self) -> None:
        if self._has_stranded:
            self._has_stranded = False
            with self.restart_on_error():
                for key in self._waiting_keys():
                    self._release(key, self._unstore(key))
            self.context.request_checkpoint()
        super()._fire_due()

    def _fire(self, queue: Queue, key: Key, time: int, name: str | None) -> None:
        if queue is not Queue.EVENT or _MARK not in self._timers.cache[key].timers:
            return super()._fire(queue, key, time, name)
        inputs, most = deque(self._unstore(key)), 1
        self._is_releasing = True
        while inputs:
            due = self._timers.next_of(self._timers_of(key), queue)
            if not due or due[0] >= inputs[0][0]:
                some = [inputs.popleft() for _ in range(min(most, len(inputs)))]
                waiting = self._release(key, some)
                self._savepoint()
                inputs.extendleft(some[at] for at in reversed(waiting))
                most = 2 * (len(some) - len(waiting))
            elif due[0] <= self._watermark:
                super()._fire(queue, key, *due)
            else:
                self._store(key, list(inputs))
                break
        self._is_releasing = False
        return None

    def _expires_at_end(self, key: Key) -> bool:
        return _MARK in self._timers.cache[key].timers or super()._expires_at_end(key)

    def _stop_repeats(self, key: Key, own: KeyTimers, name: str, call: Call) -> None:
        if not self._is_releasing:
            super()._stop_repeats(key, own, name, call)
