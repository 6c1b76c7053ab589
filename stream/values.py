"""JSON for tuple values, such that every value arrives as it was sent.

orjson alone rejects NaN and lone surrogates, and silently reads integers beyond 64 bits as
floats. Text that may hold those goes through the standard library, and the numbers that orjson
cannot write travel as their original digits.
"""

import json
import math
import zlib
from contextlib import suppress
from typing import Any

import orjson

from squall.stream.errors import BadMessageError

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789-", b"0" * 10)
_WIDEST_SAFE_INTEGER = 19  # characters, counting the sign
_TAB = ord("\t")
_HUGE = b"0" * (_WIDEST_SAFE_INTEGER + 1)


def may_hold_huge_integer(text: bytes) -> bool:
    """Whether `text` has a run of digits that orjson might round. A regex is ten times slower."""
    return _HUGE in text.translate(_DIGITS_TO_ZERO)


def _exact_integer(digits: str) -> Any:
    return int(digits) if len(digits) <= _WIDEST_SAFE_INTEGER else orjson.Fragment(digits)


def _exact_float(digits: str) -> Any:
    value = float(digits)
    return value if math.isfinite(value) else orjson.Fragment(digits)


EXACT = json.JSONDecoder(
    parse_int=_exact_integer, parse_float=_exact_float, parse_constant=orjson.Fragment
)


def decode(text: bytes) -> Any:
    """Parse a line for routing or for `encode`. The marks of Python's types are ignored."""
    if not may_hold_huge_integer(text):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(text)
    return EXACT.decode(text.decode())


def as_array(lines: bytes) -> bytes:
    """Join lines of JSON, each of which ends in a newline, into one array."""
    return b"".join([b"[", memoryview(lines.replace(b"\n", b","))[:-1], b"]"])


def decode_lines(lines: bytes) -> list[Any]:
    rows: list[Any] = decode(as_array(lines))
    return rows


def encode(value: Any, option: int = 0) -> bytes:
    """One line of JSON for a value that orjson or `EXACT` has read."""
    try:
        # The copy matters: orjson's own result keeps a 4 KB buffer for as long as it lives.
        return b"%b" % orjson.dumps(value, option=option)
    except TypeError:
        try:
            return _encode_in_parts(value, option)
        except RecursionError:
            raise BadMessageError("a value is nested too deeply") from None


def _encode_in_parts(value: Any, option: int) -> bytes:
    """Encode what orjson refuses: a lone surrogate, or very deep nesting."""
    if isinstance(value, list):
        return b"[%b]" % b",".join([encode(item, option) for item in value])
    if isinstance(value, dict):
        keys = sorted(value) if option & orjson.OPT_SORT_KEYS else value
        pairs = [b"%b:%b" % (encode(key), encode(value[key], option)) for key in keys]
        return b"{%b}" % b",".join(pairs)
    return json.dumps(value).encode()


def stable_hash(key: list[Any]) -> int:
    """Unlike `hash`, it is the same in every process. As on Storm, 1, 1.0 and "1" differ."""
    try:
        text = orjson.dumps(key, None, orjson.OPT_SORT_KEYS)
    except TypeError:
        text = encode(key, orjson.OPT_SORT_KEYS)
    if _TAB in text:  # a MessagePack child's binary value comes with the mark of its type
        text = text.replace(b"\t", b"")
    # A CRC's low bits are linear in the input, so similar keys would share tasks.
    return zlib.crc32(text) * 0x9E3779B1 >> 24


def excerpt(text: bytes, limit: int = 300) -> str:
    """The start of `text`, for a log line or an error."""
    shown = text[:limit].decode(errors="replace")
    return shown if len(text) <= limit else f"{shown}... ({len(text):,} bytes)"


def describe(value: Any, limit: int = 300) -> str:
    """The start of any value that a child can send, as JSON."""
    try:
        return excerpt(encode(value), limit)
    except BadMessageError:
        return "(nested too deeply to show)"
