"""Keeps a key's records and its event-time timers in order, for `process` and `distinct`.

A timer fires when the watermark reaches it, and that moves only at a commit. In a backlog, a record
from an hour after the timer would come first, and could cancel it. The result would then depend on
the speed of reading. So a record *waits* if its key has an earlier timer or expiry that has not yet
fired. All other records are taken at once.

The records that wait are stored in rows beside the key's state. A timer of Squall's own, just
before the earliest of them, marks the key. It makes the key's later records wait too, and wakes the
key if the timer that they wait for is cancelled.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import filterfalse
from math import inf
from operator import itemgetter
from typing import Any

from squall.checkpoints.records import MICROS
from squall.flow.tasks.bundles import Bundle, pack_all, unpack_all
from squall.flow.tasks.keyed import Group, KeyedStage, KeyedTask
from squall.flow.tasks.keys import key_from
from squall.runtime.operator import Processor
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.options import feeds_of
from squall.state.keyed.timed import Call
from squall.state.keyed.timers import KeyTimers, Queue, StoredTimer
from squall.state.store import codec
from squall.state.store.codec import Key
from squall.state.store.tables import TIMER_MARK
from squall.state.times import latest_credible

Timed = tuple[int, Any]  # a record's time, and the record

_MARK = "\0waiting"  # the name of Squall's own timer
_ROW = TIMER_MARK + b"w"  # with a key, it has the number of further rows, which have the records


def _first_event_time(timers: Mapping[str, StoredTimer | None]) -> float:
    first = inf
    for each in timers.values():
        if each and each.time < first and each.queue is Queue.EVENT:
            first = each.time
    return first


class ProcessTask(KeyedTask):
    def create_operator(self) -> Processor:
        self._operator = _Operator(self)
        return self._operator


class _Operator(KeyedStage):
    _is_releasing = False

    def _timers_of(self, key: Key) -> KeyTimers:
        self._timers.fetch([key])
        return self._timers.cache[key]

    # Holding records back

    def _to_take(self, group: Group) -> Iterable[int]:
        if not self.component.time_field:
            return group.positions
        if self._is_redoing:
            return filterfalse(group.arrival.waiting.__contains__, group.positions)
        return self._those_in_time(group)

    def _those_in_time(self, group: Group) -> Iterator[int]:
        """It is lazy, because each record may change the timers that the next one waits for."""
        own = self._timers.cache[self._stored_keys[group.key]]
        changes = self._current_call("").changes  # which the records so far have made to its timers
        times, waiting, last = group.arrival.times, group.arrival.waiting, own.last_input
        lifetime = round(secs * MICROS) if (secs := self.component.expire_secs) else inf
        first_timer = _first_event_time(own.timers)
        for at in group.positions:
            time = times[at]
            if changes:
                first_timer = _first_event_time(own.timers | changes)
            must_wait = first_timer < time or (last is not None and time > last + lifetime)
            # The watermark never follows a time that is far in the future.
            if must_wait and time <= latest_credible(self.context.wall_clock()):
                waiting.add(at)
            else:
                waiting.discard(at)
                last = time if last is None or last < time else last
                yield at

    def _take_records(self, bundle: Bundle, tup: Tuple) -> list[int]:
        waiting = super()._take_records(bundle, tup)
        by_key = defaultdict[Key, list[Timed]](list)
        assert bundle.keys and bundle.values
        for at in waiting:
            assert bundle.times
            by_key[self._stored_keys[bundle.keys[at]]].append((bundle.times[at], bundle.values[at]))
        for key, records in by_key.items():
            self._store(key, records)
        return waiting

    def _store(self, key: Key, records: list[Timed]) -> None:
        own, hashed = self._timers_of(key), codec.hash_of(key)
        time = min(map(itemgetter(0), records)) - 1
        count = 0
        if mark := own.timers.get(_MARK):
            count, time = self._row_count(key), min(time, mark.time)
        self.state.put(b"%b%d%b" % (_ROW, count, key), hashed, pack_all(records))
        self.state.put(_ROW + key, hashed, codec.pack(count + 1))
        own.timers[_MARK] = StoredTimer(Queue.EVENT, time, None)
        self._timers.save(key)

    def _row_count(self, key: Key) -> int:
        return int(codec.unpack(self.state.get([_ROW + key])[_ROW + key]))

    def _unstore(self, key: Key) -> list[Timed]:
        """In order of time, and then of arrival."""
        names = [b"%b%d%b" % (_ROW, number, key) for number in range(self._row_count(key))]
        rows = self.state.get(names)
        for name in _ROW + key, *names:
            self.state.delete(name)
        del self._timers_of(key).timers[_MARK]
        self._timers.save(key)
        return sorted((e for name in names for e in unpack_all(rows[name])), key=itemgetter(0))

    # Releasing them

    def _fire(self, queue: Queue, key: Key, time: int, name: str | None) -> None:
        if queue is not Queue.EVENT or _MARK not in self._timers.cache[key].timers:
            return super()._fire(queue, key, time, name)
        records, count = deque(self._unstore(key)), 1
        self._is_releasing = True
        while records:
            due = self._timers.next_of(self._timers_of(key), queue)
            if not due or due[0] >= records[0][0]:
                count = 2 * self._release(key, records, count)
            elif due[0] <= self._watermark:
                super()._fire(queue, key, *due)
            else:
                self._store(key, list(records))
                break
        self._is_releasing = False
        return self._pass_on_many_results()

    def _release(self, key: Key, records: deque[Timed], most: int) -> int:
        """Give the first few records to the step. Returns how many of them it has taken."""
        some = [records.popleft() for _ in range(min(most, len(records)))]
        times, values = map(list, zip(*some, strict=True))
        bundle = Bundle([key_from(key)] * len(some), values, times)
        feed = feeds_of(self.component.context)[0]  # a dead letter can go back through any input
        (tup,) = Tuples([0], feed.component, feed.stream, 0, [("", "", bundle.encode())])
        waiting = super()._take_records(bundle, tup)
        self.context.current = ()
        self._savepoint()
        records.extendleft(some[at] for at in reversed(waiting))
        return len(some) - len(waiting)

    def _expires_at_end(self, key: Key) -> bool:
        return _MARK in self._timers.cache[key].timers

    def _stop_repeats(self, key: Key, own: KeyTimers, name: str, call: Call) -> None:
        if not self._is_releasing:
            super()._stop_repeats(key, own, name, call)
