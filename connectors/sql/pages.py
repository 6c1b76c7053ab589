"""Reads a table in pages, in the order of some columns.

A page is all the rows above one bound and up to another. The database finds each bound and makes
each comparison, so rows that tie, by whatever collation, are always in the same page.
"""

import sqlite3
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc

from squall.connectors.sql.engine import cause_of
from squall.connectors.sql.table import Table
from squall.sdk.options import OptionError

Bound = Sequence[Any]  # values of the first few of the ordering columns
# These cannot be ordered, or do not come back from the database as they are in it.
_UNORDERED = sa.JSON, sa.ARRAY, sa.LargeBinary, sa.Float, sa.Boolean, sa.Enum


def _value(value: Any) -> Any:
    """With no type, SQLAlchemy passes a value to the driver as that returned it."""
    return sa.bindparam(None, value, type_=sa.types.NullType())


class BadRow(tuple[Any, ...]):
    """A row with a value that Python cannot hold: its values as text, and then the reason."""


def _is_bad_value(error: exc.DBAPIError) -> bool:
    """As opposed to an error of the server's, which has a code."""
    if isinstance(error.orig, sqlite3.OperationalError):
        return "Could not decode" in str(error.orig)
    return isinstance(error, exc.DataError) and not getattr(error.orig, "sqlstate", True)


class Pages:
    def __init__(self, table: Table, columns: Sequence[str] | None, rising: str | None) -> None:
        self.names = list(map(table.column, columns or table.columns))
        keys = (e for e in table.keys if e == table.primary or not _may_be_null(table, e))
        self.key = [each for each in next(keys, []) if each in table.columns]
        self.first = table.column(rising) if rising else next(iter(self.key), _plainest(table))
        # A comparison with NULL is neither true nor false, so such a column cannot break ties.
        rest = [] if _may_be_null(table, self.key) else self.key
        self.order = list(dict.fromkeys([self.first, *rest]))
        every: list[Any] = list(map(sa.column, table.columns))
        self._table = sa.table(table.name, *every, schema=table.schema)
        self._first = self._table.c[self.first]
        self._order = [self._table.c[each] for each in self.order]

    def _compare(self, bound: Bound, is_above: bool) -> Any:
        """Spelled out, since some databases cannot compare rows, or use no index for that."""
        *heads, (column, value) = zip(self._order, map(_value, bound), strict=False)
        found = column > value if is_above else column <= value
        for column, value in reversed(heads):
            strictly, loosely = (
                (column > value, column >= value) if is_above else (column < value, column <= value)
            )
            found = sa.and_(loosely, sa.or_(strictly, found))
        return found

    def _between(self, low: Bound | None, high: Bound | None) -> Any:
        above = self._first.is_not(None) if low is None else self._compare(low, is_above=True)
        return above if high is None else sa.and_(above, self._compare(high, is_above=False))

    def greatest(self, connection: sa.Connection) -> Any:
        """The first column's greatest value. PostgreSQL has no `max` for a UUID."""
        query = sa.select(self._first).where(self._first.is_not(None))
        return connection.scalar(query.order_by(self._first.desc()).limit(1))

    def bound_after(
        self, connection: sa.Connection, low: Bound | None, top: Any, rows: int
    ) -> list[Any] | None:
        """The bound that many rows above `low`. None if there are fewer, up to the value `top`."""
        query = sa.select(*self._order).where(self._between(low, [top])).order_by(*self._order)
        row = connection.execute(query.offset(rows - 1).limit(1)).first()
        return None if row is None else list(row)

    def rows(
        self, connection: sa.Connection, low: Bound | None, high: Bound | None, more: Sequence[str]
    ) -> Sequence[Sequence[Any]]:
        """Each has `names` and then `more`. With no `high`, the rows whose first column is NULL."""
        where = self._first.is_(None) if high is None else self._between(low, high)
        names = [*self.names, *more]
        columns = [self._table.c[name].label(f"c{at}") for at, name in enumerate(names)]
        query = sa.select(*columns).where(where).order_by(*self._order)
        try:
            return connection.execute(query).all()
        except exc.DBAPIError as error:
            if not _is_bad_value(error):
                raise
        return self._sort_out(connection, query, 0, self.count(connection, low, high))

    def _sort_out(self, connection: sa.Connection, query: Any, first: int, end: int) -> list[Any]:
        """Those of the query's rows, of which the driver may be unable to convert some."""
        part = query.offset(first).limit(end - first)
        try:
            return list(connection.execute(part))
        except exc.DBAPIError as error:
            if not _is_bad_value(error):
                raise
            reason = cause_of(error)
        if (middle := (first + end) // 2) > first:
            halves = (first, middle), (middle, end)
            return [row for each in halves for row in self._sort_out(connection, query, *each)]
        kind = sa.LargeBinary if connection.dialect.name == "sqlite" else sa.Text
        as_text = part.with_only_columns(
            *(sa.cast(e.element, kind) for e in query.selected_columns)
        )
        return [BadRow([*each, reason]) for each in connection.execute(as_text)]

    def has_reached(
        self, connection: sa.Connection, low: Bound | None, high: Bound, value: Any
    ) -> bool:
        """Whether any of those rows has that value in the first column, or a greater one."""
        where = self._between(low, high), self._first >= _value(value)
        return connection.scalar(sa.select(self._first).where(*where).limit(1)) is not None

    def count(self, connection: sa.Connection, low: Bound | None, high: Bound | None) -> int:
        """With no `high`, the rows whose first column is NULL."""
        where = self._first.is_(None) if high is None else self._between(low, high)
        query = sa.select(sa.func.count()).select_from(self._table).where(where)
        return int(connection.scalar(query) or 0)


def _may_be_null(table: Table, names: Sequence[str]) -> bool:
    return any(each not in table.columns or table.columns[each]["nullable"] for each in names)


def _plainest(table: Table) -> str:
    """A column to order a table by that has no key."""
    usable = [name for name, e in table.columns.items() if not isinstance(e["type"], _UNORDERED)]
    if not usable and table.dialect != "sqlite":
        raise OptionError(f"The table {table.name} has no key, and no column to order it by")
    return next(iter(usable or table.columns))
