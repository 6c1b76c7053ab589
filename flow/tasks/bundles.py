"""How records cross an exchange: many in one tuple, in the encoding of stored state.

So a record arrives with its type, and the worker handles one tuple for thousands of records.
MessagePack is slow at tuples and objects, which each take a call of Python code. A list of those
is therefore packed as a column for each field. A list of strings is packed as one.
"""

from binascii import a2b_base64, b2a_base64
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

from squall.state.store import objects
from squall.state.store.codec import pack, unpack
from squall.stream.python_values import encode_value, strict_json

UNPACKABLE = TypeError, ValueError, OverflowError, RecursionError
SCALARS = frozenset([int, float, str, bytes, bool, type(None)])  # values that need no copy
_AS_THEY_ARE, _TUPLES, _RECORDS, _TEXTS = range(4)
_SHOWN_CHARACTERS = 10_000


class Bundle(NamedTuple):
    """Parallel lists. Each is None if the receiver has no need of it."""

    keys: list[Any] | None = None
    values: list[Any] | None = None
    times: list[int] | None = None
    records: list[Any] | None = None  # that the values came from, in case they are late
    progress: Sequence[int] = ()
    is_folded: bool = False  # the values are accumulators
    tasks: int = 0  # among which its sender has split the keys

    @property
    def size(self) -> int:
        return len(self.keys or self.values or ())

    def part(self, start: int, stop: int) -> "Bundle":
        """It has no progress."""
        keys, values, times, records = (each and each[start:stop] for each in self[:4])
        return Bundle(keys, values, times, records, (), self.is_folded)

    def sample(self, count: int) -> list[Any]:
        """The first few of each list."""
        return [each and each[:count] for each in self[:3]]

    def select(self, flags: Sequence[int]) -> "Bundle":
        """It has no progress."""
        keys, times, records = (
            each and list(compress(each, flags)) for each in (self.keys, self.times, self.records)
        )
        is_same = self.values is self.keys
        values = keys if is_same else self.values and list(compress(self.values, flags))
        return Bundle(keys, values, times, records, (), self.is_folded)

    def encode(self) -> str:
        """Strings that are their own keys are sent once."""
        keys, records = (each and _columns(each) for each in (self.keys, self.records))
        are_keys = self.values is self.keys and keys and keys[0] == _TEXTS
        values = True if are_keys else self.values and _columns(self.values)
        parts = [keys, values, self.times, records, list(self.progress), self.is_folded, self.tasks]
        return b2a_base64(pack(parts), newline=False).decode()

    @classmethod
    def decode(cls, data: str) -> "Bundle":
        keys, values, times, records, *rest = unpack(a2b_base64(data))
        keys, records = (each and _rows(*each) for each in (keys, records))
        values = keys if values is True else values and _rows(*values)
        return cls(keys, values, times, records, *rest)


def _columns(values: Sequence[Any]) -> list[Any]:
    kind = type(values[0])
    if kind is str and set(map(type, values)) == {str}:
        text = "\0".join(values)
        if text.count("\0") < len(values):
            return [_TEXTS, text]
    has_fields = kind is tuple or objects.field_names(kind)
    if has_fields and len(values) > 1 and set(map(type, values)) == {kind}:
        if kind is not tuple:
            name, columns = objects.records_parts(values)
            return [_RECORDS, {k: _columns(each) for k, each in columns.items()}, name, len(values)]
        if values[0] and len(set(map(len, values))) == 1:
            return [_TUPLES, list(map(_columns, zip(*values, strict=True)))]
    return [_AS_THEY_ARE, values if type(values) is list else list(values)]


def _rows(form: int, data: Any, name: str = "", count: int = 0) -> list[Any]:
    if form == _RECORDS:
        return objects.records_of(name, {k: _rows(*each) for k, each in data.items()}, count)
    if form == _TEXTS:
        return str.split(data, "\0")
    if form == _TUPLES:
        return list(zip(*(_rows(*each) for each in data), strict=True))
    return data  # type: ignore[no-any-return]


def pack_all(values: Sequence[Any]) -> bytes:
    """There is at least one."""
    return pack(_columns(values))


def unpack_all(data: bytes) -> list[Any]:
    return _rows(*unpack(data))


def shown(record: Any) -> bytes:
    """A record as JSON, for people to read."""
    with suppress(*UNPACKABLE):
        if len(text := strict_json(record)) <= _SHOWN_CHARACTERS:
            return text
    return encode_value(repr(record)[:_SHOWN_CHARACTERS])
