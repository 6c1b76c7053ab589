"""A flow's windows. They are those of a windowed bolt, and hold a flow's values in place of tuples.

A window keeps an accumulator for each pane if its aggregate can be merged, or if it is tumbling and
so has one pane. Otherwise it keeps its values, and the aggregate gets them by time when it closes.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from squall.checkpoints.messages import Cut
from squall.checkpoints.records import EARLIEST, END_OF_TIME
from squall.flow.plan.aggregates import Aggregate
from squall.flow.plan.steps import Windows
from squall.flow.plan.values import WindowResult
from squall.flow.tasks.batch import Batch
from squall.flow.tasks.bundles import Bundle, pack_all, unpack_all
from squall.flow.tasks.failures import LateRecordError
from squall.flow.tasks.keys import Memo, identities, key_from, stored_key
from squall.flow.tasks.stage import DurableStage, FlowTask
from squall.runtime.context import TaskContext
from squall.runtime.operator import Processor
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.component import any_parameter_names
from squall.sdk.options import Feed
from squall.state.durable import Admitted
from squall.state.store import codec
from squall.state.times import seconds
from squall.state.windows import reasons
from squall.state.windows.bolt import WindowedBolt
from squall.state.windows.operator import Pending, WindowOperator, bounds_of
from squall.state.windows.rows import Chunk, WindowRows
from squall.state.windows.spans import Span

_RESULTS_IN_A_BATCH = 2000


class WindowTask(FlowTask, WindowedBolt):
    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(storm_conf, context)
        step = self.head
        assert isinstance(step, Windows)
        self.window = step.shape
        if time := step.input_time:
            self.time_field, self.lag_secs, self.idle_secs = "data", time.lag_secs, time.idle_secs

    def create_operator(self) -> Processor:
        return _Operator(self)


class _Operator(DurableStage, WindowOperator):
    _aggregate: Aggregate

    def open(self, context: TaskContext) -> None:
        super().open(context)
        step = self.task.head
        assert isinstance(step, Windows)
        self._aggregate, self._folds = step.aggregate, step.keeps_accumulators
        self._stored_keys, self._keys = Memo(stored_key), Memo(key_from)
        self._pack = codec.packer()
        # Accumulators wait apart from values, which the feed of each `Pending` tells apart.
        self._folded_feeds = {name: Feed(*feed) for name, feed in self._feeds.items()}
        self._results: list[Any] = []
        self._result_times: list[int] = []

    def _on_loaded(self, rows: WindowRows) -> None:
        """An update that changes what windows keep is refused, so they all keep the same."""
        rows.may_have_chunks = not self._folds

    # Input

    def _take(self, bundle: Bundle, tup: Tuple) -> None:
        if self._events:
            times = bundle.progress
            for time in self._events.credible(times, tup.component, lambda at: seconds(times[at])):
                self.note_time(tup, time)
        if bundle.keys:
            self._bundle, size = bundle, len(bundle.keys)
            values = bundle.values or [None] * size
            feeds = self._folded_feeds if bundle.is_folded else self._feeds
            keys = list(map(self._stored_keys.__getitem__, identities(bundle.keys)))
            tups = Tuples(range(size), tup.component, tup.stream, tup.task, values)
            self._apply(
                Admitted(tups, feeds[tup.component, tup.stream], keys, [None] * size, set())
            )

    def _times(self, tups: Tuples, feed: Feed) -> Sequence[int | None]:
        if not self._events:
            return super()._times(tups, feed)
        # Before an update gave the stream event time, it may have left dead letters without any.
        return self._bundle.times or [max(0, self._events.final)] * len(tups)

    def _on_late(self, tup: Tuple, end: int, final: int) -> None:
        error = LateRecordError(reasons.late(end, final, self._events.lag if self._events else 0))
        one = self._bundle.part(tup.id, tup.id + 1)
        self.task.failures.of_input(error, one, tup.component, tup.stream)

    # Storing

    def _chunk_of(self, inputs: Pending) -> Chunk:
        return Chunk((), inputs.times, pack_all(inputs.rows))

    def _fold_pending(self, packed: bytes | None, inputs: list[Pending]) -> bytes | None:
        for each in inputs:
            packed = self._fold_rows(packed, each, 0, len(each.rows))
        return packed

    def _fold_rows(
        self, packed: bytes | None, inputs: Pending, start: int, stop: int
    ) -> bytes | None:
        """If that raises, each half is tried again from the packed accumulator."""
        feed, rows, aggregate = inputs.feed, inputs.rows[start:stop], self._aggregate
        is_folded = feed is self._folded_feeds[feed.component, feed.stream]
        try:
            if packed is not None and aggregate.add and not is_folded:
                return self._pack(aggregate.add(codec.unpack(packed), rows))
            parts = rows if is_folded else [aggregate.of(rows)]
            return self._pack(
                self._merge(parts if packed is None else [codec.unpack(packed), *parts])
            )
        except Exception as error:
            if len(rows) == 1:
                key, times = self._keys[inputs.span.key], inputs.times[start:stop]
                one = Bundle([key], rows, times, is_folded=is_folded)
                self.task.failures.of_input(error, one, feed.component, feed.stream)
                return packed
        middle = (start + stop) // 2
        return self._fold_rows(self._fold_rows(packed, inputs, start, middle), inputs, middle, stop)

    def _merge(self, parts: Sequence[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        if self._aggregate.merge is None:
            raise TypeError("The window was begun with a `merge` function, and now has none")
        return self._aggregate.merge(parts)

    def _flush(self) -> Cut:
        """A result's time is the last moment of its window, which is what later steps wait for."""
        cut = super()._flush()
        if not (timing := cut.timing):
            return cut
        end = timing.earliest_end
        earliest = end if end in (EARLIEST, END_OF_TIME) else end - 1
        feeders = self.task.graph.time_feeders(self.task.head)
        return replace(cut, timing=replace(timing, earliest_start=earliest, feeders=feeders))

    # Output

    def _emit(self, rows: WindowRows, due: Iterable[Span]) -> None:
        super()._emit(rows, due)
        self._pass_on_results()

    def _pass_on_results(self) -> None:
        if self._results:
            batch = Batch(self._results, self._result_times if self._events else None)
            self._results, self._result_times = [], []
            with self.context.own_call():
                self.task.run_steps(batch)

    def _emit_window(self, rows: WindowRows, span: Span) -> None:
        key, (start, end) = self._keys[span.key], bounds_of(span, rows.spans.shape)
        panes = [(span.key, each) for each in rows.panes_in(span.key, span.start, span.end)]
        stored, chunks = rows.accumulators(panes), rows.chunks(span)
        try:
            parts = [codec.unpack(each) for each in stored if each is not None]
            parts += self._fold_chunks(key, chunks) if chunks else ()
            if not parts:  # all of its records have been set aside
                return
            value = self._aggregate.result(self._merge(parts))
        except Exception as error:
            what = f"the window of the key {key!r:.100} from {start} to {end}"
            parts = [codec.unpack(each) for each in stored if each is not None]
            return self.task.failures.of_state(error, what, [key, start, end, parts])
        self._results.append(WindowResult(key, start, end, value))
        self._result_times.append(span.end - 1)
        if len(self._results) >= _RESULTS_IN_A_BATCH:
            self._pass_on_results()
        return None

    def _fold_chunks(self, key: Any, chunks: list[Chunk]) -> list[Any]:
        """The accumulator of a window that has kept its values. It has none if all of them fail."""
        with suppress(Exception):
            return [self._aggregate.of(list(map(itemgetter(1), _by_time(chunks))))]
        times, values = map(list, zip(*_by_time(chunks), strict=True))
        span = Span(stored_key(key), 0, 0)
        inputs = Pending(next(iter(self._feeds.values())), span, times, values)
        packed = self._fold_rows(None, inputs, 0, len(values))
        return [] if packed is None else [codec.unpack(packed)]


def _by_time(chunks: list[Chunk]) -> list[tuple[int, Any]]:
    timed = [e for chunk in chunks for e in zip(chunk.times, unpack_all(chunk.lines), strict=True)]
    timed.sort(key=itemgetter(0))
    return timed
