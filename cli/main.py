"""The commands. Each imports what it needs when it runs, so that the others start quickly."""

import sys
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import squall
from squall.cli.config import Options, extract_options
from squall.cli.terminal import printable
from squall.cluster.settings import ClusterSettings, parse
from squall.stream.errors import SquallError

_COMMON_OPTIONS = (
    "Anywhere on the line: -c KEY=VALUE sets one setting (a YAML value; repeatable), "
    "and --config FILE is read in place of storm.yaml."
)

app = typer.Typer(
    help="An Apache Storm cluster in Python.",
    epilog=_COMMON_OPTIONS,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
command = partial(app.command, epilog=_COMMON_OPTIONS)

File = Annotated[Path, typer.Argument(help="A Flux YAML file with shell components.")]
Name = Annotated[str, typer.Argument(help="The topology's name.")]


def _nimbus(options: Options) -> AbstractContextManager[Any]:
    from squall.thrift.client import open_nimbus

    settings = parse(ClusterSettings, options.for_client())
    return open_nimbus(settings.nimbus_seeds, settings.nimbus_port)


@command()
def run(
    context: typer.Context,
    file: File,
    seconds: Annotated[
        float | None, typer.Option("--for", min=0, metavar="SECONDS", help="Stop after this long.")
    ] = None,
) -> None:
    """Run a topology on a private cluster, showing its counts, logs and errors."""
    from squall.cli.run import run

    run(file, context.obj.for_private_cluster(), context.obj.overrides, seconds)


@command()
def dev(context: typer.Context) -> None:
    """Start a one-host cluster for development: Nimbus and a supervisor."""
    from squall.cli import daemons

    daemons.dev(context.obj.for_private_cluster())


@command()
def nimbus(context: typer.Context) -> None:
    """Start Nimbus, which accepts and schedules topologies."""
    from squall.cli import daemons

    daemons.nimbus(context.obj.for_daemon())


@command()
def supervisor(context: typer.Context) -> None:
    """Start a supervisor, which runs this host's workers."""
    from squall.cli import daemons

    daemons.supervisor(context.obj.for_daemon())


@command()
def submit(
    context: typer.Context,
    file: File,
    inactive: Annotated[
        bool, typer.Option("--inactive", "-i", help="Start with the spouts stopped.")
    ] = False,
) -> None:
    """Send a topology and its code to the cluster."""
    from squall.cli.submit import load, packaged, submit

    definition = load(file, context.obj.overrides)
    with _nimbus(context.obj) as client, packaged(file, context.obj.for_client()) as archive:
        summary = submit(client, definition, archive, active=not inactive)
    _say(f"Submitted {summary.name} as {summary.id}.")
    if summary.sched_status:
        _say(f"{summary.sched_status}.")


@command("list")
def list_topologies(context: typer.Context) -> None:
    """List the cluster's topologies."""
    with _nimbus(context.obj) as client:
        topologies = client.getClusterInfo().topologies
    if not topologies:
        _say("No topologies running.")
        return
    columns = {
        "Topology_name": "name",
        "Status": "status",
        "Num_tasks": "num_tasks",
        "Num_workers": "num_workers",
        "Uptime_secs": "uptime_secs",
        "Topology_Id": "id",
        "Owner": "owner",
    }
    rows = [[str(getattr(each, field)) for field in columns.values()] for each in topologies]
    widths = [max(map(len, column)) for column in zip(columns, *rows, strict=True)]
    for row in [list(columns), ["-" * width for width in widths], *rows]:
        _say("  ".join(map(str.ljust, row, widths)).rstrip())


@command()
def kill(
    context: typer.Context,
    names: Annotated[list[str], typer.Argument(help="The topologies' names.")],
    wait: Annotated[
        int | None,
        typer.Option(
            "--wait",
            "-w",
            min=0,
            max=10**9,
            metavar="SECONDS",
            help="The longest wait for tuples to finish. Default: the message timeout.",
        ),
    ] = None,
) -> None:
    """Stop a topology's spouts, and remove it as soon as its tuples have finished."""
    from squall.thrift.idl import storm

    with _nimbus(context.obj) as client:
        for name in names:
            client.killTopologyWithOpts(name, storm.KillOptions(wait))
            _say(f"Killed {name}.")


@command()
def activate(context: typer.Context, name: Name) -> None:
    """Start a topology's spouts."""
    with _nimbus(context.obj) as client:
        client.activate(name)
    _say(f"Activated {name}.")


@command()
def deactivate(context: typer.Context, name: Name) -> None:
    """Stop a topology's spouts."""
    with _nimbus(context.obj) as client:
        client.deactivate(name)
    _say(f"Deactivated {name}.")


@command()
def version() -> None:
    """Print Squall's version."""
    _say(f"Squall {squall.__version__}")


def _say(text: str) -> None:
    print(printable(text))


def main() -> None:
    try:
        options, arguments = extract_options(sys.argv[1:])
        app(arguments, prog_name="squall", obj=options)
    except SquallError as error:
        sys.exit(printable(f"squall: {error}"))
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(printable(f"squall: {where}{error.strerror or error}"))
