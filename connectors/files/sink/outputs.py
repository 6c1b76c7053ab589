"""The files that a bolt writes before it acks, on a local disk or through fsspec.

A file under its finished name holds whole lines, and is never written again. On a disk, lines are
synced to an unfinished file, which is renamed at the end; if its task dies, another task finishes
it. Elsewhere a file is kept in memory and uploaded whole, so its lines are durable only then.
"""

import fcntl
import io
import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import Any, BinaryIO

from squall.cluster.host.files import sync_to_disk
from squall.connectors.files.systems import file_system
from squall.connectors.formats import writing
from squall.connectors.formats.names import format_of

# Spark, Hive and Arrow skip names that start like this, and `*.jsonl` does not match.
_UNFINISHED = "_{}.open"
# These show an object only when all of it has arrived. They have no folders, and rename by copying.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oss", "oci"}


class Files(ABC):
    syncs: bool  # whether lines can be durable before their file is finished

    def __init__(self, new_name: Callable[[], str]) -> None:
        self.size = 0  # of the file in progress
        self._new_name = new_name

    @abstractmethod
    def write(self, lines: bytes) -> None: ...

    @abstractmethod
    def commit(self, finish: bool) -> None:
        """Make all that was written durable."""

    @abstractmethod
    def put(self, name: str, data: bytes) -> None:
        """Store a whole file, given its staged lines. It does no harm to repeat this."""

    @abstractmethod
    def abandon(self) -> None:
        """Give up the file in progress. What was committed stays."""


class LocalFiles(Files):
    """A task locks the file that it writes, so others can tell whether the writer has died."""

    syncs = True

    def __init__(self, folder: Path, new_name: Callable[[], str]) -> None:
        super().__init__(new_name)
        self._folder = folder
        self._file: BinaryIO | None = None
        prepare_folder(folder)

    def _open(self) -> BinaryIO:
        prepare_folder(self._folder)
        while True:
            file = (self._folder / _UNFINISHED.format(self._new_name())).open("xb")
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_nlink:  # or another task deleted it before the lock
                sync_to_disk(self._folder)
                return file
            file.close()

    def write(self, lines: bytes) -> None:
        self._file = self._file or self._open()
        self._file.write(lines)
        self.size += len(lines)

    def commit(self, finish: bool) -> None:
        if not self._file:
            return
        self._file.flush()
        if finish:
            _finish(self._file)
            self.abandon()
            return
        os.fsync(self._file.fileno())
        if not os.fstat(self._file.fileno()).st_nlink:
            raise FileNotFoundError(f"{self._file.name} has been deleted")

    def put(self, name: str, data: bytes) -> None:
        replace_file(self._folder / name, writing.finished(name, io.BytesIO(data)))

    def abandon(self) -> None:
        file, self._file, self.size = self._file, None, 0
        if file:
            with suppress(OSError):
                file.close()


def prepare_folder(folder: Path) -> None:
    """Create it, and finish the files that dead tasks have left with acked lines in them."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for each in missing:
        sync_to_disk(each.parent)
    for path in folder.glob(_UNFINISHED.format("*")):
        if not format_of(path.name):
            continue
        # Skip a file whose writer is alive, that another task has finished, or of another user.
        with suppress(BlockingIOError, FileNotFoundError, PermissionError), path.open("r+b") as f:
            fcntl.flock(f, fcntl.LOCK_EX | fcntl.LOCK_NB)
            f.truncate(_length_of_whole_lines(f))
            _finish(f)


def _finish(file: BinaryIO) -> None:
    path = Path(file.name)
    if not os.fstat(file.fileno()).st_size:
        return path.unlink()
    os.fsync(file.fileno())
    finished = path.with_name(path.stem.removeprefix("_"))
    if not writing.is_staged_as_it_is(finished.name):
        with path.open("rb") as lines:
            replace_file(finished, writing.finished(finished.name, lines))
        return path.unlink()
    if finished.exists():
        finished = finished.with_stem(f"{finished.stem}-{token_hex(8)}")
    path.rename(finished)
    return sync_to_disk(path.parent)


def replace_file(path: Path, chunks: Iterable[bytes]) -> None:
    """Write a new file, and then give it that path in one step."""
    temporary = path.with_name(f"_{path.name.lstrip('_')}.{token_hex(4)}")
    try:
        with temporary.open("xb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        temporary.rename(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_to_disk(path.parent)


def _length_of_whole_lines(file: BinaryIO) -> int:
    """After a power cut, bytes that were not synced may have become zeros."""
    if not os.fstat(file.fileno()).st_size:
        return 0
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        hole = data.find(b"\0")
        return data.rfind(b"\n", 0, len(data) if hole < 0 else hole) + 1


class RemoteFiles(Files):
    """A file is kept in memory until it is finished."""

    syncs = False

    def __init__(self, url: str, storage: Mapping[str, Any], new_name: Callable[[], str]) -> None:
        super().__init__(new_name)
        self._parts: list[bytes] = []
        self._is_object_store = url.partition("://")[0] in _OBJECT_STORES
        self._system, folder = file_system(url, storage)
        self._folder = folder.rstrip("/")

    def write(self, lines: bytes) -> None:
        self._parts.append(lines)
        self.size += len(lines)

    def commit(self, finish: bool) -> None:
        if not self.size:
            return
        data = b"".join(self._parts)
        self.abandon()
        self.put(self._new_name(), data)

    def put(self, name: str, data: bytes) -> None:
        system, finished = self._system, f"{self._folder}/{name}"
        data = b"".join(writing.finished(name, io.BytesIO(data)))
        if self._is_object_store:
            # The name is random, so no other object has it. A create-only write would add nothing,
            # and stores other than AWS may refuse it.
            system.pipe_file(finished, data)
            return
        system.makedirs(self._folder, exist_ok=True)
        if system.exists(finished):
            if system.cat_file(finished) != data:
                raise FileExistsError(finished)
            return
        # A stale task may be storing the same file, so each upload has a name of its own.
        unfinished = f"{self._folder}/{_UNFINISHED.format(self._new_name())}"
        system.pipe_file(unfinished, data)
        system.mv(unfinished, finished)
        if system.size(finished) != len(data):  # WebHDFS raises nothing when it refuses a rename
            raise OSError(f"{finished} is not complete")

    def abandon(self) -> None:
        self._parts, self.size = [], 0
