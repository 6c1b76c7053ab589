"""`squall run --debug`: lends the terminal to whichever task stops at a breakpoint."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from squall.cluster.settings.keys import Conf

_FOR_EVER_SECS = 10**7
PATIENT_CONF: Conf = {
    "topology.enable.message.timeouts": False,
    "topology.subprocess.timeout.secs": _FOR_EVER_SECS,
    "drpc.request.timeout.secs": _FOR_EVER_SECS,
}


class DebugConsole:
    def __init__(self, folder: Path) -> None:
        """Tasks started from now on find it through their environment."""
        from squall.runtime.python.debugger import CONSOLE_VARIABLE  # other runs are spared pdb

        folder.mkdir()
        for descriptor, name in enumerate(["stdin", "stdout"]):
            (folder / name).symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")
        self._lock = folder / "lock"
        self._lock.touch()
        os.environ[CONSOLE_VARIABLE] = str(folder)

    @contextmanager
    def claimed(self) -> Iterator[bool]:
        """True unless a debugger is prompting. None can start to while the block runs."""
        with self._lock.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True
