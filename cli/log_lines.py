"""Prints log lines."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from squall.cli.terminal import printable
from squall.cluster.host.log_query import LogLine
from squall.ui.formats import log_line

_COLOURS = {"ERROR": "red", "WARNING": "yellow"}


def plain_console() -> Console:
    """Return a console that does not interpret markup or emoji codes in users' text."""
    return Console(markup=False, highlight=False, emoji=False)


def print_logs(console: Console, lines: Iterable[LogLine], in_full: bool) -> None:
    shown = Text()
    for line in lines:
        shown.append(printable(f"{log_line(line, in_full)}\n"), _COLOURS.get(line.label))
    if not console.is_terminal:  # print() is much faster than Rich for many lines
        print(shown.plain, end="", flush=True)
    elif shown:
        console.print(shown, end="", soft_wrap=True)
