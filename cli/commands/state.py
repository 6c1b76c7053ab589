"""`squall state`: shows, copies or deletes the state of a topology's components."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Annotated

import typer

from squall.cli.app import app, print_table
from squall.cli.terminal import printable, say, warn
from squall.cluster.settings.keys import Conf, TopologySettings, parse
from squall.cluster.settings.masking import redact
from squall.stream.errors import SquallError

if TYPE_CHECKING:
    from squall.state.checkpoints.stored import StoredState

state = typer.Typer(help="Show, copy or clear what components have stored.", no_args_is_help=True)
app.add_typer(state, name="state", rich_help_panel="Manage topologies")

Namespace = Annotated[str, typer.Argument(help="The topology's name, or its state's namespace.")]
Component = Annotated[str | None, typer.Argument(help="Default: all of them.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
_USUAL = "Default: where the cluster keeps it."


def _open_state(
    context: typer.Context, namespace: str, url: str | None = None
) -> AbstractContextManager["StoredState"]:
    from squall.cli.stored_state import find_state

    return find_state(context, namespace, url).opened()


def _check_component(stored: "StoredState", component: str | None) -> None:
    if component not in (None, *stored.components):
        known = ", ".join(stored.components) or "none"
        raise SquallError(f"[{component}] has no state. These have: {known}")


@state.command()
def show(context: typer.Context, namespace: Namespace, component: Component = None) -> None:
    """Print how much each component has stored, or one component's keys or positions."""
    from squall.state.checkpoints.stored import printed

    with _open_state(context, namespace) as stored:
        _check_component(stored, component)
        if component is not None:
            for key, value in stored.entries(component):
                say(f"{key} {printed(value)}")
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
    with _open_state(context, namespace) as stored:
        _check_component(stored, component)
        cleared = [f"[{each}]" for each in stored.components if component in (None, each)]
        if component is None and (letters := stored.dead_letters) and (count := letters.count()):
            cleared.append(f"{count:,} dead letter(s)")
        what = ", ".join(cleared) or "the state"
        where = f" at {redact(stored.address.url)}" if stored.address.url else ""
        if yes or typer.confirm(printable(f"In {namespace}{where}, clear {what}?"), abort=True):
            stored.clear(component)
            say(f"Cleared {what}.")


@state.command()
def copy(
    context: typer.Context,
    namespace: Namespace,
    source: Annotated[
        str | None, typer.Option("--from", metavar="URL|FILE", help=f"Read there. {_USUAL}")
    ] = None,
    target: Annotated[
        str | None, typer.Option("--to", metavar="URL|FILE", help=f"Write there. {_USUAL}")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite the state or the backup that is there.")
    ] = False,
) -> None:
    """Copy all of a topology's state to another database, or to or from a backup file."""
    from squall.cli.stored_state import copy_state

    if not (source or target) or "" in (source, target):
        raise SquallError("Give --to, --from or both, each with a database's URL or a file")
    say(copy_state(context, namespace, source, target, replace))


def drop_state(context: typer.Context, name: str, conf: Conf, components: list[str]) -> None:
    """Clear those components of the topology with that name and conf."""
    settings = parse(TopologySettings, conf)
    try:
        with _open_state(context, settings.state_namespace or name, settings.state_url) as stored:
            for each in components:
                _check_component(stored, each)
                stored.clear(each)
    except SquallError as error:
        warn(f"The state is not dropped, and `squall state clear` can do that. {error}")
