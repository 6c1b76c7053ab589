"""Lists and opens the files that some globs match, on a disk or through fsspec."""

import glob
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from squall.cluster.settings.masking import redact
from squall.connectors.files.listing import stat_of
from squall.connectors.files.systems import file_system, local_path

# Spark, Hive and Squall's own sinks name unfinished files like this, and Excel its lock files.
_HIDDEN = "_", ".", "~$"
_STAMPS = "ETag", "etag", "mtime", "LastModified", "last_modified", "modificationTime", "created"
_REMOTE_READ_BYTES = 2 << 20


class StoreError(Exception):
    """A remote file system has failed. That says nothing of the file, so it is tried again."""


class Entry(NamedTuple):
    path: str
    size: int
    stamp: str  # changes when the content does
    # The others are 0 for a remote file.
    inode: int = 0
    mtime: float = 0.0
    ctime: float = 0.0


def _remotely(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except FileNotFoundError:
        raise
    except Exception as error:  # each of fsspec's file systems has errors of its own
        raise StoreError(redact(f"{type(error).__name__}: {error}")) from None


class _RemoteFile(io.RawIOBase):
    """Keeps the store's errors apart from those of a damaged file, which are `OSError` too."""

    def __init__(self, system: Any, name: str, size: int) -> None:
        self._system, self._name, self._size, self._offset = system, name, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        start, end = self._offset, min(self._size, self._offset + len(buffer))
        if start >= end:
            return 0
        data = _remotely(self._system.cat_file, self._name, start=start, end=end)
        if len(data) > end - start:
            raise StoreError("The server sends whole files, and not the ranges that are asked for")
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset


def _is_hidden(path: str, pattern: str) -> bool:
    """Whether a wildcard, and not the pattern's own text, has matched a hidden name."""
    parts = pattern.split("/")
    fixed = next((at for at, each in enumerate(parts) if glob.has_magic(each)), len(parts))
    named = tuple(each[0] for each in parts[fixed:] if each.startswith(_HIDDEN))
    rest = path.split("/")[fixed:]
    return any(each.startswith(_HIDDEN) and not each.startswith(named) for each in rest)


class Lister:
    """A folder stands for all the files in it and below it."""

    def __init__(self, patterns: Sequence[str], storage: Mapping[str, Any]) -> None:
        self._local = [str(path) for each in patterns if (path := local_path(each))]
        self._remote = [file_system(each, storage) for each in patterns if not local_path(each)]
        self._sources: dict[str, tuple[Any, str]] = {}  # of each remote file: its system and name

    @property
    def is_remote(self) -> bool:
        return bool(self._remote)

    def list(self) -> dict[str, Entry]:
        found = {e.path: e for each in self._remote for e in _remotely(self._list_remote, *each)}
        seen = set()
        for pattern in self._local:
            for path in sorted(self._local_paths(pattern)):
                # Links and overlapping globs list a file several times.
                if (stat := stat_of(path)) and (key := (stat.st_dev, stat.st_ino)) not in seen:
                    seen.add(key)
                    times = stat.st_mtime, stat.st_ctime
                    found[path] = Entry(path, stat.st_size, str(stat.st_mtime_ns), key[1], *times)
        return found

    def _local_paths(self, pattern: str) -> Iterator[str]:
        if Path(pattern).is_file():  # its name may have brackets
            return iter([pattern])
        if Path(pattern).is_dir():
            pattern = f"{glob.escape(pattern)}/**"
        paths = glob.iglob(pattern, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute one)
        return (each for each in paths if not _is_hidden(each, pattern))

    def _list_remote(self, system: Any, pattern: str) -> Sequence[Entry]:
        system.invalidate_cache()
        if not glob.has_magic(pattern) and not system.isfile(pattern):
            pattern = f"{pattern.rstrip('/')}/**"
        entries = []
        for name, info in system.glob(pattern, detail=True).items():
            if info["type"] == "file" and not _is_hidden(name, pattern):
                path = redact(system.unstrip_protocol(name))
                self._sources[path] = system, name
                stamp = next(filter(None, map(info.get, _STAMPS)), "")
                entries.append(Entry(path, info["size"], str(stamp)))
        return entries

    def open(self, entry: Entry) -> Any:
        if entry.inode:
            return Path(entry.path).open("rb", buffering=0)
        file = _RemoteFile(*self._sources[entry.path], entry.size)
        return io.BufferedReader(file, _REMOTE_READ_BYTES)
