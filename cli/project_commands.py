"""Commands that take a topology from a project's files."""

from functools import partial
from typing import Annotated

import typer

from squall.cli import commands
from squall.cli.commands import File, options

command = partial(commands.command, rich_help_panel="Run a project")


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

    run(file, options(context).for_private_cluster(), options(context).overrides, seconds)
