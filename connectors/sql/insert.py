"""The statement that inserts or upserts rows, checked against its table."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite

from squall.connectors.sink import Row
from squall.connectors.sql.bulk import JsonText, sender
from squall.connectors.sql.replays import replay_finder
from squall.connectors.sql.table import Table
from squall.connectors.sql.times import TimeReader
from squall.connectors.sql.values import MYSQL, ColumnConverter
from squall.sdk.options import OptionError


class Insert:
    """Writes rows that have these columns. With a `key` it is an upsert."""

    def __init__(
        self,
        connection: sa.Connection,
        table: Table,
        columns: Sequence[str],
        key: Sequence[str],
        version: str | None,
        times: TimeReader,
    ) -> None:
        names, key = list(map(table.column, columns)), list(map(table.column, key))
        version = version and table.column(version)
        _check(table, names, key, version)
        self._key = list(map(names.index, key))
        self._version = names.index(version) if version else None
        kinds = [table.columns[name]["type"] for name in names]
        self._converters = [
            ColumnConverter(name, kind, table.has_default(name), table.dialect, times)
            for name, kind in zip(names, kinds, strict=True)
        ]
        # A column's name may be any text, so parameters are named by position instead.
        self._columns = [
            sa.Column(name, _bound_as(kind, table.dialect), key=f"c{number}")
            for number, (name, kind) in enumerate(zip(names, kinds, strict=True))
        ]
        self._table = sa.Table(table.name, sa.MetaData(), *self._columns, schema=table.schema)
        self._send = sender(connection, self._build(table.dialect))
        unique = [list(map(names.index, each)) for each in table.keys if set(each) <= set(names)]
        # An upsert is never refused as a duplicate, so it need not look for replays.
        self.find_replays = (
            replay_finder(connection, self._table, unique) if unique and not key else None
        )
        self.warnings = _merged_keys(table, names) if key else []

    def _build(self, dialect: str) -> Any:
        if not self._key:
            return self._table.insert()
        others = [each for i, each in enumerate(self._columns) if i not in self._key]
        version = None if self._version is None else self._columns[self._version]
        if dialect in MYSQL:
            insert: Any = mysql.insert(self._table)
            changes = []
            # Each assignment sees the results of those before it, so the version is set last.
            for each in sorted(others or self._columns, key=lambda each: each is version):
                new = insert.inserted[each.key]
                if version is not None:
                    new = sa.case((_is_no_older(insert.inserted, version), new), else_=each)
                changes.append((each.key, new))
            return insert.on_duplicate_key_update(changes)
        if dialect not in ("postgresql", "sqlite"):
            raise OptionError(f"`key` works on SQLite, PostgreSQL and MySQL, and not on {dialect}")
        insert = (sqlite.insert if dialect == "sqlite" else postgresql.insert)(self._table)
        key = [self._columns[each] for each in self._key]
        if not others:
            return insert.on_conflict_do_nothing(index_elements=key)
        return insert.on_conflict_do_update(
            index_elements=key,
            set_={each: insert.excluded[each.key] for each in others},
            where=None if version is None else _is_no_older(insert.excluded, version),
        )

    def convert(self, rows: Sequence[Row]) -> tuple[list[Row], dict[int, str]]:
        """Return all the rows converted, and by position the problems of those that are unfit."""
        refused: dict[int, str] = {}
        columns = zip(self._converters, zip(*rows, strict=True), strict=True)
        converted = [converter.convert(values, refused) for converter, values in columns]
        return list(zip(*converted, strict=True)), refused

    def run(self, connection: sa.Connection, rows: Sequence[Row]) -> None:
        """The rows must have been converted."""
        if rows:
            self._send(connection, self._latest(rows) if self._key else rows)

    def _latest(self, rows: Sequence[Row]) -> list[Row]:
        """Keep one row for each key. Sort them, so that all tasks take locks in the same order."""
        latest: dict[str, Row] = {}
        keyless, version = [], self._version
        for row in rows:
            key = [row[each] for each in self._key]
            if None in key:  # a key with a NULL in it conflicts with no other
                keyless.append(row)
                continue
            old = latest.setdefault(name := repr(key), row)
            if (
                version is None
                or old[version] is None
                or (row[version] is not None and row[version] >= old[version])
            ):
                latest[name] = row
        return [*map(latest.__getitem__, sorted(latest)), *keyless]


def _check(table: Table, names: list[str], key: Sequence[str], version: str | None) -> None:
    if len(set(names)) < len(names):
        raise OptionError(f"Two fields would go to one column of {table.name}: {names}")
    if unwritten := [each for each in (*key, version) if each and each not in names]:
        raise OptionError(f"`key` or `version` names {unwritten}, and only {names} are written")
    if needed := [
        each for each in table.columns if each not in names and not table.has_default(each)
    ]:
        raise OptionError(f"The table {table.name} needs values for {needed}, and gets {names}")
    if key and set(key) not in map(set, table.keys):
        raise OptionError(
            f"`key` is {list(key)}, which is not a primary or unique key of {table.name}. "
            f"It has: {', '.join(map(str, table.keys)) or 'none'}"
        )


def _merged_keys(table: Table, names: Sequence[str]) -> list[str]:
    in_keys = {each for key in table.keys for each in key}
    return [
        f"The key column {name} of {table.name} has the collation {collation}, which ignores case. "
        "So keys such as `the` and `The` share one row, and overwrite each other. To keep them "
        "apart, declare it with COLLATE utf8mb4_0900_bin on MySQL, or utf8mb4_nopad_bin on MariaDB."
        for name, collation in table.caseless.items()
        if name in in_keys and name in names
    ]


def _bound_as(kind: Any, dialect: str) -> Any:
    """The type with which to bind a converted value, so that SQLAlchemy does not change it."""
    if isinstance(kind, sa.JSON) and dialect != "postgresql":
        return JsonText()
    # The database itself checks a value for an enum or a bit field.
    if isinstance(kind, sa.Enum | mysql.BIT) or (
        dialect == "sqlite" and isinstance(kind, sa.Numeric)
    ):
        return sa.types.NullType()
    return kind


def _is_no_older(new: Any, version: sa.Column[Any]) -> Any:
    return sa.or_(version.is_(None), new[version.key] >= version)
