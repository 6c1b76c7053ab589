"""Follows a job on a cluster until it has ended."""

import time
from collections.abc import Iterator
from typing import Any

import typer
from rich.live import Live

from squall.cli.app import nimbus
from squall.cli.changes import FAILOVER_SECS, StartError, await_start
from squall.cli.log_lines import plain_console
from squall.cli.progress import progress_bar, progress_text, report_outcome
from squall.cli.terminal import note, say
from squall.cluster.protocol.questions import AskJob, JobState
from squall.stream.errors import SquallError
from squall.ui.client import Nimbus

_POLL_SECS = 0.2
_PLAIN_SECS = 5.0  # between lines, when the output is a file or a pipe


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
