"""Decides which log is read next and how far, and when an unfinished line is emitted.

A round reads each log that has changed since the last one, and a new round begins after each scan.
Logs are read in the order in which they last changed. If windows report how far event time has come
in each, the least advanced log is read first instead, and each such report begins a new round. A
log with no time yet goes before all others, but only for one step, which is enough to give it one.

A last line with no line end may be half written, so it waits for as long as `Waits` says.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from math import inf
from typing import NamedTuple

from squall.checkpoints.messages import SplitState
from squall.connectors.files.finder import SETTLE_SECS, Finder
from squall.connectors.files.log import Batch, Log, OtherLog, Truncated
from squall.connectors.files.open_file import version_of
from squall.connectors.formats.compression import UNREADABLE

_CALL_BYTES = 1 << 20  # about how much one call of `next_batch` reads at most
_MIN_STEP_BYTES = 4096  # what a step counts as at least, so that many small files fill a call too
_WARN_SECS = 10.0  # a buffered writer often leaves a line unfinished for less than this

Step = tuple[Log, Batch, int]  # the number is its cost, in bytes


class Waits(NamedTuple):
    """How long a file must be quiet before its end is emitted as it is."""

    line_secs: float  # for an unfinished line
    record_secs: float  # for a record of whole lines, which more lines might still join
    rotated_secs: float = SETTLE_SECS  # for either, once the file is rotated or deleted


class Reader:
    def __init__(self, finder: Finder, waits: Waits) -> None:
        self._finder, self._logs, self._waits = finder, finder.logs, waits
        self._round: Iterator[Step] = iter(())
        self._scans = 0  # the finder's count when the round began
        self._times: Mapping[str, int] = {}  # by which the round is ordered
        self.waiting: set[Log] = set()  # those whose unfinished line has been warned of

    def next_batch(self, now: float, times: Mapping[str, int]) -> tuple[Log, Batch] | None:
        """Some lines, if any are found soon. `times` are event times, by the names of splits."""
        if times is not self._times:
            if times and times != self._times:
                self._round = self._read_all(now, times)
            self._times = times
        room = _CALL_BYTES
        while room > 0:
            if step := next(self._round, None):
                log, batch, cost = step
                room -= cost
                for problem in batch.problems:
                    self._finder.messages.error(problem)
                if batch.texts:
                    return log, batch
            elif self._scans == self._finder.scans:
                break
            else:
                self._round, self._scans = self._read_all(now, times), self._finder.scans
        return None

    def state_of(self, log: Log, now: float) -> SplitState:
        """Given that all of its batches have been emitted."""
        position = log.position
        owes_flush = _needs_flush(log) and self._wait_secs(log) < inf
        if not log.is_read:
            return SplitState.BEHIND
        if log in self._finder.sought:
            return SplitState.BEHIND if position.size > log.read_offset else SplitState.CAUGHT_UP
        if position.span:
            return SplitState.BEHIND if owes_flush else SplitState.FINISHED
        is_settled = position.rotated and now - log.changed_at >= SETTLE_SECS
        has_ended = is_settled or position.finished or not log.stat
        return SplitState.FINISHED if has_ended and not owes_flush else SplitState.CAUGHT_UP

    def _flush(self, log: Log) -> Batch:
        self._logs.changed.add(log)
        self.waiting.discard(log)
        return log.flush()

    def _read_all(self, now: float, times: Mapping[str, int]) -> Iterator[Step]:
        logs = self._logs.present.values()
        changed_at = {log: log.stat.st_mtime_ns for log in logs if log.stat and not log.is_read}
        # If their times are equal, app.log.2 is older than app.log.1, which is older than app.log.
        due = sorted(changed_at, key=lambda log: log.position.path, reverse=True)
        due.sort(key=changed_at.__getitem__)
        if times:
            yield from self._flush_quiet(now)  # the next report may end this round early
            for log in due:
                if log.split_name not in times:
                    yield from islice(self._read_or_report(log), 1)
            due.sort(key=lambda log: times.get(log.split_name, inf))
        for log in due:
            yield from self._read_or_report(log)
        yield from self._flush_quiet(now)

    def _read_or_report(self, log: Log) -> Iterator[Step]:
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
            self._finder.messages.loss(
                log.position.path, f"Cannot read all of {log.position.path}: {error}"
            )
            if log.stat and log.file and log.file.is_compressed:  # try again when it changes
                log.read_version = version_of(log.stat)
                self._logs.close_file(log)
            else:
                self._finder.lose(log, ended=False)

    def _flush_quiet(self, now: float) -> Iterator[Step]:
        unflushed = [log for log in self._logs if _needs_flush(log)]
        self.waiting.intersection_update(unflushed)
        for log in unflushed:
            quiet_secs = now - log.changed_at
            if quiet_secs >= self._wait_secs(log) and log.is_read:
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
        is_deleted = not log.stat and not position.inode
        return min(secs, waits.rotated_secs) if position.rotated or is_deleted else secs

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


def _needs_flush(log: Log) -> bool:
    return log.can_flush and log.is_read and bool(log.position.head.data)
