"""`squall java`: what this host has for running Java components."""

from typing import Annotated

import typer

from squall.cli.app import app, print_table
from squall.cli.terminal import note, say

java = typer.Typer(help="Prepare this host for Java components.", no_args_is_help=True)
app.add_typer(java, name="java", rich_help_panel="Run a cluster")


@java.command()
def fetch(version: Annotated[str, typer.Argument(help="Storm's version, such as 2.8.3.")]) -> None:
    """Fetch Storm's jars with Maven, into this user's cache."""
    from squall.cluster.host.java.compiler import compiled, fetch_compiler
    from squall.cluster.host.java.jvm import find_jvm
    from squall.cluster.host.java.maven import fetch_storm
    from squall.cluster.host.java.storm_jars import Storm, inventory, is_hosted
    from squall.runtime.java import SOURCES

    jvm = find_jvm()
    storm = Storm(jvm, version, fetch_storm(version))
    say(f"Storm {version} is in {storm.home}.")
    if not is_hosted(version):
        note("It can submit topologies, but Java components do not run on that version.")
    else:
        fetch_compiler(jvm)
        compiled(SOURCES, storm)  # now, so that no topology waits for it
    if home := inventory().storm_home:
        note(f"It is not used while STORM_HOME is set, as it is now ({home}).")


@java.command("list")
def list_releases() -> None:
    """Show the JVM and the versions of Storm that this host has."""
    from squall.cluster.host.java.storm_jars import inventory

    found = inventory()
    say(found.java_problem or f"Java {found.java}")
    rows = [(each.version, each.needs_java, each.home) for each in found.releases]
    print_table(["Storm", "Needs Java", "Folder"], rows)
