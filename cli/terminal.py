"""Prints text safely, even if it comes from users."""

import logging
import re
import sys

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escape control characters, so that a name or a log line cannot control the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def say(text: str) -> None:
    print(printable(text), flush=True)


def note(text: str) -> None:
    """Print progress to stderr, apart from the command's result."""
    print(printable(text), file=sys.stderr)


def warn(text: str) -> None:
    note(f"squall: warning: {text}")


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (warn if record.levelno >= logging.WARNING else note)(record.getMessage())


def print_log(logger: logging.Logger) -> None:
    """Show that logger's notes and warnings in the terminal, and nowhere else."""
    logger.handlers, logger.propagate = [_Printer()], False
    logger.setLevel(logging.INFO)
