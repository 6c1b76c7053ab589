"""Commands that start or stop processes on this host."""

from functools import partial

import typer

from squall.cli import app as commands
from squall.cli.app import options
from squall.cli.terminal import say
from squall.cluster.settings.keys import ClusterSettings, parse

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


@command("kill_workers")
def kill_workers(context: typer.Context) -> None:
    """Stop this host's workers. A running supervisor starts them again."""
    from squall.supervisor.process import stop_workers

    count = stop_workers(parse(ClusterSettings, options(context).for_daemon()))
    say(f"Stopped {count} worker(s).")
