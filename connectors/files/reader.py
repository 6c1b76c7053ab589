"""Decides which log is read next and how far, and when an unfinished line is emitted.

A round reads each log that has changed since the last one, and a new round begins after each scan.
A last line with no line end may be half written, so it waits until its file has been rotated, or
until `flush` is called.
"""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from squall.connectors.files.finder import SETTLE_SECS, Finder
from squall.connectors.files.log import Batch, Log, OtherLog, Truncated
from squall.connectors.files.open_file import UNREADABLE, version_of

_CALL_BYTES = 1 << 20  # about how much one call of `read_some` reads
_MIN_STEP_BYTES = 4096  # what a step counts as at least, so that many small files fill a call too
_WARN_SECS = 10.0  # a buffered writer often leaves a line unfinished for less than this

Step = tuple[Log, Batch, int]  # the number is its cost, in bytes


class Waits(NamedTuple):
    """How long a file that is not rotated must be quiet before its end is emitted as it is."""

    line_secs: float | None  # for an unfinished line; None is for ever
    record_secs: float  # for a record of whole lines, which more lines might still join


class Reader:
    def __init__(self, finder: Finder, waits: Waits) -> None:
        self._finder, self._logs, self._waits = finder, finder.logs, waits
        self._round: Iterator[Step] = iter(())
        self._scans = 0  # the finder's count when the round began
        self.is_idle = False  # the last call of `read_some` found nothing more to read
        self.waiting: set[Log] = set()  # those whose unfinished line has been warned of

    def read_some(self, now: float) -> Iterator[tuple[Log, Batch]]:
        room = _CALL_BYTES
        while room > 0:
            if step := next(self._round, None):
                room -= step[2]
                yield step[:2]
            elif self._scans == self._finder.scans:
                break
            else:
                self._round, self._scans = self._read_all(now), self._finder.scans
        self.is_idle = room > 0

    def flush(self) -> Iterator[tuple[Log, Batch]]:
        """The unfinished line of each log that has been read to its end. Call it when idle."""
        for log in self._unflushed():
            yield log, self._flush(log)

    def _unflushed(self) -> list[Log]:
        logs = [*self._logs.present.values(), *self._logs.missing.values()]
        return [log for log in logs if log.can_flush and _is_read(log) and log.position.head.data]

    def _flush(self, log: Log) -> Batch:
        self._logs.changed.add(log)
        self.waiting.discard(log)
        return log.flush()

    def _read_all(self, now: float) -> Iterator[Step]:
        """The least recently changed file comes first, so that a backlog is read in order."""
        logs = self._logs.present.values()
        due = {log: log.stat.st_mtime_ns for log in logs if log.stat and not _is_read(log)}
        # If their times are equal, app.log.2 is older than app.log.1, which is older than app.log.
        by_name = sorted(due, key=lambda log: log.position.path, reverse=True)
        for log in sorted(by_name, key=due.__getitem__):
            self.waiting.discard(log)
            try:
                yield from self._read(log)
            except Truncated:
                self._finder.lose(log, ended=True)
            except OtherLog:  # the next scan begins a new log, in whichever task
                self._logs.retire(log)
            except FileNotFoundError:  # the next scan finds where it went
                pass
            except (EOFError, *UNREADABLE) as error:
                self._finder.messages.error(f"Cannot read all of {log.position.path}: {error}")
                if log.stat and log.file and log.file.is_compressed:  # try again when it changes
                    log.read_version = version_of(log.stat)
                    self._logs.close_file(log)
                else:
                    self._finder.lose(log, ended=False)
        yield from self._flush_quiet(now)

    def _flush_quiet(self, now: float) -> Iterator[Step]:
        unflushed = self._unflushed()
        self.waiting.intersection_update(unflushed)
        for log in unflushed:
            quiet_secs = now - log.changed_at
            if quiet_secs >= self._wait_secs(log) and _is_read(log):
                yield log, self._flush(log), _MIN_STEP_BYTES
            elif quiet_secs >= _WARN_SECS and log.has_unfinished_line and log not in self.waiting:
                self.waiting.add(log)
                self._finder.messages.warn(
                    f"The last line of {log.position.path} is waiting for its line end. If the "
                    "file is complete, add one, or set last_line_secs."
                )

    def _wait_secs(self, log: Log) -> float:
        if log in self._finder.sought:  # a copy may have the rest of the line
            return inf
        position, waits = log.position, self._waits
        secs = waits.line_secs if log.has_unfinished_line else waits.record_secs
        secs = inf if secs is None else secs
        is_deleted = not log.stat and not position.inode
        return min(secs, SETTLE_SECS) if position.rotated or is_deleted else secs

    def _read(self, log: Log) -> Iterator[Step]:
        """Read only as far as the file reached at the start, so that a busy one holds up no other.

        A scan may run between two steps, and give the log another file.
        """
        stat = log.stat
        while stat and log.stat and log.stat.st_ino == stat.st_ino:
            if not (file := self._logs.open_file(log)):
                return
            before, batch = log.read_offset, log.read(file)
            if batch is not None:
                self._logs.changed.add(log)
                # A step that read nothing has been seeking through an archive, which is slow.
                yield log, batch, max(log.read_offset - before or _CALL_BYTES, _MIN_STEP_BYTES)
            if batch is None or (not file.is_compressed and log.read_offset >= stat.st_size):
                log.read_version = version_of(stat)
                if file.is_compressed:
                    self._logs.close_file(log)
                    yield log, self._flush(log), _MIN_STEP_BYTES
                return


def _is_read(log: Log) -> bool:
    return not log.stat or log.read_version == version_of(log.stat)
