"""The last step of a stage: it sends records to another stage, a sink or a bolt.

Records for a keyed step are split by the task that owns their key, and each task gets one bundle.
The bundle's tuple has the key of its first record, so an ordinary fields grouping routes it. A dead
letter holds one record, so it finds its task even after the number of tasks has changed.

Values for a window are folded here if the aggregate can be merged. The accumulators wait until the
next cut, which costs no time, because windows close only after a commit.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from math import gcd
from operator import is_
from typing import Any, NamedTuple

from squall.checkpoints.records import EARLIEST
from squall.flow.calls import Errors, apply, evaluate, without
from squall.flow.plan import steps
from squall.flow.plan.aggregates import as_number
from squall.flow.plan.graph import Edge, Graph
from squall.flow.tasks.batch import Batch, plain_records
from squall.flow.tasks.bundles import UNPACKABLE, Bundle
from squall.flow.tasks.copies import can_change
from squall.flow.tasks.failures import Failures
from squall.flow.tasks.keys import Memo, as_json, as_text, hash_of, identities, key_of
from squall.runtime.context import Anchors, TaskContext
from squall.sdk.options import tasks_of

_MOST_BUNDLE_BYTES = 1 << 20
_MOST_HELD_RECORDS, _MOST_HELD_NUMBERS = 50_000, 400_000
_ROWS_IN_ONE_EMIT = 2000


class Surroundings(NamedTuple):
    """What the steps of one task share."""

    graph: Graph
    context: TaskContext
    observe: Callable[[Exception], None]
    anchors: Anchors
    is_asked_to_save: bool  # so it may hold records until the next cut

    def failures(self, step: steps.Step, where: str = "") -> Failures:
        name, identity = self.graph.names[step], self.graph.identity_of(step)
        return Failures(self.context, name, identity, where or step.where, self.observe)


class Sender:
    needs_own_records = False  # it holds them, or has a function that can change them

    def __init__(self, edge: Edge, around: Surroundings) -> None:
        self._around, self._context = around, around.context
        self._stream = around.graph.stream_to(edge)
        self._failures = around.failures(edge.step)

    def __call__(self, batch: Batch) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """Send what it holds."""

    def clear(self) -> None:
        """Forget what it holds."""

    def _refuse(self, errors: Errors, batch: Batch, failures: Failures | None = None) -> Batch:
        (failures or self._failures).of_records(errors, batch.records, batch.times, self._stream)
        return batch.without(errors)


class RowSender(Sender):
    """Emits an ordinary tuple for each record."""

    def __init__(
        self, edge: Edge, around: Surroundings, fields: Sequence[steps.Function | None]
    ) -> None:
        """Each function gives one field. None stands for the whole record."""
        super().__init__(edge, around)
        self._fields = fields
        self.needs_own_records = isinstance(edge.step, steps.Write) and any(map(can_change, fields))

    def __call__(self, batch: Batch) -> None:
        columns: list[list[Any]] = []
        for function in self._fields:
            column, errors, _ = evaluate(function, batch.records)
            columns.append(plain_records(column))
            if errors:
                batch = self._refuse(errors, batch)
                columns = [without(errors, each) for each in columns]
        rows = list(zip(*columns, strict=True))
        for start in range(0, len(rows), _ROWS_IN_ONE_EMIT):
            stop = start + _ROWS_IN_ONE_EMIT
            if errors := self._emit(rows[start:stop]):
                self._refuse(errors, batch.part(start, stop))

    def _emit(self, rows: Sequence[Sequence[Any]]) -> Errors:
        context, stream, anchors = self._context, self._stream, self._around.anchors
        try:
            if context.try_emit_all(rows, stream, anchors):
                return {}
        except UNPACKABLE:
            pass
        return apply(lambda row: context.emit(row, stream, anchors), rows)[1]


def member(name: str) -> steps.Function:
    return lambda record: record[name] if isinstance(record, dict) else getattr(record, name)


class BundleSender(Sender):
    """Deals bundles to the tasks of the next stage in turn."""

    def __init__(self, edge: Edge, around: Surroundings) -> None:
        super().__init__(edge, around)
        self._sends_times = self._sends_progress = around.graph.sends_times(edge)
        self._target = around.graph.component_of(edge.step)
        self._known_tasks: object = None  # the handshake's map, which a change of count replaces
        self._tasks = 0
        limit = self._context.conf.get("topology.max.tuple.bytes") or 2 * _MOST_BUNDLE_BYTES
        self._progress: Sequence[int] = ()  # which goes with the next bundle
        self._most_bytes = min(_MOST_BUNDLE_BYTES, int(limit) // 2)

    def __call__(self, batch: Batch) -> None:
        handshake = self._context.handshake
        if handshake["task->component"] is not self._known_tasks:
            self._known_tasks = handshake["task->component"]
            self._split_among(len(tasks_of(handshake, self._target)))
        self._progress = batch.progress if self._sends_progress else ()
        if len(batch):
            self._take(batch)
        if self._progress:
            self._send(Bundle(), None)

    def _split_among(self, tasks: int) -> None:
        self._tasks = tasks

    def _take(self, batch: Batch) -> None:
        share = -(-len(batch) // self._tasks)
        for start in range(0, len(batch), share):
            part = batch.part(start, start + share)
            self._send(Bundle(None, part.records, part.times if self._sends_times else None), part)

    def _send(self, bundle: Bundle, origin: Callable[[], Batch] | Batch | None) -> None:
        """`origin` has the record of each value, for dead letters. An accumulator has none."""
        try:
            data = bundle._replace(progress=self._progress, tasks=self._tasks).encode()
            if len(data) <= self._most_bytes or bundle.size == 1:
                return self._emit(as_json(bundle.keys[0]) if bundle.keys else "", data, bundle.size)
        except UNPACKABLE as error:
            if bundle.size == 1:
                return self._refuse_one(error, bundle, origin() if callable(origin) else origin)
        batch, middle = origin() if callable(origin) else origin, bundle.size // 2
        for start, stop in (0, middle), (middle, bundle.size):
            self._send(bundle.part(start, stop), batch and batch.part(start, stop))
        return None

    def _refuse_one(self, error: Exception, bundle: Bundle, origin: Batch | None) -> None:
        if origin:
            self._refuse({0: error}, origin)
        else:
            self._failures.of_state(error, f"the key {bundle.keys!r:.100}", bundle.values)

    def _emit(self, key: Any, data: str, records: int) -> None:
        self._context.emit(("", key, data), self._stream, self._around.anchors)
        self._progress = ()
        for metric in "emitted", "transferred":  # count records, and not bundles
            self._context.add_count((metric, "", self._stream), records - 1)


class KeyedSender(BundleSender):
    def __init__(self, edge: Edge, around: Surroundings) -> None:
        super().__init__(edge, around)
        step = edge.step
        assert isinstance(step, steps.Keyed)
        self._key, self._value = step.keys[edge.side].function, step.function
        self.needs_own_records = can_change(self._key) or can_change(self._value)
        self._key_failures = around.failures(step, step.keys[edge.side].where)
        self._identities: Callable[[list[Any]], list[Any]] = lambda keys: keys
        self._is_served = isinstance(step, steps.Serve)
        self._sends_progress &= not (isinstance(step, steps.Lookup) and edge.side)
        self._takes_values, self._takes_numbers = True, False
        if isinstance(step, steps.Running):
            self._takes_values = step.aggregate.add is not None
        if isinstance(step, steps.Windows):
            self._takes_values = step.aggregate.takes_values
        if isinstance(step, steps.Running | steps.Windows):
            self._takes_numbers = step.aggregate.takes_numbers

    def _split_among(self, tasks: int) -> None:
        super()._split_among(tasks)
        self._task_of = Memo(lambda key: hash_of(key) % tasks).__getitem__

    def _take(self, batch: Batch) -> None:
        keys, errors, kinds = evaluate(self._key, batch.records)
        if self._is_served:
            keys, more = apply(as_text, keys)
            errors = more | errors
        if not kinds <= {str, int}:  # which are always fit to be keys
            self._identities = identities
            errors = apply(self._task_of, identities(keys))[1] | errors
        if errors:
            batch, keys = self._refuse(errors, batch, self._key_failures), without(errors, keys)
        values, errors = batch.records, Errors()
        if self._value or self._takes_numbers:
            values, errors, kinds = evaluate(self._value, values)
        if self._takes_numbers and not kinds <= {int, float}:
            values, more = apply(as_number, values)
            errors = more | errors
        if errors:
            batch = self._refuse(errors, batch)
            keys, values = without(errors, keys), without(errors, values)
        if self._takes_values and all(map(is_, keys, values)):
            keys = values
        times = batch.times if self._sends_times else None
        self._pass_on(Bundle(keys, values if self._takes_values else None, times), batch)

    def _pass_on(self, bundle: Bundle, origin: Batch | None) -> None:
        """Send each task its share."""
        if not bundle.keys:
            return None
        if self._tasks == 1:
            return self._send(bundle, origin)
        owners = list(map(self._task_of, self._identities(bundle.keys)))
        for flags in _flags_of_each(owners, self._tasks):
            self._send(bundle.select(flags), origin and partial(origin.select, flags))
        return None


def _flags_of_each(owners: list[int], tasks: int) -> Iterable[Sequence[int]]:
    """For each task that owns some of the records, a flag for each record that says if it does."""
    if tasks > 256:
        return (list(map(task.__eq__, owners)) for task in set(owners))
    numbers = bytes(owners)
    present = (task for task in range(tasks) if task in numbers)
    return (numbers.translate((bytes(task) + b"\1").ljust(256, b"\0")) for task in present)


class WindowSender(KeyedSender):
    """For windows on event time."""

    def __init__(self, edge: Edge, around: Surroundings) -> None:
        super().__init__(edge, around)
        step = edge.step
        assert isinstance(step, steps.Windows)
        self._of, shape = step.aggregate.of, step.shape
        self._folds = bool(step.aggregate.merge and shape.slide and around.is_asked_to_save)
        holds_records = self._folds and self._takes_values and not self._takes_numbers
        self._most_held = _MOST_HELD_RECORDS if holds_records else _MOST_HELD_NUMBERS
        self.needs_own_records |= holds_records
        self._pane = gcd(shape.size, shape.slide)  # times that agree in this unit share all windows
        self.clear()

    def clear(self) -> None:
        self._held: defaultdict[int, defaultdict[Any, list[Any]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._held_values = 0

    def _pass_on(self, bundle: Bundle, origin: Batch | None) -> None:
        """A record before the watermark may be late. It goes whole, in case it is set aside."""
        times, watermark = bundle.times, self._context.watermarks.get(self._target, EARLIEST)
        if not (times and origin):
            return super()._pass_on(bundle, origin)
        earliest = min(times)
        if earliest < watermark and bundle.values is not origin.records:
            bundle = bundle._replace(records=origin.records)
        if earliest < watermark or not self._folds:
            self.flush()  # which keeps each key's values in order
            return super()._pass_on(bundle, origin)
        return self._hold(self._identities(bundle.keys or []), bundle.values, times, earliest)

    def _hold(
        self, keys: list[Any], values: list[Any] | None, times: list[int], earliest: int
    ) -> None:
        held, size = self._held, self._pane
        if earliest // size == max(times) // size:
            lists = map(held[earliest // size].__getitem__, keys)
            deque(map(list.append, lists, values or repeat(None)), 0)
        else:
            for time, key, value in zip(times, keys, values or repeat(None), strict=False):
                held[time // size][key].append(value)
        self._held_values += len(keys)
        self._context.request_checkpoint()
        if self._held_values >= self._most_held:
            self.flush()

    def flush(self) -> None:
        held = self._held
        self.clear()
        for pane, groups in sorted(held.items()):
            keys, lists = list(map(key_of, groups)), list(groups.values())
            time = pane * self._pane
            folded, errors = apply(self._of, lists)
            for at in errors:  # the window's task finds out which of these values is to blame
                self._send_at(time, [keys[at]] * len(lists[at]), lists[at], is_folded=False)
            self._send_at(time, without(errors, keys), without(errors, folded), is_folded=True)

    def _send_at(self, time: int, keys: list[Any], values: list[Any], is_folded: bool) -> None:
        bundle = Bundle(keys, values, [time] * len(keys), is_folded=is_folded)
        super()._pass_on(bundle, None)


def sender_for(edge: Edge, around: Surroundings) -> Sender:
    step = edge.step
    if isinstance(step, steps.Write):
        fields = list(around.graph.sink_of(step).writer().fields.values())
        task = around.context.task_id
        return RowSender(edge, around, [*fields, lambda _: task] if step.tasks else fields)
    if isinstance(step, steps.Foreign):
        return RowSender(edge, around, list(map(member, step.fields)) if step.fields else [None])
    if isinstance(step, steps.Windows) and step.input_time:
        return WindowSender(edge, around)
    return (KeyedSender if isinstance(step, steps.Keyed) else BundleSender)(edge, around)
