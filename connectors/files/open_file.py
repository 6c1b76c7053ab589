"""An open file, plain or compressed, and the samples of content by which it is recognised."""

import errno
import hashlib
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from squall.connectors.formats.compression import UNREADABLE, decompressor

SAMPLE_BYTES = 1024
_STEP_BYTES = 1 << 20
# An archive is sampled no further than this, because seeking decompresses all that comes before.
_ARCHIVE_SAMPLE_LIMIT = 8 << 20

FileKey = tuple[int, int]  # device and inode
Version = tuple[int, int, int]  # inode, size and modification time


def key_of(stat: os.stat_result) -> FileKey:
    return stat.st_dev, stat.st_ino


def version_of(stat: os.stat_result) -> Version:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


class Checksum(NamedTuple):
    """The checksum of the `length` bytes before the offset `end`."""

    end: int
    length: int
    crc: int

    @classmethod
    def of(cls, sample: bytes, end: int) -> "Checksum":
        return cls(end, len(sample), zlib.crc32(sample))


class Head(NamedTuple):
    """The first bytes of a file's content."""

    # The offset of `data`. A writer that keeps its offset through a truncation leaves zeros before.
    start: int
    data: bytes

    @property
    def has_line(self) -> bool:
        """Whether enough of the first line is there that `family` can no longer change."""
        return b"\n" in self.data or b"\r" in self.data or len(self.data) == SAMPLE_BYTES

    @property
    def has_several_lines(self) -> bool:
        return len(self.data.rstrip(b"\0").splitlines()) > 1

    @property
    def is_distinctive(self) -> bool:
        """Whether it is too long for an unrelated file to have it by chance, or as a header."""
        return len(self.data) == SAMPLE_BYTES and self.has_several_lines

    @property
    def family(self) -> str:
        """A hash of the first line. It picks the task, because rotation does not change it."""
        first = self.data.partition(b"\n")[0].partition(b"\r")[0].rstrip(b"\0")
        return hashlib.blake2b(first, digest_size=8).hexdigest()


class OpenFile:
    def __init__(self, path: str) -> None:
        self._file = os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0)
        try:
            self._decompress = decompressor(os.pread(self._file.fileno(), 16, 0))
        except OSError:
            self.close()
            raise
        self._stream: Any = None
        self.is_compressed = self._decompress is not None

    def close(self) -> None:
        self._stream = None
        self._file.close()

    def stat(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    @property
    def archive_offset(self) -> int:
        """How much of an archive has been decompressed, in its own bytes."""
        return self._file.tell() if self.is_compressed else 0

    def read(self, offset: int, count: int) -> bytes:
        """Raises `EOFError` at the end of an archive that is not complete."""
        if not self._decompress:
            return os.pread(self._file.fileno(), count, offset)
        if self._stream is None or offset < self._stream.tell():
            self._file.seek(0)
            self._stream = self._decompress(self._file)
        data = b""
        try:
            self._stream.seek(offset)
            while len(data) < count and (more := self._stream.read1(count - len(data))):
                data += more
        except (EOFError, *UNREADABLE):
            if not data:  # otherwise return the good bytes, and raise at the next call
                self._stream = None
                raise
        return data

    def approach(self, offset: int) -> bool:
        """Seek a bounded step towards the offset. Returns whether reading there is now quick."""
        if not self.is_compressed:
            return True
        at = self._stream.tell() if self._stream else 0
        return offset - at <= 16 * _STEP_BYTES or not self.read(at + 16 * _STEP_BYTES - 1, 1)

    def head(self) -> Head:
        start, data = 0, self.read(0, SAMPLE_BYTES)
        if not data.startswith(b"\0"):
            return Head(start, data)
        if not self.is_compressed:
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

    def matching(self, checksums: Iterable[Checksum]) -> list[Checksum] | None:
        """The checksums that lie within the file, or None if any of them does not match."""
        found = []
        with suppress(EOFError):
            for checksum in checksums:
                if not (self.is_compressed and checksum.end > _ARCHIVE_SAMPLE_LIMIT):
                    sample = self.read(checksum.end - checksum.length, checksum.length)
                    if len(sample) < checksum.length:
                        break
                    if Checksum.of(sample, checksum.end) != checksum:
                        return None
                found.append(checksum)
        return found

    def is_prefix_of(self, other: "OpenFile") -> bool:
        """Whether the other file has this one's last bytes, at the same offset."""
        if self.is_compressed or other.is_compressed:
            data = self.read(0, _ARCHIVE_SAMPLE_LIMIT)
            return data == other.read(0, len(data))
        start = max(0, self.stat().st_size - SAMPLE_BYTES)
        data = self.read(start, SAMPLE_BYTES)
        return data == other.read(start, len(data))
