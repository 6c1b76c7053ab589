"""Decodes the rows of a CSV file whose layout is known. No IO.

A quoted cell may hold line ends, so where a row ends depends on the quotes before it. A quote opens
a cell only at the cell's start, as for the `csv` module. One that is never closed would swallow the
rest of the file, so its row ends at its own line, and is then refused.
"""

import csv
import io
import re
from itertools import filterfalse, repeat
from typing import Any

from squall.connectors.formats.cells import Column, readings
from squall.connectors.formats.csv_layout import CsvOptions, Layout
from squall.connectors.formats.lines import Decoder, UnreadableError

_QUOTED = rb'"(?:[^"]++|"")*+"'
_TOTAL = re.compile(r" *(grand |sub-?)?totals? *:? *", re.IGNORECASE)


def _is_total(row: list[str]) -> bool:
    """Whether it has that word, then only numbers, and nothing under some columns."""
    rest = row[1:]
    return bool(_TOTAL.fullmatch(row[0])) and "" in rest and all(map(readings, filter(None, rest)))


class CsvDecoder(Decoder):
    def __init__(
        self, encoding: str, newline: bytes, max_bytes: int, layout: Layout, options: CsvOptions
    ) -> None:
        super().__init__(encoding, newline, max_bytes)
        self._layout, names = layout, layout.names
        if missing := sorted(options.types.keys() - set(names)):
            raise UnreadableError(f"types names {missing}, and its columns are {names}")
        self._totals = options.totals
        self._columns = options.types and [
            Column(name, options.types.get(name, "str"), options.decimal, layout.delimiter)
            for name in names
        ]
        delimiter = re.escape(layout.delimiter.encode(encoding))
        start = rb"(?<![^%b\r\n])" % delimiter
        if layout.is_spaced:
            start = rb"(?:%b|(?<=[%b\r\n] ))" % (start, delimiter)
        # This matches up to a quote that opens a cell and is not closed.
        self._closed = re.compile(rb'(?:[^"]++|%b%b|(?!%b)")*+' % (start, _QUOTED, start))
        csv.field_size_limit(max(max_bytes, csv.field_size_limit()))

    def _open_quote(self, data: bytes, start: int, end: int) -> int | None:
        if data.find(b'"', start, end) < 0:
            return None
        found = self._closed.match(data, start, end)
        return found.end() if found and found.end() < end else None

    def end_of(self, data: bytes, start: int, at: int, is_all: bool) -> int | None:
        while end := super().end_of(data, start, at, is_all):
            if (quote := self._open_quote(data, start, end)) is None:
                return end
            if cell := re.compile(_QUOTED).match(data, quote, quote + self.max_bytes):
                start = at = cell.end()
            elif is_all or len(data) >= quote + self.max_bytes:
                return super().end_of(data, start, quote, is_all)
            else:
                break
        return None

    def last_end(self, data: bytes) -> int:
        end = super().last_end(data)
        while (quote := self._open_quote(data, 0, end)) is not None:
            end = data.rfind(self.newline, 0, quote) + 1
        return end

    def _records(self, data: bytes) -> list[Any]:
        layout = self._layout
        lines = io.TextIOWrapper(io.BytesIO(data), self.encoding, newline=self.newline.decode())
        reader = csv.reader(
            lines, delimiter=layout.delimiter, skipinitialspace=layout.is_spaced, strict=True
        )
        try:
            rows: list[Any] = list(reader)
        except csv.Error as error:
            raise ValueError(f"its quotes or line ends are not those of CSV: {error}") from None
        # Files that have been joined have their header again. A single cell may equal it by chance.
        header = layout.header if len(layout.names) > 1 else None
        if not all(map(str.strip, map("".join, rows))) or header in rows:
            rows = [each for each in rows if "".join(each).strip() and each != header]
        if self._totals != "keep" and (b"otal" in data or b"OTAL" in data):
            count, rows = len(rows), list(filterfalse(_is_total, rows))
            if len(rows) < count and not self._totals:
                raise ValueError(
                    'it may be the total of other rows. Set the option totals to "skip" or "keep"'
                )
        if set(map(len, rows)) != {len(layout.names)}:
            rows = list(map(self._fitted, rows))
        if self._columns and rows:
            cells = map(Column.convert, self._columns, zip(*rows, strict=True))
            rows = list(zip(*cells, strict=True))
        return list(map(dict, map(zip, repeat(layout.names), rows)))

    def _fitted(self, row: list[str]) -> list[str]:
        width = len(self._layout.names)
        if len(row) < width or "".join(row[width:]).strip():
            raise ValueError(f"there are {width} columns, and it has {len(row)}")
        return row[:width]
