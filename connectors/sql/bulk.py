"""Sends many rows in the way that is quickest for each database."""

import math
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from squall.connectors.sink import Row

Send = Callable[[sa.Connection, Sequence[Row]], object]
_POSTGRES_TYPES = sa.text(
    "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = "
    "CAST(concat_ws('.', quote_ident(:schema), quote_ident(:name)) AS regclass)"
)
_PLAIN = sa.Integer, sa.String, sa.Boolean, sa.DateTime, sa.Date  # msgspec writes these rightly
_MOST_BYTES = 1_000_000_000  # PostgreSQL hangs up on a message of 1 GiB


class JsonText(sa.types.NullType):
    """A JSON column whose values are encoded already. SQLAlchemy would encode them again."""


def sender(connection: sa.Connection, insert: Any) -> Send:
    if connection.dialect.name == "postgresql":
        given = JsonRows(connection, insert.table)
        statement = insert.from_select(list(insert.table.columns), sa.select(given.table))
        return lambda to, rows: to.execute(statement, given.parameters(rows))
    if connection.dialect.name == "sqlite":
        return _as_tuples(insert)
    keys = insert.table.columns.keys()
    return lambda to, rows: to.execute(insert, [dict(zip(keys, x, strict=True)) for x in rows])


def _mapped(functions: Sequence[Callable[[Any], Any] | None], rows: Sequence[Row]) -> Sequence[Row]:
    if not any(functions):
        return rows
    columns = zip(functions, zip(*rows, strict=True), strict=True)
    return list(zip(*[map(f, values) if f else values for f, values in columns], strict=True))


def _as_tuples(insert: Any) -> Send:
    columns, dialect = insert.table.columns, sqlite.dialect(paramstyle="named")
    text = str(
        insert.values(dict.fromkeys(columns, sa.literal_column("?"))).compile(dialect=dialect)
    )
    binders = [each.type.dialect_impl(dialect).bind_processor(dialect) for each in columns]
    return lambda to, rows: to.exec_driver_sql(text, list(_mapped(binders, rows)))


class _NamedType(sa.types.UserDefinedType[Any]):
    """A type by the name that PostgreSQL gives it, already quoted."""

    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self, **_: Any) -> str:
        return self.name.replace("%", "%%")


class JsonRows:
    """Rows as one JSON parameter, which PostgreSQL turns into a table with the columns' types."""

    def __init__(self, connection: sa.Connection, table: sa.Table) -> None:
        found = connection.execute(_POSTGRES_TYPES, {"schema": table.schema, "name": table.name})
        types = {name: _NamedType(kind) for name, kind in found}
        text = sa.cast(sa.bindparam("rows", type_=sa.Text), _NamedType("json"))
        self.table = (
            sa.func.json_to_recordset(text)
            .table_valued(*[sa.column(each.key, types[each.name]) for each in table.columns])
            .render_derived(with_types=True)
        )
        self._record = msgspec.defstruct("Record", table.columns.keys(), gc=False)
        self._encoders = [_encoder(each.type) for each in table.columns]

    def parameters(self, rows: Sequence[Row]) -> dict[str, str]:
        text = msgspec.json.encode(list(starmap(self._record, _mapped(self._encoders, rows))))
        if len(text) > _MOST_BYTES:
            raise ValueError(f"it takes {len(text):,} bytes, which is too long for PostgreSQL")
        return {"rows": text.decode()}


def _encoder(kind: Any) -> Callable[[Any], Any] | None:
    if isinstance(getattr(kind, "item_type", kind), sa.JSON):
        return _embedded
    return None if isinstance(kind, _PLAIN) else _literal


def _embedded(value: Any) -> Any:
    """The value is JSON text already, and must not be quoted again."""
    if isinstance(value, list):
        return list(map(_embedded, value))
    return value and msgspec.Raw(value)


def _literal(value: Any) -> Any:
    """PostgreSQL's own text for the values that JSON lacks."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, bytes):
        return rf"\x{value.hex()}"
    return list(map(_literal, value)) if isinstance(value, list) else value
