"""What Squall's processes have in common: how they start, log and end."""

import logging
import os
import resource
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from squall.cluster.platform import (
    MOST_OPEN_FILES,
    environment_contains,
    kill_group_when_closed,
    process_ids,
)

LOG_FORMAT = "%(asctime)s %(levelname)s %(message)s"
TRACE = logging.DEBUG - 5
LEVELS = {
    "trace": TRACE,
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "critical": logging.CRITICAL,
}
# The keys are log4j's level names, which Storm's clients send.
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
    """Describe a return code from `subprocess`, where a negative one means a signal."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def kill_session(sid: int, marker: str = "") -> None:
    """Kill the processes of a Unix session, or only those with `marker` in their environment."""
    for pid in filter(None, process_ids()):  # macOS lists a process 0, which here means ourselves
        with suppress(OSError):
            if os.getsid(pid) == sid and (not marker or environment_contains(pid, marker)):
                os.kill(pid, signal.SIGKILL)


def start_tethered(
    argv: Sequence[str], pass_fds: Sequence[int] = (), **options: Any
) -> tuple[subprocess.Popen[bytes], int]:
    """Start a process group that cannot outlive this process.

    Return the group's leader and the write end of a pipe, called the lifeline. When the lifeline
    closes, as it does however this process ends, the whole group is killed. A parent-death
    signal would not reach the processes that a wrapper script starts.
    """
    watched, lifeline = os.pipe()
    try:
        process = subprocess.Popen(argv, pass_fds=[watched, *pass_fds], process_group=0, **options)
        kill_group_when_closed(watched, process.pid)
    except BaseException:
        os.close(lifeline)
        raise
    finally:
        os.close(watched)
    return process, lifeline


def allow_many_files() -> None:
    """Raise the open-file limit. The usual 1,024 covers only a few hundred tasks or callers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_OPEN_FILES)), hard))
