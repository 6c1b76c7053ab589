"""The user's cache folder, and folders in it that are filled once."""

import fcntl
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from squall.cluster.host.files import private_dir
from squall.stream.errors import SquallError


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "squall"


def filled_once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Return `folder`. If it does not exist, first have `fill` write its contents.

    `fill` gets a scratch folder, which is renamed once it is complete, so a failed or killed fill
    leaves nothing that could be used. Other processes that want the same folder wait for this one.
    """
    if folder.is_dir():
        return folder
    with ExitStack() as stack:
        try:
            lock = stack.enter_context((private_dir(folder.parent) / f".{folder.name}").open("w"))
        except OSError as error:
            raise SquallError(
                f"Cannot write to {folder.parent}: {error.strerror}. "
                "Set XDG_CACHE_HOME to a folder that can be written."
            ) from None
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=folder.parent))
            staged = Path(scratch, folder.name)
            staged.mkdir()
            fill(staged)
            staged.rename(folder)
    return folder
