"""Converts tuples' values to what a column takes. No IO."""

import json
import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from sqlalchemy import types

_MILLISECONDS_FROM = 10**11  # as seconds, the year 5138; as milliseconds, 1973
_START = datetime(1970, 1, 1)
_EPOCH = re.compile(r"-?\d{9,}(\.\d*)?")  # eight digits are a date
_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], True)
_TRUTH |= dict.fromkeys(["false", "f", "no", "n", "0"], False)
_WRONG = ValueError, TypeError, ArithmeticError, OSError, RecursionError


def _timestamp(value: Any) -> datetime:
    """In UTC, which is also assumed where there is no offset, so that hosts agree."""
    if isinstance(value, str):
        text = value.strip().upper()
        value = float(text) if _EPOCH.fullmatch(text) else datetime.fromisoformat(text)
    if type(value) is int or type(value) is float:
        secs = value if abs(value) < _MILLISECONDS_FROM else value / 1000
        return datetime.fromtimestamp(secs, UTC)
    if not isinstance(value, datetime):
        raise TypeError("a time is a number, a datetime or ISO 8601 text")
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def _naive_timestamp(value: Any) -> datetime:
    if (type(value) is float or type(value) is int) and 0 <= value < _MILLISECONDS_FROM:
        return _START + timedelta(0, value)  # the usual case, and quicker
    return _timestamp(value).replace(tzinfo=None)


def _date(value: Any) -> date:
    return _timestamp(value).date()


def _time(value: Any) -> time:
    return time.fromisoformat(value.strip()) if isinstance(value, str) else _timestamp(value).time()


def _integer(value: Any) -> int:
    number = value if isinstance(value, float) else _decimal(value)
    if not -(2**64) < number < 2**64 or number != int(number):
        raise ValueError("it is not a whole number of 64 bits")
    return int(number)


def _decimal(value: Any) -> Decimal:
    try:
        return Decimal(int(value) if isinstance(value, bool) else str(value))
    except ArithmeticError:
        raise ValueError("it is not a number") from None


def _boolean(value: Any) -> bool:
    if (truth := _TRUTH.get(str(value).strip().lower().removesuffix(".0"))) is None:
        raise ValueError("it is neither true nor false")
    return truth


def _json(value: Any) -> Any:
    """Without bytes, datetimes or NaN, which JSON lacks."""
    return json.loads(msgspec.json.encode(value))


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, datetime):
        return value.isoformat()
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else _text(value).encode()


def _scalar(value: Any) -> Any:
    return _text(value) if isinstance(value, list | dict | datetime) else value


def _array(item: Callable[[Any], Any], value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError("it is not a list")
    inner = partial(_array, item)
    return [x if x is None else (inner if isinstance(x, list) else item)(x) for x in value]


def _uuid(value: Any) -> UUID:
    return UUID(_text(value).strip())


class Converter(NamedTuple):
    convert: Callable[[Any], Any]
    ready: frozenset[type] = frozenset()  # the types that it would leave as they are


def _converter(kind: Any, dialect: str) -> Converter:
    if dialect == "sqlite" and type(kind) is types.NUMERIC:  # what a name like UUID is taken for
        return Converter(_scalar)
    if isinstance(kind, types.DateTime):
        return Converter(_timestamp if kind.timezone else _naive_timestamp)
    if isinstance(kind, types.ARRAY):
        return Converter(partial(_array, _converter(kind.item_type, dialect).convert))
    for base, convert, ready in (
        (types.Boolean, _boolean, [bool]),
        (types.Integer, _integer, [int]),
        (types.Float, float, [float]),
        (types.Numeric, _decimal, []),
        (types.Date, _date, []),
        (types.Time, _time, []),
        (types.JSON, _json, [int, bool]),
        (types.Uuid, _uuid, []),
        (types.String, _text, [str]),
        ((types.LargeBinary, types.BINARY, types.VARBINARY), _bytes, [bytes]),
    ):
        if isinstance(kind, base):
            return Converter(convert, frozenset(ready))
    return Converter(_scalar, frozenset([str, int, float]))  # the database reads it, or refuses


class Target:
    """A column that is written."""

    def __init__(self, name: str, kind: Any, nullable: bool, dialect: str) -> None:
        self.name, self._nullable = name, nullable
        self._convert, ready = _converter(kind, dialect)
        self._ready = ready | {type(None)} if nullable else ready

    def convert(self, values: Sequence[Any], bad: dict[int, str]) -> Sequence[Any]:
        """Notes in `bad`, by position, the problem with each value that will not do."""
        if self._ready.issuperset(map(type, values)):
            return values
        converted, convert = [], self._convert
        for value in values:
            try:
                if value is None and not self._nullable:
                    raise ValueError("it is NOT NULL")
                converted.append(value if value is None else convert(value))
            except _WRONG as error:
                problem = f"the column {self.name} cannot take {value!r:.100}: {error}"
                bad.setdefault(len(converted), problem)
                converted.append(None)
        return converted
