"""Checking and unpacking archives. Of a topology's jar, as on Storm, only `resources/` is used."""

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
    """A path that a user gave, which must stay inside whatever folder it is joined to."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise InvalidTopologyError(f"The path {name} leads outside its folder")
    return path


class _Contents:
    """What an archive would make, refused as soon as that is too much or cannot be made."""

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
        place = "/".join(path.parts)
        while place not in self._is_folder:
            self._is_folder[place] = is_folder
            place, is_folder = place.rpartition("/")[0], True
            if place not in self._is_folder:
                self.count(0)
        if self._is_folder[place] != is_folder:
            raise InvalidTopologyError(f"The archive has {place or '.'} as a file and as a folder")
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
    """Make `folder`/resources, of an archive that has passed `check`."""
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
        if getattr(error, "errno", None):  # bzip2's have none; this is of the disk
            raise
        raise SquallError(f"it is not a readable zip, tar or gzip: {error}") from None


def _unzip(archive: zipfile.ZipFile, folder: Path, max_bytes: int, prefix: str = "") -> None:
    for name, entry in _entries(archive, max_bytes, prefix).items():
        _extract(None if entry.is_dir() else archive.open(entry), folder / name, entry.file_size)


def _untar(path: Path, folder: Path, max_bytes: int) -> bool:
    """False if it is no tar."""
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
                contents.count(member.size)  # to pass over it is to decompress it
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
