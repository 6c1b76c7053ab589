"""Runs `process`, `join`, `lookup` and `distinct` on the state and timers of a stateful bolt.

One key's records of a bundle are given to that operator as one input, with a negative id that no
real input has. So caching, undoing a failed input, timers and expiry are all the bolt's. If such an
input fails, its records are given again one at a time. Results are collected here, and go on to the
fused steps as a batch.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from squall.checkpoints.messages import Cut
from squall.checkpoints.records import EARLIEST, END_OF_TIME
from squall.flow.plan import steps
from squall.flow.tasks.batch import Batch
from squall.flow.tasks.bundles import Bundle
from squall.flow.tasks.copies import copies
from squall.flow.tasks.keys import Memo, identities, key_from, key_of, stored_key
from squall.flow.tasks.logic import Logic, logic_for
from squall.flow.tasks.stage import DurableStage, FlowTask
from squall.runtime.context import EncodedBatch, TaskContext
from squall.runtime.operator import Processor
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.component import any_parameter_names
from squall.sdk.options import Feed
from squall.state.durable import Admitted
from squall.state.keyed.bolt import StatefulBolt
from squall.state.keyed.hooks import State, Timer
from squall.state.keyed.operator import Originals
from squall.state.keyed.timed import Call, TimedOperator
from squall.state.keyed.timers import Queue, StoredTimer
from squall.state.store.codec import Key
from squall.state.times import seconds

_RESULTS_IN_A_BATCH = 2000
_NO_FEED = Feed("", "", (), ())


class _Arrival:
    """One bundle, and what its records have in common."""

    def __init__(self, data: str, side: int, times: list[int]) -> None:
        self._data, self.side, self.times = data, side, times
        self.waiting: set[int] = set()  # the positions of the records that the step has not taken

    @cached_property
    def _unchanged(self) -> Bundle:
        return Bundle.decode(self._data)

    def original(self, at: int) -> Bundle:
        """That record as it arrived. A function may since have changed it."""
        one = self._unchanged.part(at, at + 1)
        return one._replace(values=copies(one.values or []))


class Group(NamedTuple):
    """The values of one input: some records of one key."""

    key: Any  # as its identity
    positions: list[int]  # in their bundle
    records: Sequence[Any] | dict[int, Any]  # by position
    arrival: _Arrival

    def afresh(self, positions: list[int]) -> "Group":
        records = {at: (self.arrival.original(at).values or [None])[0] for at in positions}
        return Group(self.key, positions, records, self.arrival)


class _Originals(Originals):
    def keep(self, tups: Tuples, encoded: EncodedBatch | None) -> None:
        """Each input holds on to its own bundle."""

    def of(self, tup: Tuple) -> Tuple:
        return tup._replace(values=tup.values.afresh(tup.values.positions))


class KeyedTask(FlowTask, StatefulBolt):
    logic: Logic

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(storm_conf, context)
        step = self.head
        assert isinstance(step, steps.Keyed)
        self.logic = logic_for(step)
        self.expire_secs = step.expire_secs if isinstance(step, steps.Process) else None
        if (time := step.input_time) and (self.logic.has_timers or self.expire_secs):
            self.time_field, self.lag_secs, self.idle_secs = "data", time.lag_secs, time.idle_secs

    def update(self, state: State, tup: Tuple) -> None:
        self._operator.call_for_records(state, tup)

    def process_key_timer(self, state: State, timer: Timer) -> None:
        self._operator.call_for_timer(state, timer.name)

    def create_operator(self) -> Processor:
        self._operator = KeyedStage(self)
        return self._operator


class _KeyInProgress:
    """What the logic sees of its key. It is also the `KeyContext` of `process`."""

    __slots__ = "_operator", "key", "micros", "results", "state"

    def __init__(self, operator: "KeyedStage", key: Any, state: State, micros: int) -> None:
        self._operator, self.key, self.state, self.micros = operator, key, state, micros
        self.results: list[tuple[Any, int]] = []  # each with its event time

    @property
    def time(self) -> float:
        return seconds(self.micros)

    def set_timer(
        self,
        secs: float | None = None,
        *,
        at: float | datetime | str | None = None,
        name: str = "",
        by_clock: bool = False,
    ) -> None:
        if not self._operator.logic.has_timers:
            raise TypeError("To set timers, give `process` a function as `on_timer`")
        self._operator.set_key_timer(secs, at, name, by_clock, holds_windows=by_clock)

    def cancel_timer(self, name: str = "") -> None:
        self._operator.cancel_key_timer(name)

    @property
    def reached(self) -> int:
        """The time up to which timers are due."""
        return self._operator.reached

    @property
    def has_tables(self) -> bool:
        return self._operator.has_tables

    def wake_at(self, micros: int) -> None:
        self._operator.change_timer(micros)

    def wait_for_tables(self, micros: int) -> None:
        """Fire once the tables are read. Until then, later windows wait at that event time."""
        self._operator.change_timer(0, Queue.CLOCK, micros)


class KeyedStage(DurableStage, TimedOperator):
    def open(self, context: TaskContext) -> None:
        super().open(context)
        task, self._originals = self.task, _Originals()
        self.logic: Logic = self.component.logic
        self._is_timed = self.logic.has_timers or bool(self.component.expire_secs)
        self._takes_timers = self.logic.has_timers
        self._stored_keys, self._last_id = Memo(stored_key), 0
        self._tables = task.graph.table_sources(task.head)

    def _load(self) -> None:
        self.has_tables = not self._tables  # it has had all that they held at its start
        self._results: list[tuple[Any, int]] = []
        super()._load()

    @property
    def reached(self) -> int:
        is_by_clock = self._queue is Queue.CLOCK and self._watermark != END_OF_TIME
        return self._now() if is_by_clock else self._watermark

    def change_timer(self, time: int, queue: Queue | None = None, hold: int | None = None) -> None:
        hold = hold if self._queue is Queue.EVENT else None
        timer = StoredTimer(self._queue if queue is None else queue, time, hold)
        self._current_call("").changes[""] = timer

    # Records

    def _take(self, bundle: Bundle, tup: Tuple) -> None:
        for time in bundle.progress if self.component.time_field else ():
            self.note_time(tup, time)
        if bundle.keys and bundle.values:
            self._take_records(bundle, tup)
            self.context.current = (tup,)
        self._pass_on_results(bundle.progress)

    def _take_records(self, bundle: Bundle, tup: Tuple) -> list[int]:
        """Returns the positions of those that `_to_take` has held back."""
        assert bundle.keys and bundle.values
        times = bundle.times or [self._now()] * len(bundle.keys)
        arrival = _Arrival(tup.values[2], self.side_of(tup), times)
        positions = defaultdict[Any, list[int]](list)
        for at, key in enumerate(identities(bundle.keys)):
            positions[key].append(at)
        self._inputs += len(times) - len(positions)
        self._to_give = [Group(*each, bundle.values, arrival) for each in positions.items()]
        while self._to_give:
            self._give(tup)
        return sorted(arrival.waiting)

    def _to_take(self, group: Group) -> Iterable[int]:
        """The positions of the records that the step is to get now."""
        return group.positions

    def _give(self, tup: Tuple) -> None:
        groups, self._to_give = self._to_give, []
        ids = range(self._last_id - len(groups), self._last_id)
        self._last_id = ids.start
        keys = [self._stored_keys[each.key] for each in groups]
        tups = Tuples(ids, tup.component, tup.stream, tup.task, groups)
        self._apply(Admitted(tups, _NO_FEED, keys, [None] * len(ids), set()))

    def call_for_records(self, state: State, tup: Tuple) -> None:
        key, _, records, arrival = group = tup.values
        own, times, side = _KeyInProgress(self, key_of(key), state, 0), arrival.times, arrival.side
        take = self.logic.redo if self._is_redoing else self.logic.on_record
        call, latest = self._call or Call(0, self._queue), EARLIEST
        for at in self._to_take(group):
            own.micros = call.time = time = times[at]
            take(own, records[at], side)
            if time > latest:
                latest = time
        if not self._is_redoing:
            call.time = latest  # the key expires from then
            self._results += own.results

    def _pass_on_results(self, progress: Any = ()) -> None:
        results, self._results = self._results, []
        records, times = map(list, zip(*results, strict=True)) if results else ([], [])
        self.task.run_steps(Batch(records, times if self.task.head.event_time else None, progress))

    def _fail(self, tup: Tuple, error: Exception, verdict: Any = None) -> None:
        if len((group := tup.values).positions) > 1:
            self._to_give += [group.afresh([at]) for at in group.positions]
        else:
            self._set_aside_acked(tup, error)

    def _set_aside_acked(self, tup: Tuple, error: Exception) -> None:
        arrival = tup.values.arrival
        for at in tup.values.positions:
            if at not in arrival.waiting:
                self.task.failures.of_input(error, arrival.original(at), tup.component, tup.stream)

    # Timers

    def _flush(self) -> Cut:
        if not (timing := (cut := super()._flush()).timing):
            return cut
        feeders = self.task.graph.time_feeders(self.task.head)
        return replace(cut, timing=replace(timing, feeders=feeders))

    def _fire_due(self) -> None:
        has_ended = self._watermark == END_OF_TIME
        self.has_tables |= has_ended or all(each in self.context.caught_up for each in self._tables)
        if self.has_tables:
            super()._fire_due()
            with self.restart_on_error(), self.context.own_call():
                self._pass_on_results()

    def _fire(self, queue: Queue, key: Key, time: int, name: str | None) -> None:
        timers = self._timers.cache[key]
        event_time = time
        if queue is not self._queue and name is not None:  # a timer by the clock has none itself
            known = timers.timers[name].hold, self._watermark, timers.last_input
            event_time = next((e for e in known if e is not None and EARLIEST < e < END_OF_TIME), 0)
        self._firing = key_from(key), event_time, len(self._results)
        super()._fire(queue, key, time, name)
        self._pass_on_many_results()

    def _pass_on_many_results(self) -> None:
        if len(self._results) >= _RESULTS_IN_A_BATCH:
            with self.context.own_call():
                self._pass_on_results()

    def call_for_timer(self, state: State, name: str) -> None:
        own = _KeyInProgress(self, self._firing[0], state, self._firing[1])
        self.logic.on_timer(own, name)
        self._results += own.results

    def _set_aside(self, timer: Timer, stream: str, error: Exception) -> None:
        key, _, earlier_results = self._firing
        del self._results[earlier_results:]
        what = f"the timer {timer.name!r} of the key {key!r:.100}"
        self.task.failures.of_state(error, what, [key, timer.name, timer.time])
