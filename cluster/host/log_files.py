"""Reads the newest lines of this host's logs, or the lines added since an earlier query.

Each log is read backwards, on into its rotated files, and the logs are merged by timestamp. A
position is an inode and an offset, so it stays valid when the log is rotated. The bytes searched
and the size of the answer are both limited, and a note in the answer says when a limit was hit.
"""

import heapq
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote

from squall.cluster.host.files import OLD_LOGS, file_name, worker_log_dir
from squall.cluster.host.log_query import MOST_LOG_LINES, LogLine, LogPage, LogQuery, Positions

_SEARCHED_BYTES = 256 << 20  # for one query, shared among its logs: about a second's work
_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 13, 1 << 20
# In one answer, because the supervisor's reports wait while it is sent.
_MOST_CHARACTERS = 4_000_000
_STAMP_CHARACTERS = 40
_STAMPED = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)[.,](\d{3}) (\S{1,100}) ?(.*)", re.S)


class Log(NamedTuple):
    path: Path
    location: str  # the host, and the port if it is a worker's log


def logs_for(query: LogQuery, log_path: Path, host: str, ports: Iterable[int]) -> list[Log]:
    """The log files that match `query`.

    Text from the query is escaped before it becomes part of a path, and a symbolic link that leads
    out of the log folder is ignored.
    """
    log_path = log_path.resolve()
    if query.daemon:
        logs = [Log(log_path / f"{name}.log", host) for name in (query.daemon, "dev")]
    else:
        logs = [
            Log(path, f"{host}:{port}")
            for port in ports
            if query.port in (None, port)
            for path in sorted(worker_log_dir(log_path, query.topology, port).glob("*.log"))
            if _is_wanted(path, query)
        ]
    return [each for each in logs if each.path.resolve().is_relative_to(log_path)]


def _is_wanted(path: Path, query: LogQuery) -> bool:
    component, _, task = path.stem.rpartition("-")
    if query.only_workers and task.isdigit():
        return False
    return (query.component is None or component == file_name(query.component)) and (
        query.task is None or task == str(query.task)
    )


def read_logs(logs: list[Log], query: LogQuery, positions: Positions | None) -> LogPage:
    """The newest lines after `positions` that match the query."""
    budget, most = _SEARCHED_BYTES // (len(logs) or 1), query.most
    readers = [_Reader(log, query, (positions or {}).get(_key(log)), budget) for log in logs]
    newest = heapq.merge(*(each.lines() for each in readers), key=_time, reverse=True)
    lines: list[LogLine] = []
    notes, room, has_earlier = [], _MOST_CHARACTERS, False
    for line in newest:
        room -= len(line.text)
        if len(lines) == most or room < 0:
            # A caller that asked for only the last few lines needs no note that there are more.
            if positions is not None or len(lines) < most or most == MOST_LOG_LINES:
                notes.append(f"Too much to show: skipped all but the newest {len(lines):,} lines")
            has_earlier = True
            break
        lines.append(line)
    if any(each.gave_up for each in readers):
        notes.append(f"Searched only the newest {budget:,} bytes of each log")
    ends = {_key(each.log): each.end for each in readers if each.end}
    return LogPage(lines[::-1], (positions or {}) | ends, notes, has_earlier)


def _key(log: Log) -> str:
    return f"{log.path.parent.name}/{log.path.name}"


def _time(line: LogLine) -> float:
    return line.time


class _Reader:
    """Reads one log backwards, and continues into its rotated files."""

    def __init__(
        self, log: Log, query: LogQuery, position: tuple[int, int] | None, budget: int
    ) -> None:
        self.log = log
        self._query = query
        self._unread = 0  # the bytes of the current block's one huge line that were not read
        self.end: tuple[int, int] | None = None
        self.gave_up = False
        self._position = position or (None, 0)
        self._budget = budget
        self._source = unquote(log.path.stem)
        self._time = 0.0  # used for a line with no timestamp on or before it in its block

    def lines(self) -> Iterator[LogLine]:
        """The lines that match, newest first. The search ignores case."""
        needle = self._query.search.casefold()
        until = inf if self._query.until is None else self._query.until
        for block in self._blocks():
            text = block.decode(errors="replace")
            if needle and needle not in text.casefold():
                continue
            first = _parse(text[:_STAMP_CHARACTERS])
            if not (first and first[0] > until):  # or else the whole block is too new
                yield from (each for each in self._lines_in(text, needle) if each.time <= until)

    def _lines_in(self, text: str, needle: str) -> Iterator[LogLine]:
        unstamped: list[str] = []  # such as a traceback's, which take the timestamp before them
        for line in reversed(text.split("\n")[:-1]):
            is_wanted = not needle or needle in line.casefold()
            if not (is_wanted or unstamped):
                continue
            if parsed := _parse(line):
                self._time, label, message = parsed
                yield from (self._line("", each) for each in unstamped)
                unstamped = []
                if is_wanted:
                    yield self._line(label, message)
            elif is_wanted:
                unstamped.append(line)
        yield from (self._line("", each) for each in unstamped)

    def _line(self, label: str, text: str) -> LogLine:
        longest = self._query.longest
        cut = len(text[longest:].encode()) + self._unread
        return LogLine(self._time, self.log.location, self._source, label, text[:longest], cut)

    def _blocks(self) -> Iterator[bytes]:
        inode, offset = self._position
        seen = set()  # a rotation during the read can show the same file twice
        for suffix in "", *(f".{number}" for number in range(1, OLD_LOGS + 1)):
            with (
                suppress(OSError),
                open(f"{self.log.path}{suffix}", "rb", opener=log_opener) as file,
            ):
                status = os.fstat(file.fileno())
                if status.st_ino in seen:
                    continue
                seen.add(status.st_ino)
                start = offset if status.st_ino == inode and offset <= status.st_size else 0
                end = _last_line_end(file, start, status.st_size)
                self.end = self.end or (status.st_ino, end)
                self._time = self._time or status.st_mtime
                yield from self._backwards(file, start, end)
                if status.st_ino == inode or self.gave_up:
                    return

    def _backwards(self, file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
        """Yield blocks of whole lines. Blocks start small, as most queries want few lines."""
        size = _FIRST_BLOCK
        while end > start:
            if self._budget <= 0:
                self.gave_up = True
                return
            begin = max(start, end - size)
            block = os.pread(file.fileno(), end - begin, begin)
            self._budget -= end - begin
            cut = 0 if begin == start else block.find(b"\n", 0, -1) + 1
            if cut or begin == start:
                yield block[cut:]
                end, size = begin + cut, min(2 * size, _LARGEST_BLOCK)
            elif size < _LARGEST_BLOCK:  # the block lies inside one line, so try a larger one
                size *= 2
            else:  # the line is huge, and only its start will be shown
                begin = _last_line_end(file, max(start, begin - self._budget), begin)
                head = os.pread(file.fileno(), _LARGEST_BLOCK - 1, begin)
                self._unread = end - 1 - begin - len(head)
                yield head + b"\n"
                self._unread = 0
                self._budget -= end - begin - size
                end = begin


def _parse(line: str) -> tuple[float, str, str] | None:
    """The line's time, label and message, or None if it has no timestamp."""
    if stamped := _STAMPED.match(line):
        with suppress(ValueError):
            return _epoch(stamped[1]) + int(stamped[2]) / 1000, stamped[3], stamped[4]
    return None


def log_opener(path: str, flags: int) -> int:
    # Without O_NONBLOCK, opening a named pipe would block for ever.
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _last_line_end(file: IO[bytes], start: int, end: int) -> int:
    """The offset after the last newline. Anything beyond it is still being written."""
    while end > start:
        begin = max(start, end - 8 * _FIRST_BLOCK)
        if found := os.pread(file.fileno(), end - begin, begin).rfind(b"\n") + 1:
            return begin + found
        end = begin
    return start


@lru_cache(maxsize=1024)
def _epoch(stamp: str) -> float:
    """Convert a log's timestamp, which is in this host's local time, to Unix time."""
    return datetime.fromisoformat(stamp).timestamp()
