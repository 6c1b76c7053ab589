"""A spout that follows log files.

Each log is a split. One batch of lines is read at a time, and is emitted over several calls. So a
snapshot holds, for that batch's log, the cursor before its next line, and for every other log the
cursor after all that has been read. A restore builds everything anew from the snapshots.
"""

import re
import time
from collections.abc import Mapping, Sequence
from itertools import repeat
from math import inf
from typing import Annotated, Any

from msgspec import Meta

from squall.checkpoints.messages import Restore, Split, SplitState
from squall.cluster.settings.keys import TopologySettings, parse
from squall.connectors.files.finder import Finder, Messages
from squall.connectors.files.listing import Glob, Lister, newest_rotated_ns
from squall.connectors.files.log import NO_END, Batch, Cursor, Format, Log
from squall.connectors.files.logs import Logs
from squall.connectors.files.reader import Reader, Waits
from squall.connectors.files.snapshots import Row, Saved, Snapshots, load, load_format_1
from squall.connectors.files.text import codec_of
from squall.runtime.operator import Source
from squall.sdk.component import any_parameter_names
from squall.sdk.options import ConfigurableSpout, Feed, OptionError, Options, tasks_of
from squall.sdk.spout import SpoutOperator
from squall.state.store.named import Store
from squall.stream.values import stable_hash

_REPORT_SECS = 1.0
_EMITS = 200  # in one call, unless topology.max.spout.pending asks for an exact count
_OTHER_FIELDS_BYTES = 64  # more than an id and a tuple's punctuation take
_STORED_LINES = "lines stored by release 0.1"  # the name of their split


class FileOptions(Options, frozen=True, kw_only=True):
    prefix = "file"

    path: Annotated[
        str | list[str] | None, "A glob, or a list of them. `**` stands for any folders."
    ] = None
    encoding: Annotated[str, "The encoding of files that have no byte order mark."] = "utf-8"
    poll_secs: Annotated[float, Meta(gt=0), "How often it looks for new lines and files."] = 0.2
    last_line_secs: Annotated[
        Annotated[float, Meta(ge=0)] | None,
        "A last line that has had no line end for this long is emitted as it is. "
        "Unset: it waits until its file is rotated.",
    ] = None
    record_start: Annotated[
        str | None,
        "A regular expression that matches the start of a record's first line. "
        "Other lines, such as a stack trace's, are joined to the record before them.",
    ] = None
    last_record_secs: Annotated[
        float,
        Meta(ge=0),
        "With `record_start`, a file's last record is emitted when no line has come for this long.",
    ] = 5.0
    max_line_bytes: Annotated[
        int, Meta(ge=1), "A longer line becomes a dead letter, with its file and offset."
    ] = 3 << 20

    @property
    def globs(self) -> list[str]:
        return [self.path] if isinstance(self.path, str) else self.path or []

    def outputs(self) -> Sequence[str]:
        return "line", "id", "path"

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        self.need("path")
        for each in self.globs:
            if "://" in each or not each.strip() or each.endswith("/") or "\0" in each:
                raise OptionError(f"path takes local files, as in /var/log/*.log, not {each!r}")
        try:
            codec_of(self.encoding)
        except (LookupError, ValueError):
            raise OptionError(
                f"encoding cannot be {self.encoding!r}. It takes Python's name for UTF-16, UTF-32 "
                'or a superset of ASCII, such as "utf-8", "cp1252" or "utf-16-le".'
            ) from None
        try:
            re.compile(self.record_start or "")
        except re.error as error:
            raise OptionError(f"record_start is not a regular expression: {error}") from None

    @property
    def format(self) -> Format:
        record_start = re.compile(self.record_start) if self.record_start else None
        return Format(codec_of(self.encoding), self.max_line_bytes, record_start)


class FileSpout(ConfigurableSpout[FileOptions]):
    """Follows files through rotation, and emits `line`, `id` and `path` for each line."""

    options_type = FileOptions

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        options, settings = self.options, parse(TopologySettings, storm_conf)
        self._clock, self._error = self.runtime_context.clock, self.runtime_context.error
        self._emits = 1 if settings.max_pending else _EMITS
        self._max_tuple_bytes = settings.max_tuple_bytes
        self._tasks = len(tasks_of(context, self.component_name))
        self._index = self.runtime_context.task_index
        self._job = None  # in a job that ends, what tells a rollback from a new run
        line_secs = inf if options.last_line_secs is None else options.last_line_secs
        self._waits = Waits(line_secs, options.last_record_secs)
        if settings.until_done:
            self._job = str(storm_conf.get("storm.id"))
            secs = inf if settings.keep_open else 0.0
            self._waits = Waits(secs, secs, rotated_secs=0.0)
        self._had_files = True
        self._figures: dict[str, int] = {}
        self.stored_name = self.component_name
        self._store: Store | None = None
        self._globs: dict[str, Glob] = {}
        self._logs = Logs(options.format, {})
        self.runtime_context.on_close(lambda: self._logs.close())

    def create_operator(self) -> Source:
        return _Operator(self)

    def _owns(self, name: str) -> bool:
        return stable_hash([name]) % self._tasks == self._index

    def restore(self, positions: dict[str, Any]) -> None:
        """A log belongs to the task that owns its family, whichever task saved it."""
        saved = load(positions) or self._migrate()
        is_same_job = self._job is not None and saved.job == self._job
        own = {name: each for name, each in saved.logs.items() if self._owns(each.family)}
        for position in () if is_same_job else own.values():
            position.span = None
        self._globs |= saved.globs
        for each in set(self.options.globs) - self._globs.keys():
            self._globs[each] = Glob(each, newest_rotated_ns(each), time.time_ns())
        self._logs.close()
        self._logs = Logs(self.options.format, own)
        self._logs.is_bounded = is_same_job
        lister = Lister(self._globs[each] for each in self.options.globs)
        messages = Messages(self._error, lambda text: self.log(text, "warn"), self._on_loss)
        self._finder = Finder(self._logs, lister, self._owns, messages)
        self._finder.learn_from(each for name, each in saved.logs.items() if name not in own)
        self._reader = Reader(self._finder, self._waits)
        self._snapshots = Snapshots(self._globs.values(), self._job)
        self._lines = [row for row in saved.lines if self._owns(row[1])]
        self._had_lines = bool(self._lines)
        self._batch: tuple[Log, Batch] | None = None
        self._emitted = 0  # of the batch's lines
        # The logs that have emitted since the last snapshot, and between the last two.
        self._active: set[Log] = set()
        self._were_active: set[Log] = set()
        self._report_at = 0.0
        self._scan(self._clock())
        if self._job is not None and not is_same_job:
            self._logs.set_spans(self._finder.sought)
            self._logs.is_bounded = True
        self._logs.changed.update(self._logs)
        self._report_other_hosts()

    def _migrate(self) -> Saved:
        """The spout has never been in a checkpoint, so what format 1 stored still holds."""
        self._store = self._store or Store(self, self.stored_name)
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
            return Cursor(batch.starts[self._emitted], batch.digests[self._emitted])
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
                found.append(Split(log.split_name, state, f"byte {offset:,}", done, total))
        if self._had_lines:
            state = SplitState.UNORDERED if self._lines else SplitState.FINISHED
            found.append(Split(_STORED_LINES, state))
        return found

    def next_tuple(self) -> None:
        now, room = self._clock(), self._emits
        if self._lines:
            rows, self._lines = self._lines[:room], self._lines[room:]
            self.set_split(_STORED_LINES)
            self._emit_or_set_aside(rows)
            return
        while room > 0 and (self._batch or self._read(now)):
            room -= self._emit_from_batch(room)
        if self._logs.changed:
            self.runtime_context.request_checkpoint()

    def _read(self, now: float) -> bool:
        if now >= self._scan_at:
            self._scan(now)
        if now >= self._report_at:
            self._report_at = now + _REPORT_SECS
            for log in self._logs.expire(time.time(), keep=self._finder.sought):
                self._snapshots.forget(log)
                self._logs.changed.discard(log)
            self._report()
        self._batch = self._reader.next_batch(now, self.runtime_context.split_times)
        self._emitted = 0
        return self._batch is not None

    def _emit_from_batch(self, most: int) -> int:
        """Returns how many lines that has dealt with."""
        assert self._batch
        (log, batch), limit = self._batch, self.options.max_line_bytes
        path, part = log.position.path, slice(self._emitted, self._emitted + most)
        starts, ends = batch.starts[part], batch.ends[part]
        rows = list(zip(batch.texts[part], batch.ids[part], repeat(path)))
        self.set_split(log.split_name)
        if ends[-1] - starts[0] > limit:
            short = []
            for row, start, end in zip(rows, starts, ends, strict=True):
                if end - start <= limit:
                    short.append(row)
                else:
                    self._set_aside(
                        row,
                        f"The line at byte {start:,} of {path} has {end - start:,} bytes, and "
                        f"max_line_bytes is {limit:,}. Only its beginning is kept.",
                    )
            rows = short
        self._emit_or_set_aside(rows)
        self._emitted += len(starts)
        self._batch = self._batch if self._emitted < len(batch.texts) else None
        self._logs.changed.add(log)
        self._active.add(log)
        return len(starts)

    def _emit_or_set_aside(self, rows: Sequence[Row]) -> None:
        # JSON takes at most six bytes for a character. Only a row that long can be refused.
        most = self._max_tuple_bytes // 6 - _OTHER_FIELDS_BYTES
        if max((len(row[0]) + len(row[2]) for row in rows), default=inf) <= most:
            self.emit_all(rows, [None] * len(rows))
            return
        for row in rows:
            try:
                self.emit(row)
            except ValueError as error:
                self._set_aside(row, f"A line of {row[2]} is set aside. {error}")

    def _set_aside(self, row: Row, reason: str) -> None:
        self.runtime_context.dead_letter(row, reason)
        self.runtime_context.request_checkpoint()

    def _on_loss(self, path: str, text: str) -> None:
        """A job that has left lines unread must not count as a success."""
        self._error(text)
        if self._job is not None:
            self.runtime_context.dead_letter(("", "", path), text)

    def _scan(self, now: float) -> None:
        self._finder.scan(now)
        # However many files there are, scanning takes at most a tenth of the time.
        self._scan_at = now + max(self.options.poll_secs, 10 * (self._clock() - now))
        if self._had_files and not self._finder.matched:
            self.log(f"No file matches {', '.join(self.options.globs)} yet", "warn")
        self._had_files = bool(self._finder.matched)

    def _report(self) -> None:
        logs = self._logs.present.values()
        sizes = [
            log.stat.st_size - self._cursor_of(log).offset
            for log in logs
            if log.stat and not log.position.finished
        ]
        figures = {
            "files": len(logs),
            "lag_bytes": sum(each for each in sizes if each > 0),
            "unfinished_lines": len(self._reader.waiting),
        }
        for name, value in figures.items() - self._figures.items():
            self.report_metric(name, value)
        self._figures = figures


class _Operator(SpoutOperator):
    def restore(self, restore: Restore) -> None:
        assert isinstance(self.component, FileSpout)
        self.component.stored_name = restore.name
        super().restore(restore)


def _progress(log: Log, offset: int) -> tuple[int, int]:
    """How many bytes of the log's span are done, and how many there are."""
    if not (span := log.position.span):
        return 0, 0
    if span.end == NO_END:
        return log.file.archive_offset if log.file else 0, log.stat.st_size if log.stat else 0
    return min(offset, span.end) - span.start, span.end - span.start
