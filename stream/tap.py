"""A sample of the tuples that a task emits, for someone who is watching."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from squall.stream.values import excerpt

_SHOWN_BYTES = 2000


class Tapped(NamedTuple):
    stream: str
    values: str  # as JSON, cut short if long


class Tap:
    def __init__(self, streams: Collection[str], most: int) -> None:
        """Keep the first `most` tuples on each of `streams` after each `take`."""
        self.streams = frozenset(streams)
        self.most = most
        self._kept: list[Tapped] = []
        self._counts: Counter[str] = Counter()

    def wants(self, stream: str) -> bool:
        return stream in self.streams and self._counts[stream] < self.most

    def keep(self, stream: str, payload: bytes) -> None:
        self._kept.append(Tapped(stream, excerpt(payload.replace(b"\t", b""), _SHOWN_BYTES)))
        self._counts[stream] += 1

    def take(self) -> list[Tapped]:
        kept, self._kept = self._kept, []
        self._counts.clear()
        return kept
