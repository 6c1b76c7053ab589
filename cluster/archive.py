"""Checking and unpacking archives. Of a topology's jar, as on Storm, only `resources/` is used."""

import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, cast

from squall.stream.errors import InvalidTopologyError, SquallError

RESOURCES = "resources"
_CHUNK_BYTES = 1 << 20
UNREADABLE = zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError


@contextmanager
def _open(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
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


def _resources(archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    entries = [each for each in archive.infolist() if each.filename.startswith(f"{RESOURCES}/")]
    return {confined(entry.filename): entry for entry in entries}


def check(path: Path, max_bytes: int) -> set[PurePosixPath]:
    """Make sure that the archive unpacks, and return its paths below `resources/`."""
    with _open(path) as archive:
        resources = _resources(archive)
        size = sum(entry.file_size for entry in resources.values())
        if size > max_bytes:
            raise InvalidTopologyError(
                f"The code unpacks to {size:,} bytes, and nimbus.max.code.bytes is {max_bytes:,}"
            )
        for entry in resources.values():
            with archive.open(entry) as file:
                while file.read(_CHUNK_BYTES):  # checks the CRC
                    pass
    return {each.relative_to(RESOURCES) for each in resources}


def unpack(path: Path, folder: Path) -> None:
    """Make `folder`/resources."""
    (folder / RESOURCES).mkdir()
    with _open(path) as archive:
        for name, entry in _resources(archive).items():
            _extract(
                None if entry.is_dir() else archive.open(entry), folder / name, entry.file_size
            )


def unpack_blob(path: Path, target: Path, max_bytes: int) -> None:
    """A zip or tar becomes a folder, and a gzip a file. Links and devices are left out."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                for entry in archive.infolist():
                    source = None if entry.is_dir() else archive.open(entry)
                    max_bytes -= _extract(source, target / confined(entry.filename), max_bytes)
        elif tarfile.is_tarfile(path):
            with tarfile.open(path) as tar:
                for member in filter(lambda each: each.isfile() or each.isdir(), tar):
                    source = tar.extractfile(member)
                    max_bytes -= _extract(source, target / confined(member.name), max_bytes)
        else:
            _extract(cast(IO[bytes], gzip.open(path)), target, max_bytes)  # noqa: SIM115
    except (*UNREADABLE, tarfile.TarError, gzip.BadGzipFile) as error:
        raise SquallError(f"it is not a readable zip, tar or gzip: {error}") from None


def _extract(source: IO[bytes] | None, target: Path, max_bytes: int) -> int:
    """Write a file and return its size, or, without a source, make a folder."""
    (target if source is None else target.parent).mkdir(parents=True, exist_ok=True)
    if source is None:
        return 0
    with source, target.open("wb") as file:
        while chunk := source.read(_CHUNK_BYTES):
            if file.tell() + len(chunk) > max_bytes:
                raise SquallError("it unpacks to more than nimbus.max.code.bytes")
            file.write(chunk)
        target.chmod(0o700)  # a jar does not say which files are programs
        return file.tell()
