"""Checks and unpacks archives. As on Storm, only `resources/` of a topology's jar is used.

An archive is untrusted input. Its paths must stay inside the target folder, and its unpacked size,
number of files and path lengths are all limited. Nimbus checks a jar when it is submitted, so that
the user gets the error, and not a supervisor later.
"""

import gzip
import lzma
import os
import struct
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, cast

from squall.cluster.host.archive_readers import Tar, open_zip
from squall.stream.errors import InvalidTopologyError, SquallError

RESOURCES = "resources"
MOST_FILES = 500_000  # counting folders
MOST_PATH_BYTES, MOST_NAME_BYTES, MOST_DEPTH = 2048, 255, 100
_CHUNK_BYTES = 1 << 20
UNREADABLE = (
    *(zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError),
    *(EOFError, RuntimeError, ValueError, IndexError, OverflowError, struct.error),
)


@contextmanager
def _open(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with open_zip(path) as archive:
            yield archive
    except UNREADABLE as error:
        raise InvalidTopologyError(
            f"The uploaded code is not a readable jar or zip: {error}"
        ) from None


def confined(name: str) -> PurePosixPath:
    """Return a user's path, or raise if it could lead outside the folder that it is joined to."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise InvalidTopologyError(f"The path {name} leads outside its folder")
    return path


class _Contents:
    """Tracks what unpacking would create, and raises at the first limit or name conflict."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._size = self._count = 0
        self._is_folder: dict[str, bool] = {"": True}

    def count(self, size: int) -> None:
        self._size += size
        self._count += 1
        if self._size > self._max_bytes:
            raise InvalidTopologyError(
                f"The archive unpacks to more than nimbus.max.code.bytes, {self._max_bytes:,}"
            )
        if self._count > MOST_FILES:
            raise InvalidTopologyError(f"The archive holds more than {MOST_FILES:,} files")

    def add(self, name: str, is_folder: bool, size: int) -> PurePosixPath:
        self.count(size)
        path = confined(name)
        lengths = [len(os.fsencode(part)) for part in path.parts]
        too_long = sum(lengths) + len(lengths) > MOST_PATH_BYTES or len(lengths) > MOST_DEPTH
        if too_long or max(lengths, default=0) > MOST_NAME_BYTES:
            raise InvalidTopologyError(f"The path {name[:200]}... is too long or too deep")
        entry = "/".join(path.parts)
        while entry not in self._is_folder:
            self._is_folder[entry] = is_folder
            entry, is_folder = entry.rpartition("/")[0], True
            if entry not in self._is_folder:
                self.count(0)
        if self._is_folder[entry] != is_folder:
            raise InvalidTopologyError(f"The archive has {entry or '.'} as a file and as a folder")
        return path


def _entries(
    archive: zipfile.ZipFile, max_bytes: int, prefix: str = ""
) -> dict[PurePosixPath, zipfile.ZipInfo]:
    contents = _Contents(max_bytes)
    if prefix:
        contents.add(prefix, is_folder=True, size=0)
    wanted = [each for each in archive.infolist() if each.filename.startswith(prefix)]
    return {contents.add(each.filename, each.is_dir(), each.file_size): each for each in wanted}


def check(path: Path, max_bytes: int) -> set[PurePosixPath]:
    """Make sure that the archive unpacks, and return its paths below `resources/`."""
    with _open(path) as archive:
        resources = _entries(archive, max_bytes, f"{RESOURCES}/")
        for entry in resources.values():
            with archive.open(entry) as file:
                while file.read(_CHUNK_BYTES):  # checks the CRC
                    pass
    return {each.relative_to(RESOURCES) for each in resources}


def unpack(path: Path, folder: Path) -> None:
    """Create `folder`/resources from an archive that has passed `check`."""
    (folder / RESOURCES).mkdir()
    with _open(path) as archive:
        _unzip(archive, folder, sys.maxsize, f"{RESOURCES}/")


def unpack_blob(path: Path, target: Path, max_bytes: int) -> None:
    """A zip or tar becomes a folder, and a gzip a file. Links and devices are left out."""
    try:
        if zipfile.is_zipfile(path):
            with open_zip(path) as archive:
                _unzip(archive, target, max_bytes)
        elif not _untar(path, target, max_bytes):
            _extract(cast(IO[bytes], gzip.open(path)), target, max_bytes)  # noqa: SIM115
    except (*UNREADABLE, OSError) as error:
        # A real disk error has an errno, and bzip2's errors have none.
        if getattr(error, "errno", None):
            raise
        raise SquallError(f"it is not a readable zip, tar or gzip: {error}") from None


def _unzip(archive: zipfile.ZipFile, folder: Path, max_bytes: int, prefix: str = "") -> None:
    for name, entry in _entries(archive, max_bytes, prefix).items():
        _extract(None if entry.is_dir() else archive.open(entry), folder / name, entry.file_size)


def _untar(path: Path, folder: Path, max_bytes: int) -> bool:
    """Return False if the file is not a tar."""
    contents = _Contents(max_bytes)
    with path.open("rb") as file:
        try:
            tar = Tar.open(fileobj=file)
        except tarfile.TarError:
            return False
        for member in tar.each():
            if member.isfile() or member.isdir():
                name = contents.add(member.name, member.isdir(), member.size)
                _extract(tar.extractfile(member), folder / name, member.size)
            else:
                # Skipping a member still decompresses it, so its size counts.
                contents.count(member.size)
    return True


def _extract(source: IO[bytes] | None, target: Path, max_bytes: int) -> None:
    """Write a file or, without a source, make a folder."""
    (target if source is None else target.parent).mkdir(parents=True, exist_ok=True)
    if source is None:
        return
    with source, target.open("wb") as file:
        while chunk := source.read(_CHUNK_BYTES):
            if file.tell() + len(chunk) > max_bytes:
                raise SquallError(f"it unpacks to more than nimbus.max.code.bytes, {max_bytes:,}")
            file.write(chunk)
        target.chmod(0o700)  # a jar does not say which files are programs
