"""The quickest way to give each database many rows."""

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
_PLAIN = sa.Integer, sa.String, sa.Boolean, sa.DateTime, sa.Date, sa.JSON  # as JSON has them


def sender(connection: sa.Connection, insert: Any) -> Send:
    if connection.dialect.name == "postgresql":
        return _as_json(connection, insert)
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


class _Named(sa.types.UserDefinedType[Any]):
    """A type as PostgreSQL has spelt and quoted it."""

    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self, **_: Any) -> str:
        return self.name.replace("%", "%%")


def _as_json(connection: sa.Connection, insert: Any) -> Send:
    """One statement with one value, which the server takes apart."""
    table = insert.table
    found = connection.execute(_POSTGRES_TYPES, {"schema": table.schema, "name": table.name})
    types = {name: _Named(kind) for name, kind in found}
    given = (
        sa.func.json_to_recordset(sa.cast(sa.bindparam("rows", type_=sa.Text), _Named("json")))
        .table_valued(*[sa.column(each.key, types[each.name]) for each in table.columns])
        .render_derived(with_types=True)
    )
    statement = insert.from_select(list(table.columns), sa.select(given))
    record = msgspec.defstruct("Record", table.columns.keys(), gc=False)
    spellers = [None if isinstance(each.type, _PLAIN) else _spelt for each in table.columns]

    def send(to: sa.Connection, rows: Sequence[Row]) -> object:
        text = msgspec.json.encode(list(starmap(record, _mapped(spellers, rows)))).decode()
        return to.execute(statement, {"rows": text})

    return send


def _spelt(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, bytes):
        return rf"\x{value.hex()}"
    return list(map(_spelt, value)) if isinstance(value, list) else value
