"""The bolt's side of acking: the inputs that it holds, and what it has anchored to them."""

from collections.abc import Iterable
from itertools import islice, repeat, takewhile
from typing import Any

from squall.stream.batch import Batch, Roots
from squall.stream.ledger import Cause, Failure, Updates


class Receipt:
    """When a batch was handed over, and where from. All its tuples share one."""

    __slots__ = ("component", "stream", "time")

    def __init__(self, component: str, stream: str, time: float) -> None:
        self.component = component
        self.stream = stream
        self.time = time


class HeldInputs:
    """An ack, fail or anchor that names a finished or unknown id changes nothing."""

    def __init__(self, updates: Updates, task: int) -> None:
        self._task = task
        self._updates = updates
        # id -> [roots, own edge XOR the edges anchored to it, receipt]; lists are quick to build
        self._held: dict[str, list[Any]] = {}
        # id -> root -> edges that count for only some of that input's roots
        self._partial: dict[str, dict[int, int]] = {}

    def __len__(self) -> int:
        return len(self._held)

    def __contains__(self, tuple_id: str) -> bool:
        return tuple_id in self._held

    def hold(self, ids: Iterable[str], batch: Batch, receipt: Receipt) -> None:
        entries = map(list, zip(batch.roots, batch.edges, repeat(receipt)))
        self._held.update(zip(ids, entries, strict=True))

    def roots(self, anchors: list[str]) -> Roots:
        """The trees that a tuple with these anchors joins."""
        if len(anchors) == 1:
            entry = self._held.get(anchors[0])
            return entry[0] if entry else ()
        held = self._held
        return tuple({root for each in anchors if each in held for root in held[each][0]})

    def anchor(self, anchors: list[str], edges: int) -> None:
        """Record new edges so that each root hears of them once, when an anchor is acked."""
        if len(anchors) == 1:
            if entry := self._held.get(anchors[0]):
                entry[1] ^= edges
            return
        told: set[int] = set()
        for tuple_id in filter(self._held.__contains__, anchors):
            entry = self._held[tuple_id]
            if told.isdisjoint(entry[0]):
                entry[1] ^= edges
            else:
                for root in set(entry[0]) - told:
                    partial = self._partial.setdefault(tuple_id, {})
                    partial[root] = partial.get(root, 0) ^ edges
            told.update(entry[0])

    def ack(self, tuple_id: str) -> Receipt | None:
        entry = self._held.pop(tuple_id, None)
        if entry is None:
            return None
        roots, edges, _ = entry
        receipt: Receipt = entry[2]
        acks = self._updates.acks
        for root in roots:
            acks[root] = acks.get(root, 0) ^ edges
        if self._partial:
            for root, edges in self._partial.pop(tuple_id, {}).items():
                acks[root] ^= edges
        return receipt

    def fail(self, tuple_id: str, cause: Cause = Cause.FAILED) -> Receipt | None:
        entry = self._held.pop(tuple_id, None)
        if entry is None:
            return None
        receipt: Receipt = entry[2]
        self._partial.pop(tuple_id, None)
        self._updates.fail([entry[0]], Failure(cause, self._task))
        return receipt

    def older_than(self, time: float) -> list[str]:
        return list(takewhile(lambda each: self._held[each][2].time < time, self._held))

    def oldest_untracked(self, count: int) -> list[str]:
        """Among the oldest `count`."""
        return [each for each, entry in islice(self._held.items(), max(0, count)) if not entry[0]]
