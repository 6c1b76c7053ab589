"""Prints log lines."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from squall.cli.terminal import printable
from squall.cluster.messages import LogLine
from squall.ui.formats import clock

_COLOURS = {"ERROR": "red", "WARNING": "yellow"}


def plain_console() -> Console:
    """One that takes users' text as it is."""
    return Console(markup=False, highlight=False, emoji=False)


def print_logs(
    console: Console, lines: Iterable[LogLine], notes: Iterable[str], in_full: bool = False
) -> None:
    """`in_full` adds each line's date and place."""
    shown = Text()
    for note in notes:
        shown.append(printable(f"{note}\n"), _COLOURS["WARNING"])
    for line in lines:
        start = f"{clock(line.time, dated=True)} {line.place}" if in_full else clock(line.time)
        text = f"{start} {line.source} {line.label} {line.text}\n"
        shown.append(printable(text), _COLOURS.get(line.label))
    if not console.is_terminal:  # Rich takes far longer over many lines
        print(shown.plain, end="", flush=True)
    elif shown:
        console.print(shown, end="", soft_wrap=True)
