"""`squall dead-letters`: lists, exports, replays or clears the tuples that were set aside."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated

import typer

from squall.cli.app import command, print_table
from squall.cli.commands.state import Namespace, Yes
from squall.cli.terminal import note, say
from squall.stream.errors import SquallError

if TYPE_CHECKING:
    from squall.checkpoints.records import DeadLetter
    from squall.state.checkpoints.dead_letters import DeadLetters
    from squall.stream.topology import Topology

_MOST_SHOWN = 100


@command("dead-letters", rich_help_panel="Manage topologies")
def dead_letters(
    context: typer.Context,
    namespace: Namespace,
    component: Annotated[
        str | None,
        typer.Option("--component", "-m", help="Only those that it, or a flow's step, set aside."),
    ] = None,
    ids: Annotated[
        list[int] | None, typer.Option("--id", help="Only this one. Repeatable.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Show whole values and tracebacks.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Export them as JSON Lines.")] = False,
    replay: Annotated[
        bool, typer.Option("--replay", help="Give them to their bolts again.")
    ] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Delete them permanently.")] = False,
    yes: Yes = False,
) -> None:
    """List the tuples that a topology has set aside, or export, replay or clear them."""
    from squall.cli import letters
    from squall.cli.stored_state import find_state

    if full + as_json + replay + clear > 1:
        raise SquallError("Give only one of --full, --json, --replay and --clear")
    found = find_state(context, namespace)
    with found.opened() as state:
        stored = state.dead_letters
        chosen = _choose(stored, component, set(ids or ())) if stored else iter(())
        if as_json:
            sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
            letters.export(chosen, sys.stdout)
        elif not (stored and (first := list(islice(chosen, _MOST_SHOWN)))):
            say(f"{namespace} has no dead letters{f' of [{component}]' if component else ''}.")
        elif replay:
            _replay(stored, chain(first, chosen), found.topology)
        elif clear:
            _clear(stored, [each.id for each in chain(first, chosen)], yes)
        else:
            if full:
                say("\n\n".join(letters.in_full(each, found.topology) for each in first))
            else:
                print_table(letters.COLUMNS, [letters.row(each, found.topology) for each in first])
            if more := sum(1 for _ in chosen):
                note(f"There are {more:,} more. --json gives them all.")


def _choose(stored: "DeadLetters", component: str | None, ids: set[int]) -> Iterator["DeadLetter"]:
    chosen = (each for each in stored.read() if component in (None, each.component, each.step))
    if not ids:
        return chosen
    found = [each for each in chosen if each.id in ids]
    if missing := ids - {each.id for each in found}:
        raise SquallError(f"There is no such dead letter: {', '.join(map(str, sorted(missing)))}")
    return iter(found)


def _replay(
    stored: "DeadLetters", chosen: Iterable["DeadLetter"], topology: "Topology | None"
) -> None:
    count, refusals = stored.request_replay(chosen, topology)
    if count:
        when = "now" if topology else "when the topology next runs"
        say(f"{count:,} letter(s) will be replayed {when}. One that fails again gets a new id.")
    if refusals:
        raise SquallError("\n".join([*refusals, "Export them with --json, and then --clear them."]))


def _clear(stored: "DeadLetters", ids: list[int], yes: bool) -> None:
    if yes or typer.confirm(f"Delete {len(ids):,} dead letter(s)?", abort=True):
        with stored.transaction():
            stored.delete(ids)
        say(f"Cleared {len(ids):,} dead letter(s).")
