"""`squall run --debug`: connects the terminal to the task that has stopped at a breakpoint."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from squall.cluster.platform import shared_path
from squall.cluster.settings.keys import Conf

_FOR_EVER_SECS = 10**7
NO_TIMEOUTS_CONF: Conf = {
    "topology.enable.message.timeouts": False,
    "topology.subprocess.timeout.secs": _FOR_EVER_SECS,
    "drpc.request.timeout.secs": _FOR_EVER_SECS,
}


class DebugConsole:
    """A folder with links to this process's stdin and stdout, and a lock file that guards them.

    A task holds the lock while its debugger prompts, and the display holds it while it prints.
    """

    def __init__(self, folder: Path) -> None:
        """Tasks that start from now on find the folder through an environment variable."""
        # Imported here so that runs without --debug do not load pdb.
        from squall.runtime.python.debugger import CONSOLE_VARIABLE

        folder.mkdir()
        for descriptor, name in enumerate(["stdin", "stdout"]):
            (folder / name).symlink_to(shared_path(descriptor))
        self._lock = folder / "lock"
        self._lock.touch()
        os.environ[CONSOLE_VARIABLE] = str(folder)

    @contextmanager
    def claimed(self) -> Iterator[bool]:
        """Try to lock the terminal for the block. Yield False if a debugger has it."""
        with self._lock.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True
