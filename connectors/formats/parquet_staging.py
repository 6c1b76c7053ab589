"""Stages records for Parquet files: each batch is an Arrow stream, in base64 on one line.

A column's type is inferred from its values, and may later widen, as from integer to float. That
starts a new file, so the batches of one file can always be joined. A record that no widening can
take is refused. So that one odd record cannot decide for all the others, the type that most of a
batch's values have prevails, and the types are inferred anew if they refuse most records.
"""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from itertools import repeat
from types import NoneType
from typing import Any

from squall.connectors.formats.arrow import Table, pa
from squall.connectors.formats.parquet import pq
from squall.connectors.formats.staging import Staged, names_of, sort_out

Schema = Any  # pyarrow.Schema
_UNFIT = TypeError, ValueError, OverflowError, pa.ArrowException
_GROUP_ROWS = 1 << 17  # so that several tasks can share a large file


def _usual(kind: Any) -> Any:
    """Without this, each further digit and each offset from UTC would be another type."""
    if pa.types.is_decimal(kind) and kind.scale <= 38:
        return pa.decimal128(38, kind.scale)
    return pa.timestamp("us", "UTC") if getattr(kind, "tz", None) else kind


def _array(values: list[Any]) -> Any:
    """Arrow would silently turn some mixed values into the first one's type."""
    kinds = set(map(type, values)) - {NoneType}
    zones = {each.tzinfo is None for each in values if each} if kinds == {datetime} else set()
    if len(zones) > 1 or (len(kinds) > 1 and kinds != {int, float}):
        raise TypeError("a column has values of several types")
    return pa.array(values)


def _table(records: list[Any], schema: Schema) -> Table:
    """Its schema is the given one, or as much wider as these records need."""
    names = names_of(records, schema.names)
    columns = [list(map(dict.get, records, repeat(name))) for name in names]
    arrays = list(map(_array, columns))
    wider = _widened(schema, pa.schema(zip(names, (each.type for each in arrays), strict=True)))
    for at, field in enumerate(wider):
        if arrays[at].type != field.type:
            arrays[at] = pa.array(columns[at], field.type)
    return pa.Table.from_arrays(arrays, schema=wider)


def _widened(schema: Schema, other: Schema) -> Schema:
    both = pa.unify_schemas([schema, other], promote_options="permissive")
    wider = pa.schema([each.with_type(_usual(each.type)) for each in both])
    for each in *schema, *other:
        if str(each.type).count("decimal") > str(wider.field(each.name).type).count("decimal"):
            raise TypeError(f"the column {each.name} would have both decimals and floats")
    if wider != schema:  # Parquet lacks some of Arrow's types, such as an empty struct
        pq.write_table(wider.empty_table(), pa.BufferOutputStream())
    return wider


def _fitted(records: list[Any], schema: Schema) -> tuple[Table, dict[int, str]]:
    """A table of the records that fit, and why the others do not."""
    with suppress(*_UNFIT):
        return _table(records, schema), {}
    fields: list[Any] = []
    sort_out(records, lambda each: fields.extend(_table([each], schema).schema), _UNFIT)
    votes = Counter((each.name, each.type.id) for each in fields)
    names = dict.fromkeys(each.name for each in fields)
    wider = _widened(schema, pa.schema(zip(names, repeat(pa.null()))))
    for field in sorted(dict.fromkeys(fields), key=lambda each: -votes[each.name, each.type.id]):
        with suppress(*_UNFIT):
            wider = _widened(wider, pa.schema([field]))
    good, refused = sort_out(records, lambda each: _table([each], wider), _UNFIT)
    return pa.Table.from_pylist(good, wider), refused


class ParquetStager:
    def __init__(self) -> None:
        self._schema = pa.schema([])
        self._lead = 0  # the records that the schema has taken, less those that it has refused

    def stage(self, records: list[Any]) -> Staged:
        table, refused = _fitted(records, self._schema)
        self._lead += len(table) - len(refused)
        if self._lead < 0:
            table, refused = _fitted(records, pa.schema([]))
            self._lead = len(table)
        if not len(table):
            return Staged(b"", refused)
        typed = (each for each in self._schema if each.type != pa.null())
        starts_file = any(each not in table.schema for each in typed)
        self._schema = table.schema
        with pa.ipc.new_stream(stream := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        return Staged(b64encode(stream.getvalue()) + b"\n", refused, starts_file)


def parquet_of(lines: Iterable[bytes], compression: str | None) -> bytes:
    tables = [pa.ipc.open_stream(b64decode(each)).read_all() for each in lines]
    table = pa.concat_tables(tables, promote_options="default")
    file = pa.BufferOutputStream()
    pq.write_table(table, file, _GROUP_ROWS, compression=compression or "snappy")
    return bytes(file.getvalue())
