"""Commands that load a topology from a project's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from squall.cli import app as commands
from squall.cli.app import nimbus, options
from squall.cli.changes import Wait, await_change, await_start, print_slot_shortage
from squall.cli.terminal import say
from squall.stream.errors import SquallError

if TYPE_CHECKING:
    from squall.projects.flux.reader import Definition
    from squall.projects.project import Choices

command = partial(commands.command, rich_help_panel="Run a project")

File = Annotated[
    Path | None,
    typer.Argument(help="A Python or Flux file. Default: this folder's only topology."),
]
Name = Annotated[str | None, typer.Option("--name", "-n", help="Use this as the topology's name.")]
Environment = Annotated[
    str | None,
    typer.Option("--env", help="One of a streamparse project's `envs`, or a key of `par` dicts."),
]
Filter = Annotated[
    Path | None,
    typer.Option("--filter", "-f", metavar="FILE", help="Flux: take each ${key} from this file."),
]
EnvFilter = Annotated[
    bool, typer.Option("--env-filter", "-e", help="Flux: take ${ENV-NAME} from the environment.")
]


@command()
def init(folder: Annotated[Path, typer.Argument(help="The topology is named after it.")]) -> None:
    """Write a small Python project, with a test."""
    sources = {
        each.name.removesuffix(".txt").replace("gitignore", ".gitignore"): each
        for each in (files("squall.cli") / "starter").iterdir()
    }
    if taken := sorted(name for name in sources if (folder / name).exists()):
        raise SquallError(f"{folder} already has {', '.join(taken)}")
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in sources.items():
        (folder / name).write_bytes(source.read_bytes())
    say(f"Wrote {', '.join(sorted(sources))}. In {folder}, try `squall run` and `pytest`.")


@command()
def run(
    context: typer.Context,
    file: File = None,
    seconds: Annotated[
        float | None, typer.Option("--for", min=0, metavar="SECONDS", help="Stop after this long.")
    ] = None,
    reload: Annotated[bool, typer.Option("--reload", help="Restart when a file changes.")] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Stop at breakpoint(), and turn timeouts off.")
    ] = False,
    name: Name = None,
    environment: Environment = None,
    filter_file: Filter = None,
    env_filter: EnvFilter = False,
) -> None:
    """Run a topology on a private cluster, showing its counts, logs and errors."""
    from squall.cli.run.runner import run
    from squall.projects.project import Choices

    choices = Choices(file, name, environment, filter_file, env_filter)
    conf, overrides = options(context).for_private_cluster(), options(context).overrides
    run(choices, conf, overrides, seconds, reload, debug)


@contextmanager
def _ready_to_send(
    context: typer.Context, choices: "Choices"
) -> Iterator[tuple[Any, "Definition", IO[bytes]]]:
    """Load and package the project, and connect to its Nimbus.

    If the project names a cluster, later calls of `nimbus(context)` connect to that cluster too.
    """
    from squall.cli.submit import load_checked
    from squall.projects.project import find_project

    project = find_project(choices, options(context).overrides)
    context.obj = options(context).with_project_cluster(project.client_conf)
    definition = load_checked(project, options(context).overrides)
    with nimbus(context) as client, project.packaged(options(context).for_client()) as archive:
        yield client, definition, archive


@command()
def submit(
    context: typer.Context,
    file: File = None,
    inactive: Annotated[
        bool, typer.Option("--inactive", "-i", help="Start with the spouts stopped.")
    ] = False,
    wait: Annotated[bool, typer.Option(help="Wait until every task has started.")] = True,
    name: Name = None,
    environment: Environment = None,
    filter_file: Filter = None,
    env_filter: EnvFilter = False,
) -> None:
    """Send a topology and its code to the cluster."""
    from squall.cli.submit import submit
    from squall.projects.project import Choices

    choices = Choices(file, name, environment, filter_file, env_filter)
    with _ready_to_send(context, choices) as (client, definition, archive):
        summary = submit(client, definition, archive, active=not inactive)
    say(f"Submitted {summary.name} as {summary.id}.")
    print_slot_shortage(summary)
    if wait:
        await_start(context, summary.name)


@command()
def update(
    context: typer.Context,
    file: File = None,
    wait: Wait = None,
    name: Name = None,
    environment: Environment = None,
    filter_file: Filter = None,
    env_filter: EnvFilter = False,
) -> None:
    """Replace a running topology's code and conf. Roll back if the new version does not start."""
    from squall.cli.submit import arguments
    from squall.projects.project import Choices

    choices = Choices(file, name, environment, filter_file, env_filter)
    with _ready_to_send(context, choices) as (client, definition, archive):
        # Check that the topology exists before the upload, which may take long.
        client.getTopologySummaryByName(definition.name)
        client.updateTopology(*arguments(client, definition, archive), wait)
    await_change(context, definition.name, "Updated")
