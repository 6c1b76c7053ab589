"""Copies a namespace's state between databases, the cluster's SQLite files and backup files.

The copy is what a crash would leave: the last commit, its parts, and rows into which that commit's
changes may not be folded yet. Each database is read in a snapshot. Their rows fit together if the
commit was the same before and after all the snapshots began, so a topology can run meanwhile.

The target gets all of it or nothing. A database is written in one transaction, and files are
renamed into place. Rows that the source kept elsewhere are put with the checkpoints. The copy has
a higher attempt and no valid lease, so no task of an earlier run can write to it. It also has a new
state id, which gives its sinks new markers (`state/transactional.py`).
"""

import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from squall.checkpoints.records import Commit
from squall.cluster.host.files import private_dir, sync_to_disk
from squall.cluster.host.state_location import Address, StateLocation
from squall.cluster.settings.masking import redact
from squall.state.checkpoints.commits import HOME, CheckpointTables, Head
from squall.state.checkpoints.databases import Databases
from squall.state.checkpoints.dead_letters import DeadLetters
from squall.state.store import tables
from squall.state.store.database import Backup, Database, Rows, StateError, connect
from squall.stream.errors import SquallError

Place = str | Path | StateLocation  # a database's URL, a backup file, or the cluster's own files

# Rows in one read. A part can take many megabytes, and a chunk holds a batch of tuples.
_PAGE_ROWS = {"squall_parts": 1, "squall_chunks": 200, "squall_dead_letters": 200}
_USUAL_PAGE_ROWS = 2000
_TRIES = 100  # each takes milliseconds, and fails only if a commit falls within them
_NO_TOKEN = -1  # no run's token is negative


class Copied(NamedTuple):
    checkpoint: int
    rows: int  # of keys, record ids and chunks
    letters: int
    gathered: list[str]  # the stored names whose rows were not with the checkpoints


class _Snapshot(NamedTuple):
    head: Head | None
    home: Database | None
    rows: dict[str, tuple[Database, Address]]  # by stored name


class _Target(NamedTuple):
    database: Callable[[str], Database]  # for a stored name, in a transaction
    attempt: int = 0  # of the state that is replaced


def shown(place: Place) -> str:
    return str(redact(str(place.folder if isinstance(place, StateLocation) else place)))


def copy(
    namespace: str,
    source: Place,
    target: Place,
    overwrite: bool = False,
    running: Mapping[str, tuple[str, str]] | None = None,
) -> Copied:
    """`running` is as for `Databases.addresses`."""
    if source == target:
        raise StateError(f"{shown(source)} is both the source and the target")
    try:
        with ExitStack() as stack:
            databases, home = _open(stack, source, namespace)
            reading = stack.enter_context(ExitStack())
            snapshot = _snapshot(reading, databases, home, running or {})
            if not (snapshot.head or snapshot.rows):
                raise StateError(f"Found no state of {namespace} in {shown(source)}")
            with _target(target, namespace, overwrite) as opened:
                copied = _write(snapshot, opened, home)
                reading.close()
                # This finds a topology that runs although no Nimbus has told of it.
                if not isinstance(target, Path) and _head(databases, home) != snapshot.head:
                    raise StateError(
                        f"A topology is still changing the state of {namespace}, so it can only "
                        "be copied to a backup file. To move it, kill that topology first."
                    )
            return copied
    except (SquallError, OSError):
        raise
    except Exception as error:  # each driver has errors of its own
        text = f"Cannot copy {shown(source)} to {shown(target)}: {error}"
        raise StateError(redact(text.strip())) from None


def _open(stack: ExitStack, place: Place, namespace: str) -> tuple[Databases, Address]:
    """For reading."""
    if isinstance(place, StateLocation):
        databases, url = Databases(place), None
    elif isinstance(place, Path):
        databases = Databases(StateLocation(one_host=True), lambda _: _open_backup(place))
        url = "backup"
    else:
        databases, url = Databases(StateLocation(one_host=True)), place
    return stack.enter_context(closing(databases)), Address(url, namespace)


def _open_backup(path: Path) -> Database:
    path.open("rb").close()  # SQLite's own error would not say why it cannot
    backup = Backup(path, "ro")
    try:
        if backup.has("squall_format"):
            return backup
        problem = "it has none of Squall's tables"
    except sqlite3.DatabaseError as error:
        problem = str(error)
    backup.close()
    raise StateError(f"{path} is not a whole backup of state: {problem}")


def _head(databases: Databases, home: Address) -> Head | None:
    database = databases.for_reading(home, HOME, "squall_commits")
    return CheckpointTables(database, home.namespace).head() if database else None


def _snapshot(
    stack: ExitStack, databases: Databases, home: Address, running: Mapping[str, tuple[str, str]]
) -> _Snapshot:
    for _ in range(_TRIES):
        head = _head(databases, home)
        commit = head.commit if head else Commit(state_id="")
        rows = {}
        for name, address in databases.addresses(home, commit, running).items():
            database = databases.for_reading(address, name, "squall_leases")
            if database and name not in commit.dropped:
                rows[name] = database, address
        found = _Snapshot(head, databases.for_reading(home, HOME, "squall_commits"), rows)
        others = {database for database, _ in rows.values()} - {found.home}
        with ExitStack() as snapshots:
            for each in filter(None, [*others, found.home]):
                snapshots.enter_context(each.snapshot())
                tables.format_of(each)
            if _head(databases, home) == head:  # as of the snapshot that began last
                _check_complete(found, commit)
                stack.push(snapshots.pop_all())
                return found
    raise StateError(f"The state of {home.namespace} changes too fast to be copied. Try again.")


def _check_complete(snapshot: _Snapshot, commit: Commit) -> None:
    """Every component with keys has a lease beside its rows, even if it has stored no row."""
    for id_, each in commit.layout.items():
        database, address = snapshot.rows.get(each.name, (None, None))
        query = "SELECT 1 FROM squall_leases WHERE scope = ? LIMIT 1"
        if each.role.has_keys and not (
            database
            and address
            and database.run(query, tables.scope_of(address.namespace, each.name))
        ):
            raise StateError(
                f"Cannot find the rows of [{id_}]. If it has a topology.state.url of its own, run "
                "the topology once with this version of Squall, which records that."
            )


def _pages(database: Database, table: str, scope: int) -> Iterator[Rows]:
    columns, key = tables.LAYOUTS[table]
    select = f"SELECT {', '.join(columns)} FROM {table} WHERE scope = ?"
    order = f"ORDER BY {key} LIMIT {_PAGE_ROWS.get(table, _USUAL_PAGE_ROWS)}"
    # The scope is left out of the comparison, or SQLite would start each page at its first row.
    rest = key.partition(", ")[2]
    positions = [list(columns).index(each) for each in key.split(", ")[1:]]
    rows = database.run(f"{select} {order}", scope)
    while rows:
        yield rows
        if not rest:
            return
        after = f"AND ({rest}) > ({', '.join('?' * len(positions))})"
        rows = database.run(f"{select} {after} {order}", scope, *(rows[-1][i] for i in positions))


def _copy_rows(
    source: Database, target: Database, table: str, old_scope: int, **changed: object
) -> int:
    """Return how many there were. `changed` has new values by column."""
    columns, count = tables.LAYOUTS[table][0], 0
    changes = [(list(columns).index(name), value) for name, value in changed.items()]
    for page in _pages(source, table, old_scope):
        rows = list(map(list, page))
        for row in rows:
            for position, value in changes:
                row[position] = value
        target.insert(table, columns, rows)
        count += len(rows)
    return count


def _write(snapshot: _Snapshot, target: _Target, home: Address) -> Copied:
    namespace, count = home.namespace, 0
    for name, (source, address) in snapshot.rows.items():
        old, new = tables.scope_of(address.namespace, name), tables.scope_of(namespace, name)
        database = target.database(name)
        lease = {"namespace": tables.text(namespace), "token": _NO_TOKEN}
        _copy_rows(source, database, "squall_leases", old, scope=new, **lease)
        count += sum(_copy_rows(source, database, e, old, scope=new) for e in tables.NAMES[1:])
    gathered = sorted(name for name, (_, address) in snapshot.rows.items() if address != home)
    if not (snapshot.home and (head := snapshot.head)):
        return Copied(0, count, 0, gathered)
    last = head.commit
    commit = replace(
        last, state_id=token_hex(6), copied_from=last.copied_from or last.state_id, elsewhere={}
    )
    checkpoints = CheckpointTables(target.database(HOME), namespace)
    into, scope = checkpoints.database, checkpoints.scope
    row = {
        "attempt": max(head.attempt, target.attempt) + 1,
        "record": msgspec.msgpack.encode(commit),
        "submitted": 0,  # the source's cluster may have had another clock
    }
    _copy_rows(snapshot.home, into, "squall_commits", scope, **row)
    for table in "squall_parts", "squall_dead_letters":
        _copy_rows(snapshot.home, into, table, scope)
    return Copied(head.checkpoint, count, DeadLetters(checkpoints).count(), gathered)


@contextmanager
def _target(place: Place, namespace: str, overwrite: bool) -> Iterator[_Target]:
    """What the block writes takes effect when it ends without an error."""
    if isinstance(place, Path):
        yield from _backup_target(place, overwrite)
        return
    with ExitStack() as stack:
        databases, home = _open(stack, place, namespace)
        head = _head(databases, home)
        # A state that has been cleared keeps its commit row.
        has_state = bool(head and head.commit.layout) or bool(databases.names_with_rows(home))
        if head and (database := databases.for_reading(home, HOME, "squall_dead_letters")):
            has_state |= DeadLetters(CheckpointTables(database, namespace)).count() > 0
    if has_state and not overwrite:
        raise StateError(
            f"{shown(place)} has state of {namespace} already. To overwrite it, add --replace."
        )
    if isinstance(place, StateLocation):
        yield from _folder_target(place, namespace, head.attempt if head else 0)
    else:
        yield from _database_target(place, namespace)


def _database_target(url: str, namespace: str) -> Iterator[_Target]:
    with closing(connect(url)) as database:
        with database.transaction(exclusive=True):
            tables.prepare(database)
        with database.transaction():  # an exclusive one would keep other topologies from starting
            checkpoints = CheckpointTables(database, namespace)
            checkpoints.lock()
            replaced = checkpoints.head()
            query = "SELECT DISTINCT scope FROM squall_leases WHERE namespace = ?"
            scopes = [(checkpoints.scope,), *database.run(query, tables.text(namespace))]
            for table in tables.LAYOUTS:
                database.run_each(f"DELETE FROM {table} WHERE scope = ?", scopes)
            yield _Target(lambda _: database, replaced.attempt if replaced else 0)


def _folder_target(location: StateLocation, namespace: str, attempt: int) -> Iterator[_Target]:
    folder = location.folder_of(namespace)
    cluster = folder.parent.parent
    if not cluster.is_dir() or cluster.stat().st_uid != os.geteuid():
        raise StateError(
            f"The cluster keeps its state in {folder.parent}. Run this on its host, as the user "
            "who runs the daemons, or they could not open the copy."
        )
    # No namespace's folder begins with a dot.
    with TemporaryDirectory(prefix=".copy-", dir=private_dir(folder.parent)) as scratch:
        staged = StateLocation(scratch)
        with ExitStack() as stack:
            databases = stack.enter_context(closing(Databases(staged)))

            def database(name: str) -> Database:
                opened = databases.for_writing(Address(None, namespace), name)
                stack.enter_context(opened.transaction())
                return opened

            yield _Target(database, attempt)
        sync_to_disk(staged.folder_of(namespace))
        if folder.exists():
            folder.rename(Path(scratch, ".replaced"))
        staged.folder_of(namespace).rename(folder)
        sync_to_disk(folder.parent)


def _backup_target(path: Path, overwrite: bool) -> Iterator[_Target]:
    if path.is_dir():
        raise StateError(f"{path} is a folder. Name the backup file.")
    if not path.parent.is_dir():
        raise StateError(f"There is no folder {path.parent}")
    if path.exists():
        if not overwrite:
            raise StateError(f"{path} exists. To overwrite it, add --replace.")
        if not path.is_file() or path.with_name(f"{path.name}-lock").exists():
            raise StateError(f"{path} is not a backup. Name a SQLite database as sqlite:///{path}")
    with TemporaryDirectory(prefix=".copy-", dir=path.parent) as scratch:
        staged = Path(scratch, "backup")
        staged.touch(mode=0o600)
        with closing(Backup(staged, "rw")) as backup, backup.transaction():
            tables.prepare(backup)
            yield _Target(lambda _: backup)
        staged.replace(path)
        sync_to_disk(path.parent)
