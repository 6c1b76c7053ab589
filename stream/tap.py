"""A sample of the tuples that a task emits, for someone who is watching.

Each value is shown as JSON, except that a type which JSON lacks is named, as in `b'hello'` and
`Decimal(1.5)`. The text is rewritten and not decoded, because the worker may lack numpy.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from squall.stream.python_values import ARRAY_MARKS, decode
from squall.stream.values import excerpt

_SHOWN_CHARACTERS = 500  # of each value
_MOST_VALUES = 100
_BYTES_A_TAKE = 1 << 20  # for each stream. Finding the ends of values takes the worker's time.
_SKIPPER = json.JSONDecoder(parse_int=len, parse_float=len)
_SPACE = re.compile(r"[\t ]*")
_TOKEN = re.compile(r'(\t*)[\t ]*("[^"\\]*(?:\\.[^"\\]*)*"|[-+.\w]+|.)')


class Tapped(NamedTuple):
    stream: str
    values: tuple[str, ...]  # as text, each cut short if long


class Tap:
    def __init__(self, streams: Collection[str], most: int) -> None:
        """Keep the first `most` tuples on each of `streams` after each `take`."""
        self.streams = frozenset(streams)
        self.most = most
        self._kept: list[Tapped] = []
        self._counts: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()

    def wants(self, stream: str) -> bool:
        has_room = self._counts[stream] < self.most and self._bytes[stream] < _BYTES_A_TAKE
        return has_room and stream in self.streams

    def keep(self, stream: str, payload: bytes) -> None:
        self._kept.append(Tapped(stream, shown_values(payload)))
        self._counts[stream] += 1
        self._bytes[stream] += len(payload)

    def take(self) -> list[Tapped]:
        kept, self._kept = self._kept, []
        self._counts.clear()
        self._bytes.clear()
        return kept


def shown_values(payload: bytes) -> tuple[str, ...]:
    try:
        values = list(islice(_split(payload.decode(errors="replace")), _MOST_VALUES + 1))
        return (*map(_shown, values[:_MOST_VALUES]), *(["..."] if values[_MOST_VALUES:] else []))
    except (
        ValueError,
        LookupError,
        ArithmeticError,
        RecursionError,
    ):  # watching a task must not crash its worker
        return (excerpt(payload, _SHOWN_CHARACTERS),)


def _split(line: str) -> Iterator[str]:
    """The text of each value in a tuple, with its marks."""
    start = line.index("[") + 1
    while (space := _SPACE.match(line, start)) and line[space.end() : space.end() + 1] not in "]":
        _, end = _SKIPPER.raw_decode(line, space.end())
        yield line[start:end]
        start = line.find(",", end) + 1 or len(line)


def _shown(value: str) -> str:
    text = ""
    for token in _TOKEN.finditer(value):
        text += _spelled(*token.groups())
        if len(text) > _SHOWN_CHARACTERS:
            text = f"{text[:_SHOWN_CHARACTERS]}... ({len(value.encode()):,} bytes)"
            break
    return text.encode(errors="backslashreplace").decode()  # for a lone surrogate


def _spelled(mark: str, token: str) -> str:
    if not mark:
        return json.dumps(json.loads(token), ensure_ascii=False) if token[0] == '"' else token
    if token in "[]":
        return "])" if token == "]" else f"{ARRAY_MARKS[len(mark)]}(["
    value = decode(f"{mark}{token}".encode())
    return repr(value) if isinstance(value, bytes) else f"{type(value).__name__}({value})"
