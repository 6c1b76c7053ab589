"""`squall state`: shows or deletes the state of a topology's components."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from squall.cli.app import app, nimbus, options, print_table
from squall.cli.terminal import printable, say, warn
from squall.cluster.settings.keys import ClusterSettings, Conf, TopologySettings, parse
from squall.stream.errors import SquallError

if TYPE_CHECKING:
    from squall.state.checkpoints.stored import StoredState

state = typer.Typer(help="Show or clear what components have stored.", no_args_is_help=True)
app.add_typer(state, name="state", rich_help_panel="Manage topologies")

Namespace = Annotated[str, typer.Argument(help="The topology's name, or its state's namespace.")]
Component = Annotated[str | None, typer.Argument(help="Default: all of them.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
_HINT = "For state in a database, give its URL: -c topology.state.url=URL"


@contextmanager
def open_state(
    context: typer.Context, namespace: str, url: str | None = None
) -> Iterator["StoredState"]:
    """The state at `url`, or else where the client's conf says, or else in the cluster's folder."""
    from squall.cluster.host.state_location import Address, StateLocation, state_location_in
    from squall.cluster.settings.conf import parse_json_conf
    from squall.state.checkpoints.stored import StoredState

    location = StateLocation(one_host=True)
    if not (url := url or parse(TopologySettings, options(context).for_client()).state_url):
        with nimbus(context) as client:
            conf = parse_json_conf(client.getNimbusConf())
        location = state_location_in(parse(ClusterSettings, conf))
    with closing(StoredState(location, Address(url, namespace))) as stored:
        if not ((url or location.folder) and (stored.dead_letters or stored.components)):
            raise SquallError(f"Found no state of {namespace}. {_HINT}")
        yield stored


def _check_component(stored: "StoredState", component: str | None) -> None:
    if component not in (None, *stored.components):
        known = ", ".join(stored.components) or "none"
        raise SquallError(f"[{component}] has no state. These have: {known}")


@state.command()
def show(context: typer.Context, namespace: Namespace, component: Component = None) -> None:
    """Print how much each component has stored, or one component's keys or positions."""
    with open_state(context, namespace) as stored:
        _check_component(stored, component)
        if component is not None:
            for key, value in stored.entries(component):
                say(f"{key} {value!r}")
            return
        header = ["component", "keys, windows or splits", "record ids", "batches in windows"]
        print_table(header, [[each, *stored.sizes(each)] for each in stored.components])
        for each in stored.summary.sealed:
            say(f"[{each}] is sealed: a job has closed its last windows.")


@state.command()
def clear(
    context: typer.Context, namespace: Namespace, component: Component = None, yes: Yes = False
) -> None:
    """Delete state permanently. A running topology goes on without it from its next checkpoint."""
    with open_state(context, namespace) as stored:
        _check_component(stored, component)
        cleared = [f"[{each}]" for each in stored.components if component in (None, each)]
        if component is None and (letters := stored.dead_letters) and (count := letters.count()):
            cleared.append(f"{count:,} dead letter(s)")
        what = ", ".join(cleared) or "the state"
        if yes or typer.confirm(printable(f"In {namespace}, clear {what}?"), abort=True):
            stored.clear(component)
            say(f"Cleared {what}.")


def drop_state(context: typer.Context, name: str, conf: Conf, components: list[str]) -> None:
    """Clear those components of the topology with that name and conf."""
    settings = parse(TopologySettings, conf)
    try:
        with open_state(context, settings.state_namespace or name, settings.state_url) as stored:
            for each in components:
                _check_component(stored, each)
                stored.clear(each)
    except SquallError as error:
        warn(f"The state is not dropped, and `squall state clear` can do that. {error}")
