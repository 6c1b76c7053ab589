"""Converts a tuple's values to what their columns take, or says why it cannot. No IO.

A column may round a value to the precision that it declares. Any other loss is refused here if the
database would let it pass.
"""

import json
import math
import re
from collections.abc import Callable, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from sqlalchemy import types
from sqlalchemy.dialects import mysql, postgresql

from squall.connectors.sql.times import TimeReader
from squall.stream.python_values import strict_json

MYSQL = "mysql", "mariadb"  # the names of its dialects
_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], True)
_TRUTH |= dict.fromkeys(["false", "f", "no", "n", "0"], False)
_CONVERSION_ERRORS = ValueError, TypeError, ArithmeticError, OSError, RecursionError
_MOST_DIGITS = 131_072  # PostgreSQL's limit, and the highest. MySQL's driver writes out every zero.
_NUMERIC_TEXT = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_BLOBS = mysql.TINYBLOB, mysql.MEDIUMBLOB, mysql.LONGBLOB


class NumericAffinity(types.NullType):
    """A SQLite column of a type that SQLite does not know, such as UUID.

    It takes any value, but turns text that looks like a number into a number.
    """


def _integer(value: Any) -> int:
    number = value if isinstance(value, float) else _decimal(value)
    if not -(2**64) < number < 2**64 or number != int(number):
        raise ValueError("it is not a whole number of 64 bits")
    return int(number)


def _decimal(value: Any) -> Decimal:
    try:
        number = Decimal(int(value) if isinstance(value, bool) else str(value))
    except ArithmeticError:
        raise ValueError("it is not a number") from None
    if abs(number.adjusted()) > _MOST_DIGITS:
        raise ValueError("it is out of range")
    return number


def _truth(value: Any) -> bool | None:
    return _TRUTH.get(str(value).strip().lower().removesuffix(".0"))


def _boolean(value: Any) -> bool:
    if (truth := _truth(value)) is None:
        raise ValueError("it is neither true nor false")
    return truth


def _boolean_or_integer(value: Any) -> int:
    """MySQL's BOOLEAN is another name for TINYINT(1), which some tables use for small numbers."""
    truth = _truth(value)
    return _integer(value) if truth is None else int(truth)


def _json(value: Any) -> str:
    return strict_json(value).decode()


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta | UUID | Decimal):
        return str(msgspec.to_builtins(value))
    return _json(value)


def _bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else _text(value).encode()


def _scalar(value: Any) -> Any:
    return value if isinstance(value, int | float | bytes) else _text(value)


def _array(item: Callable[[Any], Any], value: Any) -> list[Any]:
    if hasattr(value, "tolist"):  # a numpy array
        value = value.tolist()
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)  # a replay must give the same order
    if not isinstance(value, list):
        raise TypeError("it is not a list")
    inner = partial(_array, item)
    return [x if x is None else (inner if isinstance(x, list) else item)(x) for x in value]


def _uuid(value: Any) -> UUID:
    return UUID(_text(value).strip())


def _interval(value: Any) -> Any:
    if not isinstance(value, timedelta):
        return _scalar(value)
    sign, size = "-" if value.days < 0 else "+", abs(value)
    return f"{sign}{size.days} days {sign}{size.seconds}.{size.microseconds:06} seconds"


def _mysql_time(times: TimeReader, value: Any) -> Any:
    """Older releases of PyMySQL write a negative timedelta wrongly, so a duration goes as text."""
    if not isinstance(value, timedelta):
        return times.to_naive_time(value)
    hours, rest = divmod(abs(value), timedelta(hours=1))
    sign, (minutes, seconds) = "-" if value.days < 0 else "", divmod(rest.seconds, 60)
    return f"{sign}{hours:03}:{minutes:02}:{seconds:02}.{rest.microseconds:06}"


def _mysql_json(value: Any) -> str:
    """MySQL stores a number in JSON as an integer of 64 bits, or else as a float."""

    def check(digits: str) -> None:
        fits = digits.lstrip("-").isdigit() and -(2**63) <= int(digits) < 2**64
        if not fits and Decimal(repr(float(digits))) != Decimal(digits):
            raise ValueError(f"MySQL's JSON would round {digits}. Send that number as text")

    text = _json(value)
    json.loads(text, parse_float=check, parse_int=check)
    return text


def _sqlite_float(value: Any) -> float:
    if math.isnan(number := float(value)):
        raise ValueError("SQLite would store NaN as NULL")
    return number


def _sqlite_decimal(scale: int | None, value: Any) -> int | float:
    """SQLite has no decimals. It stores an integer of 64 bits, or else a float."""
    number = _decimal(value)
    nearest = _sqlite_float(number)
    if -(2**63) <= number < 2**63 and number == int(number):
        return int(number)
    stored = Decimal(repr(nearest))
    if stored != number and (scale is None or abs(stored - number).scaleb(scale) >= 0.5):
        raise ValueError(f"SQLite would store {nearest!r}. A TEXT column keeps every digit")
    return nearest


def _sqlite_checked(convert: Callable[[Any], Any], value: Any) -> Any:
    """For a column in which SQLite turns numeric text into a number."""
    result = convert(value)
    is_numeric = isinstance(result, str) and _NUMERIC_TEXT.fullmatch(result)
    return _sqlite_decimal(None, result) if is_numeric else result


class Converter(NamedTuple):
    convert: Callable[[Any], Any]
    unchanged: frozenset[type] = frozenset()  # the types that need no conversion


def _for_sqlite(kind: Any) -> Converter | None:
    if isinstance(kind, types.Float):
        return Converter(_sqlite_float)
    if isinstance(kind, types.Numeric):
        return Converter(partial(_sqlite_decimal, kind.scale))
    if isinstance(kind, types.JSON):
        return Converter(partial(_sqlite_checked, _json))
    if isinstance(kind, NumericAffinity):
        return Converter(partial(_sqlite_checked, _scalar))
    return None


def _for_mysql(kind: Any, times: TimeReader) -> Converter | None:
    if isinstance(kind, mysql.BIT) or (isinstance(kind, mysql.TINYINT) and kind.display_width == 1):
        return Converter(_boolean_or_integer, frozenset([int]))
    if isinstance(kind, mysql.JSON):  # MariaDB's is text, and has the generic type
        return Converter(_mysql_json)
    if isinstance(kind, mysql.TIME):  # which is also its type for durations
        return Converter(partial(_mysql_time, times))
    return None


def _converter(kind: Any, dialect: str, times: TimeReader) -> Converter:
    if dialect == "sqlite" and (special := _for_sqlite(kind)):
        return special
    if dialect in MYSQL and (special := _for_mysql(kind, times)):
        return special
    if isinstance(kind, types.DateTime):
        return Converter(times.to_timestamp if kind.timezone else times.to_naive_timestamp)
    if isinstance(kind, types.Time):
        return Converter(times.to_time if kind.timezone else times.to_naive_time)
    if isinstance(kind, types.ARRAY):
        return Converter(partial(_array, _converter(kind.item_type, dialect, times).convert))
    for base, convert, unchanged in (
        (types.Boolean, _boolean, [bool]),
        (types.Integer, _integer, [int]),
        (types.Float, float, [float]),
        (types.Numeric, _decimal, []),
        (types.Date, times.to_date, [date]),
        (postgresql.INTERVAL, _interval, []),
        (types.JSON, _json, []),
        (types.Uuid, _uuid, []),
        (types.String, _text, [str]),
        ((types.LargeBinary, types.BINARY, types.VARBINARY, *_BLOBS), _bytes, [bytes]),
    ):
        if isinstance(kind, base):
            return Converter(convert, frozenset(unchanged))
    return Converter(_scalar, frozenset([str, int, float]))  # the database parses or refuses it


class ColumnConverter:
    def __init__(
        self, name: str, kind: Any, nullable: bool, dialect: str, times: TimeReader
    ) -> None:
        self.name, self._nullable = name, nullable
        self._convert, unchanged = _converter(kind, dialect, times)
        self._unchanged = unchanged | {type(None)} if nullable else unchanged

    def convert(self, values: Sequence[Any], refused: dict[int, str]) -> Sequence[Any]:
        """For each value that cannot be converted, add its position and the reason to `refused`."""
        if self._unchanged.issuperset(map(type, values)):
            return values
        converted, convert = [], self._convert
        for value in values:
            try:
                if value is None and not self._nullable:
                    raise ValueError("it is NOT NULL")
                converted.append(value if value is None else convert(value))
            except _CONVERSION_ERRORS as error:
                problem = f"the column {self.name} cannot take {value!r:.100}: {error}"
                refused.setdefault(len(converted), problem)
                converted.append(None)
        return converted
