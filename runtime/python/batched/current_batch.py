"""The batch that a bolt is working on.

Most bolts ack their inputs in order. As long as one does, no input need be held by itself, and
anchoring and acking go by position.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain, repeat
from operator import sub, xor
from typing import Any

from msgspec.structs import replace

from squall.stream.anchors import HeldInputs, Receipt
from squall.stream.batch import Batch, Roots
from squall.stream.ledger import Updates


class CurrentBatch:
    """Tracks one batch's inputs by position, for as long as they are acked in order."""

    def __init__(self, ids: range, batch: Batch, receipt: Receipt) -> None:
        self.ids = ids  # those that are not yet acked
        self.receipt = receipt
        self._first = ids.start
        self._batch = batch
        self._lengths = batch.runs if len(batch.roots) < len(ids) else []  # unless all are 1
        self._acked_runs = 0

    @cached_property
    def _ends(self) -> list[int]:
        return list(accumulate(self._lengths, initial=self._first))[1:]

    def _runs(self, ids: Iterable[int]) -> Iterable[int]:
        if self._lengths:
            return map(bisect_right, repeat(self._ends), ids)
        return map(sub, ids, repeat(self._first))

    def has_all(self, ids: Iterable[Any]) -> bool:
        return all(map(self.ids.__contains__, ids))

    def roots_of_each(self, ids: Iterable[int]) -> list[Roots]:
        return list(map(self._batch.roots.__getitem__, self._runs(ids)))

    def anchor_each(self, ids: Iterable[int], edges: Sequence[int]) -> None:
        own = self._batch.edges
        for run, edge in zip(self._runs(ids), edges, strict=True):
            own[run] ^= edge

    @cached_property
    def distinct_roots(self) -> Roots | None:
        """The roots of the whole batch, or None if two of its runs share one."""
        roots = tuple(chain.from_iterable(self._batch.roots))
        return roots if len(set(roots)) == len(roots) else None

    def is_whole(self, ids: Sequence[Any]) -> bool:
        """Whether one emit can be anchored to `ids` with `anchor_all`."""
        return ids == self.ids and self.ids.start == self._first and self.distinct_roots is not None

    def anchor_all(self, edges: int) -> None:
        self._batch.edges = list(map(xor, self._batch.edges, repeat(edges)))

    def ack(self, count: int, updates: Updates) -> None:
        """Ack the next `count` inputs. A run's edge is acked together with its last input."""
        self.ids = self.ids[count:]
        (end,) = self._runs([self.ids.start])
        runs, self._acked_runs = slice(self._acked_runs, end), end
        updates.ack(self._batch.roots[runs], self._batch.edges[runs])

    def hand_to(self, held: HeldInputs) -> None:
        if self.ids:
            batch, run = self._batch, self._acked_runs
            lengths = self._lengths[run:]
            if lengths:
                lengths[0] = self._ends[run] - self.ids.start
            rest = replace(batch, roots=batch.roots[run:], edges=batch.edges[run:], runs=lengths)
            held.hold(self.ids, rest, self.receipt)
