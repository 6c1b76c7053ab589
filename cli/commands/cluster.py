"""Commands that start or stop processes on this host."""

from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from squall.cli import app as commands
from squall.cli.app import options
from squall.cli.terminal import say
from squall.cluster.settings.keys import ClusterSettings, parse
from squall.stream.errors import SquallError

command = partial(commands.command, rich_help_panel="Run a cluster")


@command()
def dev(context: typer.Context) -> None:
    """Start a one-host cluster for development: Nimbus, a supervisor, DRPC and the UI."""
    from squall.cli import daemons

    daemons.dev(options(context).for_private_cluster())


@command()
def nimbus(context: typer.Context) -> None:
    """Start Nimbus, which accepts and schedules topologies."""
    from squall.cli import daemons

    daemons.nimbus(options(context).for_daemon())


@command()
def supervisor(context: typer.Context) -> None:
    """Start a supervisor, which runs this host's workers."""
    from squall.cli import daemons

    daemons.supervisor(options(context).for_daemon())


class Daemon(StrEnum):
    NIMBUS = "nimbus"
    SUPERVISOR = "supervisor"
    DRPC = "drpc"
    UI = "ui"


@command()
def health(
    context: typer.Context,
    daemon: Daemon,
    live: Annotated[
        bool, typer.Option("--live", help="Accept any answer, even from one that is not ready.")
    ] = False,
) -> None:
    """Ask a daemon on this host whether it is ready, and exit with 1 if it is not."""
    from squall.cluster.host.health import READY, ask

    status = ask(parse(ClusterSettings, options(context).for_daemon()).log_path, daemon)
    if status != READY and not live:
        raise SquallError(f"{daemon} is {status}")
    say(f"{daemon} is {status}")


@command("kill_workers")
def kill_workers(context: typer.Context) -> None:
    """Stop this host's workers. A running supervisor starts them again."""
    from squall.supervisor.process import stop_workers

    count = stop_workers(parse(ClusterSettings, options(context).for_daemon()))
    say(f"Stopped {count} worker(s).")
