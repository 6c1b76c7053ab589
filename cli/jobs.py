"""Follows a job that ends, and reports how a topology has ended."""

import time
from collections.abc import Iterator
from typing import Any

import typer
from rich.console import RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from squall.checkpoints.messages import Progress
from squall.cli.app import nimbus
from squall.cli.changes import FAILOVER_SECS, StartError, await_start
from squall.cli.log_lines import plain_console
from squall.cli.terminal import note, printable, say
from squall.cluster.protocol.questions import AskJob, JobState
from squall.cluster.store.records import Outcome
from squall.stream.errors import SquallError
from squall.ui.client import Nimbus

_POLL_SECS = 0.2
_PLAIN_SECS = 5.0  # between lines, when the output is a file or a pipe
_BAR_COLUMNS = 30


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


def _states(context: typer.Context, summary: Any) -> Iterator[JobState]:
    """Nimbus stores a job's outcome, so a new leader can give it. This waits through a failover."""
    give_up_at = time.monotonic() + FAILOVER_SECS
    while True:
        try:
            with nimbus(context) as client:
                while True:
                    yield Nimbus(client).ask(AskJob(summary.id), JobState)
                    give_up_at = time.monotonic() + FAILOVER_SECS
                    time.sleep(_POLL_SECS)
        except SquallError as error:
            if time.monotonic() > give_up_at:
                raise SquallError(f"{error}\n{summary.name} goes on without Nimbus.") from None
            time.sleep(1)


def await_job(context: typer.Context, summary: Any) -> None:
    """Show the job's progress until Nimbus has removed it."""
    note("Waiting for the job to finish. Ctrl-C only stops this wait.")
    try:
        await_start(context, summary.name)
    except StartError:
        raise
    except SquallError:
        pass  # it waits for a slot, it has already finished, or Nimbus is failing over
    console, line_at = plain_console(), time.monotonic() + _PLAIN_SECS
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for state in _states(context, summary):
            if state.is_removed:
                break
            if state.progress and console.is_terminal:
                live.update(progress_bar(state.progress), refresh=True)
            elif state.progress and time.monotonic() >= line_at:
                line_at = time.monotonic() + _PLAIN_SECS
                note(progress_text(state.progress).plain)
    if state.outcome and state.outcome.set_aside:
        say(f"To see the dead letters: squall dead-letters {summary.checkpoints.state_namespace}")
    report_outcome(summary.name, state.outcome, is_job=True)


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
