"""Commands that behave like Storm's own, for tools that call `storm`."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import squall
from squall.cli import app as commands
from squall.cli.app import options
from squall.cli.terminal import say

command = partial(commands.command, rich_help_panel="Compatible with the storm command")

_STORM_DEPENDENCY = re.compile(r'^[^;\n]*org\.apache\.storm/storm-core\s+"([\d.]+)"', re.MULTILINE)
_ALLOW_FLUX_OPTIONS = {"ignore_unknown_options": True}

Jar = Annotated[Path, typer.Argument(help="A jar or zip, with the components under resources/.")]
Main = Annotated[str, typer.Argument(metavar="CLASS", help="org.apache.storm.flux.Flux")]
Arguments = Annotated[list[str] | None, typer.Argument(help="Flux's options, and its YAML file.")]


@command(context_settings=_ALLOW_FLUX_OPTIONS)
def jar(context: typer.Context, jar: Jar, main: Main, arguments: Arguments = None) -> None:
    """Submit a Flux file with the code in a jar. With --local, run it on a private cluster."""
    from squall.cli.jar import run_flux

    run_flux(options(context), jar, main, arguments or [])


@command(context_settings=_ALLOW_FLUX_OPTIONS)
def local(
    context: typer.Context,
    jar: Jar,
    main: Main,
    arguments: Arguments = None,
    seconds: Annotated[
        float, typer.Option("--local-ttl", min=0, metavar="SECONDS", help="Stop after this long.")
    ] = 20,
) -> None:
    """Run a Flux file with the code in a jar, on a private cluster."""
    from squall.cli.jar import run_flux

    run_flux(options(context), jar, main, arguments or [], seconds)


@command()
def version() -> None:
    """Print the version of Storm that Squall is compatible with, and Squall's own version."""
    from squall.thrift.idl import STORM_VERSION

    # `sparse run` requires exactly the version in project.clj. Squall works with any, so echo it.
    project = Path("project.clj")
    named = project.is_file() and _STORM_DEPENDENCY.search(project.read_text(errors="replace"))
    say(f"Storm {os.environ.get('SQUALL_STORM_VERSION') or (named and named[1]) or STORM_VERSION}")
    say(f"Squall {squall.__version__}, compatible with it")
