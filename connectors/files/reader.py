"""Decides which log is read next, and how far."""

from collections.abc import Iterator

from squall.connectors.files.finder import Finder
from squall.connectors.files.lines import Lines
from squall.connectors.files.log import Log, Truncated, version_of
from squall.connectors.files.source import UNREADABLE

_TURN_BYTES = 1 << 20  # read for each save of the positions
_FILE_BYTES = 4096  # what turning to a file counts as

Step = tuple[Log, Lines, int]  # with its work, in bytes


class Reader:
    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._round: Iterator[Step] = iter(())
        self._scans = 0  # when the round began
        self.is_idle = False  # its last turn has ended for want of lines

    def read_some(self, now: float) -> Iterator[tuple[Log, Lines]]:
        room = _TURN_BYTES
        while room > 0:
            if step := next(self._round, None):
                room -= step[2]
                yield step[:2]
            elif self._scans == self._finder.scans:
                break
            else:
                self._round, self._scans = self._read_all(now), self._finder.scans
        self.is_idle = room > 0

    def _read_all(self, now: float) -> Iterator[Step]:
        """The oldest first, so that a backlog is in order; and a busy file holds no other up."""
        finder = self._finder
        logs = list(finder.logs.values())
        due = {log: log.stat.st_mtime_ns for log in logs if log.stat and not _is_read(log)}
        # Within one tick of the clock, app.log.2 is older than app.log.1, and that than app.log.
        by_name = sorted(due, key=lambda log: log.place.path, reverse=True)
        for log in sorted(by_name, key=due.__getitem__):
            try:
                yield from self._read(log)
            except Truncated:
                finder.lose(log, ended=True)
            except FileNotFoundError:  # the next scan finds where it went
                pass
            except (EOFError, *UNREADABLE) as error:
                finder.rules.complain(f"Cannot read all of {log.place.path}: {error}")
                if log.stat and log.source and log.source.is_packed:  # until it changes
                    log.read_version = version_of(log.stat)
                    finder.shut(log)
                else:
                    finder.lose(log, ended=False)
        for log in [*logs, *finder.lost.values()]:
            is_quiet = now - log.changed_at >= finder.rules.last_line_secs
            if is_quiet and log.has_fragment and _is_read(log):
                yield log, log.fragment(), _FILE_BYTES

    def _read(self, log: Log) -> Iterator[Step]:
        """As far as the file had got at the start. Scans come between the steps."""
        stat = log.stat
        while stat and log.stat and log.stat.st_ino == stat.st_ino:
            if not (source := self._finder.source_of(log)):
                return
            before, lines = log.position, log.read(source)
            if lines is not None:
                self._finder.moved.add(log)
                # No progress is a long step through an archive.
                yield log, lines, max(log.position - before or _TURN_BYTES, _FILE_BYTES)
            if lines is None or (not source.is_packed and log.position >= stat.st_size):
                log.read_version = version_of(stat)
                if source.is_packed:
                    self._finder.shut(log)
                    yield log, log.fragment(), _FILE_BYTES
                return


def _is_read(log: Log) -> bool:
    return not log.stat or log.read_version == version_of(log.stat)
