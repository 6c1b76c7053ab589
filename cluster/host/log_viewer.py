"""Lists, reads and searches this host's log files by byte offsets, as Storm's log viewer does.

A file's name in a query is only compared with those in the folder, and never becomes a path.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from squall.cluster.host.files import worker_log_dir
from squall.cluster.host.log_files import log_opener
from squall.cluster.host.log_query import FileQuery, LogFile, LogQuery, Match

_LOG = re.compile(r"(?P<stem>.*)\.log(\.(?P<age>\d+))?")
_BLOCK_BYTES = 1 << 20
_SEARCHED_BYTES = 256 << 20  # for one query, shared among its workers
_CONTEXT_BYTES = 128  # on each side of a match, as on Storm


def read_files(
    query: LogQuery, wanted: FileQuery, log_path: Path, host: str, ports: Iterable[int]
) -> list[LogFile]:
    log_path = log_path.resolve()
    folders: dict[int | None, Path] = {None: log_path}
    if not query.daemon:
        chosen = (port for port in ports if query.port in (None, port))
        folders = {port: worker_log_dir(log_path, query.topology, port) for port in chosen}
    listed = {
        port: paths
        for port, folder in folders.items()
        if folder.resolve().is_relative_to(log_path)
        and (paths := _paths(folder, query.daemon, wanted)[wanted.skip :])
    }
    budget = _SEARCHED_BYTES // (len(listed) or 1)
    return [
        each for port, paths in listed.items() for each in _read(paths, wanted, budget, host, port)
    ]


def _paths(folder: Path, daemon: str | None, wanted: FileQuery) -> list[Path]:
    """The current files by name, and then the rotated ones, newest first."""
    found = []
    for path in folder.glob("*.log*"):
        if not (parts := _LOG.fullmatch(path.name)) or not path.name.isascii():
            continue
        if daemon and parts["stem"] not in (daemon, "dev"):  # `squall dev` is every daemon
            continue
        names = None, path.name, daemon and daemon + path.name.removeprefix(parts["stem"])
        if wanted.name in names and (wanted.with_rotated or not parts["age"]):
            found.append((int(parts["age"] or 0), path))
    return [path for _, path in sorted(found)]


def _read(
    paths: list[Path], wanted: FileQuery, budget: int, host: str, port: int | None
) -> Iterator[LogFile]:
    start, room = wanted.start, wanted.most_matches
    for path in paths:
        with suppress(OSError), open(path, "rb", opener=log_opener) as file:
            status = os.fstat(descriptor := file.fileno())
            inode, size = status.st_ino, status.st_size
            if not stat.S_ISREG(status.st_mode) or wanted.inode not in (None, inode):
                continue
            found = LogFile(host=host, port=port, name=path.name, inode=inode, size=size)
            if not wanted.needle:
                yield replace(found, data=os.pread(descriptor, wanted.length, start))
                continue
            matches, end = _search(
                descriptor, wanted.needle, start, min(size, start + budget), room
            )
            yield replace(found, matches=matches, next_offset=end if end < size else None)
            start, room, budget = 0, room - len(matches), budget - (end - start)
            if end < size or not room:
                return


def _search(
    descriptor: int, needle: bytes, start: int, end: int, most: int
) -> tuple[list[Match], int]:
    """The first matches that begin in that range, and the offset at which to go on."""
    matches: list[Match] = []
    while start < end:
        size, position = min(_BLOCK_BYTES, end - start), 0
        block = os.pread(descriptor, size + len(needle) - 1, start)
        while (found := block.find(needle, position)) >= 0:
            offset, position = start + found, found + len(needle)
            lead = min(offset, _CONTEXT_BYTES)
            before = os.pread(descriptor, lead, offset - lead)
            after = os.pread(descriptor, _CONTEXT_BYTES, start + position)
            matches.append(Match(offset, before, after))
            if len(matches) == most:
                return matches, start + position
        start += max(size, position)
    return matches, start
