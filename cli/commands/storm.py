"""Commands that behave like Storm's own, for tools that call `storm`."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import squall
from squall.cli import app as commands
from squall.cli.app import options
from squall.cli.main_class import PASS_UNKNOWN_OPTIONS, Artifacts, Jars, main_of
from squall.cli.terminal import say

command = partial(commands.command, rich_help_panel="Compatible with the storm command")

_STORM_DEPENDENCY = re.compile(r'^[^;\n]*org\.apache\.storm/storm-core\s+"([\d.]+)"', re.MULTILINE)

Jar = Annotated[Path, typer.Argument(help="The topology's code: a jar, or a zip for Flux.")]
MainClass = Annotated[str, typer.Argument(metavar="CLASS", help="The class whose main to run.")]
Arguments = Annotated[list[str] | None, typer.Argument(help="That class's arguments.")]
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
