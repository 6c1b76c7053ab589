"""Adds event time, timers and expiry to the operator of a `StatefulBolt`.

What a hook does to its key's timers is noted in a `Call`, and applied only if the hook returns.
Timers are saved at the same savepoints as the states, so both go into the same checkpoint. A timer
that fires is removed in the same checkpoint that holds its emits. After a rollback it is back, and
the restored watermark or the clock fires it again.

A bolt with no `time_field`, no expiry and no hook for timers runs as a plain `KeyedOperator`.
"""

import logging
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from squall.checkpoints.messages import Committed, Cut, Timing
from squall.checkpoints.records import EARLIEST, END_OF_TIME, MICROS
from squall.checkpoints.retries import Verdict
from squall.runtime.context import TaskContext
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.hooks.callers import check_returned, describe
from squall.sdk.options import OptionError, feeds_of
from squall.state.durable import Admitted
from squall.state.keyed.hooks import KeyedHooks, State, Timer
from squall.state.keyed.operator import InputHook, KeyedOperator
from squall.state.keyed.timers import Expiry, KeyTimers, Queue, StoredTimer, TimerRows
from squall.state.store import codec
from squall.state.store.codec import Key
from squall.state.times import UNITS, micros

_WAKE = "key timers"  # the key of the task's own timer
_LONGEST_SLEEP_SECS = 10.0  # the wall clock may jump meanwhile
_CLOCK_TURN_SECS = 0.05  # of firing, after which inputs and barriers get their turn
_MAX_SECS = 1e10
_MAX_FINAL_NAMES = 1000  # that one key may fire after its last input, once the input has ended


@dataclass(slots=True)
class Call:
    """The hook in progress."""

    time: int  # of its input or timer
    queue: Queue  # whose time that is
    is_timer: bool = False
    changes: dict[str, StoredTimer | None] = field(default_factory=dict)  # None cancels


class TimedOperator(KeyedOperator):
    def __init__(self, bolt: KeyedHooks) -> None:
        super().__init__(bolt)
        self._takes_timers = type(bolt).process_key_timer is not KeyedHooks.process_key_timer
        self._takes_expired = type(bolt).process_expired is not KeyedHooks.process_expired
        self._call: Call | None = None
        self._calls: dict[Any, Call] = {}  # of `update` since the inputs were released, by id
        self._has_warned = False
        self._times: dict[Any, int] = {}  # of the batch in progress, by id
        self._watermark = EARLIEST
        # Once the input has ended: the names that each key has fired after its last input.
        self._final_names: defaultdict[Key, set[str]] = defaultdict(set)

    def open(self, context: TaskContext) -> None:
        super().open(context)
        bolt = self.component
        self._is_timed = bool(bolt.time_field or bolt.expire_secs or self._takes_timers)
        self._queue = Queue.EVENT if bolt.time_field else Queue.CLOCK
        with self.restart_on_error():
            _check_options(bolt)
            self._time_at = {
                (feed.component, feed.stream): feed.positions([bolt.time_field], "time_field")[0]
                for feed in feeds_of(bolt.context)
                if bolt.time_field
            }

    def _load(self) -> None:
        super()._load()
        if self._is_timed:
            secs = self.component.expire_secs
            expiry = (
                Expiry(self._queue, round(secs * MICROS), self._takes_expired) if secs else None
            )
            self._timers = TimerRows(self.state, expiry)
            self._watermark = EARLIEST
            self._final_names.clear()
            self._calls.clear()
            self._sleep()

    def _now(self) -> int:
        return round(self.context.wall_clock() * MICROS)

    # Inputs

    def _admit(self, tups: Tuples) -> Admitted:
        return super()._admit(self._with_times(tups) if self._time_at else tups)

    def _with_times(self, tups: Tuples) -> Tuples:
        """Read the event times, and set aside the inputs that have none."""
        position, unit = self._time_at[tups.component, tups.stream], UNITS[self.component.time_unit]
        times, rows = dict[Any, int](), []
        for index, (tuple_id, row) in enumerate(zip(tups.ids, tups.values, strict=True)):
            try:
                times[tuple_id] = micros(row[position] if position < len(row) else None, unit)
                rows.append(row)
            except (ValueError, OverflowError) as error:
                self._fail(tups[index], error, Verdict.REFUSED)
        if len(rows) < len(tups):
            tups = Tuples(list(times), tups.component, tups.stream, tups.task, rows)
        self._times = times
        self.context.note_times(tups, list(times.values()))
        return tups

    def _hooks_for(self, inputs: Admitted) -> tuple[InputHook, InputHook]:
        update, report = super()._hooks_for(inputs)
        if not self._is_timed:
            return update, report
        self._timers.fetch(inputs.keys)
        keys, times = dict(zip(inputs.tups.ids, inputs.keys, strict=True)), self._times
        now, queue, cache = self._now(), self._queue, self._timers.cache
        calls = self._calls

        def timed_update(state: State, tup: Tuple) -> object:
            self._call = calls[tup.id] = Call(times.get(tup.id, now), queue)
            try:
                return update(state, tup)
            finally:
                self._call = None

        def timed_report(state: State, tup: Tuple) -> None:
            check_returned(report(state, tup))
            if call := calls.get(tup.id):
                self._apply_changes(cache[keys[tup.id]], call)

        return timed_update, timed_report

    def set_key_timer(
        self, secs: float | None, at: Any, name: str, by_clock: bool, holds_windows: bool
    ) -> None:
        if not self._takes_timers:
            raise TypeError("A bolt that calls `set_key_timer` must define `process_key_timer`")
        call = self._current_call(name)
        queue = Queue.CLOCK if by_clock else self._queue
        if (secs is None) == (at is None):
            raise TypeError("`set_key_timer` takes either `secs` or `at`")
        if secs is None:
            time = micros(at, UNITS[self.component.time_unit])
        elif 0 <= secs < _MAX_SECS:
            time = self._time_in(queue, call) + round(secs * MICROS)
        else:
            raise ValueError(f"A timer cannot be set for {secs} seconds from now")
        if call.is_timer and call.queue is queue and time <= call.time:
            raise ValueError("A timer can only set a later one")
        is_holding = holds_windows and call.queue is Queue.EVENT
        hold = min(call.time, time if queue is Queue.EVENT else END_OF_TIME) if is_holding else None
        call.changes[name] = StoredTimer(queue, time, hold)

    def _time_in(self, queue: Queue, call: Call) -> int:
        """From when `secs` counts."""
        if queue is call.queue:
            return call.time
        if queue is Queue.EVENT:
            raise TypeError("A timer by the clock has no event time. Give `at`, or `by_clock`.")
        return self._now()

    def cancel_key_timer(self, name: str) -> None:
        if self._takes_timers:
            self._current_call(name).changes[name] = None

    def _current_call(self, name: str) -> Call:
        if not isinstance(name, str):
            raise TypeError(f"A timer's name is text, not {name!r}")
        name.encode()  # a lone surrogate could not be stored
        if self._is_redoing:  # the first call has had its effect, so this one is ignored
            return Call(0, self._queue)
        if self._call is None:
            raise RuntimeError("Only `update` and `process_key_timer` can change a key's timers")
        return self._call

    def _apply_changes(self, own: KeyTimers, call: Call) -> None:
        if not call.is_timer and (own.last_input is None or own.last_input < call.time):
            own.last_input = call.time
        for name, timer in call.changes.items():
            if timer is None:
                own.timers.pop(name, None)
            else:
                own.timers[name] = timer
                if timer.queue is Queue.CLOCK:
                    self._wake_at(timer.time)

    def _salvage(self, key: Key) -> list[Tuple]:
        kept = super()._salvage(key)
        if self._is_timed:
            self._timers.reload(key)
            for tup in kept:
                self._apply_changes(self._timers.cache[key], self._calls[tup.id])
        return kept

    def _release_inputs(self) -> None:
        super()._release_inputs()
        self._calls.clear()

    def _savepoint(self) -> set[bytes]:
        keys = list(self._updates) if self._is_timed else []
        ids = super()._savepoint()
        for key in keys:
            self._timers.save(key)
        return ids

    def _evict(self) -> None:
        super()._evict()
        if self._is_timed:
            self._timers.trim(self.component.cached_keys)

    # Checkpoints

    def _flush(self) -> Cut:
        bolt, cut = self.component, super()._flush()
        if not bolt.time_field:
            return cut
        held = self._timers.first_due(Queue.HOLD, self._watermark, lambda _: self._evict())
        pending = self._timers.not_before(Queue.EVENT)
        earliest = min(self._watermark, held[1] if held else END_OF_TIME)
        earliest = earliest if pending is None else min(earliest, pending)
        lag, is_by_end = round(bolt.lag_secs * MICROS), bolt.time_field == "end"
        return Cut(
            timing=Timing(lag, bolt.idle_secs, is_by_end, earliest, earliest, pending is not None)
        )

    def on_commit(self, committed: Committed) -> None:
        super().on_commit(committed)
        self._fire_due()

    def on_watermark(self, time: int) -> None:
        self._watermark = time
        self._fire_due()

    def end_input(self) -> None:
        self.on_watermark(END_OF_TIME)

    def on_timer(self, key: Hashable) -> None:
        if key == _WAKE:
            self._fire_due()
        else:
            super().on_timer(key)

    # Firing

    def _wake_at(self, time: int) -> None:
        secs = max(0, time - self._now()) / MICROS
        self.context.set_timer(min(secs, _LONGEST_SLEEP_SECS), _WAKE)

    def _sleep(self) -> None:
        if (time := self._timers.not_before(Queue.CLOCK)) is not None:
            self._wake_at(time)

    def _fire_due(self) -> None:
        if not self._is_timed:
            return
        with self.restart_on_error():
            self._savepoint()
            if self._watermark == END_OF_TIME:
                while any([self._fire_final(Queue.EVENT), self._fire_final(Queue.CLOCK)]):
                    pass
            else:
                self._fire_until(Queue.EVENT, self._watermark, END_OF_TIME)
                self._fire_until(Queue.CLOCK, self._now(), self.context.clock() + _CLOCK_TURN_SECS)
                if not self._is_full:  # otherwise it goes on after the next commit
                    self._sleep()
            if self.state.changed_rows:
                self.context.request_checkpoint(is_urgent=self._is_full)

    def _fire_until(self, queue: Queue, time: int, deadline: float) -> None:
        while not self._is_full and self.context.clock() < deadline:
            if not (due := self._timers.first_due(queue, time, self._prefetch)):
                break
            self._fire(queue, *due)

    def _fire_final(self, queue: Queue) -> bool:
        """All fire before the next cut, since the next stage then ends too. True if any did."""
        has_fired = False
        while due := self._timers.first_due(queue, END_OF_TIME, self._prefetch):
            if due[2] is None and not self._expires_at_end(due[0]):
                self._timers.skip(queue)
            else:
                self._fire(queue, *due)
                has_fired = True
        return has_fired

    def _expires_at_end(self, key: Key) -> bool:
        """Whether the key's expiry has work to do once the input has ended."""
        return self._takes_expired

    def _prefetch(self, keys: list[Key]) -> None:
        self.context.flush()
        self._evict()
        self._fetch(keys)

    def _fire(self, queue: Queue, key: Key, time: int, name: str | None) -> None:
        bolt, own, call = self.component, self._timers.cache[key], Call(time, queue, is_timer=True)
        timer = Timer(codec.values_of(key), name or "", time / UNITS[bolt.time_unit])
        if name is None:
            own.last_input = None
        else:
            del own.timers[name]
        self._fetch([key])
        state, self._call = self._cache[key], None if name is None else call
        try:
            with self.context.own_call():
                if name is None:
                    check_returned(bolt.process_expired(state, timer))  # type: ignore[func-returns-value]
                    state.clear()
                    own.timers.clear()
                else:
                    check_returned(bolt.process_key_timer(state, timer))  # type: ignore[func-returns-value]
                self._put(key, state, codec.pack)
        except Exception as error:
            del self._cache[key]
            self._set_aside(timer, "timer" if name is not None else "expiry", error)
        else:
            if self._watermark == END_OF_TIME and name is not None:
                self._stop_repeats(key, own, name, call)
            self._apply_changes(own, call)
        self._call = None
        self._timers.save(key)

    def _set_aside(self, timer: Timer, stream: str, error: Exception) -> None:
        error.add_note(f"This was the {stream} of the key {list(timer.key)}.")
        values = [*timer.key, timer.name, timer.time]
        self.context.dead_letter(values, describe(error), self.component.component_name, stream)
        self._on_error(error)

    def _stop_repeats(self, key: Key, own: KeyTimers, name: str, call: Call) -> None:
        """Once the input has ended, a timer that keeps setting itself would fire for ever."""
        if call.queue is self._queue and own.last_input is not None and call.time <= own.last_input:
            return
        if not (call.changes or own.timers):
            self._final_names.pop(key, None)
            return
        (fired := self._final_names[key]).add(name)
        for each, timer in list(call.changes.items()):
            if timer and (each in fired or len(fired) >= _MAX_FINAL_NAMES):
                del call.changes[each]
                if not self._has_warned:
                    self._has_warned = True
                    text = f"The input has ended, so the timer {each!r} does not repeat."
                    self.context.log(logging.INFO, text)


def _check_options(bolt: KeyedHooks) -> None:
    if bolt.time_unit not in UNITS:
        raise OptionError(f"time_unit is s or ms, not {bolt.time_unit!r}")
    if not 0 <= bolt.lag_secs < _MAX_SECS:
        raise OptionError(f"lag_secs must be 0 or more, not {bolt.lag_secs}")
    for name, secs in ("idle_secs", bolt.idle_secs), ("expire_secs", bolt.expire_secs):
        if secs is not None and not 0 < secs < _MAX_SECS:
            raise OptionError(f"{name} must be above 0, or None, not {secs}")
