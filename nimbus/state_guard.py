"""Refuses a submit or update that would lose, misread or share stored state.

A worker makes the same comparison with the stored state when it recovers, and has the last word.
This one comes first, so that the user hears at once and a running topology is not drained in vain.
So where Nimbus cannot know, it accepts: it may lack the database's driver or a route to it, and a
client may name a component by a command that says nothing of its role.
"""

import asyncio
import logging
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from urllib.parse import urlsplit

from squall.checkpoints.layout import (
    Layout,
    StateRefusedError,
    Stored,
    layout_of,
    next_commit,
)
from squall.checkpoints.plan import (
    ROLE_KEY,
    Declaration,
    Role,
    declaration_of,
    is_checkpointed,
    with_declarations,
)
from squall.checkpoints.records import Commit
from squall.cluster.host.state_location import Address, StateLocation
from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.masking import redact
from squall.cluster.store.records import Deployment, Program
from squall.nimbus.state_place import home_of
from squall.stream.topology import PYTHON_COMMAND, Component

log = logging.getLogger(__name__)

_READ_SECS = 5.0
# A database that hangs must not hold the threads in which Nimbus writes to its own store.
_READERS = ThreadPoolExecutor(4, "state")


def _place(address: Address) -> tuple[object, str]:
    """Two URLs can name one database with different logins or options."""
    with suppress(ValueError):
        url = urlsplit((address.url or "").strip())
        return (url.hostname, url.port or 5432, os.path.normpath(url.path)), address.namespace
    return address.url, address.namespace


def _is_undeclared(component: Component) -> bool:
    """Whether its role will be known only when it runs."""
    has_role = declaration_of(component).role or ROLE_KEY in parse_json_conf(component.json_conf)
    return not (component.stock or has_role)


def check_alone(name: str, program: Program, live: Iterable[Deployment]) -> None:
    """Refuse a program that would take the namespace and database of another topology."""
    components = program.topology.components
    unknown = (each.argv[0] == PYTHON_COMMAND for each in components if _is_undeclared(each))
    if not (program.is_checkpointed or any(unknown)):
        return
    home = home_of(program, name)
    for other in (each for each in live if each.name != name):
        for theirs in (each for each in other.programs if each.is_checkpointed):
            is_namesake = (theirs.settings.state_namespace or other.name) == home.namespace
            if is_namesake and _place(home_of(theirs, other.name)) == _place(home):
                raise StateRefusedError(
                    f"{other.name} keeps its state in the namespace {home.namespace} of the same "
                    f"database. Give {name} another topology.state.namespace, or kill "
                    f"{other.name} and wait until it is gone."
                )


async def read_stored(location: StateLocation, address: Address) -> Stored | None:
    """None if nothing is stored, or Nimbus cannot read it in time."""

    def read() -> Stored:
        # Imported here, so that a cluster with no state never loads it.
        from squall.state.checkpoints.stored import StoredState

        with closing(StoredState(location, address)) as state:
            return state.summary

    try:
        async with asyncio.timeout(_READ_SECS):
            stored = await asyncio.get_running_loop().run_in_executor(_READERS, read)
    except Exception as error:  # each driver has errors of its own
        reason = redact(str(error).partition("\n")[0]) or "the database does not answer"
        log.info("Only workers can check the state in %s: %s", address.namespace, reason)
        return None
    return stored if stored.commit.owner or stored.rows else None


async def check_submit(location: StateLocation, name: str, id_: str, program: Program) -> None:
    if program.is_checkpointed and (stored := await read_stored(location, home_of(program, name))):
        check_fit(stored, program, id_)


async def check_update(
    location: StateLocation, running: Deployment, program: Program, has_recovered: bool
) -> None:
    """`has_recovered` is False if the running program has never got hold of its state."""
    name, old = running.name, running.program
    home = home_of(program, name)
    if not old.is_checkpointed or _place(home) != _place(home_of(old, name)):
        await check_submit(location, name, running.id, program)
    elif stored := await read_stored(location, home):
        # The drain will publish what the sinks of a working topology still hold.
        check_fit(stored._replace(unpublished=()) if has_recovered else stored, program, running.id)
    elif has_recovered:
        check_fit(state_of(running), program, running.id)


def state_of(running: Deployment) -> Stored:
    """What a running topology stores, as far as its program tells."""
    program = running.program
    layout = layout_of(program.topology) if program.is_checkpointed else {}
    return Stored(Commit(state_id="", owner=running.id, layout=layout))


def check_fit(stored: Stored, program: Program, owner: str) -> None:
    settings = program.settings
    changes, layout = settings.state_changes, stored.commit.layout
    # Presume that a component which has not declared its role has the one that its state needs.
    roles = dict.fromkeys(stored.unrecorded, Role.STATE) | {k: v.role for k, v in layout.items()}
    needed = {changes.rename.get(id_, id_): role for id_, role in roles.items()}
    presumed = {
        each.id: Declaration(needed[each.id], needs_checkpoints=True)
        for each in program.topology.components
        if each.id in needed and _is_undeclared(each)
    }
    topology = with_declarations(program.topology, presumed)
    if is_checkpointed(topology, program.is_checkpointed):
        next_commit(stored, topology, changes, owner)
    else:
        _check_dropped(layout, changes.drop)


def _check_dropped(layout: Layout, dropped: Iterable[str]) -> None:
    keepers = {id_ for id_, each in layout.items() if each.role is not Role.SINK}
    if left := sorted(keepers.difference(dropped)):
        raise StateRefusedError(
            "The new version has no checkpoints, and would leave behind the state of "
            f"{', '.join(f'[{each}]' for each in left)}. To keep them, set topology.checkpoints "
            f"to true. To discard that state, add {' '.join(f'--drop-state {e}' for e in left)}."
        )
