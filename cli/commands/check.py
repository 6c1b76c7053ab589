"""`squall check`: how topologies would run on Squall."""

from pathlib import Path
from typing import Annotated

import typer

from squall.cli.app import AsJson, command, options
from squall.cli.commands.projects import Environment, JarOption
from squall.cli.commands.storm import PASS_UNKNOWN_OPTIONS, Artifacts, Jars, main_of
from squall.stream.errors import SquallError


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
    from squall.projects.java.flux import filter_options
    from squall.projects.project import Choices

    first, *rest = words or [""]
    if nimbus:
        found = sources.on_nimbus(options(context), nimbus, words or [])
    elif first.endswith((".jar", ".zip")):
        if not rest:
            raise SquallError(f"Name the main class too, as for `squall jar {first} CLASS ...`")
        filters = filter_options(filter_file, env_filter)
        main = main_of(Path(first), rest[0], [*filters, *rest[1:]], jars, artifacts)
        found = sources.of_main(options(context), main)
    elif rest:
        raise SquallError(f"{first} is not a jar, so it takes no arguments: {' '.join(rest)}")
    else:
        choices = Choices(
            Path(first) if first else None, None, environment, filter_file, env_filter, jar
        )
        found = sources.of_project(options(context), choices)
    verdicts = list(map(report.judge, found))
    report.show(verdicts, as_json)
    if any(each.refusal for each in verdicts):
        raise typer.Exit(1)
