"""The tables in which state is stored.

Each row belongs to a scope, which is one component of one namespace. A lease says which run of a
task may write. The other tables hold values by key, the ids of records that have been processed,
and chunks, which are batches of tuples in open windows. Rows are indexed by `name`: the key itself,
or its digest if the key is long.

Format 2 added the tables of checkpoints and dead letters, whose scope is a whole namespace.
"""

import hashlib
import json

from squall.state.store.database import Database, StateError

TIMER_MARK = b"@"  # begins the key of each row that holds or orders timers
_LONGEST_NAME = 200  # bytes; an entry of a PostgreSQL index is limited to about 2,700

LEASES = {
    "scope": "bigint",
    "task": "bigint",  # the task's index among those of its component, from 0
    "tasks": "bigint",
    "namespace": "text",
    "component": "text",
    "submitted": "bigint",  # with `revision`, the generation of the topology that holds the lease
    "revision": "bigint",
    "token": "bigint",  # a random number that identifies the run that may write
    "clock": "bigint",  # seconds for which the component has run
}
STATE = {
    "scope": "bigint",
    "name": "bytea",
    "hash": "bigint",
    "key": "bytea",  # empty if the key is the same as `name`
    "value": "bytea",
}
SEEN = {"scope": "bigint", "name": "bytea", "task": "bigint", "clock": "bigint"}
CHUNKS = {"scope": "bigint", "name": "bytea", "at": "bigint", "serial": "bigint", "value": "bytea"}
COMMITS = {
    "scope": "bigint",
    "namespace": "text",
    "attempt": "bigint",
    "checkpoint": "bigint",
    "submitted": "bigint",  # with `epoch`, the generation of the latest coordinator
    "epoch": "bigint",
    "letters": "bigint",  # the last id that a dead letter was given
    "record": "bytea",
}
PARTS = {
    "scope": "bigint",
    "checkpoint": "bigint",
    "component": "text",
    "task": "bigint",
    "value": "bytea",
}
DEAD_LETTERS = {
    **dict.fromkeys(["scope", "id", "checkpoint", "time"], "bigint"),  # milliseconds since 1970
    "component": "text",
    "task": "bigint",
    "source": "text",
    "stream": "text",
    "payload": "bytea",
    "reason": "text",
    "tag": "bigint",
    "spout": "text",
    "position": "text",
    "replay": "bigint",  # 1 once a user has asked for that
    "replayed_in": "bigint",  # the checkpoint that holds the replay, until that is committed
    "forwarded": "bigint",  # 1 once its spout has passed it on
}
# What each format has added: tables with their primary keys, and indexes. Each index has a
# condition that its queries repeat. Without one PostgreSQL, while it lacks statistics, would
# choose the index over the primary key.
_FORMATS = [
    (
        {
            "squall_leases": (LEASES, "scope, task"),
            "squall_state": (STATE, "scope, name"),
            "squall_seen": (SEEN, "scope, name"),
            "squall_chunks": (CHUNKS, "scope, name, at, serial"),
        },
        ["squall_seen_by_clock ON squall_seen (scope, clock) WHERE clock >= 0"],
    ),
    (
        {
            "squall_commits": (COMMITS, "scope"),
            "squall_parts": (PARTS, "scope, checkpoint, component, task"),
            "squall_dead_letters": (DEAD_LETTERS, "scope, id"),
        },
        ["squall_replayed ON squall_dead_letters (scope) WHERE replayed_in > 0"],
    ),
]
FORMAT = len(_FORMATS)
NAMES = tuple(_FORMATS[0][0])  # the tables that hold one component's rows
LAYOUTS = {table: layout for added, _ in _FORMATS for table, layout in added.items()}


def scope_of(namespace: str, component: str) -> int:
    digest = hashlib.sha256(json.dumps([namespace, component]).encode()).digest()
    return int.from_bytes(digest[:6])


def text(name: str) -> str:
    """Escape a name, since a text column cannot hold NUL or a lone surrogate."""
    return json.dumps(name)[1:-1]


def shown(stored: str) -> str:
    """The inverse of `text`."""
    return str(json.loads(f'"{stored}"'))


def name_of(key: bytes) -> bytes:
    return key if len(key) <= _LONGEST_NAME else b"#" + hashlib.sha256(key).digest()


def names_of(keys: list[bytes]) -> list[bytes]:
    return keys if max(map(len, keys), default=0) <= _LONGEST_NAME else list(map(name_of, keys))


def format_of(database: Database) -> int:
    """Raises if a later Squall has written the tables."""
    ((version,),) = database.run("SELECT version FROM squall_format")
    if version > FORMAT:
        raise StateError(
            f"The state in {database.location} has format {version}, and this Squall reads {FORMAT}"
        )
    return int(version)


def prepare(database: Database) -> None:
    """Create the tables, or those of later formats. The caller holds an exclusive transaction."""
    if not database.has("squall_format"):
        database.create("squall_format (version bigint PRIMARY KEY)")
        database.run("INSERT INTO squall_format VALUES (0)")
    version = format_of(database)
    for added, indexes in _FORMATS[version:]:
        for table, (columns, key) in added.items():
            listed = ", ".join(f"{name} {kind} NOT NULL" for name, kind in columns.items())
            database.create(f"{table} ({listed}, PRIMARY KEY ({key}))")
        for index in indexes:
            database.run(f"CREATE INDEX {index}")
    if version < FORMAT:
        database.run("UPDATE squall_format SET version = ?", FORMAT)
