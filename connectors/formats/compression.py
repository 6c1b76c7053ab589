"""Compressed files. They are recognised by their first bytes, whatever their names say."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal

from squall.sdk.options import import_extra
from squall.stream.errors import SquallError

Compression = Literal["gzip", "bzip2", "xz", "zstd"]
ENDINGS: dict[Compression, str] = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst"}
# What reading a damaged file raises. One that is merely not complete raises `EOFError`.
UNREADABLE = OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile


def _zstd() -> ModuleType:
    is_standard = sys.version_info >= (3, 14)
    return import_extra("compression.zstd" if is_standard else "backports.zstd", "files")


class _ZstdReader(io.RawIOBase):
    """Raises `OSError` for damaged data, so that callers need not import the library."""

    def __init__(self, file: Any) -> None:
        try:
            self._file = _zstd().open(file)
        except SquallError as error:
            raise OSError(f"it is in zstd format. {error}") from None

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except _zstd().ZstdError as error:
            raise OSError(error) from None

    def read1(self, count: int) -> Any:
        return self._call(self._file.read1, count)

    def seek(self, offset: int, whence: int = 0) -> Any:
        return self._call(self._file.seek, offset, whence)

    def tell(self) -> Any:
        return self._file.tell()


def _open_zip(file: Any) -> Any:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:  # a zip file's index is written last
        raise EOFError("the zip archive is not complete") from error
    if "xl/workbook.xml" in archive.namelist():
        raise OSError("it is an Excel workbook. Save it as CSV")
    # The Finder adds a folder of metadata to each archive.
    members = [each for each in archive.infolist() if not each.filename.startswith("__MACOSX/")]
    if len(members) != 1:
        raise OSError(f"it is a zip archive of {len(members)} files, and not of one")
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # it is encrypted, or compressed by an unknown method
        raise OSError(error) from error


_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    rb"BZh\d(?:1AY&SY|\x17rE8P)": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd": _ZstdReader,
    b"PK\x03\x04": _open_zip,
}


def decompressor(head: bytes) -> Callable[[Any], Any] | None:
    """What opens a file that begins like this, or None if the file is not compressed."""
    if head.startswith(b"\x04\x22\x4d\x18"):
        raise OSError("it is in lz4 format; only gzip, bzip2, xz, zstd and zip are read")
    return next((each for magic, each in _DECOMPRESSORS.items() if re.match(magic, head)), None)


def compressor(compression: Compression) -> Any:
    """An object with `compress` and `flush`. The same input always gives the same bytes."""
    match compression:
        case "gzip":
            return zlib.compressobj(wbits=31)
        case "bzip2":
            return bz2.BZ2Compressor()
        case "xz":
            return lzma.LZMACompressor(preset=1)  # the usual 6 would stall the task for a minute
        case "zstd":
            return _zstd().ZstdCompressor()
