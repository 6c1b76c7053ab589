"""Keeps a changed topology from losing or misreading the state that an earlier one stored."""

from collections.abc import Collection, Mapping
from itertools import count
from typing import NamedTuple

from msgspec import Struct, json
from msgspec.structs import replace

from squall.checkpoints.plan import Role, declaration_of
from squall.checkpoints.records import END_OF_TIME, Commit, StoredComponent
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


class Stored(NamedTuple):
    """What a namespace holds."""

    commit: Commit  # with no owner if nothing has been committed, as in format 1
    unpublished: Collection[str] = ()  # the sinks that still owe output
    rows: Collection[str] = ()  # the stored names that have rows

    @property
    def sealed(self) -> list[str]:
        """The components whose last windows a job has closed."""
        layout, times = self.commit.layout, self.commit.watermarks
        return [id_ for id_, each in layout.items() if times.get(each.name) == END_OF_TIME]

    @property
    def unrecorded(self) -> list[str]:
        """The names with rows that the commit knows nothing of: those of format 1 or a `Store`."""
        recorded = {each.name for each in self.commit.layout.values()}
        return sorted(set(self.rows) - recorded - set(self.commit.dropped))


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


def next_commit(
    stored: Stored, topology: Topology, changes: StateChanges, owner: str
) -> tuple[Commit, dict[str, str]]:
    """The commit record for that topology, and the id that each heir of state had before."""
    last, asked = stored.commit, json.encode(changes).decode()
    found = succeed(stored, topology, StateChanges() if asked == last.applied else changes)
    kept = {found.layout[each].name for each in found.previous}
    sealed = [heir for heir, id_ in found.previous.items() if id_ in stored.sealed]
    if sealed and last.owner != owner:
        raise StateRefusedError(
            f"An earlier run read its input to the end, and closed the last windows of "
            f"[{sealed[0]}], so it cannot be resumed. Clear its state with "
            "`squall state clear`, and use --keep-open for a job that is to run again."
        )
    commit = replace(
        last,
        owner=owner,
        set_aside=last.set_aside if last.owner == owner else 0,
        layout=found.layout,
        applied=asked,
        dropped=found.dropped,
        watermarks={name: time for name, time in last.watermarks.items() if name in kept},
        split_times={name: each for name, each in last.split_times.items() if name in kept},
    )
    return commit, found.previous


def succeed(stored: Stored, topology: Topology, changes: StateChanges) -> Succession:
    """Match the topology's components to the stored ones."""
    old, new, unrecorded = stored.commit.layout, layout_of(topology), stored.unrecorded
    known = sorted({*old, *unrecorded})
    if unknown := sorted({*changes.rename, *changes.drop} - {*known, *new}):
        listed = ", ".join(f"[{each}]" for each in known) or "no component"
        raise StateRefusedError(f"No state is stored for [{unknown[0]}]. There is for {listed}.")
    dropped = [old[each].name if each in old else each for each in known if each in changes.drop]
    # Before the first commit, rows are those of format 1, which says nothing of roles or keys.
    # After it, unrecorded rows are those of a `Store`, which stays with its component's id.
    ids = {each.id for each in topology.components}
    unclaimed = [each for each in unrecorded if each in changes.rename or each not in ids]
    if stored.commit.owner:
        unclaimed = []
    layout: Layout = {}
    previous: dict[str, str] = {}
    givers = {each: each for each in unrecorded if not (each in unclaimed or each in changes.drop)}
    problems = []
    for id_ in (each for each in [*old, *unclaimed] if each not in changes.drop):
        heir, before = changes.rename.get(id_, id_), old.get(id_)
        problem = _problem(id_, before, heir, new, changes.rename)
        if givers.get(heir, id_) != id_:
            problem = f"[{heir}] cannot take over the state of both [{givers[heir]}] and [{id_}]."
        if not problem:
            layout[heir], givers[heir] = (
                replace(new[heir], name=before.name if before else id_),
                id_,
            )
            previous |= {heir: id_} if before else {}
        elif before and before.role is Role.SINK and id_ not in stored.unpublished:
            dropped.append(before.name)
        else:
            problems.append(f"{problem} To discard that state, add --drop-state {id_}.")
    if problems:
        raise StateRefusedError("\n".join(problems))
    taken = {*dropped, *(each.name for each in layout.values())}
    for id_ in sorted(new.keys() - layout.keys()):
        names = (f"{id_}~{n}" if n else id_ for n in count())
        layout[id_] = replace(new[id_], name=next(each for each in names if each not in taken))
        taken.add(layout[id_].name)
    return Succession(layout, previous, dropped)


def _problem(
    id_: str, stored: StoredComponent | None, heir: str, new: Layout, renames: Mapping[str, str]
) -> str | None:
    has = f"[{id_}] has {_KINDS[stored.role] if stored else 'state'}"
    if heir not in new:
        return (
            f"{has}, and the topology has no [{heir}] that could take that over. "
            f"If it was renamed, add --rename-state {id_}=NEW."
        )
    if stored is None:
        return None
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
