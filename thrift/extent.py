"""Finds where a binary Thrift message ends, and checks its limits, without decoding it.

Storm's TLS clients send no frames, so the only way to find a message's end is to walk through it.
The walk is a generator that yields whenever it needs more bytes. It resumes there when they arrive,
so each byte is visited once.
"""

from collections.abc import Generator

from thriftpy2.thrift import TType

MOST_DEPTH = 64  # thriftpy2's own limit
# The items allowed for each MiB of the size limit. An empty struct is one byte on the wire, but
# hundreds in memory.
MOST_ITEMS = 100_000

_FIXED = {TType.BOOL: 1, TType.BYTE: 1, TType.I16: 2, TType.I32: 4, TType.I64: 8, TType.DOUBLE: 8}
_Steps = Generator[None, None, None]  # yields whenever it needs more bytes


class RefusedError(ValueError):
    pass


class Extent:
    """Measures the message at the start of `data`, to which the caller may still append."""

    def __init__(self, data: bytes | bytearray, max_bytes: int) -> None:
        self._data = data
        self._max_bytes = max_bytes
        self._most_items = max(MOST_ITEMS, MOST_ITEMS * max_bytes >> 20)
        self._at = self._items = 0
        self._steps = self._message()

    def size(self) -> int | None:
        """The message's size, or None if it is incomplete.

        Raises `RefusedError` as soon as the message is known to be malformed or over a limit.
        """
        return self._at if next(self._steps, True) else None

    def _skip(self, count: int) -> _Steps:
        self._at += count
        if self._at > self._max_bytes:
            raise RefusedError(
                f"The request takes {self._at:,} bytes or more, "
                f"and the limit is {self._max_bytes:,}"
            )
        while self._at > len(self._data):
            yield

    def _take(self, count: int) -> Generator[None, None, int]:
        yield from self._skip(count)
        return int.from_bytes(self._data[self._at - count : self._at])

    def _message(self) -> _Steps:
        first = yield from self._take(4)
        if first >> 31:  # a version and a kind, and then the name
            yield from self._value(TType.STRING, 0)
        else:
            yield from self._skip(first + 1)
        yield from self._skip(4)
        yield from self._value(TType.STRUCT, 0)

    def _value(self, kind: int, depth: int) -> _Steps:
        if kind in _FIXED:
            yield from self._skip(_FIXED[kind])
        elif kind == TType.STRING:
            yield from self._skip((yield from self._take(4)))
        elif depth >= MOST_DEPTH:
            raise RefusedError(f"The request is nested more than {MOST_DEPTH} deep")
        elif kind == TType.STRUCT:
            while field := (yield from self._take(1)):
                yield from self._skip(2)
                yield from self._value(field, depth + 1)
        elif kind in (TType.LIST, TType.SET, TType.MAP):
            width = 2 if kind == TType.MAP else 1
            kinds = (yield from self._take(width)).to_bytes(width)
            count = yield from self._take(4)
            self._items += count
            if self._items > self._most_items:
                raise RefusedError(
                    f"The request's lists, sets and maps hold {self._items:,} items or more, "
                    f"and the limit is {self._most_items:,}"
                )
            for _ in range(count):
                for each in kinds:
                    yield from self._value(each, depth + 1)
        else:
            raise RefusedError(f"The request is not binary Thrift, which has no type {kind}")
