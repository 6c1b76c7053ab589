"""Reads Parquet files as Arrow tables. It needs pyarrow."""

from collections.abc import Iterator
from typing import Any

from squall.connectors.formats.arrow import Table, pa
from squall.connectors.formats.lines import UnreadableError
from squall.sdk.options import import_extra

pq: Any = import_extra("pyarrow.parquet", "parquet")

_BATCH_ROWS = 8192
_BATCH_BYTES = 4 << 20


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
