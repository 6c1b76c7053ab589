"""Helpers for Squall's own files: private permissions, safe names, rotation and locks."""

import errno
import fcntl
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

from squall.stream.errors import SquallError

_LONGEST_NAME = 200
ROTATE_BYTES = 50 << 20
OLD_LOGS = 3


def private_dir(path: Path) -> Path:
    """Create a folder, and any missing parents, with mode 0700. Existing ones keep their mode."""
    if not path.parent.exists():
        private_dir(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)
    return path


def private_opener(path: str, flags: int) -> int:
    """An opener for `open` that creates private files, in a folder that may be public."""
    return os.open(path, flags, 0o600)


def file_name(text: str) -> str:
    """Escape a name that a user chose, so that it is one safe path segment."""
    name = quote(text, safe="")
    name = "%2E" + name[1:] if name.startswith(".") else name
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME]}-{zlib.crc32(name.encode()):08x}"
    return name


def artifacts_dir(log_path: Path) -> Path:
    return log_path / "workers-artifacts"


def worker_log_dir(log_path: Path, topology_id: str, port: int) -> Path:
    return artifacts_dir(log_path) / file_name(topology_id) / str(port)


def environment_link(resources: Path, requirements: str) -> Path:
    """The link from a topology's code to the Python environment for that requirements file."""
    return resources.parent / "environments" / file_name(requirements)


def rotate(log: Path) -> None:
    names = [log, *(Path(f"{log}.{number}") for number in range(1, OLD_LOGS + 1))]
    for newer, older in reversed(list(pairwise(names))):
        if newer.exists():
            newer.replace(older)


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def writable_dir(path: Path, setting: str) -> Path:
    """A daemon's own folder. `setting` is the one that chooses it."""
    try:
        if not os.access(private_dir(path), os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise SquallError(
            f"Cannot write to {path}: {error.strerror}. Set {setting} to another folder."
        ) from None
    return path


@contextmanager
def claim(folder: Path, daemon: str) -> Iterator[None]:
    """Lock `folder` against a second daemon. The kernel unlocks it if this process is killed."""
    with (writable_dir(folder, "storm.local.dir") / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SquallError(
                f"Another {daemon} is using {folder}. Stop it, or set another storm.local.dir."
            ) from None
        yield
