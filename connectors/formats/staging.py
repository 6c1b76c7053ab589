"""Encodes records for a file sink, in two steps.

A file in progress must be able to end after any batch, since a crash cuts it back to its committed
length. Parquet and compressed files cannot. So records are first *staged* as lines, and those are
turned into the file's format when it is finished. JSON Lines are staged as they are.
"""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, repeat, starmap
from types import NoneType
from typing import Any, NamedTuple, Protocol

import msgspec

from squall.stream.python_values import strict_json

_ENCODE_LINES = msgspec.json.Encoder(decimal_format="number").encode_lines
_UNFIT = TypeError, ValueError
_PLAIN_CELLS = {str, int, float, Decimal, NoneType}


class Staged(NamedTuple):
    lines: bytes
    refused: dict[int, str] = {}  # the reason for each record that is left out, by its position
    starts_file: bool = False  # they have other columns than the records before them


class Stager(Protocol):
    def stage(self, records: list[Any]) -> Staged: ...


def sort_out(
    records: list[Any], check: Callable[[Any], object], errors: tuple[type[Exception], ...] = _UNFIT
) -> tuple[list[Any], dict[int, str]]:
    """The records for which `check` raises nothing, and the others' errors by position."""
    good, refused = [], {}
    for at, record in enumerate(records):
        try:
            check(record)
            good.append(record)
        except errors as error:
            refused[at] = str(error)
    return good, refused


def names_of(records: list[Any], known: Iterable[str]) -> list[str]:
    """The known columns, followed by any new ones that these records have."""
    if set(map(type, records)) - {dict}:
        raise TypeError("a record must be a dict, whose keys are the columns")
    if not (names := list(dict.fromkeys(chain(known, chain.from_iterable(records))))):
        raise ValueError("a record must have at least one column")
    return names


def _json_lines(records: list[Any], slowly: Callable[[], Iterable[Any]]) -> bytes:
    """Writes each as `strict_json` would, but the usual batch in a single call."""
    with suppress(*_UNFIT):
        lines = _ENCODE_LINES(records)
        if b"NaN" not in lines and b"Infinity" not in lines:
            return lines
    return b"".join([strict_json(_with_text_times(each)) + b"\n" for each in slowly()])


def _with_text_times(value: Any) -> Any:
    with suppress(TypeError):  # so that times are spelled as in the other lines
        return msgspec.to_builtins(value, builtin_types=[Decimal])
    return value


class JsonStager:
    def stage(self, records: list[Any]) -> Staged:
        return Staged(_json_lines(records, lambda: records))


class RowEncoder:
    """JSON Lines from rows of values, twice as fast as from dicts."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = fields
        names = {f"field{number}": each for number, each in enumerate(fields)}
        try:
            self._record: Any = msgspec.defstruct("Record", list(names), rename=names, gc=False)
        except ValueError:  # a name that needs escaping
            self._record = lambda *row: dict(zip(fields, row, strict=True))

    def lines(self, rows: Sequence[Sequence[Any]]) -> bytes:
        records = list(starmap(self._record, rows))
        return _json_lines(records, lambda: map(dict, map(zip, repeat(self._fields), rows)))


class TextStager:
    def stage(self, records: list[Any]) -> Staged:
        with suppress(*_UNFIT):
            return Staged(self._line(records))
        good, refused = sort_out(records, lambda each: self._line([each]))
        return Staged(self._line(good) if good else b"", refused)

    def _line(self, records: list[Any]) -> bytes:
        if set(map(type, records)) != {str}:
            raise TypeError("a record of the format text must be a string")
        return _ENCODE_LINES([["", "\n".join(records) + "\n"]])


class CsvStager:
    """The columns are all those that have been seen so far."""

    def __init__(self) -> None:
        self._names: list[str] = []

    def stage(self, records: list[Any]) -> Staged:
        refused: dict[int, str] = {}
        try:
            names, line = self._line(records)
        except _UNFIT:
            records, refused = sort_out(records, lambda each: self._line([each]))
            names, line = self._line(records) if records else (self._names, b"")
        starts_file, self._names = names != self._names, names
        return Staged(line, refused, starts_file)

    def _line(self, records: list[Any]) -> tuple[list[str], bytes]:
        names = names_of(records, self._names)
        columns = [_cells(list(map(dict.get, records, repeat(name)))) for name in names]
        return names, _ENCODE_LINES([[_csv([names]), _csv(zip(*columns, strict=True))]])


def _csv(rows: Iterable[Sequence[Any]]) -> str:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def _cells(values: list[Any]) -> list[Any]:
    return values if set(map(type, values)) <= _PLAIN_CELLS else list(map(_cell, values))


def _cell(value: Any) -> Any:
    """As in JSON, but without the quotes around a time or around bytes."""
    if type(value) in _PLAIN_CELLS:
        return value
    return strict_json(value).decode().strip('"')
