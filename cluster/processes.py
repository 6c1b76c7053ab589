"""What Squall's processes have in common: how they log, and how an exit is described."""

import signal

LOG_FORMAT = "%(asctime)s %(levelname)s %(message)s"


def describe_exit(status: int) -> str:
    """`status` as `subprocess` gives it."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"
