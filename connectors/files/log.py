"""One log: the lines that began in one file, wherever rotation has since put them.

A log outlives its file's name and inode. Its `Position` is all that is stored of it: samples of the
content by which a file is recognised as the log, where that file was last seen, and how far it has
been read. Reading moves the log's `cursor`; `commit` copies a cursor into the position.
"""

import os
import re
from bisect import bisect_right
from enum import IntEnum
from itertools import compress
from pathlib import PurePath
from typing import Any, NamedTuple

from msgspec import Struct

from squall.connectors.files.ids import Claim, Claims, chain
from squall.connectors.files.lines import Joiner, Lines, Splitter
from squall.connectors.files.open_file import (
    SAMPLE_BYTES,
    Checksum,
    Head,
    OpenFile,
    Version,
    version_of,
)
from squall.connectors.files.text import encoding_of

_READ_BYTES = 1 << 18
NO_END = 1 << 62


class Span(NamedTuple):
    """The offsets between which a job that ends reads a log."""

    start: int = 0
    end: int = 0  # `NO_END` for an archive, whose length is not known in advance


class Position(Struct):
    """What is stored of a log. The names of the fields are stored too."""

    # Its content. `head` and `marks` are samples of everything that has been read.
    family: str
    head: Head
    path: str
    marks: list[Checksum] = []
    claims: list[Claim] = []
    splits_at_cr: bool | None = None

    # Its file, when that was last seen.
    origin: str = ""  # the path under which it was written
    host: str = ""
    inode: int = 0
    size: int = 0  # 0 for an archive
    mtime_ns: int = 0
    rotated: bool = False
    copy_size: int = 0  # the file's size, if it is a copy that lacks some of what has been read
    ended: bool = False  # the file was seen to be emptied or deleted, so only a copy can go on
    lost_at: float = 0.0  # the wall clock's time when the search for the file was given up

    # The committed `Cursor`.
    offset: int = 0
    digest: bytes | None = None
    fragment: int = 0
    finished: Version | None = None
    line: int = 1

    span: Span | None = None  # None if the log is followed without end
    skipped: list[int] = []  # the ends of lines that format 1 stored whole, and that are not read


class Cursor(NamedTuple):
    offset: int  # where the next line starts
    digest: bytes | None  # of the line before; None if the ids are made from the log's name
    fragment: int = 0  # where the next line ended, if it has been emitted unfinished
    finished: Version | None = None  # of an archive that has been read to its end
    line: int = 1  # the number of the next line, where joined lines count as one


class Format(NamedTuple):
    encoding: str
    max_line_bytes: int
    record_start: re.Pattern[str] | None = None
    is_raw: bool = False  # the caller decodes the lines itself, and needs no ids


class Batch(NamedTuple):
    texts: list[str]
    ids: list[str]
    starts: list[int]
    ends: list[int]
    digests: list[bytes] | list[None]  # with `starts`, the cursor before each line
    raw: list[bytes]
    problems: list[str]
    line: int = 1  # the number of the first


class Match(IntEnum):
    NONE = 0
    PART = 1  # the file holds the beginning of what has been read
    WHOLE = 2


class Truncated(Exception):
    pass


class OtherLog(Exception):
    """The file has grown into something other than this log, and must be read from its start."""


class Log:
    def __init__(self, name: str, position: Position, form: Format, claims: Claims) -> None:
        self.name, self.position = name, position
        # People see it, and it travels in the coordinator's messages, so it is short and printable.
        shown = PurePath(position.origin).name[-48:].encode(errors="replace").decode()
        self.split_name = f"{shown}#{name[:12]}"
        self.file: OpenFile | None = None
        self.stat: os.stat_result | None = None  # of its file, while it has one
        self.read_version = position.finished  # of the file, when it was last read to its end
        self.changed_at = 0.0
        self._claims, self._max_bytes = claims, form.max_line_bytes
        self.encoding, start = encoding_of(position.head, form.encoding)
        self._splitter = Splitter(start, self.encoding, self._max_bytes, position.splits_at_cr)
        if position.offset > start:
            self._splitter.resume(position.offset)
        self._joiner = form.record_start and Joiner(form.record_start, self._max_bytes)
        self._digest, self._fragment = position.digest, position.fragment
        self._finished, self._line = position.finished, position.line
        self._flushed_at = position.fragment  # the read offset at the last `flush`
        self._recent = b""  # the last bytes read
        self._is_raw = self._has_reported_encoding = form.is_raw

    @property
    def read_offset(self) -> int:
        return self._splitter.read_offset

    @property
    def cursor(self) -> Cursor:
        """The point just after the last line that `read` or `flush` has returned."""
        held = self._joiner.offset if self._joiner else None
        offset = self._splitter.offset if held is None else held
        finished = None if self.can_flush else self._finished
        return Cursor(offset, self._digest, self._fragment, finished, self._line)

    def commit(self, cursor: Cursor) -> None:
        """Make a restored log go on from this cursor."""
        position = self.position
        position.offset, position.digest, position.fragment, position.finished = cursor[:4]
        position.line = cursor.line

    @property
    def is_read(self) -> bool:
        """Whether there is nothing to read until its file changes."""
        return not self.stat or self.read_version == version_of(self.stat) or self._is_past_span

    @property
    def _is_past_span(self) -> bool:
        """A line that was half written at the span's end is still read whole."""
        if not (span := self.position.span) or self.read_offset < span.end:
            return False
        return not self.has_unfinished_line or self._fragment >= span.end

    @property
    def has_unfinished_line(self) -> bool:
        return self._splitter.has_unfinished

    @property
    def can_flush(self) -> bool:
        """Whether it holds an unfinished line or record that it has not yet returned."""
        holds_record = self._joiner and self._joiner.offset is not None
        return bool(self.has_unfinished_line or holds_record) and (
            self._flushed_at != self.read_offset
        )

    def match(self, file: OpenFile, head: Head) -> Match:
        own, marks = self.position.head, self.position.marks
        common = min(len(own.data), len(head.data))
        if (own.start, own.data[:common]) != (head.start, head.data[:common]):
            return Match.NONE
        if (matching := file.matching(marks)) is None:
            return Match.NONE
        return Match.WHOLE if common == len(own.data) and matching == marks else Match.PART

    def shorten(self, file: OpenFile, head: Head) -> None:
        """Recognise the log by this copy, which lacks the last lines of the original."""
        self.position.head, self.position.marks = head, file.matching(self.position.marks) or []
        self.position.copy_size = 0 if file.is_compressed else file.stat().st_size

    def is_still_in(self, file: OpenFile) -> bool:
        """False if the file has been truncated, even if it has since grown again."""
        start, data = self.position.head
        samples = [Checksum.of(data, start + len(data)), *self.position.marks[-1:]]
        return file.is_compressed or file.matching(samples) == samples

    def read(self, file: OpenFile) -> Batch | None:
        """The next lines, of which there may be none yet. None at the end of the file."""
        if 0 < self.position.copy_size < file.stat().st_size and not file.is_compressed:
            raise OtherLog  # a copy that gets lines of its own only began like the log
        if self._is_past_span:
            return None
        if not file.approach(self.read_offset):
            return Batch([], [], [], [], [], [], [])
        data = file.read(self.read_offset, _READ_BYTES)
        # Checking after the read proves that the data was not written after a truncation.
        if not self.is_still_in(file):
            raise Truncated
        if not data:
            self._finished = version_of(file.stat()) if file.is_compressed else None
            return None
        if span := self.position.span:
            left = span.end - self.read_offset
            data = data[:left] if left > 0 else self._splitter.through_line_end(data)
        self._sample(data)
        lines = self._splitter.feed(data)
        self.position.splits_at_cr = self._splitter.splits_at_cr
        lines = self._joiner.feed(lines) if self._joiner else lines
        batch, self._digest = self._identify(lines)
        self._line += len(lines.ends)
        return batch

    def flush(self) -> Batch:
        """The unfinished line or record. If it later goes on, `read` returns it again, whole."""
        lines = self._splitter.unfinished()
        lines = self._joiner.unfinished(lines) if self._joiner else lines
        batch, _ = self._identify(lines)
        self._fragment, self._flushed_at = max([self._fragment, *lines.ends]), self.read_offset
        return batch

    def _sample(self, data: bytes) -> None:
        """Extend the head. Keep one checksum for each doubling of the length, and the latest."""
        position, marks = self.position, self.position.marks
        start, known = position.head
        overlap = start + len(known) - self.read_offset
        if len(known) < SAMPLE_BYTES and overlap >= 0:
            head = Head(start, known + data[overlap : overlap + SAMPLE_BYTES - len(known)])
            if head.family != position.family:
                raise OtherLog  # its first line was unfinished, and may now pick another task
            position.head = head
        self._recent = (self._recent + data[-SAMPLE_BYTES:])[-SAMPLE_BYTES:]
        latest = Checksum.of(self._recent, self.read_offset + len(data))
        if not marks or latest.end > marks[-1].end:
            if len(marks) > 1 and marks[-1].end < 2 * marks[-2].end:
                marks.pop()
            marks.append(latest)

    def _identify(self, lines: Lines) -> tuple[Batch, bytes | None]:
        """The lines that have not been flushed before, and the digest of the last line."""
        digests: list[bytes] | list[None]
        if self._digest is None:  # release 0.1 began this log, and the ids that it gave must hold
            digests = [None] * (len(lines.ends) + 1)
            ids = [f"{self.name}-{end}" for end in lines.ends]
        elif self._is_raw and self.position.claims:  # the first ones show which logs begin alike
            digests, ids = [self._digest] * (len(lines.ends) + 1), [""] * len(lines.ends)
        else:
            digests = chain(self._digest, lines.raw)
            ids = self._claims.ids(self.position.claims, lines, digests[1:])
        new = bisect_right(lines.ends, self._fragment) if self._fragment else 0
        columns: list[Any] = [lines.texts, ids, lines.starts, lines.ends, digests[:-1], lines.raw]
        columns = [each[new:] for each in columns]
        if skipped := set(self.position.skipped):
            is_wanted = [end not in skipped for end in lines.ends[new:]]
            columns = [list(compress(each, is_wanted)) for each in columns]
        return Batch._make([*columns, self._problems(lines), self._line + new]), digests[-1]

    def _problems(self, lines: Lines) -> list[str]:
        path, problems = self.position.path, []
        if lines.undecodable and not self._has_reported_encoding:
            self._has_reported_encoding = True
            problems.append(
                f"{path} is not valid {self.encoding} at byte {lines.undecodable[0]:,}. Set the "
                'option encoding to the one that it was saved in, such as "cp1252" on Windows. '
                r"Until then, each invalid byte is emitted as an escape such as \xfc."
            )
        return problems
