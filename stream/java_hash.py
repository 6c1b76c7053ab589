"""Java's hash code for values that arrive as JSON.

A Java bolt's fields grouping uses Storm's hash, whatever language its senders are in. Each key then
reaches the task that it reached on Storm, which may have stored state for it.
"""

import struct
from functools import lru_cache
from typing import Any

_MASK, _SIGN = (1 << 32) - 1, 1 << 31


def java_hash(key: list[Any]) -> int:
    """`Arrays.deepHashCode` of the key, as a signed number."""
    return (_hash(key) ^ _SIGN) - _SIGN


def _hash(value: Any) -> int:
    if isinstance(value, str):
        return _short_text_hash(value) if len(value) <= 100 else _text_hash(value)
    if isinstance(value, list):
        return _polynomial(1, map(_hash, value))
    if isinstance(value, bool):
        return 1231 if value else 1237
    if isinstance(value, float):
        return _folded(struct.unpack(">Q", struct.pack(">d", value))[0])
    if isinstance(value, int):
        return value & _MASK if -_SIGN <= value < _SIGN else _folded(value)
    if isinstance(value, dict):
        return sum(_hash(name) ^ _hash(each) for name, each in value.items()) & _MASK
    return 0


def _folded(bits: int) -> int:
    return (bits ^ bits >> 32) & _MASK


def _polynomial(result: int, terms: Any) -> int:
    for term in terms:
        result = (31 * result + term) & _MASK
    return result


def _text_hash(text: str) -> int:
    return _polynomial(0, memoryview(text.encode("utf-16", "surrogatepass")).cast("H")[1:])


_short_text_hash = lru_cache(maxsize=16_384)(_text_hash)
