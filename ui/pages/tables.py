"""Sorts and shortens the pages' tables, as the URL's query asks."""

from collections.abc import Callable, Iterable, Mapping
from math import inf, isnan
from typing import Any, NamedTuple

from starlette.datastructures import URL, QueryParams

from squall.ui.formats import NOTHING

_ROWS_SHOWN = 50


class Column(NamedTuple):
    """Describes a column. A row is a dict, and `key` names the value to show."""

    title: str
    key: str
    number: Callable[[float], str] | None = None  # formats the value, in a numeric column
    link: str | None = None  # the row's key that holds the cell's URL
    style: str = ""  # the row's key that holds the CSS class, or the class itself
    hint: str = ""


class Heading(NamedTuple):
    column: Column
    link: str
    order: str | None


class Cell(NamedTuple):
    text: str
    link: str | None
    style: str


class Table(NamedTuple):
    headings: list[Heading]
    rows: list[list[Cell]]
    total: int
    all_link: str


def table(
    url: URL, name: str, rows: Iterable[Mapping[str, Any]], columns: list[Column], order: str = ""
) -> Table:
    """`order` is the key to sort by unless the URL names one. A leading minus means descending."""
    query, here = QueryParams(url.query), URL(path=url.path, query=url.query)
    order, rows = query.get(f"sort-{name}", order), list(rows)
    descending = order.startswith("-")
    if by := next((each for each in columns if each.key == order.lstrip("-")), None):
        rows.sort(key=lambda row: _sort_key(by, row.get(by.key)), reverse=descending)

    def heading(column: Column) -> Heading:
        next_descending = not descending if column is by else column.number is not None
        link = here.include_query_params(**{f"sort-{name}": "-" * next_descending + column.key})
        now = ("descending" if descending else "ascending") if column is by else None
        return Heading(column, str(link), now)

    shown = rows if f"all-{name}" in query else rows[:_ROWS_SHOWN]
    return Table(
        list(map(heading, columns)),
        [[_cell(column, row) for column in columns] for row in shown],
        len(rows),
        str(here.include_query_params(**{f"all-{name}": 1})),
    )


def _sort_key(column: Column, value: Any) -> Any:
    """Storm's REST replies give some numbers as strings, which must still sort as numbers."""
    if column.number is None:
        return str(value or "")
    return -inf if value is None or isnan(float(value)) else float(value)


def _cell(column: Column, row: Mapping[str, Any]) -> Cell:
    value = row.get(column.key)
    link, style = row.get(column.link or ""), row.get(column.style, column.style)
    if column.number is None:
        return Cell("" if value is None else str(value), link, style)
    number = float(value) if isinstance(value, str) else value
    return Cell(NOTHING if number is None else column.number(number), link, f"number {style}")
