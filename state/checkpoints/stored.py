"""A namespace's state as of its last commit, for those who look at it from outside a topology.

The commit record says under which name each component's rows are stored. Sources' positions are in
the commit's parts, and so are changes to keyed state that may not have been folded yet.

Clearing rewrites the record first. That also raises the attempt, so that a running topology can
commit nothing more and must recover. The record then lists the rows as dropped, so a recovery
deletes them if the clearing is cut short.
"""

import heapq
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from secrets import token_hex
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from squall.checkpoints.layout import Stored
from squall.checkpoints.plan import Role
from squall.checkpoints.records import Commit, Part
from squall.cluster.host.state_location import Address, StateLocation
from squall.state.checkpoints.commits import HOME, CheckpointTables, Head
from squall.state.checkpoints.databases import Databases
from squall.state.checkpoints.dead_letters import DeadLetters
from squall.state.store import codec, tables
from squall.state.store.database import Database
from squall.state.store.scope import Changes, Rows, TaskShare, delete_scope, pages
from squall.stream.python_values import decode

_LONGEST_SCANNED = 2000  # bytes; a longer value is read by itself, and only if it is wanted


class Sizes(NamedTuple):
    entries: int = 0  # keys, windows or positions
    record_ids: int = 0
    chunks: int = 0


class Entry(NamedTuple):
    """A key or a window with its state, or a split with its position."""

    name: bytes  # by which entries are ordered
    key: str
    load: Callable[[], Any]


class StoredState:
    """Close it after use."""

    def __init__(
        self,
        location: StateLocation,
        address: Address,
        running: Mapping[str, tuple[str, str]] | None = None,
    ) -> None:
        """`running` is as for `Databases.addresses`."""
        self.address, self._running = address, running or {}
        self._databases = Databases(location)

    def close(self) -> None:
        self._databases.close()

    @cached_property
    def _tables(self) -> CheckpointTables | None:
        database = self._databases.for_reading(self.address, HOME, "squall_commits")
        return CheckpointTables(database, self.address.namespace) if database else None

    @cached_property
    def _last(self) -> tuple[Commit, list[tuple[str, int, Part]]]:
        while self._tables and (head := self._tables.head()):
            parts = list(self._tables.parts(head.checkpoint))
            if self._tables.head() == head:  # otherwise the next commit has deleted the parts
                return head.commit, parts
        return Commit(state_id=""), []

    def _parts(self, component: str) -> list[Part]:
        return [part for owner, _, part in self._last[1] if owner == component]

    @cached_property
    def summary(self) -> Stored:
        commit, parts = self._last
        unpublished = {component for component, _, part in parts if part.snapshot}
        return Stored(commit, unpublished, self._databases.names_with_rows(self.address))

    @property
    def dead_letters(self) -> DeadLetters | None:
        """None if no checkpointed topology has used the namespace."""
        return DeadLetters(self._tables) if self._tables and self._tables.head() else None

    @cached_property
    def _addresses(self) -> dict[str, Address]:
        return self._databases.addresses(self.address, self._last[0], self._running)

    @property
    def _unrecorded(self) -> list[str]:
        return Stored(self._last[0], rows=self._addresses).unrecorded

    @cached_property
    def components(self) -> dict[str, str]:
        """The stored name of each component."""
        recorded = {id_: each.name for id_, each in self.summary.commit.layout.items()}
        return dict(sorted(({each: each for each in self._unrecorded} | recorded).items()))

    def role(self, component: str) -> Role:
        stored = self.summary.commit.layout.get(component)
        return stored.role if stored else Role.NONE

    def _positions(self, component: str) -> dict[str, Any] | None:
        saved = [each.snapshot for each in self._parts(component) if each.snapshot]
        if self.role(component) is not Role.SOURCE or not saved:
            return None
        return {name: value for each in saved for name, value in decode(each).items()}

    def _rows(self, component: str) -> Rows | None:
        name = self.components[component]
        address = self._addresses[name]
        database = self._databases.for_reading(address, name, "squall_state")
        return Rows(database, TaskShare(address.namespace, name, 0, 1)) if database else None

    def _changes(self, component: str) -> list[Changes]:
        encoded = [each.changes for each in self._parts(component) if each.changes]
        return [msgspec.msgpack.decode(each, type=Changes) for each in encoded]

    def entries(self, component: str) -> Iterator[tuple[str, Any]]:
        """Its keys and values, or its splits and positions."""
        return ((each.key, each.load()) for each in self.scan(component))

    def scan(self, component: str, after: bytes = b"") -> Iterator[Entry]:
        """The entries whose `name` comes after that one, in order. No value is decoded yet."""
        if (positions := self._positions(component)) is not None:
            for split in sorted(positions):
                if (name := split.encode(errors="surrogatepass")) > after or not after:
                    yield Entry(name, split, partial(positions.get, split))
        elif rows := self._rows(component):
            changed = _changed_rows(self._changes(component))
            scope = tables.scope_of(rows.share.namespace, rows.share.component)
            kept = (
                (tables.name_of(key), key, value)
                for page in pages(rows.database, scope, after=after, longest=_LONGEST_SCANNED)
                for key, value in page.items()
                if key not in changed and _is_entry(key)
            )
            new = sorted(
                (name, key, value)
                for key, value in changed.items()
                if value is not None and (name := tables.name_of(key)) > after
            )
            for name, key, value in heapq.merge(kept, new):
                yield Entry(name, key.decode().replace("\t", ""), partial(_load, rows, key, value))

    def sizes(self, component: str) -> Sizes:
        if (positions := self._positions(component)) is not None:
            return Sizes(len(positions))
        if not (rows := self._rows(component)):
            return Sizes()
        changes = self._changes(component)
        stored = _folded_sizes(rows)
        changed, ids = _changed_rows(changes), [id_ for each in changes for id_ in each.seen]
        present = sum(value is not None for value in changed.values())
        return Sizes(
            stored.entries + present - len(rows.get(list(changed))),
            stored.record_ids + len(ids) - len(rows.seen(ids)),
            stored.chunks + sum(_chunks_gained(rows, each) for each in changes),
        )

    def clear(self, component: str | None) -> None:
        """Delete one component's state, or with None the whole state and the dead letters."""
        checkpoints = self._tables
        for name in (each for each in self._unrecorded if component in (None, each)):
            delete_scope(*self._for_writing(name), name)
        if not (checkpoints and checkpoints.head()):
            return
        with checkpoints.database.transaction(exclusive=True):
            head = _forget(checkpoints, component)
        databases = {name: self._for_writing(name) for name in head.commit.dropped}
        with checkpoints.database.transaction(exclusive=True):
            checkpoints.lock()
            if checkpoints.head() != head:  # a recovery deletes the rows, and may add new ones
                return
            for name, (database, namespace) in databases.items():
                if database is checkpoints.database:
                    for table in tables.NAMES:
                        scope = tables.scope_of(namespace, name)
                        database.run(f"DELETE FROM {table} WHERE scope = ?", scope)
                else:
                    delete_scope(database, namespace, name)

    def _for_writing(self, name: str) -> tuple[Database, str]:
        """The database and the namespace of the rows with that stored name."""
        address = self._addresses.get(name, self.address)
        return self._databases.for_writing(address, name), address.namespace


def _load(rows: Rows, key: bytes, value: bytes) -> Any:
    """None if the key has been deleted since the scan."""
    value = value or rows.get([key]).get(key, b"")
    return codec.unpack(value) if value else None


def printed(value: object) -> str:
    try:
        return repr(value)
    except (ValueError, RecursionError):  # an integer of thousands of digits, or deep nesting
        return "<a value that is too large for Python to print>"


def _forget(checkpoints: CheckpointTables, component: str | None) -> Head:
    """Take a component, or all, out of the last commit. The caller holds a transaction."""
    checkpoints.lock()
    head = checkpoints.head()
    assert head
    last = head.commit
    layout = {id_: each for id_, each in last.layout.items() if component not in (None, id_)}
    kept = {each.name for each in layout.values()}
    gone = {*last.dropped, *(each.name for each in last.layout.values())} - kept
    commit = replace(
        last,
        state_id=last.state_id if component else token_hex(6),
        layout=layout,
        dropped=sorted(gone),
        watermarks={name: each for name, each in last.watermarks.items() if name in kept},
        split_times={name: each for name, each in last.split_times.items() if name in kept},
    )
    # A bolt's unacked inputs are not its state, and no source will send them again.
    parts = [
        (owner, index, Part(inputs=part.inputs) if owner == component else part)
        for owner, index, part in (checkpoints.parts(head.checkpoint) if component else ())
    ]
    head = head._replace(attempt=head.attempt + 1, commit=commit)
    checkpoints.rewrite(head, parts)
    if not component:
        DeadLetters(checkpoints).delete_all()
    return head


def _changed_rows(changes: list[Changes]) -> dict[bytes, bytes | None]:
    """None for a row that is deleted."""
    put = {key: value for each in changes for key, _, value in each.put}
    rows = {**put, **{key: None for each in changes for key in each.deleted}}
    return {key: value for key, value in rows.items() if _is_entry(key)}


def _is_entry(key: bytes) -> bool:
    """Timers have rows too, which are not shown."""
    return not key.startswith(tables.TIMER_MARK)


def _folded_sizes(rows: Rows) -> Sizes:
    scope = tables.scope_of(rows.share.namespace, rows.share.component)

    def count(table: str, condition: str = "", *arguments: bytes) -> int:
        statement = f"SELECT count(*) FROM {table} WHERE scope = ? {condition}"
        return int(rows.database.run(statement, scope, *arguments)[0][0])

    is_timer = "AND (substr(name, 1, 1) = ? OR substr(key, 1, 1) = ?)"
    entries = count("squall_state") - count("squall_state", is_timer, *[tables.TIMER_MARK] * 2)
    return Sizes(entries, count("squall_seen"), count("squall_chunks"))


def _chunks_gained(rows: Rows, changes: Changes) -> int:
    """How many more chunks there are once the changes are folded. They may be already."""
    ranges = [*changes.cleared, *((key, at, at + 1) for key, at, _, _ in changes.chunks)]
    before = {(key, serial) for key, *span in ranges for serial in rows.chunks(key, *span)}
    removed = {(k, serial) for k, *span in changes.cleared for serial in rows.chunks(k, *span)}
    cleared: dict[bytes, list[range]] = {}
    for key, start, end in changes.cleared:
        cleared.setdefault(key, []).append(range(start, end))
    added = {
        (key, serial)
        for key, at, serial, _ in changes.chunks
        if not any(at in each for each in cleared.get(key, ()))
    }
    return len(added - before) - len(removed)
