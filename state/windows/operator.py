"""Runs a windowed bolt: stores its inputs, and emits each window when it is due.

`Spans` knows which windows there are, and `WindowRows` how they are stored. Inputs wait in memory,
grouped by key and pane, until a cut or until their window is due. They are then stored as a chunk,
or folded into an accumulator.

Emitting a window and forgetting it go into the same checkpoint, so its results count once. All
windows that are due are emitted in one go, because the next cut tells later stages that they are.
"""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any

from msgspec import Struct

from squall.checkpoints.messages import Committed, Cut
from squall.checkpoints.records import EARLIEST, END_OF_TIME, MICROS
from squall.checkpoints.retries import Verdict
from squall.runtime.context import TaskContext
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.hooks.callers import describe
from squall.sdk.options import Feed, feeds_of
from squall.state.durable import Admitted, DurableOperator
from squall.state.store import codec
from squall.state.store.codec import Key
from squall.state.times import seconds
from squall.state.windows import folding, reasons
from squall.state.windows.checks import check_folding, check_timing, defines
from squall.state.windows.rows import UNSEEN, Chunk, WindowRows, load
from squall.state.windows.shapes import Shape
from squall.state.windows.spans import Span, Spans
from squall.state.windows.timelines import ArrivalTime, EventTime
from squall.state.windows.window import LATE_STREAM, Window, WindowHooks
from squall.stream.python_values import encode_lines

_PULSE = "arrival time"  # the key of a timer
_PULSE_SECS = 1.0
_MOST_PENDING = 100_000  # inputs
_MOST_CHANGED_WINDOWS = 50_000  # between two checkpoints
_GROUP_WINDOWS, _GROUP_BYTES = 256, 4 << 20
_NO_EMITS = "Emit in `process_window`: `initial` and `fold` may be called again for the same input"


class Pending(Struct, gc=False):
    """Inputs of one key and stream that are all in the same windows."""

    feed: Feed
    span: Span  # one of those windows
    times: list[int] = []
    rows: list[Any] = []


class WindowOperator(DurableOperator[WindowHooks]):
    def open(self, context: TaskContext) -> None:
        super().open(context)
        bolt = self.component
        with self.restart_on_error():
            self._feeds = {(f.component, f.stream): f for f in feeds_of(bolt.context)}
            check_timing(bolt, getattr(bolt, "window", None), list(self._feeds.values()))
            self._folds = defines(bolt, "fold")
            if self._folds:
                check_folding(bolt, bolt.window)
        self._passes_late = bool(bolt.context["stream->target->grouping"].get(LATE_STREAM))

    def _load(self) -> None:
        bolt, context, share = self.component, self.context, self.state.share
        self._spans = Spans(bolt.window, may_revise=bool(bolt.time_field and bolt.grace_secs))
        groups, self._unseen = load(self.state, self._spans)
        for each in groups:
            self._on_loaded(each)
        self._rows = rows = groups[0]
        self._pending: dict[Key, dict[tuple[Hashable, int], Pending]] = {}
        self._pending_inputs = 0
        self._counted: set[Key] = set()  # the keys whose counts have changed since the last cut
        self._has_ended, self._late_reason = False, ""
        self._events = EventTime(bolt, context, rows, share) if bolt.time_field else None
        is_on_arrival = not (bolt.time_field or bolt.window.counted)
        self._arrival = ArrivalTime(context, rows, share) if is_on_arrival else None
        for earlier in groups[1:]:  # an update has changed the shape
            self._emit_open(earlier)
            earlier.put_spans()
        if self._events:
            self._emit(rows, self._events.take_overdue())
        self._emit_due()

    def _on_loaded(self, rows: WindowRows) -> None:
        if rows.panes:
            check_folding(self.component, rows.spans.shape)

    # Input

    def _apply(self, inputs: Admitted) -> None:
        tups, feed, keys, ids, seen = inputs
        spans, pending, source = self._spans, self._pending, id(feed)
        shape, counts, applied = spans.shape, spans.counts, set()
        add = spans.add if shape.slide else spans.add_to_session
        final_for = self._events.final_for if self._events else self._final_without_events
        times, seen = self._times(tups, feed), seen - self._unseen
        before = {key: counts.setdefault(key, 0) for key in keys} if shape.counted else {}
        for index, (row, key, record, at) in enumerate(
            zip(tups.values, keys, ids, times, strict=True)
        ):
            if at is None or (record is not None and (record in seen or record in applied)):
                continue
            if shape.counted:
                at = counts[key]
            pane = shape.pane(at) if shape.slide else add(key, at, final_for(key))
            own = pending.get(key)
            if own is None or (waiting := own.get((pane, source))) is None:
                joined = add(key, at, final_for(key)) if shape.slide else pane
                if isinstance(joined, int):
                    self._on_late(tups[index], joined, final_for(key))
                    continue
                waiting = pending.setdefault(key, {})[pane, source] = Pending(feed, joined)
            waiting.times.append(at)
            waiting.rows.append(row)
            if shape.counted:
                counts[key] = at + 1
            if record is not None:
                applied.add(record)
        self._note_seen(applied)
        self._set_pulse()
        self._pending_inputs += len(keys)
        if self._pending_inputs >= _MOST_PENDING:
            self._store_all()
        if filled := [key for key, count in before.items() if counts[key] > count]:
            for key in filled:
                spans.fill(key, before[key])
            self._counted.update(filled)
            self._emit_due()

    @property
    def _is_full(self) -> bool:
        """Only a commit closes windows, so in a backlog they pile up until one is asked for."""
        return super()._is_full or len(self._spans.changed) >= _MOST_CHANGED_WINDOWS

    def _times(self, tups: Tuples, feed: Feed) -> Sequence[int | None]:
        if self._events:
            return self._events.times(
                tups, feed.fields, partial(self._fail, verdict=Verdict.REFUSED)
            )
        if self._arrival:
            self._emit_due()
        return [self._arrival.now if self._arrival else 0] * len(tups)

    def _final_without_events(self, key: Key) -> int:
        return END_OF_TIME if self._has_ended else EARLIEST

    def _note_seen(self, ids: set[bytes]) -> None:
        self.state.add_seen(list(ids))
        for each in ids & self._unseen:
            self._unseen.remove(each)
            self.state.delete(UNSEEN + each)

    def _on_late(self, tup: Tuple, end: int, final: int) -> None:
        self._late_reason = reasons.late(end, final, self._events.lag if self._events else 0)
        self.context.current = (tup,)
        try:
            self.hooks.run(self.component.process_late, tup)
        except Exception as error:
            self._fail(tup, error)

    def pass_on_late(self, tup: Tuple) -> None:
        bolt, fields = self.component, self._feeds[tup.component, tup.stream].fields
        if self._passes_late and bolt.time_field:
            values = dict(zip(fields, tup.values, strict=False))
            bolt.emit([values[bolt.time_field], values], stream=LATE_STREAM, anchors=[tup])
        else:
            self.context.fail([tup.id], Verdict.REFUSED, self._late_reason)

    # Storing

    def _store_all(self) -> None:
        self._store(list(self._pending))
        self._pending_inputs = 0

    def _store(self, keys: Iterable[Key]) -> None:
        rows, shape = self._rows, self._spans.shape
        to_fold: dict[tuple[Key, int], list[Pending]] = {}
        for key in keys:
            for each in self._pending.pop(key, {}).values():
                if not self._folds:
                    rows.put_chunk(key, self._chunk_of(each))
                elif shape.slide:
                    to_fold.setdefault((key, shape.pane(each.times[0])), []).append(each)
                else:
                    span = each.span
                    position = min(rows.panes_in(key, span.start, span.end), default=span.start)
                    to_fold.setdefault((key, position), []).append(each)
        stored = rows.accumulators(list(to_fold))
        for ((key, position), inputs), packed in zip(to_fold.items(), stored, strict=True):
            if (folded := self._fold_pending(packed, inputs)) is not None:
                rows.put_accumulator(key, position, folded)

    def _chunk_of(self, inputs: Pending) -> Chunk:
        feed, lines = inputs.feed, encode_lines(list(map(tuple, inputs.rows)))
        return Chunk(feed.fields, inputs.times, lines, feed.component, feed.stream)

    def _fold_pending(self, packed: bytes | None, inputs: list[Pending]) -> bytes | None:
        return self._fold(packed, map(self._chunk_of, inputs))

    def _fold(self, packed: bytes | None, chunks: Iterable[Chunk]) -> bytes | None:
        self.context.no_emit_reason = _NO_EMITS
        for chunk in chunks:
            packed = folding.fold(self.component, packed, chunk, self._on_fold_error)
        self.context.no_emit_reason = None
        return packed

    def _flush(self) -> Cut:
        self._store_all()
        self._rows.put_spans()
        self._rows.put_counts(self._counted)
        self._counted.clear()
        if self._arrival and self.state.changed_rows:
            self._arrival.store()
        self._report_progress()
        timing = self._events.timing() if self._events else None
        return Cut(timing=timing, open_windows=self._spans.owed)

    def _report_progress(self) -> None:
        self.context.metric("open_windows", self._spans.owed)
        self._report_at = self.context.clock() + _PULSE_SECS

    # Time

    def on_watermark(self, time: int) -> None:
        if self._events:
            with self.restart_on_error():
                self._store_all()  # later inputs of those panes may be late
                self._events.advance(time)
                self._emit_due()

    def end_input(self) -> None:
        self._has_ended = True
        self.on_watermark(END_OF_TIME)
        with self.restart_on_error():
            self._emit_open(self._rows)

    def on_commit(self, committed: Committed) -> None:
        """A revision takes in all that has come by one checkpoint."""
        super().on_commit(committed)
        if self._events:
            with self.restart_on_error():
                self._emit_due()

    def on_timer(self, key: Hashable) -> None:
        if key != _PULSE:
            return super().on_timer(key)
        with self.restart_on_error():
            return self._emit_due()

    # Output

    def _emit_due(self) -> None:
        watermark = final = END_OF_TIME  # a counted window is due as soon as it is full
        if self._events:
            watermark, final = self._events.watermark, self._events.final
        elif self._arrival:
            if self._arrival.advance():
                self._emit_open(self._rows)
            watermark = self._arrival.now
        self._emit(self._rows, self._spans.due(watermark))
        self._rows.forget(final)
        self._set_pulse()

    def _set_pulse(self) -> None:
        """It also runs with no window open, so that the clock knows how long a jump has lasted."""
        if self._arrival:
            wait = (self._spans.next_end - self._arrival.now) / MICROS
            self.context.set_timer(min(wait, _PULSE_SECS), _PULSE)

    def _emit_open(self, rows: WindowRows) -> None:
        self._emit(rows, sorted((e for e in rows.spans if e.owed), key=lambda each: each.end))
        rows.forget(END_OF_TIME)

    def _emit(self, rows: WindowRows, due: Iterable[Span]) -> None:
        """Windows are read from the database in groups, of a size that suits theirs."""
        self._report_at = self.context.clock() + _PULSE_SECS
        waiting, count = iter(due), 1
        while group := list(islice(waiting, count)):
            with rows.read_ahead(group) as size:
                self._emit_group(rows, group)
            count = max(1, min(4 * count, _GROUP_WINDOWS, count * _GROUP_BYTES // (size + 1)))

    def _emit_group(self, rows: WindowRows, spans: list[Span]) -> None:
        context = self.context
        for span in spans:
            if span.key in self._pending:
                self._store([span.key])
            self._emit_window(rows, span)
            rows.spans.on_emitted(span)
            context.request_checkpoint()
            if context.clock() >= self._report_at:  # users watch a backfill by this figure
                self._report_progress()

    def _emit_window(self, rows: WindowRows, span: Span) -> None:
        bolt, chunks = self.component, rows.chunks(span)
        parts = self._parts(rows, span, chunks) if self._folds else []
        if self._folds and not parts:  # all of its inputs have been set aside
            return
        values = [] if self._folds else _in_order(chunks)
        start, end = bounds_of(span, rows.spans.shape)
        replaces = [(seconds(first), seconds(last)) for first, last in span.emitted]
        window = Window(codec.values_of(span.key), start, end, values, span.revision, replaces)
        try:
            with self.context.own_call():
                if parts:
                    window = window._replace(accumulator=folding.merge(bolt, parts))
                self.hooks.run(bolt.process_window, window)
        except Exception as error:
            name = f"The window {span.key.decode()} from {start} to {end} has failed."
            name += "" if parts else reasons.odd_inputs(chunks)
            reason = f"{name} {describe(error)}"
            if parts:
                accumulators = [repr(codec.unpack(each)) for each in parts]
                self.context.dead_letter([*window.key, start, end, accumulators], reason)
            for chunk in () if parts else chunks:
                self._set_aside(chunk, reason)
            error.add_note(name)
            self._on_error(error)

    def _parts(self, rows: WindowRows, span: Span, chunks: list[Chunk]) -> list[bytes]:
        """A window has chunks too if it began before the bolt defined `fold`."""
        panes = rows.panes_in(span.key, span.start, span.end)
        stored = rows.accumulators([(span.key, each) for each in panes])
        first = self._fold(stored[0] if stored else None, map(self._with_source, chunks))
        return [each for each in [first, *stored[1:]] if each is not None]

    # Failures

    def _on_fold_error(self, chunk: Chunk, error: Exception) -> None:
        self._set_aside(chunk, describe(error))
        error.add_note(f"The input was {list(chunk.values()[0])!r:.200}.")
        self._on_error(error)

    def _with_source(self, chunk: Chunk) -> Chunk:
        """If it is unknown or gone, the source is taken to be an input with the same fields."""
        alike = (each for each, f in self._feeds.items() if list(f.fields) == list(chunk.fields))
        if (origin := (chunk.source, chunk.stream)) not in self._feeds:
            origin = next(alike, origin)
        return chunk._replace(source=origin[0], stream=origin[1])

    def _set_aside(self, chunk: Chunk, reason: str) -> None:
        """A replay of these dead letters must not be taken for duplicates."""
        _, times, lines, source, stream = self._with_source(chunk)
        for line in lines.splitlines():
            self.context.dead_letter(line, reason, source, stream)
        feed = self._feeds.get((source, stream))
        if self.component.record_id and feed and list(feed.fields) == list(chunk.fields):
            inputs = self._admit(Tuples([None] * len(times), source, stream, -1, chunk.values()))
            for key, record in zip(inputs.keys, inputs.ids, strict=True):
                assert record
                self._unseen.add(record)
                self.state.put(UNSEEN + record, codec.hash_of(key), codec.pack(None))


def bounds_of(span: Span, shape: Shape) -> tuple[float, float]:
    """A window's start and end, as its result gives them."""
    if shape.counted:
        return max(0, span.start), span.end
    return seconds(span.start), seconds(span.end)


def _in_order(chunks: list[Chunk]) -> list[Any]:
    """By time, and then by arrival."""
    timed = [each for chunk in chunks for each in zip(chunk.times, chunk.values(), strict=True)]
    timed.sort(key=itemgetter(0))
    return list(map(itemgetter(1), timed))
