"""Runs `process` and `distinct`, whose records wait for their key's earlier timers and expiry."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse

from squall.flow.tasks.bundles import Bundle, pack_all, unpack_all
from squall.flow.tasks.keyed import Group, KeyedStage, KeyedTask
from squall.flow.tasks.keys import identities, key_from
from squall.runtime.operator import Processor
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.options import feeds_of
from squall.state.keyed.waiting import Timed, WaitingOperator, first_event_time
from squall.state.store.codec import Key


class ProcessTask(KeyedTask):
    def create_operator(self) -> Processor:
        self._operator = _Operator(self)
        return self._operator


class _Operator(WaitingOperator, KeyedStage):
    def _pack(self, inputs: Sequence[Timed]) -> bytes:
        return pack_all(inputs)

    def _unpack(self, row: bytes) -> list[Timed]:
        return unpack_all(row)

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
        first_timer, must_wait = first_event_time(own.timers), self._must_wait
        for at in group.positions:
            time = times[at]
            if changes:
                first_timer = first_event_time(own.timers | changes)
            if must_wait(time, first_timer, last):
                waiting.add(at)
            else:
                waiting.discard(at)
                last = time if last is None or last < time else last
                yield at

    def _take_records(self, bundle: Bundle, tup: Tuple) -> list[int]:
        if waiting := super()._take_records(bundle, tup):
            assert bundle.keys and bundle.values and bundle.times
            keys, by_key = identities(bundle.keys), defaultdict[Key, list[Timed]](list)
            for at in waiting:
                by_key[self._stored_keys[keys[at]]].append((bundle.times[at], bundle.values[at]))
            for key, records in by_key.items():
                self._store(key, records)
        return waiting

    def _release(self, key: Key, inputs: list[Timed]) -> Sequence[int]:
        times, values = map(list, zip(*inputs, strict=True))
        has_times = self.task.head.event_time  # an update may have removed them
        bundle = Bundle([key_from(key)] * len(inputs), values, times if has_times else None)
        feed = feeds_of(self.component.context)[0]  # a dead letter can go back through any input
        (tup,) = Tuples([0], feed.component, feed.stream, 0, [("", "", bundle.encode())])
        waiting = super()._take_records(bundle, tup)
        self.context.current = ()
        self._pass_on_many_results()
        return waiting
