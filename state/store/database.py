"""One interface to SQLite and PostgreSQL, for the statements that read and write state.

PostgreSQL may be behind a pooler such as pgbouncer, which can give each transaction a different
server connection, and then lend that connection to another program. So nothing is kept in the
session: no statement is prepared, and settings and locks last for one transaction.
"""

import fcntl
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal

from squall.cluster.host.files import private_dir
from squall.cluster.settings.masking import redact
from squall.sdk.options import import_extra
from squall.stream.errors import SquallError

Rows = Sequence[Sequence[Any]]
_WAIT_SECS = 20  # shorter than the silence after which a worker restarts a task
_MOST_VARIABLES = 10_000  # in one SQLite statement; before 3.32, SQLite itself allows only 999
_ADVISORY_LOCK = 0x5371_7561_6C6C  # any number that other programs do not use
_BEGIN = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    -- A task that freezes in a transaction must not keep its successor waiting.
    SET LOCAL idle_in_transaction_session_timeout = '{_WAIT_SECS}s';
    -- Every statement has an index, but the tables grow faster than their statistics are updated.
    SET LOCAL enable_seqscan = off;
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'
"""
_BEGIN_SNAPSHOT = """
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL idle_in_transaction_session_timeout = 0;
    SET LOCAL enable_seqscan = off;
    SELECT 1 -- the first query fixes the snapshot
"""


class StateError(SquallError):
    pass


class Database(ABC):
    """Statements mark their arguments with `?`, and use PostgreSQL's names for types."""

    location: str  # the path or URL, with no password, for messages

    @abstractmethod
    def run(self, statement: str, *arguments: Any) -> Rows: ...

    @abstractmethod
    def update(self, statement: str, *arguments: Any) -> int:
        """Return the number of rows that the statement changed."""

    @abstractmethod
    def run_among(self, statement: str, *arguments: Any, names: Sequence[bytes]) -> Rows:
        """Run a query whose text ends in a column's name, as if `IN (names)` followed."""

    @abstractmethod
    def insert(self, table: str, columns: dict[str, str], rows: Rows, ending: str = "") -> None:
        """`columns` maps names to types. `ending` is a clause such as ON CONFLICT."""

    @abstractmethod
    def run_each(self, statement: str, rows: Rows) -> None: ...

    def query_each(self, statement: str, rows: Rows) -> list[Rows]:
        """The results of a query for each of these lists of arguments."""
        return [self.run(statement, *each) for each in rows]

    @abstractmethod
    def transaction(self, exclusive: bool = False) -> AbstractContextManager[object]:
        """The changes are on disk when the block ends.

        An `exclusive` transaction waits for any other exclusive one to end.
        """

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[object]:
        """Queries in the block see the database as it was at its start. No writer has to wait."""

    @abstractmethod
    def has(self, table: str) -> bool: ...

    @abstractmethod
    def create(self, table: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class Sqlite(Database):
    def __init__(self, path: Path) -> None:
        self.location = str(path)
        private_dir(path.parent)
        path.touch(mode=0o600)
        self._connection = sqlite3.connect(path, timeout=_WAIT_SECS, isolation_level=None)
        with _file_lock(path):  # this pragma fails at once if another connection is busy
            self.run("PRAGMA journal_mode = WAL")
        self.run("PRAGMA synchronous = FULL")
        self.run("PRAGMA cache_size = -16000")  # KiB
        # In pages. With a long log, a page that changes often is copied to the database less often.
        self.run("PRAGMA wal_autocheckpoint = 8000")
        self.run("PRAGMA journal_size_limit = 64000000")

    def run(self, statement: str, *arguments: Any) -> Rows:
        return self._connection.execute(statement, arguments).fetchall()

    def update(self, statement: str, *arguments: Any) -> int:
        return self._connection.execute(statement, arguments).rowcount

    def run_among(self, statement: str, *arguments: Any, names: Sequence[bytes]) -> Rows:
        found: list[Sequence[Any]] = []
        limit = min(
            _MOST_VARIABLES, self._connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
        )
        size = (limit - len(arguments)) // 64 * 64
        for start in range(0, len(names), size):
            some = list(names[start : start + size])
            # Pad to a multiple of 64, so that the driver's cache of statements is often hit.
            some += some[-1:] * (-len(some) % 64)
            found += self.run(f"{statement} IN ({'?,' * (len(some) - 1)}?)", *arguments, *some)
        return found

    def insert(self, table: str, columns: dict[str, str], rows: Rows, ending: str = "") -> None:
        marks = ", ".join("?" * len(columns))
        self.run_each(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks}) {ending}", rows)

    def run_each(self, statement: str, rows: Rows) -> None:
        self._connection.executemany(statement, rows)

    @contextmanager
    def transaction(self, exclusive: bool = False) -> Iterator[None]:
        self.run("BEGIN IMMEDIATE")
        with self._connection:
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self.run("BEGIN")
        with self._connection:
            self.run("SELECT count(*) FROM sqlite_master")  # the first read fixes the snapshot
            yield

    def has(self, table: str) -> bool:
        return bool(self.run("SELECT 1 FROM sqlite_master WHERE name = ?", table))

    def create(self, table: str) -> None:
        self.run(f"CREATE TABLE {table.replace('bytea', 'blob')} WITHOUT ROWID")

    def close(self) -> None:
        self._connection.close()


class Backup(Sqlite):
    """A SQLite database with no log or lock beside it, so that it can be moved as one file."""

    def __init__(self, path: Path, mode: Literal["ro", "rw"]) -> None:
        self.location = str(path)
        uri = f"{path.absolute().as_uri()}?mode={mode}"
        self._connection = sqlite3.connect(uri, isolation_level=None, uri=True)


@contextmanager
def _file_lock(path: Path) -> Iterator[None]:
    with path.with_name(f"{path.name}-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Postgres(Database):
    def __init__(self, url: str) -> None:
        self.location = redact(url)
        psycopg = import_extra("psycopg", "postgres")
        timeouts = {"connect_timeout": _WAIT_SECS, "tcp_user_timeout": _WAIT_SECS * 1000}
        given = psycopg.conninfo.conninfo_to_dict(url)
        self._connection = psycopg.connect(
            **(timeouts | given), autocommit=True, prepare_threshold=None
        )
        self._in_transaction = False

    def _execute(self, statement: str, arguments: Sequence[Any]) -> Any:
        with nullcontext() if self._in_transaction else self.transaction():
            return self._connection.execute(_for_psycopg(statement), arguments, binary=True)

    def run(self, statement: str, *arguments: Any) -> Rows:
        cursor = self._execute(statement, arguments)
        return cursor.fetchall() if cursor.description else []

    def update(self, statement: str, *arguments: Any) -> int:
        return int(self._execute(statement, arguments).rowcount)

    def run_among(self, statement: str, *arguments: Any, names: Sequence[bytes]) -> Rows:
        # This forces one index lookup for each name. Given `= ANY` and outdated statistics,
        # PostgreSQL reads every row of the scope.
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
            self._connection.cursor().executemany(_for_psycopg(statement), rows)

    def query_each(self, statement: str, rows: Rows) -> list[Rows]:
        """psycopg sends them all before it waits for the first."""
        with self.transaction():
            cursor = self._connection.cursor(binary=True)
            cursor.executemany(_for_psycopg(statement), rows, returning=True)
            found = [cursor.fetchall()]
            while cursor.nextset():
                found.append(cursor.fetchall())
            return found

    def transaction(self, exclusive: bool = False) -> AbstractContextManager[None]:
        return self._transaction(_BEGIN, exclusive)

    def snapshot(self) -> AbstractContextManager[None]:
        return self._transaction(_BEGIN_SNAPSHOT, exclusive=False)

    @contextmanager
    def _transaction(self, begin: str, exclusive: bool) -> Iterator[None]:
        self._in_transaction = True
        try:
            self._connection.execute(begin)  # with its settings, in one round trip
            if exclusive:
                self.run("SELECT pg_advisory_xact_lock(?)", _ADVISORY_LOCK)
            yield
            self._connection.commit()
        except BaseException:
            with suppress(Exception):  # on a broken connection this would hide the first error
                self._connection.rollback()
            raise
        finally:
            self._in_transaction = False

    def has(self, table: str) -> bool:
        return bool(self.run("SELECT to_regclass(?) IS NOT NULL", table)[0][0])

    def create(self, table: str) -> None:
        self.run(f"CREATE TABLE {table}")

    def close(self) -> None:
        self._connection.close()


def _for_psycopg(statement: str) -> str:
    return statement.replace("%", "%%").replace("?", "%b")


def connect(url: str) -> Database:
    try:
        return _connect(url)
    except SquallError:
        raise
    except Exception as error:
        # libpq's error can quote the URL with its password, so keep it out of tracebacks.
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
