"""An open log file, plain or compressed, and the samples by which it is known again."""

import bz2
import errno
import gzip
import hashlib
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

SAMPLE_BYTES = 1024
UNREADABLE = OSError, zlib.error, lzma.LZMAError
_STEP_BYTES = 1 << 20
_FARTHEST_PACKED_MARK = 8 << 20  # to reach one, all before it must be unpacked
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_OTHER_FORMATS = {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4", b"PK\x03\x04": "zip"}


class Mark(NamedTuple):
    """A checksum of some bytes that a log has."""

    end: int
    length: int
    checksum: int

    @classmethod
    def of(cls, sample: bytes, end: int) -> "Mark":
        return cls(end, len(sample), zlib.crc32(sample))


class Head(NamedTuple):
    start: int  # past the zeros that a writer leaves when its file is truncated under it
    data: bytes

    @property
    def has_line(self) -> bool:
        return b"\n" in self.data or len(self.data) == SAMPLE_BYTES

    @property
    def family(self) -> str:
        """Decides the task. Unlike a name or an inode, a first line outlasts rotation."""
        first = self.data.partition(b"\n")[0].rstrip(b"\r\0")
        return hashlib.blake2b(first, digest_size=8).hexdigest()


class Source:
    def __init__(self, path: str) -> None:
        self._file = os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0)
        try:
            magic = os.pread(self._file.fileno(), 16, 0)
            for start, name in _OTHER_FORMATS.items():
                if magic.startswith(start):
                    raise OSError(f"it is in {name} format, and only gzip, bzip2 and xz are read")
        except OSError:
            self.close()
            raise
        self._unpack = next((v for k, v in _UNPACKERS.items() if re.match(k, magic)), None)
        self._stream: Any = None
        self.is_packed = self._unpack is not None

    def close(self) -> None:
        self._stream = None
        self._file.close()

    def stat(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def read(self, offset: int, count: int) -> bytes:
        """Raises `EOFError` at the end of an archive that is not complete."""
        if not self._unpack:
            return os.pread(self._file.fileno(), count, offset)
        if self._stream is None or offset < self._stream.tell():
            self._file.seek(0)
            self._stream = self._unpack(self._file)
        data = b""
        try:
            self._stream.seek(offset)
            while len(data) < count and (more := self._stream.read1(count - len(data))):
                data += more
        except (EOFError, *UNREADABLE):
            if not data:  # what comes before the damage is given first
                self._stream = None
                raise
        return data

    def approach(self, offset: int) -> bool:
        """Whether reading there is now quick. If not, it has got a bounded step nearer."""
        if not self.is_packed:
            return True
        at = self._stream.tell() if self._stream else 0
        return offset - at <= 16 * _STEP_BYTES or not self.read(at + 16 * _STEP_BYTES - 1, 1)

    def head(self) -> Head:
        start, data = 0, self.read(0, SAMPLE_BYTES)
        if not data.startswith(b"\0"):
            return Head(start, data)
        if not self.is_packed:
            try:
                start = os.lseek(self._file.fileno(), 0, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                return Head(0, b"")
        while (data := self.read(start, _STEP_BYTES)) and not data.lstrip(b"\0"):
            start += len(data)
        start += len(data) - len(data.lstrip(b"\0"))
        return Head(start, self.read(start, SAMPLE_BYTES))

    def agreeing(self, marks: Iterable[Mark]) -> list[Mark] | None:
        """Those up to the file's end, or None if it has other bytes at any of them."""
        found = []
        with suppress(EOFError):
            for mark in marks:
                if not (self.is_packed and mark.end > _FARTHEST_PACKED_MARK):
                    sample = self.read(mark.end - mark.length, mark.length)
                    if len(sample) < mark.length:
                        break
                    if Mark.of(sample, mark.end) != mark:
                        return None
                found.append(mark)
        return found
