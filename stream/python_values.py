"""Python values to lines of JSON, and back.

A value that JSON lacks travels in its usual JSON form, after a mark that tells its type. Marks are
white space, so a shell bolt and a fields grouping read the line as plain JSON.

- One tab before a number marks a `Decimal`.
- Tabs before a string mark bytes, a datetime, a date, a time or a timedelta, by their count.
- Tabs before an array mark a set, a frozenset or a numpy array, and one tab before the closing
  bracket marks its end. A numpy array's mark goes on with a space, and then spells its dtype and
  shape in binary, with spaces and tabs for digits.

Marks are part of stored keys and windows, so none may change its meaning. A line never names a
class or a module, and the sender refuses any value that the receiver could not rebuild.
"""

import json
import math
import os
import re
import sys
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain
from typing import Any

import msgspec
import orjson
from orjson import Fragment, dumps

from squall.stream.values import encode, may_hold_huge_integer

_OPTIONS = orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS
LINE_OPTIONS = _OPTIONS | orjson.OPT_APPEND_NEWLINE
LIST, U, _TAB = b"[u\t"  # one byte is far quicker to look for than `null`
# orjson writes NaN and the infinities as null. MessagePack shows them: an exponent of all ones.
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
_LONG_LINE = 1000  # bytes. Searching a longer line costs more than looking at its values.
_PROBE = msgspec.msgpack.Encoder(enc_hook=lambda _: None)  # `convert` loses nothing
_STRICT = msgspec.json.Encoder(decimal_format="number")
_NOT_STRICT = re.compile(rb'("(?:[^"\\]|\\.)*")|(NaN|-?Infinity)|[\t ]+')  # strings are kept

_BYTES, _DATETIME, _DATE, _TIME, _TIMEDELTA, _SET, _FROZENSET, _ARRAY = range(1, 9)  # tabs
ARRAY_MARKS = {_SET: "set", _FROZENSET: "frozenset", _ARRAY: "array"}
_MARKED = re.compile(rb'(\t+)(?: ([\t ]+))?("[^"]*"|[\[\]]|[-+.\w]+)')
MARKED_DECIMAL = re.compile(rb"\t([-+.\w]+)")
_MARK = os.urandom(8).hex()  # a key that no value has
_OPENING = b'{"%b":[' % _MARK.encode()
_TO_SPACE, _FROM_SPACE = bytes.maketrans(b"01", b" \t"), bytes.maketrans(b" \t", b"01")
_ARRAY_DTYPE = re.compile(r"[<>|](?:[biuf][1248]|[US]\d+|O|[Mm]8(?:\[\w+\])?)")
# Classes whose text is their value. pydantic models often hold them.
_AS_TEXT = (
    ("pathlib", "PurePath"),
    ("ipaddress", "IPv4Address"),
    ("ipaddress", "IPv6Address"),
    ("pydantic.networks", "AnyUrl"),
)


class RefusedValueError(TypeError):
    """A tuple or state was given a value that would not come out as it went in."""


def type_name(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"


def is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance` without an import: a module that is not loaded has made no values."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_model(value: Any) -> bool:
    return is_a(value, "pydantic.main", "BaseModel") and hasattr(value, "model_dump")


def _refusal(value: Any, reason: str = "") -> RefusedValueError:
    return RefusedValueError(f"A tuple cannot carry a value of type {type_name(value)}{reason}")


def convert(value: Any) -> Any:
    """The JSON form of a value whose type orjson does not know."""
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return Fragment(b'\t"%b"' % b64encode(value))
    if type(value) is datetime:  # the usual time, which needs no checks
        return Fragment(f'\t\t"{value.isoformat()}"')
    if isinstance(value, date | time | timedelta):
        return _marked_time(value)
    if isinstance(value, float):
        return Fragment(json.dumps(float(value)))
    if isinstance(value, Decimal):  # as a number, like pystorm
        return Fragment("\tNaN" if value.is_nan() else f"\t{Decimal(value)}")
    if isinstance(value, set | frozenset):
        return _marked_set(value)
    if is_dataclass(value) and not isinstance(value, type):
        return _exact({each.name: getattr(value, each.name) for each in fields(value)})
    if is_a(value, "numpy", "generic"):
        return _exact(_python_scalar(value))
    if is_a(value, "numpy", "ndarray"):
        return _marked_array(value)
    if is_model(value):
        return _exact(value.model_dump())
    if any(is_a(value, *each) for each in _AS_TEXT):
        return _exact(str(value))
    raise _refusal(value)


def _marked_time(value: date | time | timedelta) -> Fragment:
    """A subclass, such as pandas' `Timestamp`, passes only if its base class can hold it."""
    if isinstance(value, timedelta):
        plain = timedelta(value.days, value.seconds, value.microseconds)
        mark, text, is_exact = _TIMEDELTA, msgspec.to_builtins(plain), plain == value
    else:
        is_date = isinstance(value, date)
        mark = _DATETIME if isinstance(value, datetime) else _DATE if is_date else _TIME
        text, is_exact = value.isoformat(), type(value) in (datetime, date, time)
        if not is_exact:
            with suppress(ValueError):
                is_exact = _READERS[mark](text).isoformat() == text
    if not is_exact:
        raise _refusal(value, f", because Python's own types cannot hold {value}")
    if isinstance(value, time) and value.tzinfo and value.utcoffset() is None:
        raise _refusal(value, f" in {value.tzinfo}, whose offset depends on the date")
    return Fragment(b'%b"%b"' % (b"\t" * mark, text.encode()))


def _marked_set(value: set[Any] | frozenset[Any]) -> Fragment:
    """Members are sorted, so that equal sets give the same line in every process."""
    mark = b"\t" * (_SET if isinstance(value, set) else _FROZENSET)
    text = b"%b[%b\t]" % (mark, b",".join(sorted(map(encode_value, value))))
    if b"{" in text:
        try:
            decode(text)
        except TypeError:
            raise _refusal(value, " whose members would arrive as dicts") from None
    return Fragment(text)


def _python_scalar(value: Any) -> Any:
    """The Python value that equals a numpy scalar."""
    item = value.item()
    if value.dtype.kind in "Mm" and isinstance(item, int):  # its unit is not one of Python's
        micros = value.astype(f"{value.dtype.kind}8[us]")
        item = micros.item()
        if isinstance(item, int) or value.dtype.str.endswith(("[Y]", "[M]")) or micros != value:
            raise _refusal(value, f", because Python's own types cannot hold {value}")
    if isinstance(item, complex) or is_a(item, "numpy", "generic"):  # the latter is a long double
        raise _refusal(value)
    return item


def _marked_array(value: Any) -> Any:
    import numpy

    if type(value) not in (numpy.ndarray, numpy.memmap):  # a mask or a unit would be lost
        raise _refusal(value)
    if not value.ndim:
        return _exact(value[()])
    if not _ARRAY_DTYPE.fullmatch(value.dtype.str):
        raise _refusal(value, f" whose dtype is {value.dtype}")
    items = value.astype({"M": str, "m": "int64"}.get(value.dtype.kind, value.dtype), copy=False)
    header = " ".join([value.dtype.str, *map(str, value.shape)]).encode()
    spelled = f"{int.from_bytes(header):b}".encode().translate(_TO_SPACE)
    return Fragment(b"%b %b%b\t]" % (b"\t" * _ARRAY, spelled, encode_value(items.tolist())[:-1]))


def _exact(value: Any) -> Any:
    """The same value, in a form that orjson neither refuses nor changes."""
    if isinstance(value, Enum):
        return _exact(value.value)
    if isinstance(value, list | tuple):
        return list(map(_exact, value))
    if isinstance(value, dict):
        pairs = [b"%b:%b" % (_key(key), dumps(_exact(each))) for key, each in value.items()]
        return Fragment(b"{%b}" % b",".join(pairs))
    if isinstance(value, str | int | None) or (type(value) is float and not math.isfinite(value)):
        return Fragment(json.dumps(value))
    with suppress(TypeError):
        return Fragment(dumps(value, None, _OPTIONS))
    return convert(value)


def _key(key: Any) -> bytes:
    plain = _python_scalar(key) if is_a(key, "numpy", "generic") else key
    if not isinstance(plain, str | int | float | None):
        raise RefusedValueError(f"A dict in a tuple cannot have a key of type {type_name(key)}")
    return encode(plain if isinstance(plain, str) else json.dumps(plain))


def _may_have_lost_a_number(value: Any) -> bool:
    try:
        return bool(_NOT_FINITE.search(_PROBE.encode(value)))
    except (TypeError, ValueError, OverflowError):
        return True


def encode_line(values: Sequence[Any]) -> bytes:
    """One tuple, with a newline. The result holds on to a large buffer: copy it to keep it."""
    try:
        line = dumps(values, convert, LINE_OPTIONS)
        if line[0] == LIST and (
            (len(line) > _LONG_LINE and set(map(type, values)) <= {str, int})
            or not (line.partition(b"null")[1] and _may_have_lost_a_number(values))
        ):
            return line
    except TypeError:
        pass
    if not isinstance(values, list | tuple):
        raise RefusedValueError(f"A tuple must be a list of values, not {type_name(values)}")
    return dumps(_exact(values), None, LINE_OPTIONS)


def encode_value(value: Any) -> bytes:
    return encode_line([value])[1:-2]


def encode_lines(rows: Sequence[Sequence[Any]]) -> bytes:
    is_plain = len(rows) > 1 and set(map(type, rows)) <= {list, tuple}
    if is_plain and len(encode_line(rows[0])) <= _LONG_LINE:
        with suppress(TypeError):
            text = dumps(rows, convert, LINE_OPTIONS)
            # One call is three times as quick. It is right only if `],[` occurs just between rows.
            lines = text[1:-2].replace(b"],[", b"]\n[") + b"\n"
            is_exact = not (b"null" in lines and _may_have_lost_a_number(rows))
            if is_exact and lines.count(b"\n") == len(rows):
                return lines
    return b"".join([b"%b" % encode_line(row) for row in rows])


def survives_as_number(digits: bytes) -> bool:
    """Whether a reader that knows only integers and floats keeps all of a Decimal's value."""
    if digits.lstrip(b"-").isdigit() or digits == b"NaN":
        return True
    return Decimal(repr(float(digits))) == Decimal(digits.decode())


def quote_long_decimals(text: bytes) -> bytes:
    """For a reader that ignores marks: a Decimal that a float would round becomes a string."""
    if not has_marks(text):
        return text
    return MARKED_DECIMAL.sub(lambda m: m[1] if survives_as_number(m[1]) else b'"%b"' % m[1], text)


def for_messagepack(value: Any) -> Any:
    """What a shell bolt gets in place of a decoded value that MessagePack has no type for."""
    plain = json.loads(quote_long_decimals(encode_value(value)))
    return str(plain) if isinstance(plain, int) and not -(2**63) <= plain < 2**64 else plain


def strict_json(value: Any) -> bytes:
    """For files and topics: JSON without marks, in which NaN and the infinities are null."""
    with suppress(TypeError, ValueError):  # a numpy array, a lone surrogate, or a Decimal NaN
        text = _STRICT.encode(value)
        if b"NaN" not in text and b"Infinity" not in text:  # msgspec 0.19 writes them bare
            return text
    return _NOT_STRICT.sub(lambda m: m[1] or (b"null" if m[2] else b""), encode_value(value))


def _hashable(member: Any) -> Any:
    return tuple(map(_hashable, member)) if isinstance(member, list) else member


def _array(header: str, items: list[Any]) -> Any:
    import numpy

    number = int(header, 2)
    dtype, *shape = number.to_bytes((number.bit_length() + 7) // 8).decode().split()
    for _ in shape[1:]:
        items = list(chain.from_iterable(items))
    return numpy.fromiter(items, dtype, len(items)).reshape(list(map(int, shape)))


_READERS: dict[int, Callable[..., Any]] = {
    0: Decimal,
    _BYTES: b64decode,
    _DATETIME: datetime.fromisoformat,
    _DATE: date.fromisoformat,
    _TIME: time.fromisoformat,
    _TIMEDELTA: lambda text: msgspec.convert(text, timedelta),
    _SET: lambda members: set(map(_hashable, members)),
    _FROZENSET: lambda members: frozenset(map(_hashable, members)),
    _ARRAY: _array,
}


def _spell_out(match: re.Match[bytes]) -> bytes:
    """Turn a mark into an object that `_restore` knows: the reader's number and its arguments."""
    tabs, header, token = match.groups()
    if token == b"]":
        return b"]]}"
    if token == b"[":
        argument = b'"%b",' % header.translate(_FROM_SPACE) if header else b""
        return b"%b%d,%b[" % (_OPENING, len(tabs), argument)
    if token.startswith(b'"'):
        return b"%b%d,%b]}" % (_OPENING, len(tabs), token)
    return b'%b0,"%b"]}' % (_OPENING, token)


def _restore(found: dict[str, Any]) -> Any:
    if _MARK not in found:
        return found
    arguments = found[_MARK]
    return _READERS[arguments.pop(0)](*arguments)


def has_marks(text: bytes) -> bool:
    """JSON escapes the tabs in strings, so any other tab is a mark."""
    return _TAB in text


def decode(text: bytes) -> Any:
    if has_marks(text):
        return json.loads(_MARKED.sub(_spell_out, text), object_hook=_restore)
    if not may_hold_huge_integer(text):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(text)
    return json.loads(text)
