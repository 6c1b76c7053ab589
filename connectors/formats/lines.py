"""Decodes formats whose records end at line ends: text and JSON Lines. No IO.

A decoder takes many whole records at once, and makes no Python call for each. Only if that fails
does it go through them one at a time, to set the bad ones apart.
"""

import json
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

KEPT_BYTES = 1024  # of a record that is too long
_BAD = ValueError, RecursionError
_JSON = msgspec.json.Decoder()


class UnreadableError(Exception):
    """No more of the file can be read. The message says why, and what would help."""


class BadRecord(NamedTuple):
    number: int  # of its first line, or of its row
    text: str
    reason: str


class Decoded(NamedTuple):
    records: list[Any]
    bad: list[BadRecord]


def too_long(limit: int) -> str:
    return f"it has more than {limit:,} bytes (max_line_bytes). Only its beginning is kept"


def not_in_encoding(error: UnicodeDecodeError) -> str:
    return (
        f"the byte {error.object[error.start]:#x} is not valid {error.encoding}. Set the option "
        'encoding to the one that the file was saved in, such as "cp1252" on Windows'
    )


class Decoder(ABC):
    def __init__(self, encoding: str, newline: bytes, max_bytes: int) -> None:
        """The encoding must be a superset of ASCII. `newline` is LF, which covers CRLF, or CR."""
        self.encoding, self.newline, self.max_bytes = encoding, newline, max_bytes

    def end_of(self, data: bytes, start: int, at: int, is_all: bool) -> int | None:
        """Where the record with the byte `at` ends, or None if `data` lacks its end.

        A record begins at `start`. `is_all` says that no more bytes will follow.
        """
        return data.find(self.newline, at) + 1 or None

    def last_end(self, data: bytes) -> int:
        """Where the last whole record ends."""
        return data.rfind(self.newline) + 1

    @abstractmethod
    def _records(self, data: bytes) -> list[Any]:
        """Raises `ValueError` if any record is bad."""

    def decode(self, data: bytes, line: int) -> Decoded:
        """Decode whole records, of which the first is on that line."""
        limit = self.max_bytes
        if len(data) <= limit or max(map(len, data.split(self.newline))) <= limit:
            with suppress(*_BAD):
                return Decoded(self._records(data), [])
        decoded, start = Decoded([], []), 0
        while start < len(data):
            record = data[start : self.end_of(data, start, start, is_all=True)]
            if len(record.rstrip(b"\r\n")) > limit:
                decoded.bad.append(self.bad(record[:KEPT_BYTES], line, too_long(limit)))
            else:
                try:
                    decoded.records.extend(self._records(record))
                except UnicodeDecodeError as error:
                    decoded.bad.append(self.bad(record, line, not_in_encoding(error)))
                except _BAD as error:
                    decoded.bad.append(self.bad(record, line, str(error)))
            start, line = start + len(record), line + record.count(self.newline)
        return decoded

    def bad(self, record: bytes, line: int, reason: str) -> BadRecord:
        text = record.rstrip(b"\r\n").decode(self.encoding, "backslashreplace")
        return BadRecord(line, text, reason)


class TextDecoder(Decoder):
    def _records(self, data: bytes) -> list[Any]:
        text = data.decode(self.encoding)
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace(self.newline.decode(), "\n")
        return text.removesuffix("\n").split("\n") if text else []


class JsonDecoder(Decoder):
    """Each line is an object. Blank lines are passed over."""

    def _records(self, data: bytes) -> list[Any]:
        if self.encoding != "utf-8":
            data = data.decode(self.encoding).encode()
        records = None
        with suppress(*_BAD):
            records = _JSON.decode_lines(data)
        # `decode_lines` does not insist on one value for each line.
        if records is None or len(records) != data.count(self.newline):
            records = list(map(_parse, filter(bytes.strip, data.split(self.newline))))
        if not set(map(type, records)) <= {dict}:
            raise ValueError("it is not a JSON object")
        return records


def _parse(line: bytes) -> Any:
    with suppress(*_BAD):
        return _JSON.decode(line)
    try:  # the standard library also takes NaN and lone surrogates, which it writes itself
        return json.loads(line.decode().removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON: {error.msg} at column {error.pos + 1:,}") from None


def check_json_lines(head: bytes) -> None:
    """Some lines of an indented document are objects, and would pass for records."""
    if head.lstrip().startswith(b"[") or head.lstrip().splitlines()[:1] == [b"{"]:
        raise UnreadableError(
            "it is a JSON array or an indented document, and not JSON Lines, which have one object "
            "on each line. `jq -c '.[]'` converts an array"
        )


def newline_of(head: bytes) -> bytes:
    """CR if the first line ends with a lone one, as from old Macs, and otherwise LF."""
    first = head.partition(b"\n")[0]
    return b"\r" if b"\r" in first.rstrip(b"\r") else b"\n"
