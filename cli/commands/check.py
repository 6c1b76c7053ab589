"""`squall check`: how topologies would run on Squall."""

from pathlib import Path
from typing import Annotated

import typer

from squall.cli.app import AsJson, command, options
from squall.cli.commands.projects import Environment, JarOption
from squall.cli.main_class import PASS_UNKNOWN_OPTIONS, Artifacts, Jars, main_among


@command(rich_help_panel="Inspect", context_settings=PASS_UNKNOWN_OPTIONS)
def check(
    context: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE | JAR CLASS ARGUMENT... | NAME...]",
            help="A project's file, a jar and its main class, or with --nimbus some topologies.",
        ),
    ] = None,
    nimbus: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="Check the topologies that run on this Storm."),
    ] = None,
    jar: JarOption = None,
    jars: Jars = "",
    artifacts: Artifacts = "",
    environment: Environment = None,
    filter_file: Annotated[
        Path | None, typer.Option("--filter", metavar="FILE", help="Flux: as for `submit`.")
    ] = None,
    env_filter: Annotated[bool, typer.Option("--env-filter", help="Flux: likewise.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say how each component would run, and which settings would have no effect."""
    from squall.cli.check import report, sources
    from squall.projects.project import Choices

    file = Path(words[0]) if words else None
    choices = Choices(file, None, environment, filter_file, env_filter, jar)
    if nimbus:
        found = sources.on_nimbus(options(context), nimbus, words or [])
    elif main := main_among(words or [], choices, jars, artifacts):
        found = sources.of_main(options(context), main)
    else:
        found = sources.of_project(options(context), choices)
    verdicts = list(map(report.judge, found))
    report.show(verdicts, as_json)
    if any(each.refusal for each in verdicts):
        raise typer.Exit(1)
