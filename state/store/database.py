"""The little in which SQLite and PostgreSQL differ, for the statements of `tables.py`."""

import fcntl
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from squall.cluster.host.files import private_dir
from squall.cluster.settings.masking import redact
from squall.sdk.options import import_extra
from squall.stream.errors import SquallError

Rows = Sequence[Sequence[Any]]
_WAIT_SECS = 20  # less than a worker lets a child be silent
_MOST_VARIABLES = 10_000  # in one of SQLite's statements
_LOCK = 0x5371_7561_6C6C  # any number that other programs do not use


class StateError(SquallError):
    pass


class Database(ABC):
    """Statements have `?` for their arguments, and PostgreSQL's types."""

    place: str  # as it may be shown

    @abstractmethod
    def run(self, statement: str, *arguments: Any) -> Rows: ...

    @abstractmethod
    def run_among(self, statement: str, *arguments: Any, names: Sequence[bytes]) -> Rows:
        """The query ends in a column, which must hold one of `names`."""

    @abstractmethod
    def insert(self, table: str, columns: dict[str, str], rows: Rows, ending: str = "") -> None:
        """`columns` gives the type of each."""

    @abstractmethod
    def run_each(self, statement: str, rows: Rows) -> None: ...

    @abstractmethod
    def transaction(self, alone: bool = False) -> AbstractContextManager[object]:
        """It is on disk when the block ends. No two that are `alone` overlap."""

    @abstractmethod
    def has(self, table: str) -> bool: ...

    @abstractmethod
    def create(self, table: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class Sqlite(Database):
    def __init__(self, path: Path) -> None:
        self.place = str(path)
        private_dir(path.parent)
        path.touch(mode=0o600)
        self._connection = sqlite3.connect(path, timeout=_WAIT_SECS, isolation_level=None)
        with _one_at_a_time(path):  # the change of mode does not wait for other connections
            self.run("PRAGMA journal_mode = WAL")
        self.run("PRAGMA synchronous = FULL")
        self.run("PRAGMA cache_size = -16000")  # KiB
        self.run("PRAGMA wal_autocheckpoint = 8000")  # pages: one that changes often is copied once
        self.run("PRAGMA journal_size_limit = 64000000")

    def run(self, statement: str, *arguments: Any) -> Rows:
        return self._connection.execute(statement, arguments).fetchall()

    def run_among(self, statement: str, *arguments: Any, names: Sequence[bytes]) -> Rows:
        found: list[Sequence[Any]] = []
        for start in range(0, len(names), _MOST_VARIABLES):
            some = list(names[start : start + _MOST_VARIABLES])
            some += some[-1:] * (-len(some) % 64)  # so that the prepared statement serves again
            found += self.run(f"{statement} IN ({'?,' * (len(some) - 1)}?)", *arguments, *some)
        return found

    def insert(self, table: str, columns: dict[str, str], rows: Rows, ending: str = "") -> None:
        marks = ", ".join("?" * len(columns))
        self.run_each(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks}) {ending}", rows)

    def run_each(self, statement: str, rows: Rows) -> None:
        self._connection.executemany(statement, rows)

    @contextmanager
    def transaction(self, alone: bool = False) -> Iterator[None]:
        self.run("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def has(self, table: str) -> bool:
        return bool(self.run("SELECT 1 FROM sqlite_master WHERE name = ?", table))

    def create(self, table: str) -> None:
        self.run(f"CREATE TABLE {table.replace('bytea', 'blob')} WITHOUT ROWID")

    def close(self) -> None:
        self._connection.close()


@contextmanager
def _one_at_a_time(path: Path) -> Iterator[None]:
    with path.with_name(f"{path.name}-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Postgres(Database):
    def __init__(self, url: str) -> None:
        self.place = redact(url)
        psycopg = import_extra("psycopg", "postgres")
        patience = {"connect_timeout": _WAIT_SECS, "tcp_user_timeout": _WAIT_SECS * 1000}
        given = psycopg.conninfo.conninfo_to_dict(url)
        self._connection = psycopg.connect(**(patience | given), autocommit=True)
        # A task that freezes in a transaction must not keep its successor waiting.
        self.run(f"SET idle_in_transaction_session_timeout = '{_WAIT_SECS}s'")
        self.run("SET enable_seqscan = off")  # each statement has an index, and tables grow fast
        self.run("SET default_transaction_isolation = 'read committed'")
        if self.run("SHOW synchronous_commit") == [("off",)]:
            self.run("SET synchronous_commit = on")

    def run(self, statement: str, *arguments: Any) -> Rows:
        # A plan that is kept from when the tables were empty would read them whole.
        cursor = self._connection.execute(_marked(statement), arguments, binary=True, prepare=False)
        return cursor.fetchall() if cursor.description else []

    def run_among(self, statement: str, *arguments: Any, names: Sequence[bytes]) -> Rows:
        # With `= ANY`, and statistics that lag behind a growing table, it reads the whole scope.
        each = f"unnest(?) AS wanted(one), LATERAL ({statement} = wanted.one OFFSET 0) AS found"
        return self.run(f"SELECT found.* FROM {each}", list(names), *arguments) if names else []

    def insert(self, table: str, columns: dict[str, str], rows: Rows, ending: str = "") -> None:
        if rows:
            arrays = ", ".join(f"?::{kind}[]" for kind in columns.values())
            self.run(
                f"INSERT INTO {table} ({', '.join(columns)}) "
                f"SELECT * FROM unnest({arrays}) {ending}",
                *map(list, zip(*rows, strict=True)),
            )

    def run_each(self, statement: str, rows: Rows) -> None:
        if rows:
            self._connection.cursor().executemany(_marked(statement), rows)

    @contextmanager
    def transaction(self, alone: bool = False) -> Iterator[None]:
        with self._connection.transaction():
            if alone:
                self.run("SELECT pg_advisory_xact_lock(?)", _LOCK)
            yield

    def has(self, table: str) -> bool:
        return bool(self.run("SELECT to_regclass(?) IS NOT NULL", table)[0][0])

    def create(self, table: str) -> None:
        self.run(f"CREATE TABLE {table}")

    def close(self) -> None:
        self._connection.close()


def _marked(statement: str) -> str:
    return statement.replace("%", "%%").replace("?", "%b")


def connect(url: str) -> Database:
    try:
        return _connect(url)
    except SquallError:
        raise
    except Exception as error:
        # libpq repeats a URL that it cannot parse, so the cause is left out of any traceback.
        raise StateError(redact(f"Cannot open the state in {url}: {error}".strip())) from None


def _connect(url: str) -> Database:
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower().partition("+")[0] in ("postgres", "postgresql"):  # also SQLAlchemy's forms
        return Postgres(f"postgresql://{rest}")
    if scheme.lower() == "sqlite" and rest.startswith("//"):
        return Sqlite(Path(rest[1:]))
    raise StateError(
        f"topology.state.url cannot be {redact(url)}. It takes postgresql://USER@HOST/DATABASE, "
        "or sqlite:////FOLDER/FILE with four slashes."
    )
