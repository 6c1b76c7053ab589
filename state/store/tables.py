"""The stored format. Each row belongs to a scope: one component of one namespace."""

import hashlib
import json

from squall.state.store.database import Database, StateError

FORMAT = 1
_LONGEST_NAME = 200  # PostgreSQL cannot index much more than ten times that

LEASES = {
    "scope": "bigint",
    "task": "bigint",  # its place among the component's tasks
    "tasks": "bigint",
    "namespace": "text",
    "component": "text",
    "submitted": "bigint",  # with the next: the generation of the topology that has claimed it
    "revision": "bigint",
    "token": "bigint",  # of the one run that may write
    "clock": "bigint",  # seconds for which the component has run
}
STATE = {
    "scope": "bigint",
    "name": "bytea",
    "hash": "bigint",
    "key": "bytea",  # empty where it is its own name
    "value": "bytea",
}
SEEN = {"scope": "bigint", "name": "bytea", "task": "bigint", "clock": "bigint"}
CHUNKS = {"scope": "bigint", "name": "bytea", "at": "bigint", "serial": "bigint", "value": "bytea"}
_TABLES = {
    "squall_leases": (LEASES, "scope, task"),
    "squall_state": (STATE, "scope, name"),
    "squall_seen": (SEEN, "scope, name"),
    "squall_chunks": (CHUNKS, "scope, name, at, serial"),
}
NAMES = tuple(_TABLES)


def scope_of(namespace: str, component: str) -> int:
    digest = hashlib.sha256(json.dumps([namespace, component]).encode()).digest()
    return int.from_bytes(digest[:6])


def text(name: str) -> str:
    """A name may hold what a database's text cannot."""
    return json.dumps(name)[1:-1]


def shown(stored: str) -> str:
    return str(json.loads(f'"{stored}"'))


def name_of(key: bytes) -> bytes:
    return key if len(key) <= _LONGEST_NAME else b"#" + hashlib.sha256(key).digest()


def names_of(keys: list[bytes]) -> list[bytes]:
    return keys if max(map(len, keys), default=0) <= _LONGEST_NAME else list(map(name_of, keys))


def prepare(database: Database) -> None:
    """In a transaction that is alone."""
    if not database.has("squall_format"):
        database.create("squall_format (version bigint PRIMARY KEY)")
        database.run("INSERT INTO squall_format VALUES (?)", FORMAT)
        for table, (columns, key) in _TABLES.items():
            listed = ", ".join(f"{name} {kind} NOT NULL" for name, kind in columns.items())
            database.create(f"{table} ({listed}, PRIMARY KEY ({key}))")
        # Its condition keeps PostgreSQL from taking it to look up names, for want of statistics.
        database.run(
            "CREATE INDEX squall_seen_by_clock ON squall_seen (scope, clock) WHERE clock >= 0"
        )
    ((version,),) = database.run("SELECT version FROM squall_format")
    if version != FORMAT:
        raise StateError(
            f"The state in {database.place} has format {version}, and this Squall reads {FORMAT}"
        )
