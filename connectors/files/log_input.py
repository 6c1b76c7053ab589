"""`FileSpout` for logs: local files of text or JSON Lines, which it follows through rotation.

Each log is a split. One batch of lines is read at a time, and is emitted over several calls. So a
snapshot holds, for that batch's log, the cursor before its next line, and for every other log the
cursor after all that has been read. A restore builds everything anew from the snapshots.
"""

import re
import time
from collections.abc import Mapping, Sequence
from itertools import groupby, repeat
from math import inf
from operator import sub
from typing import Any

from squall.checkpoints.messages import Split, SplitState
from squall.connectors.files.finder import Finder, Messages
from squall.connectors.files.input import Input
from squall.connectors.files.listing import Glob, Lister, newest_rotated_ns
from squall.connectors.files.log import NO_END, Batch, Cursor, Format, Log
from squall.connectors.files.logs import Logs
from squall.connectors.files.options import FileOptions
from squall.connectors.files.reader import Reader, Waits
from squall.connectors.files.snapshots import Row, Saved, Snapshots, load, load_format_1
from squall.connectors.files.systems import local_path
from squall.connectors.files.text import codec_of, is_wide
from squall.connectors.formats.lines import (
    BadRecord,
    Decoded,
    JsonDecoder,
    TextDecoder,
    too_long,
)
from squall.connectors.source import RecordSpout
from squall.state.store.named import Store
from squall.stream.values import stable_hash

_REPORT_SECS = 1.0
_EMITS = 200  # in one call, unless topology.max.spout.pending asks for an exact count
_OTHER_FIELDS_BYTES = 64  # more than an id and a tuple's punctuation take
_STORED_LINES = "lines stored by release 0.1"  # the name of their split


class LogInput(Input):
    def __init__(self, spout: RecordSpout[FileOptions]) -> None:
        super().__init__(spout)
        options, settings = self.options, self.settings
        self._clock, self._error = self.context.clock, self.context.error
        self._emits = 1 if settings.max_pending else _EMITS
        line_secs = inf if options.last_line_secs is None else options.last_line_secs
        self._waits = Waits(line_secs, options.last_record_secs)
        if settings.until_done:
            secs = inf if settings.keep_open else 0.0
            self._waits = Waits(secs, secs, rotated_secs=0.0)
        self._format = Format(
            codec_of(options.encoding),
            options.max_line_bytes,
            re.compile(options.record_start) if options.record_start else None,
            is_raw=bool(options.format and not options.record_start),
        )
        self._patterns = [str(local_path(e)) if "://" in e else e for e in options.globs]
        self._store: Store | None = None
        self._globs: dict[str, Glob] = {}
        self._logs = Logs(self._format, {})

    def close(self) -> None:
        self._logs.close()

    def _owns(self, name: str) -> bool:
        return stable_hash([name]) % self.tasks == self.index

    def restore(self, positions: Mapping[str, Any]) -> None:
        """A log belongs to the task that owns its family, whichever task saved it."""
        saved = load(positions) or self._migrate()
        is_same_job = self.job is not None and saved.job == self.job
        own = {name: each for name, each in saved.logs.items() if self._owns(each.family)}
        for position in () if is_same_job else own.values():
            position.span = None
        self._globs |= saved.globs
        for each in set(self._patterns) - self._globs.keys():
            self._globs[each] = Glob(each, newest_rotated_ns(each), time.time_ns())
        self._logs.close()
        self._logs = Logs(self._format, own)
        self._logs.is_bounded = is_same_job
        lister = Lister(self._globs[each] for each in self._patterns)
        messages = Messages(self._error, lambda text: self.spout.log(text, "warn"), self.on_loss)
        self._finder = Finder(self._logs, lister, self._owns, messages)
        self._finder.learn_from(each for name, each in saved.logs.items() if name not in own)
        self._reader = Reader(self._finder, self._waits)
        self._snapshots = Snapshots(self._globs.values(), self.job)
        self._lines = [row for row in saved.lines if self._owns(row[1])]
        self._had_lines = bool(self._lines)
        self._batch: tuple[Log, Batch] | None = None
        self._emitted = 0  # of the batch's lines
        # The logs that have emitted since the last snapshot, and between the last two.
        self._active: set[Log] = set()
        self._were_active: set[Log] = set()
        self._report_at = 0.0
        self._scan(self._clock())
        if self.job is not None and not is_same_job:
            self._logs.set_spans(self._finder.sought)
            self._logs.is_bounded = True
        self._logs.changed.update(self._logs)
        self._report_other_hosts()

    def _migrate(self) -> Saved:
        """The spout has never been in a checkpoint, so what format 1 stored still holds."""
        self._store = self._store or Store(self.spout, self.spout.stored_name)
        return load_format_1(self._store.load(all_tasks=True), time.time_ns())

    def _report_other_hosts(self) -> None:
        host, missing = self._logs.host, [log.position for log in self._logs.missing.values()]
        if elsewhere := [each for each in missing if each.host != host and not each.lost_at]:
            self._error(
                f"{elsewhere[0].path} was being read on {elsewhere[0].host}, and is not here on "
                f"{host}. Files in all: {len(elsewhere):,}. Their positions are kept. "
                "Every host that can run this spout must see the same files."
            )

    def snapshot(self) -> dict[str, Any]:
        for log in self._logs.changed:
            log.commit(self._cursor_of(log))
            self._snapshots.update(log)
        self._logs.changed.clear()
        self._active, self._were_active = set(), self._active
        return self._snapshots.take(self._lines)

    def _cursor_of(self, log: Log) -> Cursor:
        if self._batch and self._batch[0] is log:
            batch = self._batch[1]
            at = self._emitted
            return Cursor(batch.starts[at], batch.digests[at], line=batch.line + at)
        return log.cursor

    def splits(self) -> list[Split]:
        """A finished log is listed until a checkpoint has seen its last lines, or the job ends."""
        now, found = self._clock(), []
        for log in self._logs:
            is_emitting = self._batch and self._batch[0] is log
            state = SplitState.BEHIND if is_emitting else self._reader.state_of(log, now)
            span, is_finished = log.position.span, state is SplitState.FINISHED
            is_recent = log in self._active or log in self._were_active
            if not is_finished or is_recent or (span and span.end > span.start):
                offset = self._cursor_of(log).offset
                done, total = _progress(log, offset)
                done = total if is_finished else done
                place, lag = f"byte {offset:,}", 0 if is_finished else self._lag_of(log)
                found.append(Split(log.split_name, state, place, done, total, lag, "bytes"))
        if self._had_lines:
            state = SplitState.UNORDERED if self._lines else SplitState.FINISHED
            found.append(Split(_STORED_LINES, state))
        return found

    def next_tuple(self) -> None:
        now, room = self._clock(), self._emits
        if self._lines:
            rows, self._lines = self._lines[:room], self._lines[room:]
            self.spout.set_split(_STORED_LINES)
            self._emit_or_set_aside(rows)
            return
        if self.options.format:
            if self._batch or self._read(now):
                self._emit_records()
            room = 0
        while room > 0 and (self._batch or self._read(now)):
            room -= self._emit_from_batch(room)
        if self._logs.changed:
            self.context.request_checkpoint()

    def _read(self, now: float) -> bool:
        if now >= self._scan_at:
            self._scan(now)
        if now >= self._report_at:
            self._report_at = now + _REPORT_SECS
            for log in self._logs.expire(time.time(), keep=self._finder.sought):
                self._snapshots.forget(log)
                self._logs.changed.discard(log)
            self._report()
        self._batch = self._reader.next_batch(now, self.context.split_times)
        self._emitted = 0
        return self._batch is not None

    def _emit_records(self) -> None:
        assert self._batch
        (log, batch), limit = self._batch, self.options.max_line_bytes
        path, first, records = log.position.path, self._emitted, []
        taken = slice(first, first + self.spout.most_records(len(batch.texts)))
        lengths = map(sub, batch.ends[taken], batch.starts[taken])
        self.spout.set_split(log.split_name)
        self.spout.origin = f"the lines from {batch.line + first:,} of {path}"
        for is_long, run in groupby(map(limit.__lt__, lengths)):
            part = slice(first, first := first + len(list(run)))
            decoded = self._decode(log, batch, part, is_long)
            self.set_aside(decoded.bad, path)
            records += decoded.records
        self._move_to(first)
        if records:
            self.spout.emit_records(records)

    def _decode(self, log: Log, batch: Batch, part: slice, is_long: bool) -> Decoded:
        texts, line, limit = batch.texts[part], batch.line + part.start, self._format.max_line_bytes
        if is_long:
            return Decoded([], [BadRecord(*e, too_long(limit)) for e in enumerate(texts, line)])
        if not self._format.is_raw:
            return Decoded(texts, [])
        encoding, data = log.encoding, b"\n".join([*batch.raw[part], b""])
        if is_wide(encoding):
            encoding, data = "utf-8", "\n".join([*texts, ""]).encode()
        kind = JsonDecoder if "json" in self.options.formats else TextDecoder
        return kind(encoding, b"\n", len(data)).decode(data, line)

    def _emit_from_batch(self, most: int) -> int:
        """Returns how many lines that has dealt with."""
        assert self._batch
        (log, batch), limit = self._batch, self.options.max_line_bytes
        path, part = log.position.path, slice(self._emitted, self._emitted + most)
        starts, ends = batch.starts[part], batch.ends[part]
        rows = list(zip(batch.texts[part], batch.ids[part], repeat(path)))
        self.spout.set_split(log.split_name)
        if ends[-1] - starts[0] > limit:
            short = []
            for row, start, end in zip(rows, starts, ends, strict=True):
                if end - start <= limit:
                    short.append(row)
                else:
                    self.spout.set_aside(
                        row,
                        f"The line at byte {start:,} of {path} has {end - start:,} bytes, and "
                        f"max_line_bytes is {limit:,}. Only its beginning is kept.",
                    )
            rows = short
        self._emit_or_set_aside(rows)
        self._move_to(self._emitted + len(starts))
        return len(starts)

    def _move_to(self, emitted: int) -> None:
        """That many lines of the batch have been dealt with."""
        assert self._batch
        log, batch = self._batch
        self._emitted, self._batch = emitted, self._batch if emitted < len(batch.texts) else None
        self._logs.changed.add(log)
        self._active.add(log)

    def _emit_or_set_aside(self, rows: Sequence[Row]) -> None:
        # JSON takes at most six bytes for a character. Only a row that long can be refused.
        most = self.settings.max_tuple_bytes // 6 - _OTHER_FIELDS_BYTES
        if max((len(row[0]) + len(row[2]) for row in rows), default=inf) <= most:
            self.spout.emit_all(rows, [None] * len(rows))
            return
        for row in rows:
            try:
                self.spout.emit(row)
            except ValueError as error:
                self.spout.set_aside(row, f"A line of {row[2]} is set aside. {error}")

    def _scan(self, now: float) -> None:
        self._finder.scan(now)
        # However many files there are, scanning takes at most a tenth of the time.
        self._scan_at = now + max(self.options.poll_secs, 10 * (self._clock() - now))
        self.warn_if_empty(bool(self._finder.matched))

    def _lag_of(self, log: Log) -> int:
        if not log.stat or log.position.finished:
            return 0
        return max(0, log.stat.st_size - self._cursor_of(log).offset)

    def _report(self) -> None:
        logs = self._logs.present.values()
        figures = {
            "files": len(logs),
            "lag_bytes": sum(map(self._lag_of, logs)),
            "unfinished_lines": len(self._reader.waiting),
        }
        self.report(figures)


def _progress(log: Log, offset: int) -> tuple[int, int]:
    """How many bytes of the log's span are done, and how many there are."""
    if not (span := log.position.span):
        return 0, 0
    if span.end == NO_END:
        return log.file.archive_offset if log.file else 0, log.stat.st_size if log.stat else 0
    return min(offset, span.end) - span.start, span.end - span.start
