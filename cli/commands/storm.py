"""Commands that behave like Storm's own, for tools that call `storm`."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import squall
from squall.cli import app as commands
from squall.cli.app import options
from squall.cli.config import client_conf_folder
from squall.cli.terminal import say
from squall.stream.errors import SquallError

if TYPE_CHECKING:
    from squall.projects.java.client import Main
    from squall.projects.project import Choices

command = partial(commands.command, rich_help_panel="Compatible with the storm command")

_STORM_DEPENDENCY = re.compile(r'^[^;\n]*org\.apache\.storm/storm-core\s+"([\d.]+)"', re.MULTILINE)
PASS_UNKNOWN_OPTIONS = {"ignore_unknown_options": True}

Jar = Annotated[Path, typer.Argument(help="The topology's code: a jar, or a zip for Flux.")]
MainClass = Annotated[str, typer.Argument(metavar="CLASS", help="The class whose main to run.")]
Arguments = Annotated[list[str] | None, typer.Argument(help="That class's arguments.")]
Jars = Annotated[str, typer.Option(metavar="FILE,...", help="Further jars that the code needs.")]
Artifacts = Annotated[
    str,
    typer.Option(
        metavar="GROUP:NAME:VERSION,...",
        help="The same, from Maven. Add ^GROUP:NAME to one to exclude a dependency of it.",
    ),
]
Repositories = Annotated[
    str,
    typer.Option("--artifactRepositories", metavar="NAME^URL,...", help="Further repositories."),
]
LocalRepository = Annotated[
    Path | None,
    typer.Option("--mavenLocalRepositoryDirectory", metavar="FOLDER", help="In place of Maven's."),
]
Proxy = Annotated[
    str, typer.Option("--proxyUrl", "--proxyUsername", "--proxyPassword", hidden=True)
]


def main_of(
    jar: Path,
    name: str,
    arguments: list[str] | None,
    jars: str,
    artifacts: str,
    repositories: str = "",
    local_repository: Path | None = None,
    proxy: str = "",
) -> "Main":
    """The main class that a command line names. This fetches its artifacts."""
    from squall.cluster.host.java.maven import resolve
    from squall.projects.java.client import Main

    if proxy:
        raise SquallError("Artifacts are fetched with Maven: set the proxy in ~/.m2/settings.xml")
    where = [f"-Dmaven.repo.local={local_repository.absolute()}"] if local_repository else []
    found = resolve(_listed(artifacts), _listed(repositories), where) if artifacts else {}
    further = list(map(Path, _listed(jars)))
    return Main(jar, name, arguments or [], further, found, client_conf_folder())


def main_among(words: list[str], choices: "Choices", jars: str, artifacts: str) -> "Main | None":
    """For commands that take either a project's file, or a jar with a main class and arguments."""
    first, *rest = words or [""]
    if first.endswith((".jar", ".zip")):
        from squall.projects.java.flux import filter_options

        if not rest:
            raise SquallError(f"Name the main class too, as for `squall jar {first} CLASS ...`")
        filters = filter_options(choices.filter_file, choices.env_filter)
        return main_of(Path(first), rest[0], [*filters, *rest[1:]], jars, artifacts)
    if unknown := [each for each in words if each.startswith("-")]:
        raise typer.BadParameter(f"No such option: {unknown[0]}")
    if rest or jars or artifacts:
        extra = " ".join(rest) or "--jars and --artifacts"
        raise typer.BadParameter(f"Only a jar with a main class takes {extra}")
    return None


def _listed(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text.split(","))))


@command(context_settings=PASS_UNKNOWN_OPTIONS)
def jar(
    context: typer.Context,
    jar: Jar,
    name: MainClass,
    arguments: Arguments = None,
    jars: Jars = "",
    artifacts: Artifacts = "",
    repositories: Repositories = "",
    local_repository: LocalRepository = None,
    proxy: Proxy = "",
    with_server: Annotated[
        bool,
        typer.Option("--storm-server-classpath", help="Add the jars of $STORM_HOME's daemons."),
    ] = False,
) -> None:
    """Run a Java main class, or Flux, that submits a topology with the code in a jar."""
    from squall.cli.jar import run_jar

    main = main_of(jar, name, arguments, jars, artifacts, repositories, local_repository, proxy)
    run_jar(options(context), replace(main, server_class_path=with_server))


@command(context_settings=PASS_UNKNOWN_OPTIONS)
def local(
    context: typer.Context,
    jar: Jar,
    name: MainClass,
    arguments: Arguments = None,
    jars: Jars = "",
    artifacts: Artifacts = "",
    repositories: Repositories = "",
    local_repository: LocalRepository = None,
    proxy: Proxy = "",
    seconds: Annotated[
        float, typer.Option("--local-ttl", min=0, metavar="SECONDS", help="Stop after this long.")
    ] = 20,
    debug: Annotated[
        str | None,
        typer.Option("--java-debug", metavar="OPTIONS", help="For the main class's jdwp agent."),
    ] = None,
    zookeeper: Annotated[
        str | None,
        typer.Option("--local-zookeeper", metavar="HOST[:PORT]", help="For Trident's state."),
    ] = None,
) -> None:
    """Do the same against a private cluster."""
    from squall.cli.jar import run_jar

    main = main_of(jar, name, arguments, jars, artifacts, repositories, local_repository, proxy)
    agent = [f"-agentlib:jdwp={debug}"] if debug else []
    chosen = options(context)
    if zookeeper:
        host, _, port = zookeeper.partition(":")
        trident = {
            "transactional.zookeeper.servers": [host],
            "transactional.zookeeper.port": int(port) if port.isdecimal() else port or 2181,
        }
        chosen = replace(chosen, overrides=trident | chosen.overrides)
    run_jar(chosen, replace(main, jvm_options=agent, server_class_path=True), seconds)


@command()
def classpath() -> None:
    """Print the class path of Storm's client jars, which `jar` runs a main class on."""
    from squall.cluster.host.java.storm_jars import find_client
    from squall.projects.java.client import wanted_version

    print(os.pathsep.join(find_client(wanted_version()).class_path))


@command()
def version() -> None:
    """Print the version of Storm that Squall is compatible with, and Squall's own version."""
    from squall.thrift.idl import STORM_VERSION

    # `sparse run` requires exactly the version in project.clj. Squall works with any, so echo it.
    project = Path("project.clj")
    named = project.is_file() and _STORM_DEPENDENCY.search(project.read_text(errors="replace"))
    say(f"Storm {os.environ.get('SQUALL_STORM_VERSION') or (named and named[1]) or STORM_VERSION}")
    say(f"Squall {squall.__version__}, compatible with it")
