"""Starts the web UI, and shows its logs, tuples and rates in a terminal."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from squall.cli.app import MAX_THRIFT_INT, AsJson, Name, command, options
from squall.cli.terminal import say, warn
from squall.cluster.settings.keys import ClusterSettings, parse

if TYPE_CHECKING:
    from squall.ui.client import Nimbus

T = TypeVar("T")


@command(rich_help_panel="Run a cluster")
def ui(context: typer.Context) -> None:
    """Start the web UI, with Storm's REST API and metrics for Prometheus."""
    from squall.cli import daemons

    daemons.ui(options(context).for_daemon())


def _polls(context: typer.Context, poll: Callable[["Nimbus"], T], pause: float = 0) -> Iterator[T]:
    """Yield the result of `poll` at intervals, without end.

    It is an error if Nimbus is down at the first poll. Later outages are waited out.
    """
    from squall.ui.client import POLL_SECS, NimbusDownError, connect

    settings = parse(ClusterSettings, options(context).for_client())
    has_answered = is_down = False
    while True:
        try:
            with connect(settings) as nimbus:
                answer = poll(nimbus)
        except NimbusDownError:
            if not has_answered:
                raise
            if not is_down:
                warn("Nimbus does not answer. Waiting for it.")
            is_down = True
        else:
            has_answered, is_down = True, False
            yield answer
        time.sleep(pause or POLL_SECS)


@command(rich_help_panel="Inspect")
def logs(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The topology's name or id. It may have ended.")],
    component: Annotated[str | None, typer.Argument(help="Default: all, and worker.log.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Follow until Ctrl-C.")] = False,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="How many to print.")] = 100,
    search: Annotated[
        str, typer.Option("--grep", "-g", help="Plain text to find, ignoring case.")
    ] = "",
    task: Annotated[int | None, typer.Option("--task", "-t", min=1, max=MAX_THRIFT_INT)] = None,
    host: Annotated[str | None, typer.Option()] = None,
    as_json: AsJson = False,
) -> None:
    """Print a topology's logs from every host, in order of time."""
    from msgspec.structs import asdict

    from squall.cli.log_lines import plain_console, print_logs
    from squall.cluster.host.log_query import MOST_LOG_LINES, LogQuery
    from squall.ui.client import LogFollower

    if lines > MOST_LOG_LINES:
        raise typer.BadParameter(f"it can be {MOST_LOG_LINES} at most", param_hint="--lines")
    query = LogQuery(
        topology=name, component=component, task=task, host=host, search=search, most=lines
    )
    console, notes = plain_console(), []
    with suppress(KeyboardInterrupt):
        for answer in _polls(context, LogFollower(query).poll):
            for note in answer.notes:
                if note not in notes:
                    warn(note)
            notes = answer.notes
            if search and answer.has_earlier and not (notes or follow):
                warn(
                    f"More lines match than these {len(answer.lines):,}. Raise --lines to see them."
                )
            if as_json:
                for line in answer.lines:
                    say(json.dumps(asdict(line)))
            else:
                print_logs(console, answer.lines, in_full=True)
            if not follow:
                return


@command(rich_help_panel="Inspect")
def tap(
    context: typer.Context,
    name: Name,
    component: Annotated[str, typer.Argument(help="The component whose tuples to show.")],
    stream: Annotated[str | None, typer.Option("--stream", "-s", help="Default: all.")] = None,
    count: Annotated[
        int | None,
        typer.Option("--count", "-n", min=1, max=MAX_THRIFT_INT, help="Default: until Ctrl-C."),
    ] = None,
) -> None:
    """Print a sample of the tuples that a component emits: task, stream and values."""
    from itertools import islice

    from squall.ui.client import TapFollower

    answers = _polls(context, TapFollower(name, component, stream).poll)
    with suppress(KeyboardInterrupt):
        for sample in islice((each for answer in answers for each in answer.samples), count):
            say(f"{sample.task}\t{sample.stream}\t{sample.values}")


@command(rich_help_panel="Inspect")
def top(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="A topology. Default: all.")] = None,
    once: Annotated[
        bool, typer.Option("--once", help="Print once and exit, as in a pipe.")
    ] = False,
) -> None:
    """Show rates, latencies and problems, until Ctrl-C."""
    from squall.cli import top

    def snapshot(nimbus: "Nimbus") -> top.Topologies:
        return nimbus.cluster().topologies if name is None else [nimbus.topology(name)]

    with suppress(KeyboardInterrupt):
        top.show(_polls(context, snapshot, pause=1), once)
