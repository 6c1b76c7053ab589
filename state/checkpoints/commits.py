"""One namespace's checkpoints in a database: the commit row, and the tasks' parts.

The commit row holds the attempt and the last committed checkpoint. Every transaction that stores
anything first updates that row on condition of its attempt, so a worker or coordinator of an
earlier attempt can store nothing. Parts above the committed checkpoint are deleted when an attempt
begins, and those below it at each commit.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from squall.checkpoints.records import Commit, Part
from squall.state.store import tables
from squall.state.store.database import Database
from squall.state.store.scope import ReplacedError

HOME = "__checkpoints"  # takes the place of a component's id, for the scope and the SQLite file


class Head(NamedTuple):
    attempt: int
    checkpoint: int
    generation: tuple[int, int]  # the submit time and the epoch of the latest coordinator
    commit: Commit


class CheckpointTables:
    """The caller holds a transaction for each method that changes anything."""

    def __init__(self, database: Database, namespace: str) -> None:
        self.database, self.namespace = database, namespace
        self.scope = tables.scope_of(namespace, HOME)

    def head(self) -> Head | None:
        columns = "attempt, checkpoint, submitted, epoch, record"
        for attempt, checkpoint, submitted, epoch, record in self.database.run(
            f"SELECT {columns} FROM squall_commits WHERE scope = ?", self.scope
        ):
            commit = msgspec.msgpack.decode(record, type=Commit)
            return Head(attempt, checkpoint, (submitted, epoch), commit)
        return None

    def lock(self) -> None:
        """Wait for any transaction of the present attempt, and keep others out."""
        self.database.update(
            "UPDATE squall_commits SET attempt = attempt WHERE scope = ?", self.scope
        )

    def begin_attempt(self, head: Head) -> None:
        record = msgspec.msgpack.encode(head.commit)
        row = self.scope, tables.text(self.namespace), *head[:2], *head.generation, 0, record
        kept = "attempt", "submitted", "epoch"
        ending = ", ".join(f"{each} = excluded.{each}" for each in kept)
        self.database.insert(
            "squall_commits", tables.COMMITS, [row], f"ON CONFLICT (scope) DO UPDATE SET {ending}"
        )
        self.database.run(
            "DELETE FROM squall_parts WHERE scope = ? AND checkpoint > ?",
            self.scope,
            head.checkpoint,
        )

    def rewrite(self, head: Head, parts: Iterable[tuple[str, int, Part]]) -> None:
        """Replace the last commit's record and parts. The caller has locked the row."""
        self.database.run(
            "UPDATE squall_commits SET attempt = ?, record = ? WHERE scope = ?",
            *(head.attempt, msgspec.msgpack.encode(head.commit), self.scope),
        )
        self.database.run("DELETE FROM squall_parts WHERE scope = ?", self.scope)
        self.add_parts(head.checkpoint, parts)

    def fence(self, attempt: int, checkpoint: int) -> None:
        """Raise unless that attempt is the latest, and `checkpoint` the next one to commit."""
        if not self.database.update(
            "UPDATE squall_commits SET attempt = attempt "
            "WHERE scope = ? AND attempt = ? AND checkpoint = ?",
            *(self.scope, attempt, checkpoint - 1),
        ):
            raise self.replaced()

    def replaced(self) -> ReplacedError:
        return ReplacedError(
            f"The state in the namespace {self.namespace} has been cleared, or taken over by a "
            "later run. If that is another topology, set topology.state.namespace for one of them."
        )

    def add_parts(self, checkpoint: int, parts: Iterable[tuple[str, int, Part]]) -> None:
        """Each with its component, and its task's index. An empty one needs no row."""
        rows = [
            (self.scope, checkpoint, tables.text(component), index, msgspec.msgpack.encode(part))
            for component, index, part in parts
            if part != Part()
        ]
        self.database.insert("squall_parts", tables.PARTS, rows)

    def parts(self, checkpoint: int) -> Iterator[tuple[str, int, Part]]:
        for component, index, value in self.database.run(
            "SELECT component, task, value FROM squall_parts WHERE scope = ? AND checkpoint = ? "
            "ORDER BY component, task",
            *(self.scope, checkpoint),
        ):
            yield tables.shown(component), index, msgspec.msgpack.decode(value, type=Part)

    def commit(self, attempt: int, checkpoint: int, commit: Commit) -> None:
        if not self.database.update(
            "UPDATE squall_commits SET checkpoint = ?, record = ? "
            "WHERE scope = ? AND attempt = ? AND checkpoint = ?",
            *(checkpoint, msgspec.msgpack.encode(commit), self.scope, attempt, checkpoint - 1),
        ):
            raise self.replaced()
        self.database.run(
            "DELETE FROM squall_parts WHERE scope = ? AND checkpoint < ?", self.scope, checkpoint
        )
