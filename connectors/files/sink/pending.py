"""The files that a bolt has begun in a checkpointed topology, and not yet finished.

A file gets its random name with its first line, and each checkpoint names it until it is finished.
It is *sealed* when it takes no more lines, and is finished after the next commit. A restore
finishes every file that the checkpoint names, so no file is written in two attempts. Whoever
finishes a file gives it the same name and content, so it does no harm if that is done twice.

On a disk, a stale task may still have a file open. So a restore never truncates in place: it puts
a copy of the committed bytes there. A hidden file's name tells which state and task it belongs to,
and in which attempt and before which checkpoint it was begun. A restore deletes only the files of
its own state that were begun after the last commit.
"""

import os
import re
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from io import FileIO
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from squall.checkpoints.messages import Restore
from squall.cluster.host.files import sync_to_disk
from squall.connectors.files.sink.outputs import prepare_folder, replace_file
from squall.connectors.formats import writing
from squall.connectors.sink import Outage
from squall.stream.errors import SquallError

_MAX_CARRIED_BYTES = 4 << 20  # every checkpoint stores these again, so more would slow them
_CHUNK_BYTES = 1 << 20


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Outage(f"{type(error).__name__}: {error}") from None


# These two are stored in checkpoints, so their tags and fields must keep their names.


class WholeFile(Struct, frozen=True, tag="whole"):
    name: str
    data: bytes
    is_sealed: bool


class HiddenFile(Struct, frozen=True, tag="hidden"):
    name: str
    path: bytes  # where it is now. A folder's name need not be UTF-8.
    host: str
    length: int = 0
    is_sealed: bool = False

    def finish(self, is_whole: bool) -> str | None:
        """Rename it, unless that has been done. Returns a problem that the user should hear of.

        `is_whole` says that the caller wrote the file itself, and nothing beyond `length`.
        """
        path = Path(os.fsdecode(self.path))
        finished, converted = path.with_name(self.name), path.with_name(f"_{self.name}.ready")
        with _as_outage():
            while path.exists():
                with suppress(FileNotFoundError):  # a stale task is finishing it too
                    if not is_whole:
                        with path.open("rb", buffering=0) as file:
                            replace_file(path, self._committed_bytes(file))
                    if writing.is_staged_as_it_is(self.name):
                        path.rename(finished)
                    else:
                        with path.open("rb") as lines:
                            replace_file(converted, writing.finished(self.name, lines))
                        path.unlink()
            # The lines go first, or a crash could bring back a file that a reader has taken away.
            with suppress(FileNotFoundError):
                converted.rename(finished)
            if finished.exists():
                sync_to_disk(path.parent)
            elif self.host != socket.gethostname():
                # The next task to start a file in that folder converts one with the second name.
                name = self.name if writing.is_staged_as_it_is(self.name) else f"_{self.name}.open"
                return (
                    f"{path} was begun on the host {self.host}, and is not here. If it is still "
                    f"there, cut it to its committed {self.length} bytes and name it {name}."
                )
        return None

    def _committed_bytes(self, file: FileIO) -> Iterator[bytes]:
        left = self.length
        while left:
            if not (chunk := file.read(min(left, _CHUNK_BYTES))):
                raise SquallError(
                    f"{file.name} has lost {left:,} committed bytes. To go on, move it away."
                )
            left -= len(chunk)
            yield chunk


class PendingFiles(ABC):
    """One task's files in one attempt."""

    size = 0  # of the file in progress
    bytes_in_memory = 0

    @abstractmethod
    def write(self, lines: bytes) -> None:
        """If this raises `Outage`, call it again with the same lines."""

    @abstractmethod
    def seal(self) -> None:
        """The file in progress, if there is one, takes no more lines."""

    @abstractmethod
    def prepare(self) -> Sequence[HiddenFile | WholeFile]:
        """Return the files for the next checkpoint. Call this once for each checkpoint."""

    def abandon(self) -> None:  # noqa: B027
        """The attempt is over. Release what is open, and delete what no checkpoint can name."""


class HiddenFiles(PendingFiles):
    def __init__(
        self, folder: Path, restore: Restore, index: int, tasks: int, new_name: Callable[[], str]
    ) -> None:
        """The files that the restored checkpoint names must have been finished."""
        self._folder, self._new_name = folder, new_name
        owner = sha256(f"{restore.state_id}-{restore.name}".encode()).hexdigest()[:16]
        self._writer = f"{owner}-{index}-{restore.attempt}"
        self._next_checkpoint = restore.checkpoint + 1
        self._open: tuple[HiddenFile, FileIO] | None = None
        self._sealed: list[HiddenFile] = []
        self._new_paths: list[Path] = []  # of the files begun since the last checkpoint
        pattern = re.compile(rf"_.*\.{owner}-(\d+)-(\d+)-(\d+)\.pending(\.\w+)?")
        for path in folder.glob(f"_*.{owner}-*"):
            if found := pattern.fullmatch(path.name):
                task, attempt, checkpoint = map(int, found.groups()[:3])
                is_useless = checkpoint > restore.checkpoint or found[4]  # or a copy, cut short
                if is_useless and attempt < restore.attempt and task % tasks == index:
                    path.unlink(missing_ok=True)

    def write(self, lines: bytes) -> None:
        with _as_outage():
            _, file = self._open = self._open or self._begin()
            done = 0
            while done < len(lines):
                done += os.pwrite(file.fileno(), lines[done:], self.size + done)
        self.size += len(lines)

    def _begin(self) -> tuple[HiddenFile, FileIO]:
        prepare_folder(self._folder)
        name = self._new_name()
        path = self._folder / f"_{name}.{self._writer}-{self._next_checkpoint}.pending"
        file = path.open("xb", buffering=0)
        self._new_paths.append(path)
        return HiddenFile(name, os.fsencode(path), socket.gethostname()), file

    def _sync(self) -> HiddenFile:
        """A failed `fsync` may drop the data, so it is not tried again: the task restarts."""
        assert self._open
        hidden, file = self._open
        if hidden.length != self.size:
            os.fsync(file.fileno())
        if not os.fstat(file.fileno()).st_nlink:
            raise FileNotFoundError(f"{file.name} has been deleted or taken over by another task")
        self._open = replace(hidden, length=self.size), file
        return self._open[0]

    def seal(self) -> None:
        if self._open:
            self._sealed.append(replace(self._sync(), is_sealed=True))
            self._open[1].close()
            self._open, self.size = None, 0

    def prepare(self) -> list[HiddenFile]:
        files = [*self._sealed, self._sync()] if self._open else self._sealed
        if self._new_paths:
            sync_to_disk(self._folder)
        self._sealed, self._new_paths = [], []
        self._next_checkpoint += 1
        return files

    def abandon(self) -> None:
        if self._open:
            self._open[1].close()
        for path in self._new_paths:
            path.unlink(missing_ok=True)


class CarriedFiles(PendingFiles):
    """Keeps the lines themselves in the checkpoints, for a store that cannot append."""

    def __init__(self, new_name: Callable[[], str]) -> None:
        self._new_name = new_name
        self._name = ""
        self._parts: list[bytes] = []
        self._sealed: list[WholeFile] = []

    def write(self, lines: bytes) -> None:
        self._name = self._name or self._new_name()
        self._parts.append(lines)
        self.size += len(lines)
        self.bytes_in_memory += len(lines)

    def _in_progress(self, is_sealed: bool) -> list[WholeFile]:
        return [WholeFile(self._name, b"".join(self._parts), is_sealed)] if self.size else []

    def seal(self) -> None:
        self._sealed += self._in_progress(is_sealed=True)
        self._name, self._parts, self.size = "", [], 0

    def prepare(self) -> list[WholeFile]:
        if self.size >= _MAX_CARRIED_BYTES:
            self.seal()
        files, self._sealed = self._sealed + self._in_progress(is_sealed=False), []
        self.bytes_in_memory = self.size
        return files
