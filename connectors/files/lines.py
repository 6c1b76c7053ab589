"""Splits a file's bytes into lines of text, and joins lines into records. No IO.

LF and CRLF end a line. A lone CR does so only in a file whose first line ends with one; in any
other file it is part of the text. The lines do not depend on how the bytes are divided among the
calls to `feed`. Of a line that is too long only the beginning is kept, with its true offsets.
"""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

_KEPT_BYTES = 1024  # of a line that is too long


class Lines(NamedTuple):
    texts: list[str]
    raw: list[bytes]
    starts: list[int]
    ends: list[int]  # These exclude the line end, so they do not change when it arrives.
    undecodable: list[int]  # the offsets of bytes that are not valid in the encoding


class Splitter:
    def __init__(
        self, offset: int, encoding: str, max_bytes: int, splits_at_cr: bool | None = None
    ) -> None:
        self.offset = offset  # where the line in progress starts
        self.read_offset = offset  # of the next byte to feed
        self.splits_at_cr = splits_at_cr  # None until the first line end is known
        self._rest = b""
        self._is_skipping = False  # it is reading the line end before `offset` again
        self._beginning: bytes | None = None  # of the line in progress, if that is too long
        self._is_after_cr = False  # the last line ended with a CR, which an LF may still follow
        self._encoding, self._max_bytes = encoding, max_bytes
        self._lf, self._cr = "\n".encode(encoding), "\r".encode(encoding)
        self._width = len(self._lf)

    def resume(self, offset: int) -> None:
        """Go on at the start of a later line.

        The line end before it is read again, because it may be the first half of a CRLF.
        """
        self.offset, self.read_offset, self._is_skipping = offset, offset - self._width, True

    @property
    def has_unfinished(self) -> bool:
        return bool(self._rest) and not self._is_skipping

    def feed(self, data: bytes) -> Lines:
        start = self.read_offset - len(self._rest)
        self.read_offset += len(data)
        data = self._rest + data
        if self._is_after_cr and len(data) >= self._width:
            self._is_after_cr, is_crlf = False, data.startswith(self._lf)
            if self.splits_at_cr is None:
                self.splits_at_cr = not is_crlf
            if is_crlf:
                data, start = data[self._width :], start + self._width
        parts, starts = self._split(data, start)
        self._rest, rest_start = parts.pop(), starts.pop()
        if self._is_skipping and parts:
            del parts[0], starts[0]
            self._is_skipping = False
        lines = self._decode(parts, starts, self._cr in data)
        if parts:
            self._beginning = None
        if self._beginning is None and not self._is_skipping:
            self.offset = rest_start
            if len(self._rest) >= self._max_bytes + 2 * self._width:
                self._beginning = self._shorten(self._rest)
        if self._beginning is not None:  # keep the last whole code unit, which may be a CR
            self._rest = self._rest[-self._width - len(self._rest) % self._width :]
        return lines

    def unfinished(self) -> Lines:
        """The line in progress, as if it had ended. If it goes on, `feed` returns it whole."""
        if not self.has_unfinished:
            return self._decode([], [], has_cr=False)
        return self._decode([self._rest], [self.read_offset - len(self._rest)], has_cr=True)

    def through_line_end(self, data: bytes) -> bytes:
        """The first of these bytes, up to and including a line end."""
        return b"".join(data.partition(self._cr if self.splits_at_cr else self._lf)[:2])

    def _shorten(self, line: bytes) -> bytes:
        kept = line[: min(_KEPT_BYTES, self._max_bytes)]
        return kept.decode(self._encoding, "ignore").encode(self._encoding)

    def _split(self, data: bytes, start: int) -> tuple[list[bytes], list[int]]:
        """The pieces between line ends, and their offsets. The last piece is unfinished."""
        if self.splits_at_cr is None:
            self._detect_line_end(data)
        if self.splits_at_cr is False and self._width == 1:
            parts = data.split(self._lf)
            return parts, list(accumulate([len(each) + 1 for each in parts[:-1]], initial=start))
        parts, offsets = [], [0]
        for at, unit in self._find_cr_and_lf(data):
            if at < offsets[-1] or (unit == self._cr and self.splits_at_cr is False):
                continue
            parts.append(data[offsets[-1] : at])
            is_crlf = data.startswith(self._cr + self._lf, at)
            offsets.append(at + self._width * (2 if is_crlf else 1))
            self._is_after_cr = unit == self._cr and len(data) < at + 2 * self._width
        return [*parts, data[offsets[-1] :]], [start + each for each in offsets]

    def _find_cr_and_lf(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        for match in re.finditer(b"(?=(%b|%b))" % (self._cr, self._lf), data):
            if match.start() % self._width == 0:  # otherwise it spans two other characters
                yield match.start(), match[1]

    def _detect_line_end(self, data: bytes) -> None:
        at, unit = next(self._find_cr_and_lf(data), (0, None))
        if unit == self._lf:
            self.splits_at_cr = False
        elif unit and len(data) >= at + 2 * self._width:
            self.splits_at_cr = not data.startswith(self._lf, at + self._width)

    def _decode(self, parts: list[bytes], starts: list[int], has_cr: bool) -> Lines:
        encoding, limit = self._encoding, self._max_bytes
        if has_cr:
            parts = [each.removesuffix(self._cr) for each in parts]
        ends = [at + len(each) for at, each in zip(starts, parts, strict=True)]
        if parts and self._beginning is not None:
            parts[0], starts[0] = self._beginning, self.offset
        if max(map(len, parts), default=0) > limit:
            parts = [each if len(each) <= limit else self._shorten(each) for each in parts]
        undecodable = []
        try:
            texts = [each.decode(encoding) for each in parts]
        except UnicodeDecodeError as error:
            undecodable = [starts[parts.index(error.object)] + error.start]
            texts = [each.decode(encoding, "backslashreplace") for each in parts]
        return Lines(texts, parts, starts, ends, undecodable)


class _Line(NamedTuple):
    text: str
    raw: bytes
    start: int
    end: int


class Joiner:
    """Joins each line that does not match `record_start` to the record before it."""

    def __init__(self, record_start: re.Pattern[str], max_bytes: int) -> None:
        self._record_start, self._max_bytes = record_start, max_bytes
        self._held: list[_Line] = []  # the last record, which more lines may still join

    @property
    def offset(self) -> int | None:
        """Where the record that it holds starts."""
        return self._held[0].start if self._held else None

    def feed(self, lines: Lines) -> Lines:
        records = self._group(self._held, lines)
        self._held = records.pop()
        return _join(records, lines)

    def unfinished(self, lines: Lines) -> Lines:
        """The held record and these last lines, as if the file ended there."""
        return _join([each for each in self._group(list(self._held), lines) if each], lines)

    def _group(self, first: list[_Line], lines: Lines) -> list[list[_Line]]:
        records = [first]
        for line in map(_Line, lines.texts, lines.raw, lines.starts, lines.ends):
            last = records[-1]
            # A record that would be too long is divided, so that none of its lines is lost.
            is_full = last and line.end - last[0].start > self._max_bytes
            if is_full or (last and self._record_start.match(line.text)):
                records.append([line])
            else:
                last.append(line)
        return records


def _join(records: list[list[_Line]], lines: Lines) -> Lines:
    return lines._replace(
        texts=["\n".join(line.text for line in each) for each in records],
        raw=[b"\n".join(line.raw for line in each) for each in records],
        starts=[each[0].start for each in records],
        ends=[each[-1].end for each in records],
    )
