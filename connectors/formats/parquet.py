"""Reads Parquet files, and turns Arrow tables into records. It needs pyarrow."""

from collections.abc import Iterator
from typing import Any

from squall.connectors.formats.lines import BadRecord, Decoded, UnreadableError
from squall.sdk.options import import_extra

pa: Any = import_extra("pyarrow", "parquet")
pq: Any = import_extra("pyarrow.parquet", "parquet")

Table = Any  # pyarrow.Table
_BATCH_ROWS = 8192
_BATCH_BYTES = 4 << 20
_UNCONVERTIBLE = ValueError, OverflowError, KeyError, pa.ArrowException


class ParquetReader:
    def __init__(self, file: Any) -> None:
        """Raises `EOFError` if the file lacks its footer, which is written last."""
        file.seek(max(0, file.seek(0, 2) - 4))
        if file.read(4) not in (b"PAR1", b"PARE"):
            raise EOFError("it does not end as a Parquet file does")
        try:
            self._file = pq.ParquetFile(
                file,
                buffer_size=1 << 20,  # or a whole column of a row group would be in memory
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # nanoseconds overflow beyond the year 2262
                page_checksum_verification=True,
            )
        except pa.ArrowException as error:
            raise UnreadableError(str(error).strip()) from None
        self.columns: list[str] = self._file.schema_arrow.names
        if len(set(self.columns)) < len(self.columns):
            raise UnreadableError(f"two of its columns have the same name: {self.columns}")
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self.groups = [(each.num_rows, each.total_byte_size) for each in groups]

    def tables(self, group: int, columns: list[str] | None) -> Iterator[Table]:
        rows, size = self.groups[group]
        batch_rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES * rows // max(1, size)))
        try:
            for each in self._file.iter_batches(batch_rows, [group], columns, use_threads=False):
                rows -= len(each)
                yield pa.Table.from_batches([each])
        except pa.ArrowException as error:
            raise UnreadableError(str(error).strip()) from None
        if rows > 0:
            raise UnreadableError(f"a row group lacks {rows:,} of the rows that it declares")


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


def records_of(table: Table, row: int) -> Decoded:
    """A dict for each row, of which the first has that number."""
    schema = pa.schema([each.with_type(_in_microseconds(each.type)) for each in table.schema])
    if schema != table.schema:
        table = table.cast(schema, safe=False)
    try:
        return Decoded(table.to_pylist(), [])
    except _UNCONVERTIBLE as error:
        if len(table) == 1:
            text = table.to_string(preview_cols=table.num_columns).partition("----\n")[2]
            return Decoded([], [BadRecord(row, text, f"Python cannot hold a value of it: {error}")])
    half = len(table) // 2
    first, second = records_of(table[:half], row), records_of(table[half:], row + half)
    return Decoded(first.records + second.records, first.bad + second.bad)
