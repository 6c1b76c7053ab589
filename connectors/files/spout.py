"""A spout that follows log files."""

import re
import time
from collections.abc import Mapping, Sequence
from math import inf
from typing import Annotated, Any

from msgspec import Meta

from squall.connectors.files.finder import Finder, Messages
from squall.connectors.files.listing import Glob, Lister, newest_rotated_ns
from squall.connectors.files.log import Format, Log
from squall.connectors.files.logs import Logs, dump_position, load_position
from squall.connectors.files.reader import Reader, Waits
from squall.connectors.files.text import codec_of
from squall.connectors.files.unacked import Unacked
from squall.sdk.component import any_parameter_names
from squall.sdk.options import ConfigurableSpout, Feed, OptionError, Options, tasks_of
from squall.state.store.named import Store
from squall.stream.backoff import Retries

_SAVE_SECS = 1.0
_BEHIND_SECS = 2.0  # a task is behind if it has not reached the end of its files for this long
_REPLAY_SECS = 0.1, 30.0  # the first wait and the longest
_EMITS = 100  # in one call, unless topology.max.spout.pending asks for an exact count
_MAX_PENDING_CHARACTERS = 256 << 20  # in lines that are not acked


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
        int, Meta(ge=1), "A longer line is left out, and an error gives its file and offset."
    ] = 3 << 20
    max_pending: Annotated[
        int, Meta(ge=1), "A task reads no further while this many lines are not acked."
    ] = 100_000
    max_replays: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        "After this many replays a line is dropped, with an error. Unset: there is no limit.",
    ] = None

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
        self._clock, self._error = self.runtime_context.clock, self.runtime_context.error
        self._emits = 1 if storm_conf.get("topology.max.spout.pending") else _EMITS
        self._is_active = self._had_files = True
        self._scan_at = self._save_at = 0.0
        self._read_all_at = -inf
        self._is_shared = len(tasks_of(context, self.component_name)) > 1
        self._figures: dict[str, int] = {}
        self._store = Store(self)
        self._unacked = Unacked(Retries(*_REPLAY_SECS, self.options.max_replays))
        self._finder = self._restore(self._store.load(all_tasks=True))
        self._logs = self._finder.logs
        self.runtime_context.on_close(self._logs.close)
        waits = Waits(self.options.last_line_secs, self.options.last_record_secs)
        self._reader = Reader(self._finder, waits)
        self._scan(self._clock())
        self._report_other_hosts()
        self._save()

    def _restore(self, stored: dict[str, Any]) -> Finder:
        """A log belongs to the task that owns its family, whichever task saved it."""
        owns, positions = self._store.owns, {}
        for name, value in stored.items():
            kind, _, rest = name.partition(" ")
            if kind == "log":
                positions[rest] = load_position(value)
            elif kind == "line" and owns(rest):
                self._unacked.restore((value[0], rest, value[2]))
        own = {name: each for name, each in positions.items() if owns(each.family)}
        lister = Lister(self._restore_glob(each, stored) for each in self.options.globs)
        messages = Messages(self._error, lambda text: self.log(text, "warn"))
        finder = Finder(Logs(self.options.format, own), lister, owns, messages)
        finder.learn_from(each for name, each in positions.items() if name not in own)
        return finder

    def _restore_glob(self, pattern: str, stored: dict[str, Any]) -> Glob:
        newest, first_used = f"glob {pattern}", f"since {pattern}"
        if first_used not in stored:
            new = {first_used: time.time_ns()}
            if newest not in stored:
                new[newest] = newest_rotated_ns(pattern)
            self._store.save(new)
            stored = stored | new
        return Glob(pattern, stored[newest], stored[first_used])

    def _report_other_hosts(self) -> None:
        host, missing = self._logs.host, [log.position for log in self._logs.missing.values()]
        if elsewhere := [each for each in missing if each.host != host and not each.lost_at]:
            self._error(
                f"{elsewhere[0].path} was being read on {elsewhere[0].host}, and is not here on "
                f"{host}. Files in all: {len(elsewhere):,}. Their positions are kept. "
                "Every host that can run this spout must see the same files."
            )

    def activate(self) -> None:
        self._is_active = True

    def deactivate(self) -> None:
        self._is_active = False
        self._save()

    def next_tuple(self) -> None:
        now, ready = self._clock(), self._unacked.ready
        if row := self._unacked.due(now):
            self.emit(row, row[1])
            return
        if not ready:
            self._read(now)
        if now >= self._save_at:
            self._save_at = now + _SAVE_SECS
            self._save(forgotten=self._logs.expire(time.time(), keep=self._finder.sought))
            self._report()
        for _ in range(min(len(ready), self._emits)):
            row = ready.popleft()
            self.emit(row, row[1])

    def ack(self, tup_id: str) -> None:
        self._unacked.done(tup_id)
        if not self._is_active and not self._unacked.in_flight:
            self._save()

    def fail(self, tup_id: str) -> None:
        most = self.options.max_replays
        if row := self._unacked.fail(tup_id, self._clock()):
            self._error(f"Dropped a line of {row[2]} after {most} replays: {row[0]:.500}")
        if not self._is_active and not self._unacked.in_flight:
            self._save()

    def _scan(self, now: float) -> None:
        self._finder.scan(now)
        # However many files there are, scanning takes at most a tenth of the time.
        self._scan_at = now + max(self.options.poll_secs, 10 * (self._clock() - now))
        if self._had_files and not self._finder.matched:
            self.log(f"No file matches {', '.join(self.options.globs)} yet", "warn")
        self._had_files = bool(self._finder.matched)

    def _read(self, now: float) -> None:
        options, unacked = self.options, self._unacked
        if now >= self._scan_at:
            self._scan(now)
        if len(unacked) >= options.max_pending or unacked.characters > _MAX_PENDING_CHARACTERS:
            return
        has_several = self._is_shared or len(self._logs.present) > 1
        self.is_behind = has_several and now > self._read_all_at + _BEHIND_SECS
        for log, batch in self._reader.read_some(now):
            unacked.add(log, batch)
            for problem in batch.problems:
                self._error(problem)
        if unacked.ready:
            self._save()  # before they are emitted, so that a restart gives them the same ids
        elif self._reader.is_idle:
            self._read_all_at = now

    def _save(self, forgotten: Sequence[Log] = ()) -> None:
        moved, stubborn = self._unacked.settle()
        put = {
            f"log {log.name}": dump_position(log.position)
            for log in {*moved, *self._logs.changed}.difference(forgotten)
        }
        put |= {f"line {name}": list(row) for name, row in stubborn.items() if row}
        deleted = [f"line {name}" for name, row in stubborn.items() if not row]
        deleted += [f"log {log.name}" for log in forgotten]
        if put or deleted:
            self._store.save(put, deleted)
        self._logs.changed.clear()

    def _report(self) -> None:
        logs = self._logs.present.values()
        sizes = [
            log.stat.st_size - log.position.offset
            for log in logs
            if log.stat and not log.position.finished
        ]
        figures = {
            "files": len(logs),
            "lag_bytes": sum(each for each in sizes if each > 0),
            "unfinished_lines": len(self._reader.waiting),
            "failing_lines": self._unacked.failing,
        }
        for name, value in figures.items() - self._figures.items():
            self.report_metric(name, value)
        self._figures = figures
