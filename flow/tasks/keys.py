"""A flow's keys, as JSON. That form picks the key's task, and names its rows in the database.

Equal numbers have the same form, so 1 and 1.0 are one key. A tuple is a list. A value that JSON
lacks is an object that holds its packed bytes, so that it comes back with its type.

Python takes some keys with different forms for equal: True and 1, an enum's member and its value,
a named tuple and a plain one. So a dict must hold a key by its *identity*. That is the key itself,
or the key with its types if it has any of those.
"""

from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from itertools import chain, repeat, zip_longest
from operator import attrgetter
from typing import Any, TypeVar
from uuid import UUID

from squall.state.store import codec
from squall.state.store.objects import field_names, records_of, records_parts
from squall.stream.python_values import decode, is_a, strict_json
from squall.stream.values import encode, stable_hash

V = TypeVar("V")
_MOST_REMEMBERED = 200_000
_PLAIN = frozenset([str, int, float, bytes, type(None), Decimal, datetime, date, UUID])


class Memo(dict[Any, V]):
    """Remembers what a function gives for each key, up to a bound."""

    def __init__(self, function: Callable[[Any], V]) -> None:
        self._function = function

    def __missing__(self, key: Any) -> V:
        if len(self) >= _MOST_REMEMBERED:
            self.clear()
        found = self[key] = self._function(key)
        return found


class _Typed(tuple[Any, Any]):
    """A key, and its types."""

    __slots__ = ()


class _MixedTypes(Exception):
    pass


def identities(keys: list[Any]) -> list[Any]:
    try:
        types = _types_of(keys)
    except _MixedTypes:
        return [identities([each])[0] for each in keys]
    return list(map(_Typed, zip(keys, repeat(types)))) if types else keys


def key_of(identity: Any) -> Any:
    return identity[0] if type(identity) is _Typed else identity


def _types_of(keys: Sequence[Any]) -> tuple[Any, ...]:
    """What tells all these keys from others that equal them. It works on whole columns."""
    if (kinds := set(map(type, keys))) <= _PLAIN:
        return ()
    if kinds == {tuple} and _PLAIN.issuperset(map(type, chain.from_iterable(keys))):
        return ()
    if len(kinds) > 1:
        raise _MixedTypes
    (kind,), names = kinds, field_names(type(keys[0]))
    if kind is bool or is_a(keys[0], "numpy", "bool_"):
        return (bool,)
    columns: Iterable[Sequence[Any]] = (list(map(attrgetter(e), keys)) for e in names or ())
    if kind is tuple:
        columns = zip_longest(*keys)
    inner = tuple((at, types) for at, types in enumerate(map(_types_of, columns)) if types)
    return (kind, *inner) if inner or names is not None or issubclass(kind, Enum) else ()


def as_json(key: Any) -> Any:
    """It takes an identity too."""
    kind = type(key)
    if kind is str or kind is int or kind is bool or key is None:
        return key
    if kind is tuple:
        return list(map(as_json, key))
    if kind is _Typed:
        return as_json(key[0])
    if is_a(key, "numpy", "generic"):
        return as_json(key.item())
    if kind is float or kind is Decimal:
        if key != key or abs(key) == float("inf"):
            raise ValueError(f"{key} cannot be a key")
        if key == int(key):
            return int(key)
        if kind is float:
            return key
    if isinstance(key, frozenset):
        raise TypeError("A frozenset cannot be a key, as its order varies. Use a sorted tuple.")
    if kind is Decimal:
        key = key.normalize()
    elif kind is datetime and key.tzinfo:
        key = key.astimezone(UTC)
    elif field_names(kind):
        name, fields = records_parts([key])
        normal = {field: [_from_json(as_json(value))] for field, (value,) in fields.items()}
        (key,) = records_of(name, normal, 1)
    return {"packed": b2a_base64(codec.pack(key), newline=False).decode()}


def _from_json(form: Any) -> Any:
    if type(form) is list:
        return tuple(map(_from_json, form))
    return codec.unpack(a2b_base64(form["packed"])) if type(form) is dict else form


def hash_of(key: Any) -> int:
    """As a fields grouping works it out."""
    return stable_hash([as_json(key)])


def stored_key(key: Any) -> codec.Key:
    return encode([as_json(key)])


def key_from(stored: codec.Key) -> Any:
    return _from_json(decode(stored)[0])


def as_text(key: Any) -> str:
    """As a caller of DRPC writes it."""
    text = key if type(key) is str else strict_json(key).decode()
    return decode(text.encode()) if type(key) is not str and text[0] == '"' else text
