"""What is said of a topology's guarantee, of a job's progress, and of how it has ended.

`flow.run()` says these too, so this module does not import the command line's slow libraries.
"""

from typing import Any

from rich.console import RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from squall.checkpoints.messages import Progress
from squall.cli.terminal import printable, say
from squall.cluster.store.records import Outcome
from squall.stream.errors import SquallError

_BAR_COLUMNS = 30


def describe_guarantee(summary: Any) -> list[str]:
    """The lines to print. Apache Storm's Nimbus gives nothing for them."""
    if not summary.guarantee:
        return []
    return [f"Guarantee: {summary.guarantee}.", *(f"  {each}" for each in summary.weakened_by)]


def progress_text(progress: Progress) -> Text:
    parts = [
        f"Read {progress.done * 100 // progress.total}%" if progress.total else "Reading",
        f"{progress.open_windows:,} window(s) open" if progress.open_windows else "",
        f"{progress.new_dead_letters:,} set aside" if progress.new_dead_letters else "",
    ]
    return Text(printable(f"{', '.join(filter(None, parts))}. {progress.problem}".rstrip()))


def progress_bar(progress: Progress) -> RenderableType:
    row = Table.grid(padding=(0, 1))
    bar = ProgressBar(progress.total or None, progress.done, width=_BAR_COLUMNS)
    row.add_row(bar, progress_text(progress))
    return row


def report_outcome(name: str, outcome: Outcome | None, is_job: bool) -> None:
    """Raise if a job has not finished, or has set something aside."""
    if outcome and outcome.open_windows:
        say(f"{outcome.open_windows:,} window(s) are left open, and have given no result.")
    if not is_job:
        return
    if not (outcome and outcome.is_finished):
        raise SquallError(f"{name} was stopped before it had finished.")
    if outcome.set_aside:
        raise SquallError(f"{name} has finished, but set {outcome.set_aside:,} tuple(s) aside.")
    say(f"{name} has finished, and set nothing aside.")
