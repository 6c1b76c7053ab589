"""What Squall's processes have in common: how they log, and how they end."""

import logging
import os
import signal
from contextlib import suppress
from pathlib import Path

LOG_FORMAT = "%(asctime)s %(levelname)s %(message)s"
TRACE = logging.DEBUG - 5
# By log4j's names, which Storm's clients send.
LOG_LEVELS = {
    "ALL": logging.NOTSET,
    "TRACE": TRACE,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "ERROR": logging.ERROR,
    "FATAL": logging.CRITICAL,
    "OFF": logging.CRITICAL + 1,
}


def describe_exit(status: int) -> str:
    """`status` as `subprocess` gives it."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def kill_session(session: int, marker: bytes = b"") -> None:
    """Kill the session's processes, or only those with `marker` in their environment."""
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            pid = int(entry.name)
            if os.getsid(pid) == session and (
                not marker or marker in (entry / "environ").read_bytes()
            ):
                os.kill(pid, signal.SIGKILL)
