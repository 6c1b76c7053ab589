"""Turns Arrow tables into records, and records into tables. It needs pyarrow."""

from typing import Any

from squall.connectors.formats.lines import BadRecord, Decoded
from squall.sdk.options import import_extra
from squall.stream.python_values import is_a

pa: Any = import_extra("pyarrow", "parquet")

Table = Any  # pyarrow.Table
_UNCONVERTIBLE = ValueError, OverflowError, KeyError, pa.ArrowException


def table_of(records: list[Any]) -> Table:
    """Unlike `from_pylist`, this also finds the columns that the first record lacks."""
    if set(map(type, records)) != {dict}:
        raise TypeError("To become a row of a table, a record must be a dict or have fields")
    return pa.Table.from_struct_array(pa.array(records))


def from_frame(frame: Any) -> Table:
    """From a table of any library. An index of pandas becomes a column only if it has a name."""
    if is_a(frame, "pandas", "DataFrame"):
        return pa.Table.from_pandas(frame, preserve_index=any(frame.index.names))
    return pa.table(frame)


def _in_microseconds(kind: Any) -> Any:
    """Python's times have no nanoseconds."""
    if getattr(kind, "unit", None) == "ns":
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz)
        return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
    if "[ns" not in str(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct([each.with_type(_in_microseconds(each.type)) for each in kind])
    if pa.types.is_map(kind):
        return pa.map_(_in_microseconds(kind.key_type), _in_microseconds(kind.item_type))
    if pa.types.is_dictionary(kind):
        return _in_microseconds(kind.value_type)
    return pa.large_list(_in_microseconds(kind.value_type)) if kind.num_fields == 1 else kind


def rows_of(table: Table) -> list[Any]:
    """A dict for each row. It raises if Python cannot hold one of the values."""
    schema = pa.schema([each.with_type(_in_microseconds(each.type)) for each in table.schema])
    if schema != table.schema:
        table = table.cast(schema, safe=False)
    return table.to_pylist()  # type: ignore[no-any-return]


def records_of(table: Table, row: int) -> Decoded:
    """Like `rows_of`, but it sets the bad rows apart. The first row has that number."""
    try:
        return Decoded(rows_of(table), [])
    except _UNCONVERTIBLE as error:
        if len(table) == 1:
            text = table.to_string(preview_cols=table.num_columns).partition("----\n")[2]
            return Decoded([], [BadRecord(row, text, f"Python cannot hold a value of it: {error}")])
    half = len(table) // 2
    first, second = records_of(table[:half], row), records_of(table[half:], row + half)
    return Decoded(first.records + second.records, first.bad + second.bad)
