"""`breakpoint()` in a task, whose own standard input is not the user's."""

import fcntl
import logging
import os
import pdb
import sys
from functools import cache
from pathlib import Path
from typing import Any

# `squall run --debug` names a folder with links to its input and output, and a file to lock them.
CONSOLE_VARIABLE = "SQUALL_CONSOLE"


class _Debugger(pdb.Pdb):
    """It has the terminal to itself for as long as it prompts."""

    def __init__(self, console: Path) -> None:
        stdin, stdout = (console / "stdin").open(), (console / "stdout").open("a", buffering=1)
        super().__init__(stdin=stdin, stdout=stdout, nosigint=True)
        self._lock = (console / "lock").open()

    def interaction(self, *arguments: Any) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        own = sys.stdin, sys.stdout
        sys.stdin, sys.stdout = self.stdin, self.stdout  # for `interact`
        try:
            super().interaction(*arguments)
        finally:
            sys.stdin, sys.stdout = own
            fcntl.flock(self._lock, fcntl.LOCK_UN)


@cache
def _debugger() -> _Debugger | None:
    if console := os.environ.get(CONSOLE_VARIABLE):
        return _Debugger(Path(console))
    logging.warning("Passing over breakpoint(): it works under `squall run --debug`")
    return None


def set_trace() -> None:
    if debugger := _debugger():
        debugger.set_trace(sys._getframe(1))
