"""A spout that follows log files."""

import time
from collections.abc import Mapping, Sequence
from math import inf
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from squall.connectors.files.finder import Finder, Rules, history_of
from squall.connectors.files.log import Log, Place
from squall.connectors.files.reader import Reader
from squall.connectors.files.unacked import Unacked
from squall.sdk.options import ConfigurableSpout, Feed, OptionError, Options, tasks_of
from squall.state.store.named import Store
from squall.stream.backoff import Retries

_SAVE_SECS = 1.0
_BEHIND_SECS = 2.0  # without having read all that there is
_REPLAY_SECS = 0.1, 30.0  # the first wait and the longest
_EMITS = 100  # in one call, unless topology.max.spout.pending asks for an exact count
_MOST_HELD = 256 << 20  # characters in lines that are not acked


class FileOptions(Options, frozen=True, kw_only=True):
    prefix = "file"

    path: Annotated[
        str | list[str] | None, "A glob, or a list of them. `**` stands for any folders."
    ] = None
    encoding: Annotated[str, "Of files that have no byte order mark."] = "utf-8"
    poll_secs: Annotated[float, Meta(gt=0), "How often it looks for new lines and files."] = 0.2
    last_line_secs: Annotated[
        float, Meta(ge=0), "A last line that has had no newline for this long is emitted as it is."
    ] = 30.0
    max_line_bytes: Annotated[
        int, Meta(ge=1), "A longer line is left out, and an error gives its file and offset."
    ] = 3 << 20
    max_pending: Annotated[
        int, Meta(ge=1), "A task reads no further while this many lines are not acked."
    ] = 100_000
    max_replays: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        "After this many a line is dropped, with an error. Unset: it is replayed until acked.",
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
            is_known = "\r\n".encode(self.encoding) == b"\r\n"
        except (LookupError, ValueError):
            is_known = False
        if not is_known:
            raise OptionError(
                f"encoding cannot be {self.encoding!r}. It takes a superset of ASCII; "
                "UTF-16, and UTF-8 with a byte order mark, are known by that mark."
            )


class FileSpout(ConfigurableSpout[FileOptions]):
    """Follows files through rotation, and emits `line`, `id` and `path` for each line."""

    options_type = FileOptions

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._clock, self._complain = self.runtime_context.clock, self.runtime_context.error
        self._emits = 1 if storm_conf.get("topology.max.spout.pending") else _EMITS
        self._is_active = self._had_files = True
        self._scan_at = self._save_at = 0.0
        self._read_all_at = -inf
        self._is_shared = len(tasks_of(context, self.component_name)) > 1
        self._figures: dict[str, int] = {}
        self._store = Store(self)
        self._unacked = Unacked(Retries(*_REPLAY_SECS, self.options.max_replays))
        self._finder = self._restore(self._store.load(all_tasks=True))
        self.runtime_context.on_close(self._finder.close)
        self._reader = Reader(self._finder)
        self._scan(self._clock())
        self._tell_of_strays()
        self._save()

    def _restore(self, stored: dict[str, Any]) -> Finder:
        """A log belongs to the task that owns its family, whichever task saved it."""
        options, owns, logs = self.options, self._store.owns, []
        for name, value in stored.items():
            kind, _, rest = name.partition(" ")
            if kind == "log" and owns(value["family"]):
                logs.append(self._make_log(rest, msgspec.convert(value, Place)))
            elif kind == "line" and owns(rest):
                self._unacked.restore((value[0], rest, value[2]))
        new = {f"glob {g}": history_of(g) for g in options.globs if f"glob {g}" not in stored}
        self._store.save(new)
        globs = {each: (stored | new)[f"glob {each}"] for each in options.globs}
        rules = Rules(globs, owns, self._make_log, self._complain, options.last_line_secs)
        return Finder(rules, logs)

    def _make_log(self, name: str, place: Place) -> Log:
        return Log(name, place, self.options.encoding, self.options.max_line_bytes)

    def _tell_of_strays(self) -> None:
        finder = self._finder
        places = [log.place for log in finder.lost.values()]
        if strays := [each for each in places if each.host != finder.host and not each.lost_at]:
            self._complain(
                f"{strays[0].path} was being read on {strays[0].host}, and is not here on "
                f"{finder.host}. Files in all: {len(strays):,}. Their positions are kept. "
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
            self._save(forgotten=self._finder.forget(time.time()))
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
            self._complain(f"Dropped a line of {row[2]} after {most} replays: {row[0]:.500}")
        if not self._is_active and not self._unacked.in_flight:
            self._save()

    def _scan(self, now: float) -> None:
        self._finder.scan(now)
        # With very many files, looking takes no more than a tenth of the time.
        self._scan_at = now + max(self.options.poll_secs, 10 * (self._clock() - now))
        if self._had_files and not self._finder.matched:
            self.log(f"No file matches {', '.join(self.options.globs)} yet", "warn")
        self._had_files = bool(self._finder.matched)

    def _read(self, now: float) -> None:
        options, unacked = self.options, self._unacked
        if now >= self._scan_at:
            self._scan(now)
        if len(unacked) >= options.max_pending or unacked.characters > _MOST_HELD:
            return
        has_several = self._is_shared or len(self._finder.logs) > 1
        self.is_behind = has_several and now > self._read_all_at + _BEHIND_SECS
        for log, lines in self._reader.read_some(now):
            unacked.add(log, lines)
            for start in lines.too_long:
                self._complain(
                    f"Left out the line at byte {start:,} of {log.place.path}: it is longer than "
                    f"max_line_bytes, {options.max_line_bytes:,}"
                )
        if unacked.ready:
            self._save()  # first, so that a later run gives these lines the same ids
        elif self._reader.is_idle:
            self._read_all_at = now

    def _save(self, forgotten: Sequence[Log] = ()) -> None:
        moved, stubborn = self._unacked.settle()
        put = {
            f"log {log.name}": msgspec.to_builtins(log.place, builtin_types=[bytes])
            for log in {*moved, *self._finder.moved}.difference(forgotten)
        }
        put |= {f"line {name}": list(row) for name, row in stubborn.items() if row}
        deleted = [f"line {name}" for name, row in stubborn.items() if not row]
        deleted += [f"log {log.name}" for log in forgotten]
        if put or deleted:
            self._store.save(put, deleted)
        self._finder.moved.clear()

    def _report(self) -> None:
        logs = self._finder.logs.values()
        sizes = [
            log.stat.st_size - log.place.offset
            for log in logs
            if log.stat and not log.place.finished
        ]
        figures = {
            "files": len(logs),
            "lag_bytes": sum(each for each in sizes if each > 0),
            "failing_lines": self._unacked.failing,
        }
        for name, value in figures.items() - self._figures.items():
            self.report_metric(name, value)
        self._figures = figures
