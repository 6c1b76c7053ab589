"""A table as the database describes it, and the statement that writes to it."""

import math
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite

from squall.connectors.sink import Row
from squall.connectors.sql.bulk import sender
from squall.connectors.sql.values import Target
from squall.sdk.options import OptionError

_MOST_KEYS = 500  # in one query


def _spelt(name: str, known: Sequence[str]) -> str | None:
    """As the database has it. Case matters only where it tells two apart."""
    alike = [each for each in known if each.lower() == name.lower()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def reflect(connection: sa.Connection, name: str, schema: str | None) -> "Table":
    inspector = sa.inspect(connection)
    known = [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]
    found = _spelt(name, known)
    if not found and not schema and "." in name:
        prefix, _, rest = name.partition(".")
        if found_schema := _spelt(prefix, inspector.get_schema_names()):
            return reflect(connection, rest, found_schema)
    if not found:
        others = f"It has: {', '.join(sorted(known)[:20])}" if known else "It has none"
        raise OptionError(f"There is no table {name} in {connection.engine.url}. {others}")
    return Table(inspector, found, schema)


class Table:
    def __init__(self, inspector: sa.Inspector, name: str, schema: str | None) -> None:
        self.name, self.schema, self.dialect = name, schema, inspector.dialect.name
        self.columns = {each["name"]: each for each in inspector.get_columns(name, schema)}
        self.primary = inspector.get_pk_constraint(name, schema)["constrained_columns"]
        # SQLite's own indexes are the only sure sign of a UNIQUE that is written beside its column.
        indexes = inspector.get_indexes(name, schema, include_auto_indexes=True)
        unique = [
            [str(column) for column in each["column_names"]]
            for each in indexes
            if each["unique"]
            and not any(k.endswith("where") for k in each.get("dialect_options", {}))
        ]
        self.keys = [each for each in (self.primary, *unique) if each]

    def column(self, name: str) -> str:
        if found := _spelt(name, list(self.columns)):
            return found
        raise OptionError(
            f"The table {self.name} has no column {name}. It has: {', '.join(self.columns)}. "
            "The option `columns` says which fields to write, and where."
        )

    def fills(self, name: str) -> bool:
        """Whether the column has a value if none is given."""
        column = self.columns[name]
        is_row_id = self.dialect == "sqlite" and self.primary == [name]
        return bool(
            column["nullable"]
            or column["default"] is not None
            or any(map(column.get, ["autoincrement", "computed", "identity"]))
            or (is_row_id and isinstance(column["type"], sa.Integer))
        )


class Insert:
    """Of rows that have these columns. With a `key` it is an upsert."""

    def __init__(
        self,
        connection: sa.Connection,
        table: Table,
        columns: Sequence[str],
        key: Sequence[str],
        version: str | None,
    ) -> None:
        names, key = list(map(table.column, columns)), list(map(table.column, key))
        version = version and table.column(version)
        _check(table, names, key, version)
        self._key = list(map(names.index, key))
        self._version = names.index(version) if version else None
        self._unique = [list(map(names.index, k)) for k in table.keys if set(k) <= set(names)]
        self.may_repeat = bool(self._unique) and not key
        kinds = [_beneath(table.columns[name]["type"]) for name in names]
        self.targets = [
            Target(name, kind, table.columns[name]["nullable"] or table.fills(name), table.dialect)
            for name, kind in zip(names, kinds, strict=True)
        ]
        # Keys of its own, as a name may be any text.
        self._columns = [
            sa.Column(name, _bound_as(kind, table.dialect), key=f"c{number}")
            for number, (name, kind) in enumerate(zip(names, kinds, strict=True))
        ]
        self._table = sa.Table(table.name, sa.MetaData(), *self._columns, schema=table.schema)
        self._send = sender(connection, self._build(table.dialect))

    def _build(self, dialect: str) -> Any:
        if not self._key:
            return self._table.insert()
        others = [each for i, each in enumerate(self._columns) if i not in self._key]
        version = None if self._version is None else self._columns[self._version]
        if dialect in ("mysql", "mariadb"):
            insert: Any = mysql.insert(self._table)
            changes = []
            # Each assignment sees those before it, so the version is the last.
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

    def run(self, connection: sa.Connection, rows: Sequence[Row]) -> None:
        self._send(connection, self._latest(rows) if self._key else rows)

    def _latest(self, rows: Sequence[Row]) -> list[Row]:
        """One for each key, and in an order that all tasks share, so that none deadlock."""
        latest: dict[str, Row] = {}
        keyless, version = [], self._version
        for row in rows:
            key = [row[each] for each in self._key]
            if None in key:  # which conflicts with nothing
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

    def repeats(self, connection: sa.Connection, rows: Sequence[Row]) -> set[int]:
        """The positions of those that the table already has, under a unique key: replays."""
        found = set()
        for key in self._unique:
            columns = sa.tuple_(*[self._columns[each] for each in key])
            for start in range(0, len(rows), _MOST_KEYS):
                some = [tuple(row[i] for i in key) for row in rows[start : start + _MOST_KEYS]]
                query = sa.select(*self._columns).where(columns.in_(some))
                stored = {
                    tuple(_plain(row[each]) for each in key): row
                    for row in connection.execute(query)
                }
                for position, values in enumerate(some, start):
                    old = stored.get(tuple(map(_plain, values)))
                    if old and all(map(_is_stored_as, rows[position], old, self._columns)):
                        found.add(position)
        return found


def _check(table: Table, names: list[str], key: Sequence[str], version: str | None) -> None:
    if len(set(names)) < len(names):
        raise OptionError(f"Two fields would go to one column of {table.name}: {names}")
    if unwritten := [each for each in (*key, version) if each and each not in names]:
        raise OptionError(f"`key` or `version` names {unwritten}, and only {names} are written")
    if needed := [each for each in table.columns if each not in names and not table.fills(each)]:
        raise OptionError(f"The table {table.name} needs values for {needed}, and gets {names}")
    if key and set(key) not in map(set, table.keys):
        raise OptionError(
            f"`key` is {list(key)}, which is not a primary or unique key of {table.name}. "
            f"It has: {', '.join(map(str, table.keys)) or 'none'}"
        )


def _beneath(kind: Any) -> Any:
    return _beneath(kind.data_type) if isinstance(kind, postgresql.DOMAIN) else kind


def _bound_as(kind: Any, dialect: str) -> Any:
    if isinstance(kind, sa.Float):
        kind.asdecimal = False  # as MySQL's doubles would be read
    if isinstance(kind, sa.JSON):
        return type(kind)(none_as_null=True)
    if isinstance(kind, sa.Enum) or (dialect == "sqlite" and type(kind) is sa.NUMERIC):
        return sa.types.NullType()  # the database judges it
    return kind


def _is_no_older(new: Any, version: sa.Column[Any]) -> Any:
    return sa.or_(version.is_(None), new[version.key] >= version)


def _plain(value: Any) -> Any:
    return repr(value) if isinstance(value, list | dict) else value


def _is_stored_as(given: Any, stored: Any, column: sa.Column[Any]) -> bool:
    """But for the rounding and padding that the column does."""
    kind: Any = column.type
    if given == stored or str(given) == str(stored):
        return True
    if isinstance(given, float) and isinstance(stored, float):
        is_single = type(kind).__name__ in ("REAL", "FLOAT")
        return is_single and math.isclose(given, stored, rel_tol=1e-5)
    if isinstance(given, Decimal) and isinstance(stored, Decimal) and given.is_finite():
        return kind.scale is not None and abs(given - stored).scaleb(kind.scale) <= 0.5
    if isinstance(given, datetime) and isinstance(stored, datetime):
        digits = (kind.fsp or 0) if hasattr(kind, "fsp") else getattr(kind, "precision", None)
        return digits is not None and abs(given - stored).total_seconds() < 10**-digits
    return isinstance(kind, sa.CHAR) and str(given).rstrip(" ") == str(stored).rstrip(" ")
