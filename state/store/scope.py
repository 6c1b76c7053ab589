"""One task's share of a component's stored state, which only its latest run can change.

A run begins by taking the task's lease, under a new random token. Every commit first updates the
lease that has its token, in the same transaction. A run that has been replaced finds none, and
writes nothing. A run of an older generation of the topology cannot take the lease back.
"""

from collections.abc import Callable, Iterator, Sequence
from random import getrandbits
from typing import Any, NamedTuple

from msgspec import Struct

from squall.state.store import tables
from squall.state.store.database import Database, StateError
from squall.state.store.tables import name_of

EVERYONES = -1  # stored in place of a key's hash, for a row that every task reads
ChunkRange = tuple[bytes, int, int]  # a key, the first position, and the one after the last
_PAGE_ROWS = 5000
_LONGEST_GAP_SECS = 60  # the most running time that is counted between two commits
_UPSERT = "ON CONFLICT (scope, name) DO UPDATE SET value = excluded.value"
_IF_NEW = "ON CONFLICT DO NOTHING"


class ReplacedError(StateError):
    pass


class TaskShare(NamedTuple):
    namespace: str
    component: str
    task: int  # the task's index among those of its component, from 0
    tasks: int
    generation: tuple[int, int] | None = None


class Changes(Struct):
    """What one transaction does, in this order. It does no harm to do that twice."""

    put: list[tuple[bytes, int, bytes]] = []  # key, hash and value
    deleted: list[bytes] = []
    chunks: list[tuple[bytes, int, int, bytes]] = []  # key, position, serial number and value
    cleared: list[tuple[bytes, int, int]] = []  # a key's chunks in a range
    seen: list[bytes] = []  # record ids
    keep_ids_secs: float = 0


def pages(
    database: Database,
    scope: int,
    tasks: int = 1,
    task: int = 0,
    after: bytes = b"",
    longest: int | None = None,
) -> Iterator[dict[bytes, bytes]]:
    """A value of more than `longest` bytes is not read, and is given as empty."""
    last, column = after, "value"
    if longest is not None:
        column = f"CASE WHEN length(value) <= {longest:d} THEN value END"
    while rows := database.run(
        f"SELECT name, key, {column} FROM squall_state WHERE scope = ? AND name > ? "
        "AND (hash < 0 OR hash % ? = ?) ORDER BY name LIMIT ?",
        *(scope, last, tasks, task, _PAGE_ROWS),
    ):
        last = rows[-1][0]
        yield {key or name: value or b"" for name, key, value in rows}


def delete_scope(database: Database, namespace: str, component: str) -> None:
    """The leases go too, so a task that is running can add nothing."""
    with database.transaction(exclusive=True):
        for table in tables.NAMES:
            scope = tables.scope_of(namespace, component)
            database.run(f"DELETE FROM {table} WHERE scope = ?", scope)


class Rows:
    """Reads one task's share."""

    def __init__(self, database: Database, share: TaskShare) -> None:
        self.share = share
        self.database = database
        self._id = tables.scope_of(share.namespace, share.component)

    def owns(self, hashed: int) -> bool:
        return hashed % self.share.tasks == self.share.task

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        statement = "SELECT name, key, value FROM squall_state WHERE scope = ? AND name"
        rows = self.database.run_among(statement, self._id, names=list(map(name_of, keys)))
        return {key or name: value for name, key, value in rows}

    def scan(self, all_tasks: bool = False) -> Iterator[dict[bytes, bytes]]:
        """Yield the keys and values a page at a time. The caller may commit between pages."""
        share = () if all_tasks else (self.share.tasks, self.share.task)
        return pages(self.database, self._id, *share)

    def between(self, after: bytes, before: bytes, limit: int) -> dict[bytes, bytes]:
        """The first of its rows between two keys, in order. Such keys must be short."""
        rows = self.database.run(
            "SELECT name, value FROM squall_state WHERE scope = ? AND name > ? AND name < ? "
            "AND hash % ? = ? ORDER BY name LIMIT ?",
            *(self._id, after, before, self.share.tasks, self.share.task, limit),
        )
        return {row[0]: row[1] for row in rows}

    def seen(self, ids: Sequence[bytes]) -> set[bytes]:
        """Return the ids that have been committed. Pass each id through `name_of` first."""
        statement = "SELECT name FROM squall_seen WHERE scope = ? AND name"
        return {name for (name,) in self.database.run_among(statement, self._id, names=ids)}

    def chunks(self, key: bytes, start: int, end: int) -> dict[int, bytes]:
        """Return the key's chunks from `start` up to `end`, by serial number."""
        return self.chunks_in([(key, start, end)])[0]

    def chunks_in(self, ranges: Sequence[ChunkRange]) -> list[dict[int, bytes]]:
        found = self.database.query_each(
            "SELECT serial, value FROM squall_chunks "
            "WHERE scope = ? AND name = ? AND at >= ? AND at < ?",
            [(self._id, name_of(key), start, end) for key, start, end in ranges],
        )
        return [{row[0]: row[1] for row in rows} for rows in found]


class Scope(Rows):
    """Also writes it."""

    def __init__(self, database: Database, share: TaskShare, clock: Callable[[], float]) -> None:
        """Take the share's lease from whichever run holds it."""
        super().__init__(database, share)
        self._token = getrandbits(63)
        self._added_since_sweep = 0  # record ids
        self._swept_at = -1
        with database.transaction(exclusive=True):
            tables.prepare(database)
            run_before = self._claim()
        self._clock, self._run_secs, self._committed_at = clock, float(run_before), clock()

    def _running_time(self) -> int:
        """This clock stops while no input comes, so that no id expires before its replay."""
        before, self._committed_at = self._committed_at, self._clock()
        self._run_secs += min(self._committed_at - before, _LONGEST_GAP_SECS)
        return int(self._run_secs)

    def _claim(self) -> int:
        """Take the lease, and return the component's running time so far.

        A new task count moves keys between tasks, so it ends every lease of the old count.
        """
        share, run = self.share, self.database.run
        ((clock,),) = run("SELECT max(clock) FROM squall_leases WHERE scope = ?", self._id)
        ending = "FROM squall_leases WHERE scope = ? AND (task = ? OR tasks != ?)"
        where = self._id, share.task, share.tasks
        generations = run(f"SELECT submitted, revision {ending}", *where)
        if share.generation and any(tuple(each) > share.generation for each in generations):
            raise self._replaced()
        run(f"DELETE {ending}", *where)
        names = map(tables.text, [share.namespace, share.component])
        lease = (
            self._id,
            share.task,
            share.tasks,
            *names,
            *(share.generation or (0, 0)),
            self._token,
        )
        self.database.insert("squall_leases", tables.LEASES, [(*lease, clock or 0)])
        return int(clock or 0)

    def _replaced(self) -> ReplacedError:
        return ReplacedError(
            f"A later task has taken over the state of [{self.share.component}] in the namespace "
            f"{self.share.namespace}. If it is another topology's, set topology.state.namespace "
            "for one of the two, and submit this one again."
        )

    def commit(self, changes: Changes) -> None:
        database, scope, now = self.database, self._id, self._running_time()
        with database.transaction():
            # This also locks the lease, so that a successor reads only after the commit.
            if not database.update(
                "UPDATE squall_leases SET clock = ? WHERE scope = ? AND token = ?",
                *(now, scope, self._token),
            ):
                raise self._replaced()
            database.insert("squall_state", tables.STATE, self._rows(changes), _UPSERT)
            database.run_each(
                "DELETE FROM squall_state WHERE scope = ? AND name = ?",
                [(scope, name_of(key)) for key in changes.deleted],
            )
            chunks = [(scope, name_of(key), *rest) for key, *rest in changes.chunks]
            database.insert("squall_chunks", tables.CHUNKS, chunks, _IF_NEW)
            database.run_each(
                "DELETE FROM squall_chunks WHERE scope = ? AND name = ? AND at >= ? AND at < ?",
                [(scope, name_of(key), start, end) for key, start, end in changes.cleared],
            )
            if changes.seen:
                self._add_seen(changes.seen, now, now - changes.keep_ids_secs)

    def _rows(self, changes: Changes) -> list[tuple[Any, ...]]:
        return [
            (self._id, name, hashed, b"" if name is key else key, value)
            for key, hashed, value in changes.put
            for name in [name_of(key)]
        ]

    def _add_seen(self, ids: Sequence[bytes], now: int, expiry: float) -> None:
        """Store the ids, and once a second delete expired ones.

        A sweep deletes about twice as many as were added, so it catches up without a long pause.
        """
        scope, share = self._id, self.share
        rows = [(scope, each, share.task, now) for each in ids]
        self.database.insert("squall_seen", tables.SEEN, rows, _IF_NEW)
        self._added_since_sweep += len(ids)
        if now != self._swept_at:
            own = "FROM squall_seen WHERE scope = ? AND task % ? = ? AND clock >= 0 AND clock <= ?"
            where = scope, share.tasks, share.task
            ((last,),) = self.database.run(
                f"SELECT max(clock) FROM (SELECT clock {own} ORDER BY clock LIMIT ?) AS oldest",
                *(*where, int(expiry) - 2, 2 * self._added_since_sweep + _PAGE_ROWS),
            )
            if last is not None:
                self.database.run(f"DELETE {own}", *where, last)
            self._swept_at, self._added_since_sweep = now, 0
