"""Finds the rows that a table already has, so that a replay is not refused as a duplicate.

A column may round or pad what it is given, and how it does so depends on the server and its
settings. So the database makes the comparison, after casting each value to its column's type.
A row counts as a replay if it has a unique key with no NULL in it, and every column matches.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from squall.connectors.sink import Row
from squall.connectors.sql.bulk import JsonRows, JsonText
from squall.connectors.sql.values import MYSQL

Keys = Sequence[Sequence[int]]  # for each unique key, the positions of its columns
FindReplays = Callable[[sa.Connection, Sequence[Row]], set[int]]  # returns positions of rows
_MOST_ROWS = 50  # in one query
_MOST_VARIABLES = 450  # a key's are bound twice, and an old SQLite allows 999


def replay_finder(connection: sa.Connection, table: sa.Table, keys: Keys) -> FindReplays:
    if connection.dialect.name == "postgresql":
        return _by_join(JsonRows(connection, table), table, keys)
    return _by_union(table, keys, connection.dialect)


def _has_key(keys: Keys, stored: Sequence[Any], given: Sequence[Any]) -> Any:
    return sa.or_(*[sa.and_(*[stored[each] == given[each] for each in key]) for key in keys])


def _by_join(json_rows: JsonRows, table: sa.Table, keys: Keys) -> FindReplays:
    numbered = sa.select(json_rows.table, sa.func.row_number().over().label("number")).subquery()
    stored, (*given, number) = list(table.columns), numbered.columns
    # They are compared as text, since some types, such as json, have no equality.
    texts = [sa.cast(sa.func.row(*each), sa.Text) for each in (stored, given)]
    query = sa.select(number - 1).where(_has_key(keys, stored, given), texts[0] == texts[1])
    return lambda connection, rows: set(connection.scalars(query, json_rows.parameters(rows)))


def _by_union(table: sa.Table, keys: Keys, dialect: sa.Dialect) -> FindReplays:
    columns = list(table.columns)
    size = max(1, min(_MOST_ROWS, _MOST_VARIABLES // len(columns)))

    def select(number: int) -> Any:
        given: list[Any] = [sa.bindparam(f"r{number}{x.key}", type_=x.type) for x in columns]
        if dialect.name in MYSQL:
            given = [_as_mysql_stores(each, dialect) for each in given]
            matches = list(map(_matches_in_mysql, columns, given))
        else:
            matches = [x.is_not_distinct_from(y) for x, y in zip(columns, given, strict=True)]
        return sa.select(sa.literal_column(str(number))).where(
            _has_key(keys, columns, given), *matches
        )

    @cache
    def query(count: int) -> Any:
        return sa.union_all(*map(select, range(count)))

    def find(connection: sa.Connection, rows: Sequence[Row]) -> set[int]:
        found: set[int] = set()
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            parameters = {
                f"r{number}{column.key}": value
                for number, row in enumerate(some)
                for column, value in zip(columns, row, strict=True)
            }
            found.update(start + each for each in connection.scalars(query(len(some)), parameters))
        return found

    return find


def _cast(value: Any, kind: str) -> Any:
    """`sa.cast` would leave out the precision, or the whole cast, for some of MySQL's types."""
    return sa.func.convert(value, sa.literal_column(kind))


def _as_mysql_stores(value: Any, dialect: Any) -> Any:
    kind = value.type
    if isinstance(kind, JsonText) and not dialect.is_mariadb:  # MariaDB keeps the text as it is
        return _cast(value, "JSON")
    if isinstance(kind, sa.DateTime | sa.Time):
        name = "TIME" if isinstance(kind, sa.Time) else "DATETIME"
        return _cast(value, f"{name}({getattr(kind, 'fsp', None) or 0})")
    if isinstance(kind, sa.Float):
        scale = getattr(kind, "scale", None)
        rounded = value if scale is None else sa.func.round(value, scale)
        return _cast(rounded, "FLOAT") if isinstance(kind, mysql.FLOAT) else rounded
    if isinstance(kind, sa.Numeric):
        return sa.func.round(value, kind.scale or 0)
    if isinstance(kind, sa.BINARY):
        return sa.func.rpad(value, sa.func.greatest(kind.length, sa.func.length(value)), b"\0")
    if isinstance(kind, mysql.CHAR):
        return sa.func.rtrim(value)
    if isinstance(kind, mysql.VARCHAR):  # even a strict session drops spaces that do not fit
        length = sa.func.greatest(kind.length, sa.func.char_length(sa.func.rtrim(value)))
        return sa.func.left(value, length)
    return value


def _matches_in_mysql(column: sa.Column[Any], given: Any) -> Any:
    if isinstance(column.type, sa.String) and not isinstance(column.type, mysql.SET):
        # As bytes, since the column's collation may ignore case and accents.
        return _cast(_cast(column, "CHAR"), "BINARY").op("<=>", is_comparison=True)(given)
    return column.is_not_distinct_from(given)
