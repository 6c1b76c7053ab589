"""Keys and values as they are stored. A value comes back as it was, or is refused."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgpack

from squall.runtime.fields import Fields
from squall.stream import python_values, values

Key = bytes  # a list of values, as JSON


def keys_of(rows: Sequence[Sequence[Any]]) -> list[Key]:
    """Equal just when a fields grouping finds them so: 1, 1.0 and true differ."""
    lines = python_values.encode_lines(rows)
    if b"{" in lines:
        lines = python_values.encode_lines(list(map(_in_order, rows)))
    return lines.splitlines()


def _in_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _in_order(value[name]) for name in sorted(value)}
    return list(map(_in_order, value)) if isinstance(value, list | tuple) else value


def values_of(key: Key) -> tuple[Any, ...]:
    return tuple(python_values.decode(key))


def hash_of(key: Key) -> int:
    """That by which a fields grouping picks the key's task. A global one picks the first."""
    return values.stable_hash(values.decode(key)) if key != b"[]" else 0


@lru_cache(maxsize=64)
def fields_of(*names: str) -> Fields:
    return Fields(list(names))


class _Row:
    """Stands for the types of inputs' `values`, of which each stream has its own."""


# By MessagePack's extension code, which is part of the stored format: to plain data, and back.
_EXTENSIONS: dict[int, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    1: (tuple, list, tuple),
    2: (set, list, set),
    3: (frozenset, list, frozenset),
    4: (int, hex, lambda text: int(text, 16)),  # beyond 64 bits
    5: (Decimal, str, Decimal),
    6: (datetime, datetime.isoformat, datetime.fromisoformat),
    7: (date, date.isoformat, date.fromisoformat),
    8: (timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda parts: timedelta(*parts)),
    9: (Counter, dict, Counter),
    10: (deque, lambda items: [list(items), items.maxlen], lambda parts: deque(*parts)),
    11: (
        _Row,
        lambda row: [row._declared, list(row)],
        lambda parts: fields_of(*parts[0]).name(parts[1]),
    ),
}
_CODES = {kind: code for code, (kind, _, _) in _EXTENSIONS.items()}


def _to_extension(value: Any) -> Any:
    is_row = isinstance(value, tuple) and hasattr(value, "_declared")
    code = _CODES.get(_Row if is_row else type(value))
    if code is None:
        raise TypeError(f"State cannot hold a value of type {type(value).__qualname__}")
    return msgpack.ExtType(code, pack(_EXTENSIONS[code][1](value)))


def _from_extension(code: int, data: bytes) -> Any:
    return _EXTENSIONS[code][2](unpack(data))


def packer() -> Callable[[Any], bytes]:
    """For many values, of one thread."""
    made = msgpack.Packer(
        default=_to_extension, strict_types=True, unicode_errors="surrogatepass", buf_size=1024
    )
    return made.pack  # type: ignore[no-any-return]


def pack(value: Any) -> bytes:
    return packer()(value)


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(
        data, ext_hook=_from_extension, strict_map_key=False, unicode_errors="surrogatepass"
    )
