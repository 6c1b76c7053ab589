"""The operator of a `StatefulBolt`, whose tuples wait for their key's earlier timers.

A tuple that waits is acked, since the checkpoint holds it. When it is released, it has a negative
id, and its emits are the task's own, like those of a timer. If its hook raises then, it becomes a
dead letter with no retry.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from squall.checkpoints.retries import Verdict
from squall.runtime.context import EncodedBatch
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.hooks.callers import describe
from squall.sdk.options import Feed
from squall.state.durable import Admitted
from squall.state.keyed.hooks import State
from squall.state.keyed.operator import Input, InputHook
from squall.state.keyed.waiting import Timed, WaitingOperator, first_event_time
from squall.state.store import codec
from squall.state.store.codec import Key
from squall.stream.python_values import decode, encode_lines


class _Failed(Exception):
    pass


class TupleOperator(WaitingOperator):
    _last_id = 0  # of a released tuple
    _failed_id = 0

    def _apply(self, inputs: Admitted) -> None:
        self._waiting: dict[Key, list[Timed]] = {}
        super()._apply(inputs)
        if self._waiting:
            self._savepoint()  # before the timers are saved, since it may take inputs back
            for key, own in self._waiting.items():
                self._store(key, own)

    def _inputs_of(self, inputs: Admitted) -> Iterable[Input]:
        every = super()._inputs_of(inputs)
        return self._those_in_time(every, inputs.feed) if self._time_at else every

    def _those_in_time(self, inputs: Iterable[Input], feed: Feed) -> Iterator[Input]:
        """It is lazy, because each tuple may change the timers that the next one waits for."""
        times, cache, fields = self._times, self._timers.cache, list(feed.fields)
        earliest: dict[Key, int] = {}  # of those that wait, whose mark is not yet set
        for each in inputs:
            tup, key, record = each
            own, time = cache[key], times[tup.id]
            first = first_event_time(own.timers)
            if key in earliest:
                first = min(first, earliest[key] - 1)
            if self._must_wait(time, first, own.last_input):
                earliest[key] = min(time, earliest.get(key, time))
                stored = [tup.component, tup.stream, tup.task, fields, encode_lines([tup.values])]
                self._waiting.setdefault(key, []).append((time, [*stored, record]))
            else:
                yield each

    def _release(self, key: Key, inputs: list[Timed]) -> Sequence[int]:
        for at, (time, stored) in enumerate(inputs):
            own = self._timers_of(key)
            first = first_event_time(own.timers)
            if self._time_at and self._must_wait(time, first, own.last_input):
                return range(at, len(inputs))
            with suppress(_Failed), self.context.own_call():
                self._apply(self._admit_again(key, time, *stored))
                if self._failed_id == self._last_id:
                    raise _Failed  # which drops its emits
        return ()

    def _admit_again(self, key: Key, time: int, *stored: Any) -> Admitted:
        """It has the fields that it came with, which an update may have changed."""
        component, stream, task, fields, line, record = stored
        self._last_id -= 1
        self._times = {self._last_id: time} if self._time_at else {}
        self._origin = self.context.current
        values = codec.fields_of(*fields).name(decode(line))
        tups = Tuples([self._last_id], component, stream, task, [values])
        seen = self.state.seen([record]) if record else set()
        return Admitted(tups, Feed(component, stream, fields, None), [key], [record], seen)

    def _encoded(self, tups: Tuples) -> EncodedBatch | None:
        return None if _is_released(tups) else super()._encoded(tups)

    def _hooks_for(self, inputs: Admitted) -> tuple[InputHook, InputHook]:
        update, report = super()._hooks_for(inputs)
        if not _is_released(inputs.tups):
            return update, report

        def as_own_call(hook: InputHook) -> InputHook:
            def call(state: State, tup: Tuple) -> object:
                self.context.current = self._origin
                return hook(state, tup)

            return call

        return as_own_call(update), as_own_call(report)

    def _fail(self, tup: Tuple, error: Exception, verdict: Verdict = Verdict.RAISED) -> None:
        if tup.id >= 0:
            return super()._fail(tup, error, verdict)
        self._failed_id, values = tup.id, tuple(self._originals.of(tup).values)
        self.context.dead_letter(values, describe(error), tup.component, tup.stream)
        return self._on_error(error, tup)


def _is_released(tups: Tuples) -> bool:
    return bool(tups.ids) and tups.ids[0] < 0
