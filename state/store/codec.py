"""Keys and values as they are stored.

A key is a line of JSON, as in a tuple, and has the hash by which a fields grouping routed it.

A value is MessagePack, with an extension for each further type. It comes back as it was, or is
refused when it is stored. A bolt works on cached state until a restart, so a value that came back
as another type would break the bolt only then. For the same reason most subclasses are refused.
"""

import math
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import msgspec

from squall.runtime.fields import Fields
from squall.state.store import objects
from squall.state.store.objects import refusal
from squall.stream import python_values, values
from squall.stream.python_values import is_a, is_model

_LARGE_BYTES = 1 << 20
Key = bytes  # a list of values, as JSON


def keys_of(rows: Sequence[Sequence[Any]]) -> list[Key]:
    """Rows with the same key have the same route. As in a grouping, 1, 1.0 and true differ."""
    lines = python_values.encode_lines(rows)
    if b"{" in lines:
        lines = python_values.encode_lines(list(map(_in_order, rows)))
    if python_values.has_marks(lines):
        lines = python_values.MARKED_DECIMAL.sub(_decimal_key, lines)
    return lines.splitlines()


def _in_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _in_order(value[name]) for name in sorted(value)}
    return list(map(_in_order, value)) if isinstance(value, list | tuple) else value


def _decimal_key(match: re.Match[bytes]) -> bytes:
    """A grouping reads a Decimal as an int or a float. That is its key too, unless it rounds."""
    digits = match[1]
    if python_values.survives_as_number(digits):
        return values.encode(values.decode(digits))
    if math.isinf(float(digits)):  # a grouping hashes such a number by its very digits
        return match[0]
    mantissa, exponent = f"{Decimal(digits.decode()):E}".split("E")
    return f"\t{mantissa.rstrip('0').rstrip('.')}E{exponent}".encode()


def values_of(key: Key) -> tuple[Any, ...]:
    return tuple(python_values.decode(key))


@lru_cache(maxsize=1 << 15)
def hash_of(key: Key) -> int:
    """The hash by which a fields grouping picks the key's task. A global one picks the first."""
    return values.stable_hash(values.decode(key)) if key != b"[]" else 0


@lru_cache(maxsize=64)
def fields_of(*names: str) -> Fields:
    return Fields(list(names))


def _time_text(value: time) -> str:
    if value.tzinfo and value.utcoffset() is None:
        raise refusal(value, f" in {value.tzinfo}, whose offset depends on the date")
    return value.isoformat()


def _datetime_parts(value: datetime) -> str | list[str]:
    """A zone is kept by its name, since its offset changes with daylight saving time."""
    zone = value.tzinfo
    return (
        [value.isoformat(), zone.key] if type(zone) is ZoneInfo and zone.key else value.isoformat()
    )


def _datetime_of(parts: str | list[str]) -> datetime:
    if isinstance(parts, str):
        return datetime.fromisoformat(parts)
    fixed = datetime.fromisoformat(parts[0])
    zoned = fixed.replace(tzinfo=ZoneInfo(parts[1]))
    return zoned if zoned.utcoffset() == fixed.utcoffset() else zoned.replace(fold=1)


# By MessagePack's extension code, which is part of the stored format: the type, or a name that
# `_kind_of` gives to a family of types; a function to plain data; and a function back.
_EXTENSIONS: dict[int, tuple[type | str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    1: (tuple, list, tuple),
    2: (set, list, set),
    3: (frozenset, list, frozenset),
    4: (int, hex, lambda text: int(text, 16)),  # beyond 64 bits
    5: (Decimal, str, Decimal),
    6: (datetime, _datetime_parts, _datetime_of),
    7: (date, date.isoformat, date.fromisoformat),
    8: (timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda parts: timedelta(*parts)),
    9: (Counter, dict, Counter),
    10: (deque, lambda items: [list(items), items.maxlen], lambda parts: deque(*parts)),
    11: (
        "row",
        lambda row: [row._declared, list(row)],
        lambda parts: fields_of(*parts[0]).name(parts[1]),
    ),
    12: (time, _time_text, time.fromisoformat),
    13: (defaultdict, objects.defaultdict_parts, objects.defaultdict_of),
    14: (OrderedDict, lambda items: dict(items.items()), OrderedDict),
    15: (UUID, str, UUID),
    16: ("numpy", objects.numpy_parts, objects.numpy_of),
    17: ("model", objects.model_parts, objects.model_of),
    18: ("enum", objects.enum_parts, objects.enum_of),
    19: ("record", objects.record_parts, objects.record_of),
}
_CODES = {kind: code for code, (kind, _, _) in _EXTENSIONS.items()}


def _kind_of(value: Any) -> type | str:
    if type(value) in _CODES:
        return type(value)
    if isinstance(value, tuple) and hasattr(value, "_declared"):  # an input's `values`
        return "row"
    if isinstance(value, Enum):
        return "enum"
    if is_a(value, "numpy", "generic") or is_a(value, "numpy", "ndarray"):
        return "numpy"
    if is_model(value):
        return "model"
    if objects.field_names(type(value)) is not None:
        return "record"
    raise refusal(value)


def _to_extension(value: Any) -> Any:
    if type(value) is objects.Placeholder:
        return msgpack.ExtType(*value.stored)
    code = _CODES[_kind_of(value)]
    return msgpack.ExtType(code, pack(_EXTENSIONS[code][1](value)))


def _from_extension(read: Callable[[bytes], Any], code: int, view: bytes | memoryview) -> Any:
    parts = read(data := bytes(view))
    try:
        return _EXTENSIONS[code][2](parts)
    except objects.MissingClassError as error:
        return objects.Placeholder(str(error), _contents(code, parts), (code, data))


def _contents(code: int, parts: Any) -> Any:
    """What people are shown of a value whose class is missing."""
    match _EXTENSIONS[code][0]:
        case "record":
            return {name: column[0] for name, column in parts[1].items()}
        case "model" | "enum":
            return parts[1]
    return parts


def packer() -> Callable[[Any], bytes]:
    """A function that packs many values more quickly than `pack`. One thread may use it."""
    made = msgpack.Packer(
        default=_to_extension, strict_types=True, unicode_errors="surrogatepass", buf_size=1024
    )
    return made.pack  # type: ignore[no-any-return]


_idle_packers: list[Callable[[Any], bytes]] = []  # a nested call, or another thread, needs its own


def pack(value: Any) -> bytes:
    try:
        own = _idle_packers.pop()
    except IndexError:
        own = packer()
    packed = own(value)
    if len(packed) < _LARGE_BYTES:  # a packer keeps its buffer
        _idle_packers.append(own)
    return packed


def unpack(data: bytes) -> Any:
    """msgspec takes half the time, but refuses a lone surrogate and the deepest nesting."""
    try:
        return _DECODE(data)
    except (UnicodeDecodeError, RecursionError, msgspec.DecodeError):
        return _unpack_anything(data)


def _unpack_anything(data: bytes) -> Any:
    """Each nested call of `unpackb` would take so much of the C stack that it could overflow."""
    reader = msgpack.Unpacker(
        ext_hook=partial(_from_extension, _unpack_anything),
        strict_map_key=False,
        unicode_errors="surrogatepass",
        max_buffer_size=0,  # no limit
    )
    reader.feed(data)
    return reader.unpack()


_DECODE = msgspec.msgpack.Decoder(ext_hook=partial(_from_extension, unpack)).decode
