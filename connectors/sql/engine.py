"""Connects to a database, and tells an outage from an error that a row has caused."""

import sqlite3
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc

from squall.connectors.sql.values import MYSQL
from squall.sdk.options import import_extra

_WAIT_SECS = 10  # much shorter than the silence after which a worker restarts a task
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
# The classes of SQLSTATE for connections, a read-only standby, logging in, a missing database,
# deadlocks, resources, locks, shutdown and IO.
_POSTGRES_OUTAGES = "08", "25006", "28", "3D", "40", "53", "55P03", "57", "58"
# The same causes, as SQLite and MySQL name them.
_SQLITE_OUTAGES = {"BUSY", "LOCKED", "READONLY", "IOERR", "FULL", "CANTOPEN", "NOMEM", "PROTOCOL"}
_MYSQL_OUTAGES = 1021, 1040, 1044, 1045, 1049, 1053, 1114, 1205, 1213, 1290, 1317, 1792, 1836, 1927
_MYSQL_CLIENT_ERRORS = range(2000, 3000)


def engine_for(text: str, is_reader: bool = False) -> sa.Engine:
    """For a reader, each statement is a transaction of its own."""
    url = sa.make_url(text.strip())
    url = url.set(drivername=_DRIVERS.get(url.drivername.lower(), url.drivername.lower()))
    backend, driver = url.get_backend_name(), url.get_driver_name()
    arguments: dict[str, Any] = {}
    if driver == "psycopg":
        import_extra(driver, "sql")
        arguments = {"connect_timeout": _WAIT_SECS, "tcp_user_timeout": _WAIT_SECS * 1000}
        # A pooler such as pgbouncer shares a session between clients. Each client numbers its
        # prepared statements from 0, so one would run the statement that another has prepared.
        arguments["prepare_threshold"] = None
        if "," in ",".join(url.normalized_query.get("host", ())):
            arguments["target_session_attrs"] = "read-write"  # of several hosts, skip standbys
    if driver == "pymysql":
        arguments = {"connect_timeout": _WAIT_SECS, "cursorclass": _size_checking_cursor()}
    if backend == "sqlite":
        url = url.set(database=str(Path(url.database or "").expanduser()))
        if is_reader and not Path(str(url.database)).is_file():  # connecting would create it
            raise ValueError("there is no such file")
        arguments = {"timeout": _WAIT_SECS, "isolation_level": None}
    arguments = {name: value for name, value in arguments.items() if name not in url.query}
    mode = {"isolation_level": "AUTOCOMMIT"} if is_reader else {}
    engine = sa.create_engine(
        url, connect_args=arguments, pool_size=1, hide_parameters=True, **mode
    )
    if backend == "sqlite" and not is_reader:  # its driver begins no transaction for a savepoint
        sa.event.listen(engine, "begin", lambda each: each.exec_driver_sql("BEGIN IMMEDIATE"))
    if backend in MYSQL:
        sa.event.listen(engine, "connect", _set_up_mysql_session)
    return engine


def _set_up_mysql_session(connection: Any, _: object) -> None:
    cursor = connection.cursor()
    cursor.execute("SELECT @@sql_mode, @@max_allowed_packet")
    modes, connection.server_packet_limit = cursor.fetchone()
    # Unless the session is strict, MySQL cuts a value to fit its column, and reports success.
    modes = {*modes.split(","), "STRICT_ALL_TABLES"} - {"", "EMPTY_STRING_IS_NULL"}
    cursor.execute("SET time_zone = '+00:00', sql_mode = %s", [",".join(modes)])


def _size_checking_cursor() -> type:
    """MySQL hangs up on a statement that is too long, which would look like an outage."""
    base: Any = import_extra("pymysql", "sql").cursors.Cursor

    class Cursor(base):  # type: ignore[misc]
        def execute(self, query: Any, args: Any = None) -> Any:
            query = self.mogrify(query, args)
            if isinstance(query, str):
                query = query.encode(self.connection.encoding)
            limit = getattr(self.connection, "server_packet_limit", None)  # unset while connecting
            if limit and len(query) + 1 >= limit:  # one more byte names the command
                raise ValueError(
                    f"it needs a statement of {len(query):,} bytes, "
                    f"and the server's max_allowed_packet is {limit:,}"
                )
            return super().execute(query)

    return Cursor


def cause_of(error: Exception) -> str:
    """The driver's message, without the statement and the link that SQLAlchemy adds."""
    return " ".join(str(getattr(error, "orig", None) or error).split())


def is_outage(error: Exception, dialect: str) -> bool:
    if not isinstance(error, exc.DBAPIError):
        return False
    cause: Any = error.orig
    if error.connection_invalidated:
        return True
    if isinstance(cause, sqlite3.Error):
        return f"{getattr(cause, 'sqlite_errorname', '')}_".split("_")[1] in _SQLITE_OUTAGES
    if dialect in MYSQL and cause.args and isinstance(cause.args[0], int):
        return cause.args[0] in _MYSQL_OUTAGES or cause.args[0] in _MYSQL_CLIENT_ERRORS
    if dialect == "postgresql" and (
        state := getattr(cause, "sqlstate", getattr(cause, "pgcode", ""))
    ):
        return bool(state.startswith(_POSTGRES_OUTAGES))
    return isinstance(error, exc.OperationalError | exc.InterfaceError)
