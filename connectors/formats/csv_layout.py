"""Finds a CSV file's delimiter and header in its first lines. No IO.

`csv.Sniffer` always answers, and a wrong answer would give wrong records silently. These rules
either answer or say what is ambiguous:

- The delimiter is the one that gives the most rows the same number of cells, and at least two.
- Empty rows are passed over. So is a title: a row with text in one cell only, or a short row that
  an empty row or a `#` sets apart from the table.
- The next row is the header. It must name most of the columns, each once, and no name may be a
  number or a date.
"""

import csv
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from squall.connectors.formats.cells import is_value
from squall.connectors.formats.lines import UnreadableError

_DELIMITERS = ",;\t|"
_ROWS = 200
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*?[\r\n]', re.IGNORECASE)
_HEADER_OPTIONS = "Set header_line to the header's line, or set columns if there is no header"


class CsvOptions(NamedTuple):
    delimiter: str | None = None
    header_line: int | None = None
    columns: list[str] | None = None
    types: dict[str, str] = {}
    decimal: str | None = None
    totals: str | None = None


class Layout(NamedTuple):
    delimiter: str
    is_spaced: bool  # a space follows each delimiter
    names: list[str]
    header: list[str]  # as it is in the file
    lines: int  # how many come before the first record


class _Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [at for at, each in enumerate(self.cells) if each.strip()]


def find_layout(text: str, newline: str, options: CsvOptions) -> Layout | None:
    """`text` is the file's first lines. None if it has no rows yet."""
    hint = _EXCEL_HINT.match(text)
    skipped = options.header_line - 1 if options.header_line else int(bool(hint))
    parts = text.split(newline, skipped)
    text = parts[skipped] if len(parts) > skipped else ""
    delimiter = options.delimiter or (hint[1] if hint else _find_delimiter(text, newline))
    if not (rows := _rows(text, newline, delimiter, skipped)):
        return None
    if options.columns and not options.header_line:
        return Layout(delimiter, False, options.columns, options.columns, skipped)
    header = rows[0] if options.header_line else _find_header(rows)
    rest = header.cells[1:]
    if is_spaced := bool(rest) and all(each.startswith(" ") for each in rest):
        again = _rows(text, newline, delimiter, skipped, is_spaced)
        header = next(each for each in again if each.line >= header.line)
    below = [each for each in rows if each.line > header.line]
    names = options.columns or _names(header, below)
    return Layout(delimiter, is_spaced, names, header.cells, header.last_line)


def _rows(
    text: str, newline: str, delimiter: str, skipped: int = 0, is_spaced: bool = False
) -> list[_Row]:
    """The first rows that are not empty."""
    lines = (each + newline for each in text.split(newline))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced)
    rows: list[_Row] = []
    while len(rows) < _ROWS:
        first = skipped + reader.line_num + 1
        with suppress(csv.Error):  # the row becomes a dead letter when it is read
            if (cells := next(reader, None)) is None:
                break
            if "".join(cells).strip():
                rows.append(_Row(first, skipped + reader.line_num, cells))
    return rows


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    counts = Counter(len(each.cells) for each in rows)
    return max(((count, width) for width, count in counts.items() if width > 1), default=(0, 1))


def _find_delimiter(text: str, newline: str) -> str:
    scores = {}
    for each in _DELIMITERS:
        rows = _rows(text, newline, each)
        count, width = _usual_width(rows)
        # In a file of one column, a few values may have a delimiter in them.
        first = next((at for at, row in enumerate(rows) if len(row.cells) == width), 0)
        if count and (first == 0 or (count > 1 and 2 * count > len(rows) - first)):
            scores[each] = count
    best = [each for each, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise UnreadableError(
            f"its delimiter may be {' or '.join(map(repr, best))}. Set the option delimiter"
        )
    return best[0] if best else ","


def _find_header(rows: list[_Row]) -> _Row:
    count, width = _usual_width(rows)
    used = {at for each in rows for at in each.filled}
    gaps = [at for at in range(1, len(rows)) if rows[at].line > rows[at - 1].last_line + 1]
    if len(used) < 2 or (2 * count <= len(rows) and count < 2):
        if gaps[:1] == [1] and gaps[:2] != [1, 2]:
            raise _may_be_title(rows[0])
        return _checked(rows[0])
    # Whatever is above an empty row, and narrower than the table below that, is no part of it.
    first = next(at for at, row in enumerate(rows) if max(used) in row.filled)
    if first in gaps and len(rows[first].cells) == width and _is_above_numbers(rows[first:]):
        return _checked(rows[first])
    for at, row in enumerate(rows):
        if _names_most(row, len(used), width):
            if at + 1 in gaps and _is_above_numbers(rows[at + 1 :]):
                raise _may_be_title(row)
            return _checked(row)
        if not (len(row.filled) == 1 or row.cells[0].startswith("#") or at + 1 in gaps):
            raise _may_be_title(row, f": it names {len(row.filled)} of {len(used)} columns")
    raise UnreadableError(f"no line names most of its columns. {_HEADER_OPTIONS}")


def _may_be_title(row: _Row, why: str = "") -> UnreadableError:
    return UnreadableError(f"line {row.line} may be a title or the header{why}. {_HEADER_OPTIONS}")


def _is_above_numbers(rows: list[_Row]) -> bool:
    """Whether the first row looks like a header: it has no number or date, and the next has."""
    return [any(map(is_value, each.cells)) for each in rows[:2]] == [False, True]


def _names_most(row: _Row, used: int, width: int) -> bool:
    """pandas leaves the first column, its index, without a name."""
    filled = row.filled
    is_wide = len(row.cells) >= min(width, used)
    return is_wide and filled != [0] and (2 * len(filled) > used or filled == [1] == [used - 1])


def _checked(header: _Row) -> _Row:
    for name in header.cells:
        if is_value(name):
            raise UnreadableError(
                f"line {header.line} may be the header or a record, since it has {name!r}. "
                f"{_HEADER_OPTIONS}"
            )
    return header


def _names(header: _Row, below: list[_Row]) -> list[str]:
    """Columns at the right that have no name and no value are left out."""
    width = max(at for row in (header, *below) for at in row.filled if at < len(header.cells)) + 1
    names = [each.strip() or f"column_{at}" for at, each in enumerate(header.cells[:width], 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UnreadableError(
            f"the header on line {header.line} has two columns named {repeated[0]!r}. "
            f"Set header_line={header.line}, and give each column a name in columns"
        )
    return names
