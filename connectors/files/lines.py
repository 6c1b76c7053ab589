"""Cuts a file's bytes into lines of text. No IO."""

import codecs
import re
from itertools import accumulate
from typing import NamedTuple

_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class Lines(NamedTuple):
    texts: list[str]
    starts: list[int]
    ends: list[int]  # of the text, so that a line has the same before its newline has come
    too_long: list[int]  # the starts of those that are left out


def encoding_of(head: bytes, usual: str) -> tuple[str, int]:
    """With the length of the byte order mark."""
    return next(((v, len(k)) for k, v in _BOMS.items() if head.startswith(k)), (usual, 0))


class Cutter:
    def __init__(self, offset: int, encoding: str, most_bytes: int) -> None:
        self.offset = offset  # at which the line in progress starts
        self.position = offset  # of the next byte to feed
        self._rest = b""
        self._skipping = False  # the line in progress, as too long
        self._encoding, self._most = encoding, most_bytes
        self._newline, self._return = "\n".encode(encoding), "\r".encode(encoding)

    @property
    def has_unfinished(self) -> bool:
        return bool(self._rest) and not self._skipping

    def feed(self, data: bytes) -> Lines:
        start = self.position - len(self._rest)
        self.position += len(data)
        data = self._rest + data
        *parts, self._rest = self._split(data)
        if self._skipping and parts:
            start += len(parts.pop(0)) + len(self._newline)
            self._skipping = False
        lines = self._lines(parts, start, self._return in data)
        if not self._skipping:
            self.offset = self.position - len(self._rest)
            if len(self._rest) > self._most + len(self._return):
                self._skipping = True
                lines.too_long.append(self.offset)
        if self._skipping:  # all but half a character
            self._rest = self._rest[len(self._rest) - len(self._rest) % len(self._newline) :]
        return lines

    def unfinished(self) -> Lines:
        """The line in progress, as if it had ended. If it goes on, `feed` gives it whole."""
        return self._lines([self._rest] if self.has_unfinished else [], self.offset, True)

    def _split(self, data: bytes) -> list[bytes]:
        if len(self._newline) == 1:
            return data.split(self._newline)
        parts, start = [], 0
        for match in re.finditer(self._newline, data):
            if match.start() % 2 == 0:  # and not the halves of two other characters
                parts.append(data[start : match.start()])
                start = match.end()
        return [*parts, data[start:]]

    def _lines(self, parts: list[bytes], start: int, has_returns: bool) -> Lines:
        width, encoding = len(self._newline), self._encoding
        starts = list(accumulate([len(each) + width for each in parts], initial=start))[:-1]
        if has_returns:
            parts = [each.removesuffix(self._return) for each in parts]
        too_long = []
        if max(map(len, parts), default=0) > self._most:
            too_long = [
                at for at, each in zip(starts, parts, strict=True) if len(each) > self._most
            ]
            starts = sorted(set(starts).difference(too_long))
            parts = [each for each in parts if len(each) <= self._most]
        ends = [at + len(each) for at, each in zip(starts, parts, strict=True)]
        return Lines([each.decode(encoding, "replace") for each in parts], starts, ends, too_long)
