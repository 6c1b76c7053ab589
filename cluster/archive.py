"""A topology's code: a zip file of which, as on Storm, only `resources/` is used."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from squall.stream.errors import InvalidTopologyError

RESOURCES = "resources"


@contextmanager
def _open(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InvalidTopologyError(
            f"The uploaded code is not a readable jar or zip: {error}"
        ) from None


def _resources(archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    entries = {PurePosixPath(entry.filename): entry for entry in archive.infolist()}
    resources = {path: entry for path, entry in entries.items() if path.parts[:1] == (RESOURCES,)}
    for path in resources:
        if ".." in path.parts:
            raise InvalidTopologyError(f"The uploaded code has an entry that leads outside: {path}")
    return resources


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
                while file.read(1 << 20):  # checks the CRC
                    pass
    return {each.relative_to(RESOURCES) for each in resources}


def unpack(path: Path, folder: Path) -> None:
    """Make `folder`/resources."""
    (folder / RESOURCES).mkdir()
    with _open(path) as archive:
        for name, entry in _resources(archive).items():
            target = folder / name
            (target if entry.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
            if not entry.is_dir():
                with archive.open(entry) as source, target.open("wb") as file:
                    shutil.copyfileobj(source, file)
                target.chmod(0o700)  # a jar does not say which files are programs
