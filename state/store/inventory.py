"""What is stored under a namespace, seen from outside its tasks."""

from collections.abc import Iterator
from typing import Any

from squall.state.store import codec, tables
from squall.state.store.database import Database
from squall.state.store.scope import pages


def components(database: Database, namespace: str) -> list[str]:
    if not database.has("squall_format"):
        return []
    with database.transaction(exclusive=True):
        tables.prepare(database)
    statement = "SELECT DISTINCT component FROM squall_leases WHERE namespace = ?"
    return sorted(tables.shown(name) for (name,) in database.run(statement, tables.text(namespace)))


def sizes(database: Database, namespace: str, component: str) -> list[int]:
    """Its rows of state, record ids and batches of windowed tuples."""
    scope = tables.scope_of(namespace, component)
    sizes = [
        database.run(f"SELECT count(*) FROM {table} WHERE scope = ?", scope)[0][0]
        for table in tables.NAMES[1:]
    ]
    ((timers,),) = database.run(
        "SELECT count(*) FROM squall_state WHERE scope = ? "
        "AND (substr(name, 1, 1) = ? OR substr(key, 1, 1) = ?)",
        *(scope, tables.TIMER_MARK, tables.TIMER_MARK),
    )
    return [sizes[0] - timers, *sizes[1:]]


def states(database: Database, namespace: str, component: str) -> Iterator[tuple[str, Any]]:
    for page in pages(database, tables.scope_of(namespace, component)):
        for key, value in page.items():
            if not key.startswith(tables.TIMER_MARK):
                yield key.decode().replace("\t", ""), codec.unpack(value)
