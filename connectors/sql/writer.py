"""Commits rows, and tells those that the database refuses from a database that is away."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc

from squall.connectors.sink import Row
from squall.connectors.sql.table import Insert
from squall.sdk.options import import_extra

_WAIT_SECS = 10  # well within the time for which a worker lets a child be silent
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
# The classes of SQLSTATE for connections, a read-only standby, logging in, a missing database,
# deadlocks, resources, locks, shutdown and IO.
_POSTGRES_AWAY = "08", "25006", "28", "3D", "40", "53", "55P03", "57", "58"
_SQLITE_AWAY = {"BUSY", "LOCKED", "READONLY", "IOERR", "FULL", "CANTOPEN", "NOMEM", "PROTOCOL"}
_REFUSALS = exc.StatementError, ValueError, OverflowError  # the last two are drivers' own
_MYSQL_AWAY = {1021, 1040, 1044, 1045, 1049, 1053, 1114, 1205, 1213, 1290, 1317, 1792, 1836, 1927}


class Away(Exception):
    """It is no fault of the rows, and the same may work later."""


def engine_for(text: str) -> sa.Engine:
    url = sa.make_url(text.strip())
    url = url.set(drivername=_DRIVERS.get(url.drivername.lower(), url.drivername.lower()))
    backend, driver = url.get_backend_name(), url.get_driver_name()
    arguments: dict[str, Any] = {}
    if driver in ("psycopg", "pymysql"):
        import_extra(driver, "sql")
        arguments = {"connect_timeout": _WAIT_SECS}
    if driver == "psycopg":
        arguments["tcp_user_timeout"] = _WAIT_SECS * 1000
    if backend == "sqlite":
        url = url.set(database=str(Path(url.database or "").expanduser()))
        arguments = {"timeout": _WAIT_SECS, "isolation_level": None}
    arguments = {name: value for name, value in arguments.items() if name not in url.query}
    engine = sa.create_engine(url, connect_args=arguments, pool_size=1, hide_parameters=True)
    if backend == "sqlite":  # whose driver would begin none before a savepoint
        sa.event.listen(engine, "begin", lambda each: each.exec_driver_sql("BEGIN IMMEDIATE"))
    if backend in ("mysql", "mariadb"):
        sa.event.listen(engine, "connect", _use_utc)
    return engine


def _use_utc(connection: Any, _: object) -> None:
    connection.cursor().execute("SET time_zone = '+00:00'")


def cause_of(error: Exception) -> str:
    """Without the statement and a link to SQLAlchemy's pages."""
    return " ".join(str(getattr(error, "orig", None) or error).split())


def _is_away(error: Exception, dialect: str) -> bool:
    if not isinstance(error, exc.DBAPIError):
        return False
    cause: Any = error.orig
    if error.connection_invalidated:
        return True
    if isinstance(cause, sqlite3.Error):
        return f"{getattr(cause, 'sqlite_errorname', '')}_".split("_")[1] in _SQLITE_AWAY
    if dialect in ("mysql", "mariadb") and cause.args and isinstance(cause.args[0], int):
        return cause.args[0] in _MYSQL_AWAY or 2000 <= cause.args[0] < 3000  # the client's
    if dialect == "postgresql" and (
        state := getattr(cause, "sqlstate", getattr(cause, "pgcode", ""))
    ):
        return bool(state.startswith(_POSTGRES_AWAY))
    return isinstance(error, exc.OperationalError | exc.InterfaceError)


def _is_duplicate(error: Exception) -> bool:
    """May be. PostgreSQL has other codes for NOT NULL, a foreign key and a check."""
    if not isinstance(error, exc.IntegrityError):
        return False
    return getattr(error.orig, "sqlstate", None) not in ("23502", "23503", "23514")


class Writer:
    def __init__(self, engine: sa.Engine, check_table: Callable[[sa.Connection], object]) -> None:
        """`check_table` raises if the table is no longer fit for any row."""
        self._engine = engine
        self._check_table = check_table

    def write(self, insert: Insert, rows: Sequence[Row]) -> dict[int, str]:
        """Commit all but the bad ones, and return their problems by position. Or raise `Away`."""
        try:
            with self._engine.connect() as connection:
                return self._write(connection, insert, rows)
        except exc.DBAPIError as error:
            if _is_away(error, self._engine.name):
                raise Away(cause_of(error)) from None
            raise

    def _write(
        self, connection: sa.Connection, insert: Insert, rows: Sequence[Row]
    ) -> dict[int, str]:
        error = self._attempt(connection.begin, lambda: insert.run(connection, rows))
        if not error:
            return {}
        if not isinstance(error, exc.IntegrityError | exc.DataError | ValueError):
            with connection.begin():
                self._check_table(connection)
        bad: dict[int, str] = {}
        # In one transaction; but a constraint may be deferred until that ends, or may end it.
        if self._attempt(
            connection.begin,
            lambda: self._sift(connection, connection.begin_nested, insert, rows, bad),
        ):
            bad.clear()
            self._sift(connection, connection.begin, insert, rows, bad)
        return bad

    def _attempt(
        self, begin: Callable[[], AbstractContextManager[Any]], work: Callable[[], object]
    ) -> Exception | None:
        failure = None
        try:
            with begin():
                try:
                    work()
                except _REFUSALS as error:
                    failure = error
                    raise
        except _REFUSALS as error:
            # Another error on top is a failed rollback: the whole transaction has been lost.
            if _is_away(error, self._engine.name) or (failure and error is not failure):
                raise (
                    failure if failure and _is_away(failure, self._engine.name) else error
                ) from None
            return error
        return None

    def _sift(
        self,
        connection: sa.Connection,
        begin: Callable[[], AbstractContextManager[Any]],
        insert: Insert,
        rows: Sequence[Row],
        bad: dict[int, str],
    ) -> None:
        """In order, in parts that are halved when they fail, and sized by the rate of bad rows.

        So a few bad rows cost a few statements each, and nothing but bad rows one each.
        """

        def repeats(positions: list[int]) -> set[int]:
            found: set[int] = set()
            some = [rows[each] for each in positions]
            self._attempt(begin, lambda: found.update(insert.repeats(connection, some)))
            return {positions[each] for each in found}

        left, start, size = list(range(len(rows))), 0, 1
        suspects = len(rows)  # so many from `start` on are known to hold a bad one
        has_looked = False
        while part := left[start : start + (max(1, suspects // 2) if suspects else size)]:
            error = self._attempt(begin, partial(insert.run, connection, [rows[i] for i in part]))
            if error and len(part) > 1:
                suspects = len(part)
                continue
            start += len(part)
            if not error:
                suspects, size = max(0, suspects - len(part)), min(size * 2, len(rows))
                continue
            if not (insert.may_repeat and _is_duplicate(error) and repeats(part)):
                bad[part[0]] = cause_of(error)
            elif not has_looked:  # replays come together
                known, has_looked = repeats(left[start:]), True
                left[start:] = [each for each in left[start:] if each not in known]
            suspects, size = 0, max(1, start // (len(bad) + 1) // 2)
