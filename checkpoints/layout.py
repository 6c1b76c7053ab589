"""Keeps a changed topology from losing or misreading the state that an earlier one stored."""

from collections.abc import Collection, Mapping
from itertools import count
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from squall.checkpoints.plan import Role, declaration_of
from squall.checkpoints.records import StoredComponent
from squall.stream.errors import SquallError
from squall.stream.topology import Topology

Layout = dict[str, StoredComponent]  # by component id
_KINDS = {
    Role.SOURCE: "read positions",
    Role.STATE: "keyed state",
    Role.WINDOWS: "open windows",
    Role.SINK: "output that is not yet published",
}


class StateRefusedError(SquallError):
    """Trying again will not help: the user must decide what becomes of the state."""


class StateChanges(Struct, frozen=True, forbid_unknown_fields=True):
    """What the user has asked for. To rename a component to itself accepts its new key."""

    rename: dict[str, str] = {}
    drop: tuple[str, ...] = ()
    id: str = ""  # tells one request from an earlier one that looks the same


class Succession(NamedTuple):
    layout: Layout
    previous: dict[str, str]  # for each component that keeps its state, the id that it had
    dropped: list[str]  # stored names


def layout_of(topology: Topology) -> Layout:
    layout = {}
    for each in topology.components:
        if (role := declaration_of(each).role).takes_part:
            inputs = each.inputs if role.has_keys else ()
            keys = [(one.component, one.stream, one.fields) for one in inputs]
            layout[each.id] = StoredComponent(role, each.id, keys)
    return layout


def succeed(
    old: Layout, new: Layout, changes: StateChanges, unpublished: Collection[str] = ()
) -> Succession:
    """Match new components to stored ones. `unpublished` names the sinks that still owe output."""
    if unknown := sorted({*changes.rename, *changes.drop} - old.keys() - new.keys()):
        raise StateRefusedError(f"No state is stored for [{unknown[0]}]. There is: {sorted(old)}")
    previous: dict[str, str] = {}
    layout, dropped, problems = {}, [], []
    for id_, stored in old.items():
        heir = changes.rename.get(id_, id_)
        is_disposable = stored.role is Role.SINK and id_ not in unpublished
        problem = _problem(id_, stored, heir, new, changes.rename)
        if heir in previous:
            problem = f"[{heir}] cannot take over the state of both [{previous[heir]}] and [{id_}]."
        if id_ in changes.drop or (problem and is_disposable):
            dropped.append(stored.name)
        elif problem:
            problems.append(f"{problem} To discard that state, add --drop-state {id_}.")
        else:
            layout[heir], previous[heir] = replace(new[heir], name=stored.name), id_
    if problems:
        raise StateRefusedError(" ".join(problems))
    taken = {each.name for each in old.values()} | set(changes.drop)
    dropped += [each for each in changes.drop if each not in old and each not in dropped]
    for id_ in sorted(new.keys() - layout.keys()):
        names = (f"{id_}~{n}" if n else id_ for n in count())
        layout[id_] = replace(new[id_], name=next(each for each in names if each not in taken))
        taken.add(layout[id_].name)
    kept = {each.name for each in layout.values()}
    return Succession(layout, previous, [each for each in dropped if each not in kept])


def _problem(
    id_: str, stored: StoredComponent, heir: str, new: Layout, renames: Mapping[str, str]
) -> str | None:
    has = f"[{id_}] has {_KINDS[stored.role]}"
    if heir not in new:
        return (
            f"{has}, and the topology has no [{heir}] that could take that over. "
            f"If it was renamed, add --rename-state {id_}=NEW."
        )
    if new[heir].role is not stored.role:
        return f"{has}, but [{heir}] now keeps {_KINDS[new[heir].role]}."
    before, after = ({(c, s): key for c, s, key in each.keys} for each in (stored, new[heir]))
    is_regrouped = any(after.get(feed, key) != key for feed, key in before.items()) or (
        before and set(before.values()).isdisjoint(after.values())
    )
    if is_regrouped and renames.get(id_) != id_:
        old_keys, new_keys = (sorted(map(list, set(each.values()))) for each in (before, after))
        return (
            f"{has} by the key {', '.join(map(str, old_keys))}, but [{heir}] is now grouped by "
            f"{', '.join(map(str, new_keys))}. If the keys mean the same, add "
            f"--rename-state {id_}={id_}."
        )
    return None
