"""A flow's keys, as JSON. That form picks the key's task, and names its rows in the database.

Keys that are equal in Python have the same form, so 1 and 1.0 are one key. A tuple is a list. A
value that JSON lacks is an object that holds its packed bytes, so that it comes back with its type.
"""

from binascii import a2b_base64, b2a_base64
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, TypeVar

from squall.state.store import codec
from squall.state.store.objects import field_names
from squall.stream.python_values import decode, is_a, strict_json
from squall.stream.values import encode, stable_hash

V = TypeVar("V")
_MOST_REMEMBERED = 200_000


class Memo(dict[Any, V]):
    """Remembers what a function gives for each key, up to a bound."""

    def __init__(self, function: Callable[[Any], V]) -> None:
        self._function = function

    def __missing__(self, key: Any) -> V:
        if len(self) >= _MOST_REMEMBERED:
            self.clear()
        found = self[key] = self._function(key)
        return found


def as_json(key: Any) -> Any:
    kind = type(key)
    if kind is str or kind is int or kind is bool or key is None:
        return key
    if kind is tuple:
        return list(map(as_json, key))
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
    for name in field_names(kind) or ():
        as_json(getattr(key, name))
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
