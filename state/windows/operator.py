"""Runs a windowed bolt: stores its inputs, and emits each window until its results are acked.

An input is acked once it is stored, long before its window ends. So a window's results cannot be
anchored to its inputs. Each window begins a tuple tree of its own instead, and is emitted again if
that tree fails. `Spans` knows which windows exist and are due, `Watermarks` how far event time has
come, and `WindowRows` how both are stored. All timed work begins with a commit, so it is scheduled
with `save_within`.
"""

import time
from collections.abc import Hashable, Sequence
from functools import partial
from heapq import heappop, heappush
from itertools import islice
from typing import Any

from squall.cluster.settings.keys import TopologySettings, parse
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.hooks.callers import check_returned
from squall.sdk.options import Feed, OptionError, feeds_of, tasks_of
from squall.state.durable import DurableOperator
from squall.state.store import codec
from squall.state.store.codec import Key
from squall.state.store.scope import Changes
from squall.state.windows import rows as window_rows
from squall.state.windows.event_time import EARLIEST, UNITS, Watermarks, micros
from squall.state.windows.shapes import MICROS, Shape
from squall.state.windows.spans import Span, Spans
from squall.state.windows.window import LATE_STREAM, Window, WindowHooks
from squall.stream.timing import NEVER

_PULSE_SECS = 1.0  # for what only the clock brings about
_TURN_SECS = 0.05  # of emitting, after which acks get their turn
_AHEAD_SECS = 3600  # a time further in the future is a mistake, which must not end every window
_FIRST_RETRY_SECS, _LONGEST_RETRY_SECS = 0.1, 30.0
_QUIET_FAILURES = 3
_MOST_RESTING = 1_000_000  # emitted windows that are kept for a backlog: about 400 MB
_MOST_DEFERRALS = 30  # pulses, for which a revision waits for its stragglers to end
_COMPLAINT_SECS = 60


def check_timing(timing: Any, shape: object, feeds: Sequence[Feed]) -> None:
    """`timing` has the attributes of a `WindowedBolt`."""
    if not isinstance(shape, Shape):
        raise OptionError("`window` must be a Tumbling, Sliding or Session")
    if timing.time_unit not in UNITS:
        raise OptionError(f"time_unit is s or ms, not {timing.time_unit!r}")
    if not (0 <= timing.lag_secs < 1e10 and timing.idle_secs > 0 and (timing.grace_secs or 0) >= 0):
        raise OptionError("lag_secs and grace_secs must be 0 or more, and idle_secs above 0")
    if timing.time_field and shape.counted:
        raise OptionError("a counted window takes no time_field")
    for feed in feeds if timing.time_field else ():
        feed.positions([timing.time_field], "time_field")


class WindowOperator(DurableOperator[WindowHooks]):
    def _load(self) -> None:
        if self.context.own_trees is None:
            raise OptionError(
                "A windowed bolt needs a worker of the same Squall, and cannot lead to a gather"
            )
        bolt, self._trees = self.component, self.context.own_trees
        self._feeds = {(f.component, f.stream): f for f in feeds_of(bolt.context)}
        check_timing(bolt, getattr(bolt, "window", None), list(self._feeds.values()))
        self._passes_late = bool(bolt.context["stream->target->grouping"].get(LATE_STREAM))
        groups, self._stored_marks = window_rows.load(self.inputs.scope, bolt.window)
        self._rows = {
            each: window_rows.WindowRows(self.inputs.scope, each.shape) for each in groups
        }
        self._spans = groups[0]  # the others are of shapes from before an update, and only end
        self._marks = self._new_marks()
        self._saved_marks = self._marks.stored
        # Since the last commit.
        self._chunks: dict[tuple[Key, Hashable, int], tuple[Feed, list[int], list[Any]]] = {}
        self._counted: dict[Key, int] = {}  # the counts before
        self._dropped = 0
        self._has_input = False
        self._complain_at = -NEVER
        self._retries: list[tuple[float, int, Spans, Span]] = []
        self._commit()

    def _new_marks(self) -> Watermarks:
        bolt, share = self.component, self.inputs.scope.share
        replay_secs = 2 * parse(TopologySettings, bolt.storm_conf).message_timeout
        senders = {component for component, _ in self._feeds}
        # Replays come out of order, and must not be dropped for that.
        usual_grace = replay_secs if bolt.record_id or not self._passes_late else 0
        marks = Watermarks(
            tasks_of(bolt.context, *senders),
            self.context.clock(),
            lag_secs=bolt.lag_secs,
            idle_secs=bolt.idle_secs,
            absent_secs=replay_secs,
            grace_secs=usual_grace if bolt.grace_secs is None else bolt.grace_secs,
        )
        newest = max([each[0] for each in self._stored_marks.values()], default=EARLIEST)
        marks.restore(
            *self._stored_marks.pop((share.tasks, share.task), (newest, EARLIEST, EARLIEST))
        )
        marks.newest = max(marks.newest, newest) if self._spans else marks.newest
        self._stored_marks = {k: v for k, v in self._stored_marks.items() if k[0] != share.tasks}
        return marks

    def _final(self, key: Key) -> int:
        """A window that the key's earlier task has forgotten must not begin again here."""
        if not self._stored_marks:
            return self._marks.final
        hashed, others = codec.hash_of(key), self._stored_marks.items()
        earlier = [marks[2] for (tasks, task), marks in others if hashed % tasks == task]
        return max([self._marks.final, *earlier])

    def _apply(self, batch: Tuples) -> None:
        tups, feed, keys, ids, committed = self.inputs.admit(batch)
        applied, chunks, spans = self.inputs.applied, self._chunks, self._spans
        shape, source = spans.shape, id(feed)
        times, self._has_input = self._times(tups, feed), True
        for index, (row, key, record, at) in enumerate(
            zip(tups.values, keys, ids, times, strict=True)
        ):
            if at is None or (record is not None and (record in committed or record in applied)):
                continue
            if shape.counted:
                at = spans.counts.get(key, 0)
                self._counted.setdefault(key, at)
                spans.counts[key] = at + 1
            pane = shape.pane(at) if shape.slide else spans.add(key, at, self._final(key))
            chunk = chunks.get((key, pane, source))
            if chunk is None:
                if pane is None or (shape.slide and not spans.add(key, at, self._final(key))):
                    self._late(tups[index])
                    continue
                chunk = chunks[key, pane, source] = feed, [], []
            chunk[1].append(at)
            chunk[2].append(row)
            applied[record] = None
        self.inputs.hold(tups)

    def _times(self, tups: Tuples, feed: Feed) -> Sequence[int | None]:
        """None for a tuple that has been refused."""
        bolt = self.component
        if not bolt.time_field:
            return [self._now()] * len(tups)
        position, unit = feed.fields.index(bolt.time_field), UNITS[bolt.time_unit]
        times: list[int | None] = []
        for row in tups.values:
            try:
                times.append(micros(row[position], unit))
            except ValueError as error:
                self.inputs.refuse(tups[len(times)], error)
                times.append(None)
        limit = (time.time() + _AHEAD_SECS) * MICROS
        credible = [each for each in times if each is not None and each < limit]
        if self.context.has_backlog:
            self._marks.hold(self.context.clock())
        if credible:  # a sender with no others is as good as silent
            self._marks.hear(tups.task, max(credible), self.context.clock())
        if len(credible) < len(times) and self.context.clock() >= self._complain_at:
            self._complain_of_future(tups, times, position, limit)
        return times

    def _complain_of_future(
        self, tups: Tuples, times: Sequence[int | None], position: int, limit: float
    ) -> None:
        for row, at in zip(tups.values, times, strict=True):
            if at is not None and at >= limit:
                self._complain_at = self.context.clock() + _COMPLAINT_SECS
                self.context.error(
                    f"[{tups.component}] sends times over an hour in the future, such as "
                    f"{row[position]}. They are stored, but end no window. "
                    "A time without an offset is taken to be in UTC."
                )
                return

    def _now(self) -> int:
        """Processing time never goes back, though a clock may, or another host's be behind."""
        now = round(self.context.wall_clock() * MICROS)
        self._marks.newest = max(self._marks.newest, now)
        return self._marks.newest

    def _late(self, tup: Tuple) -> None:
        self.context.current = (tup,)
        try:
            check_returned(self.component.process_late(tup))  # type: ignore[func-returns-value]
        except Exception as error:
            self.inputs.refuse(tup, error)

    def emit_late(self, tup: Tuple) -> None:
        bolt = self.component
        if self._passes_late:
            values = dict(
                zip(self._feeds[tup.component, tup.stream].fields, tup.values, strict=False)
            )
            bolt.emit([values[bolt.time_field or ""], values], stream=LATE_STREAM, anchors=[tup])
        else:
            self._dropped += 1

    def _commit(self) -> None:
        """Then ask for room to emit the windows that are due, and schedule the next look."""
        now = self.context.clock()
        self._write()
        if self._dropped:
            self.context.error(
                f"Dropped {self._dropped:,} late tuples. "
                f"Raise lag_secs or grace_secs, or subscribe to the stream [{LATE_STREAM}]."
            )
            self._dropped = 0
        while self._retries and self._retries[0][0] <= now:
            _, _, spans, span = heappop(self._retries)
            spans.again(span)
        if any(spans.next_end <= self._bounds(spans)[0] for spans in self._rows):
            self._trees.on_room = partial(self.hooks.call, self._emit_some)
        waits = [at - now for at, *_ in self._retries[:1]]
        if self.component.time_field:
            waits += [_PULSE_SECS] if self._spans else []
        elif not self._spans.shape.counted and (end := self._spans.next_end) > self._marks.newest:
            waits += [min((end - self._marks.newest) / MICROS, _PULSE_SECS)] if end < NEVER else []
        if waits:
            self.context.save_within(min(waits))

    def _bounds(self, spans: Spans) -> tuple[float, float]:
        """The watermark, and the mark of what is final."""
        if spans is not self._spans and not self._has_input:  # the update may yet be taken back
            return EARLIEST, EARLIEST
        if spans is not self._spans or spans.shape.counted:
            return -EARLIEST, -EARLIEST
        if self.component.time_field:
            return self._marks.watermark, self._marks.final
        return self._marks.newest, self._marks.newest

    def _write(self) -> None:
        changes, own = Changes(), self._rows[self._spans]
        if self.component.time_field:
            self._marks.advance(self.context.clock(), may_hold=self._spans.resting < _MOST_RESTING)
        else:
            self._now()
        for (key, _, _), (feed, times, rows) in self._chunks.items():
            own.put_chunk(changes, key, feed.fields, times, rows)
        for key, before in self._counted.items():
            self._spans.fill(key, before)
        for spans, rows_of in self._rows.items():
            spans.forget(self._bounds(spans)[1])
            rows_of.put_spans(changes, spans, list(self._counted) if spans is self._spans else [])
        if self._marks.stored != self._saved_marks and (changes or self.component.time_field):
            self._saved_marks = self._marks.stored
            own.put_marks(changes, self._saved_marks)
        self._chunks, self._counted = {}, {}
        self.inputs.commit(changes)

    def _emit_some(self, room: int) -> None:
        if self._chunks:  # a window is read from the store
            self._write()
        end = self.context.clock() + _TURN_SECS
        due = ((spans, span) for spans in self._rows for span in spans.due(self._bounds(spans)[0]))
        for spans, span in islice(due, room):
            has_grown, span.grown = span.grown, False
            if span.revision and has_grown and span.deferrals < _MOST_DEFERRALS:
                span.deferrals += 1
                self._put_off(spans, span, _PULSE_SECS)
            else:
                span.deferrals = 0
                self._emit(spans, span)
            if self.context.clock() > end:
                break
        self.context.save_within(0)

    def _emit(self, spans: Spans, span: Span) -> None:
        with self.inputs.restart_on_error():
            values = self._rows[spans].values(span)
        if spans.shape.counted:
            start, end = max(0, span.start), span.end
        else:
            start, end = _seconds(span.start), _seconds(span.end)
        window = Window(codec.values_of(span.key), start, end, values, span.revision)
        try:
            with self._trees.begin(span, partial(self._on_verdict, spans)):
                check_returned(self.component.process_window(window))
        except Exception as error:
            error.add_note(f"The window was {_describe(spans, span)}.")
            self.inputs.report(error)

    def _on_verdict(self, spans: Spans, span: Span, acked: bool) -> None:
        if acked:
            spans.delivered(span)
            return self.context.save_within(0)
        wait = min(_FIRST_RETRY_SECS * 2 ** min(span.failures, 20), _LONGEST_RETRY_SECS)
        span.failures += 1
        if span.failures == _QUIET_FAILURES + 1:
            self.context.error(f"The window {_describe(spans, span)} keeps failing, and is kept")
        return self._put_off(spans, span, wait)

    def _put_off(self, spans: Spans, span: Span, secs: float) -> None:
        heappush(self._retries, (self.context.clock() + secs, id(span), spans, span))
        self.context.save_within(secs)


def _seconds(position: int) -> Any:
    return position / MICROS if position % MICROS else position // MICROS


def _describe(spans: Spans, span: Span) -> str:
    start = max(0, span.start) if spans.shape.counted else _seconds(span.start)
    return f"{span.key.decode()} from {start}"
