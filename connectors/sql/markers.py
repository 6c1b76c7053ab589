"""Records in the destination itself how much of a checkpoint's output has been written.

Each writer has one marker: the number of its latest checkpoint, and how many of that checkpoint's
rows are done. Every transaction that writes rows also moves the marker, by a compare-and-set. So a
repeated commit goes on where the first one stopped, and a stale task's transaction is rolled back.

The rows that were refused are noted in the same transactions. They become dead letters only in a
later checkpoint, and a task that crashes before that learns them again from here.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from urllib.parse import quote

import sqlalchemy as sa
from sqlalchemy import exc

from squall.connectors.sink import Outage, Refusals
from squall.connectors.sql.engine import cause_of, is_outage
from squall.state.transactional import Transaction
from squall.stream.errors import SquallError

_LONGEST_WRITER, _LONGEST_REASON = 150, 2000


class MarkerTables:
    def __init__(self, schema: str | None) -> None:
        def table(name: str, *columns: sa.Column[int] | sa.Column[str]) -> sa.Table:
            writer = sa.Column("writer", sa.String(_LONGEST_WRITER), primary_key=True)
            return sa.Table(name, sa.MetaData(schema), writer, *columns, mysql_engine="InnoDB")

        self.markers = table(
            "squall_sink_markers",
            sa.Column("checkpoint", sa.BigInteger, nullable=False),
            sa.Column("rows_done", sa.BigInteger, nullable=False),
        )
        self.refusals = table(
            "squall_sink_refusals",
            sa.Column("row_index", sa.BigInteger, primary_key=True, autoincrement=False),
            sa.Column("reason", sa.Text, nullable=False),
        )

    def prepare(self, connection: sa.Connection) -> None:
        """Create the tables if they are missing, and try each right that a writer needs."""
        markers, refusals = self.markers, self.refusals
        with self.explaining_errors(connection):
            for table in markers, refusals:
                try:
                    with connection.begin():
                        table.create(connection, checkfirst=True)
                except exc.DBAPIError:  # another task may have been creating it too
                    with connection.begin():
                        table.create(connection, checkfirst=True)
            with connection.begin():
                for table in markers, refusals:
                    no_rows = table.select().where(sa.false())
                    connection.execute(table.insert().from_select(list(table.columns), no_rows))
                connection.execute(markers.update().values(rows_done=0).where(sa.false()))
                connection.execute(refusals.delete().where(sa.false()))

    @contextmanager
    def explaining_errors(self, connection: sa.Connection) -> Iterator[None]:
        """This also keeps an error of these tables from being blamed on a row."""
        try:
            yield
        except exc.DBAPIError as error:
            if is_outage(error, connection.dialect.name):
                raise
            raise SquallError(
                f"To write each row once, it needs to create and use the tables "
                f"{self.markers.fullname} and {self.refusals.fullname}, and cannot: "
                f"{cause_of(error)}. Grant it that, or set eager=True to write at least once."
            ) from None


def _stored_name(writer: str) -> str:
    """The hash keeps names apart that are too long, or that differ only in case."""
    return f"{quote(writer)[: _LONGEST_WRITER - 17]}-{sha256(writer.encode()).hexdigest()[:16]}"


class Progress:
    """How far the committed transactions have got through some rows. This one is in memory."""

    def __init__(self) -> None:
        self.done = 0
        self.refused: Refusals = {}

    @contextmanager
    def transaction(self, connection: sa.Connection, bad: Refusals, done: int) -> Iterator[None]:
        """A transaction after which that many rows are done. The block may still add to `bad`."""
        with connection.begin():
            yield
            refused = {at: bad[at] for at in range(self.done, done) if at in bad} if bad else {}
            self._store(connection, done, refused)
        self.done = done
        self.refused |= refused

    def _store(self, connection: sa.Connection, done: int, refused: Refusals) -> None:
        """Called last in the transaction."""


class Marker(Progress):
    """One writer's progress through one checkpoint's rows, which is kept in the database."""

    def __init__(
        self, tables: MarkerTables, connection: sa.Connection, transaction: Transaction
    ) -> None:
        super().__init__()
        self._tables = tables
        self._writer, self._number = _stored_name(transaction.writer), transaction.number
        with tables.explaining_errors(connection):
            if not (found := self._read(connection)):
                with suppress(exc.IntegrityError), connection.begin():  # a stale task was first
                    connection.execute(tables.markers.insert().values((self._writer, 0, 0)))
                found = self._read(connection)
        assert found
        self._found, refused = found
        checkpoint, done = self._found
        if checkpoint > self._number:
            raise SquallError(
                f"The table has the output of checkpoint {checkpoint}, and this task is at "
                f"{self._number}. Either another task has replaced it, or the topology's state is "
                f"from a backup. In that case delete {self._writer} from the tables "
                f"{tables.markers.fullname} and {tables.refusals.fullname}."
            )
        if checkpoint == self._number:
            self.done, self.refused = done, refused
        self._had_refusals = bool(refused)

    def _read(self, connection: sa.Connection) -> tuple[tuple[int, int], Refusals] | None:
        """One statement, so that the marker and its refusals are of the same moment."""
        markers, refusals = self._tables.markers, self._tables.refusals
        both = markers.outerjoin(refusals, markers.c.writer == refusals.c.writer)
        columns = markers.c.checkpoint, markers.c.rows_done, refusals.c.row_index, refusals.c.reason
        query = sa.select(*columns).select_from(both).where(markers.c.writer == self._writer)
        with connection.begin():
            rows = connection.execute(query).all()
        refused = {at: _unescape(reason) for _, _, at, reason in rows if at is not None}
        return ((rows[0][0], rows[0][1]), refused) if rows else None

    def _store(self, connection: sa.Connection, done: int, refused: Refusals) -> None:
        markers, refusals = self._tables.markers, self._tables.refusals
        checkpoint, rows_done = (self._number, self.done) if self.done else self._found
        update = markers.update().values(checkpoint=self._number, rows_done=done)
        update = update.filter_by(writer=self._writer, checkpoint=checkpoint, rows_done=rows_done)
        rows = [
            {"writer": self._writer, "row_index": at, "reason": _escape(reason)}
            for at, reason in refused.items()
        ]
        with self._tables.explaining_errors(connection):
            if connection.execute(update).rowcount != 1:
                raise Outage("another task is writing the same checkpoint")
            if self._had_refusals and checkpoint != self._number:
                connection.execute(refusals.delete().filter_by(writer=self._writer))
            if rows:
                connection.execute(refusals.insert(), rows)


def _escape(reason: str) -> str:
    """A reason quotes the value that the database could not store, so it is stored as ASCII."""
    return reason[:_LONGEST_REASON].encode("unicode_escape").decode()


def _unescape(stored: str) -> str:
    return stored.encode().decode("unicode_escape")
