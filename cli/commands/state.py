"""`squall state`: shows or deletes the state of a topology's components."""

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from squall.cli.app import app, nimbus, options, print_table
from squall.cli.terminal import say
from squall.cluster.settings.keys import ClusterSettings, TopologySettings, parse
from squall.stream.errors import SquallError

if TYPE_CHECKING:
    from squall.state.store.database import Database

state = typer.Typer(help="Show or clear what components have stored.", no_args_is_help=True)
app.add_typer(state, name="state", rich_help_panel="Manage topologies")

Namespace = Annotated[str, typer.Argument(help="The topology's name, or its state's namespace.")]
Component = Annotated[str | None, typer.Argument(help="Default: all of them.")]
_HINT = "For state in a database, give its URL: -c topology.state.url=URL"


def _urls(context: typer.Context, namespace: str) -> list[str]:
    from squall.cluster.host.state_location import state_location_in
    from squall.cluster.settings.conf import parse_json_conf

    if url := parse(TopologySettings, options(context).for_client()).state_url:
        return [url]
    with nimbus(context) as client:
        location = state_location_in(
            parse(ClusterSettings, parse_json_conf(client.getNimbusConf()))
        )
    files = sorted(location.folder_of(namespace).glob("*.sqlite")) if location.folder else []
    return [f"sqlite:///{each}" for each in files]


def _found(
    context: typer.Context, namespace: str, component: str | None
) -> Iterator[tuple["Database", str]]:
    """Yield the database and the name of each matching component that has state."""
    from squall.state.store import inventory
    from squall.state.store.database import connect

    known: list[str] = []
    for url in _urls(context, namespace):
        with closing(connect(url)) as database:
            names = inventory.components(database, namespace)
            known += names
            yield from ((database, name) for name in names if component in (None, name))
    if not known:
        raise SquallError(f"Found no state of {namespace}. {_HINT}")
    if component not in (None, *known):
        raise SquallError(f"[{component}] has no state. These have: {', '.join(known)}")


@state.command()
def show(context: typer.Context, namespace: Namespace, component: Component = None) -> None:
    """Print how much each component has stored, or one component's keys and values."""
    from squall.state.store import inventory

    found = _found(context, namespace, component)
    if component is None:
        rows = [[name, *inventory.sizes(database, namespace, name)] for database, name in found]
        print_table(["component", "keys and windows", "record ids", "batches in windows"], rows)
    for database, name in found:
        for key, value in inventory.states(database, namespace, name):
            say(f"{key} {value!r}")


@state.command()
def clear(
    context: typer.Context,
    namespace: Namespace,
    component: Component = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
) -> None:
    """Delete state permanently. A running task restarts with empty state."""
    from squall.state.store.scope import delete_scope

    for database, name in _found(context, namespace, component):
        if yes or typer.confirm(
            f"Delete the state of {name!r} in {database.location}?", abort=True
        ):
            delete_scope(database, namespace, name)
            say(f"Cleared [{name}].")
