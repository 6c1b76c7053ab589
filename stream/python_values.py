"""Python values to lines of JSON, and back.

Bytes travel as base64 text after one tab, and datetimes as ISO 8601 text after two. To any other
reader that is white space before a string, so a shell bolt needs no conversion.
"""

import json
import math
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Any

import msgspec
import orjson
from orjson import Fragment, dumps

from squall.stream.values import encode, may_hold_huge_integer

_OPTIONS = orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS
LINE_OPTIONS = _OPTIONS | orjson.OPT_APPEND_NEWLINE
LIST, U, _TAB = b"[u\t"  # one byte is far quicker to look for than `null`
_MARKED = re.compile(rb'(\t\t?)("[^"]*")')
_MARK = os.urandom(8).hex()  # a key that no value has
# orjson writes NaN and the infinities as null. MessagePack shows them: an exponent of all ones.
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
_PROBE = msgspec.msgpack.Encoder(enc_hook=lambda _: None)  # `convert` loses nothing


def convert(value: Any) -> Any:
    """For the types that orjson does not know."""
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return Fragment(b'\t"%b"' % b64encode(value))
    if isinstance(value, datetime):
        return Fragment(f'\t\t"{value.isoformat()}"')
    if isinstance(value, float) or (isinstance(value, Decimal) and not value.is_finite()):
        return Fragment(json.dumps(float(value)))
    if isinstance(value, Decimal):  # as a number, like pystorm
        return Fragment(str(value))
    if is_dataclass(value) and not isinstance(value, type):
        return _exact({each.name: getattr(value, each.name) for each in fields(value)})
    raise TypeError(f"A tuple cannot carry a value of type {type(value).__qualname__}")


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
    try:
        return Fragment(dumps(value, None, _OPTIONS))
    except TypeError:
        return convert(value)


def _key(key: Any) -> bytes:
    if not isinstance(key, str | int | float | None):
        raise TypeError(f"A dict in a tuple cannot have a key of type {type(key).__qualname__}")
    return encode(key if isinstance(key, str) else json.dumps(key))


def _may_have_lost_a_number(value: Any) -> bool:
    try:
        return bool(_NOT_FINITE.search(_PROBE.encode(value)))
    except (TypeError, ValueError):
        return True


def encode_line(values: Sequence[Any]) -> bytes:
    """One tuple, with a newline. The result holds on to a large buffer: copy it to keep it."""
    try:
        line = dumps(values, convert, LINE_OPTIONS)
        if line[0] == LIST and not (
            line.partition(b"null")[1] and _may_have_lost_a_number(values)  # `in` is slower
        ):
            return line
    except TypeError:
        pass
    if not isinstance(values, list | tuple):
        raise TypeError(f"A tuple must be a list of values, not {type(values).__qualname__}")
    return dumps(_exact(values), None, LINE_OPTIONS)


def encode_value(value: Any) -> bytes:
    return encode_line([value])[1:-2]


def encode_lines(rows: Sequence[Sequence[Any]]) -> bytes:
    if rows and set(map(type, rows)) <= {list, tuple}:
        with suppress(TypeError):
            text = dumps(rows, convert, LINE_OPTIONS)
            # One call is three times as quick, and serves if only the rows' ends look like this.
            lines = text[1:-2].replace(b"],[", b"]\n[") + b"\n"
            is_exact = not (b"null" in lines and _may_have_lost_a_number(rows))
            if is_exact and lines.count(b"\n") == len(rows):
                return lines
    return b"".join([b"%b" % encode_line(row) for row in rows])


def _restore(found: dict[str, Any]) -> Any:
    if _MARK not in found:
        return found
    marks, text = found[_MARK]
    return b64decode(text) if marks == 1 else datetime.fromisoformat(text)


def _spell_out(match: re.Match[bytes]) -> bytes:
    return b'{"%b":[%d,%b]}' % (_MARK.encode(), len(match[1]), match[2])


def has_marks(text: bytes) -> bool:
    """Whether it may hold bytes or datetimes."""
    return _TAB in text


def decode(text: bytes) -> Any:
    if has_marks(text):
        return json.loads(_MARKED.sub(_spell_out, text), object_hook=_restore)
    if not may_hold_huge_integer(text):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(text)
    return json.loads(text)
