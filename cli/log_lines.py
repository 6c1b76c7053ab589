"""Prints log lines."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from squall.cli.terminal import printable
from squall.cluster.host.log_query import LogLine
from squall.ui.formats import log_line

_COLOURS = {"ERROR": "red", "WARNING": "yellow"}


def plain_console() -> Console:
    """One that takes users' text as it is."""
    return Console(markup=False, highlight=False, emoji=False)


def print_logs(console: Console, lines: Iterable[LogLine], in_full: bool) -> None:
    shown = Text()
    for line in lines:
        shown.append(printable(f"{log_line(line, in_full)}\n"), _COLOURS.get(line.label))
    if not console.is_terminal:  # Rich takes far longer over many lines
        print(shown.plain, end="", flush=True)
    elif shown:
        console.print(shown, end="", soft_wrap=True)
