"""The bolt's side of acking: the inputs that it holds, and what it has anchored to them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice, repeat, takewhile
from typing import Any

from msgspec import Struct

from squall.stream.batch import Batch, Roots
from squall.stream.errors import BadMessageError
from squall.stream.ledger import TAG, Cause, Failure, Updates

TupleId = Any  # whatever the holder numbers its inputs with
_MAX_UNTRACKED = 100_000  # untracked inputs are held only so that a drain can wait for them


def as_id(value: Any) -> str:
    """An input's id, from a multilang message."""
    if type(value) not in (str, int):
        raise BadMessageError("a tuple's id must be a string")
    return str(value)


def as_ids(anchors: Any) -> list[str]:
    return [as_id(each) for each in (anchors if isinstance(anchors, list) else [anchors])]


class Receipt:
    """When a batch was handed over, and where from. All its tuples share one."""

    __slots__ = ("component", "stream", "time")

    def __init__(self, component: str, stream: str, time: float) -> None:
        self.component = component
        self.stream = stream
        self.time = time


class _Run(Struct, eq=False, gc=False):
    """Consecutive inputs that share an edge, which is acked together with the last of them."""

    roots: Roots
    edges: int  # its own, XOR those anchored to it
    receipt: Receipt
    unacked: int
    partial: dict[int, int] | None = None  # by root: edges that count for only some of the roots


class HeldInputs:
    """A bolt's unacked inputs. An ack, fail or anchor that names any other id has no effect."""

    def __init__(self, updates: Updates, task: int) -> None:
        self._task = task
        self._updates = updates
        self._held: dict[TupleId, _Run] = {}

    def __len__(self) -> int:
        return len(self._held)

    def __contains__(self, tuple_id: TupleId) -> bool:
        return tuple_id in self._held

    def among(self, ids: Iterable[TupleId]) -> list[TupleId]:
        return list(filter(self._held.__contains__, ids))

    def hold(self, ids: Iterable[TupleId], batch: Batch, receipt: Receipt) -> None:
        lengths = batch.runs or repeat(1)
        runs: Iterable[_Run] = map(_Run, batch.roots, batch.edges, repeat(receipt), lengths)
        if batch.runs:
            runs = chain.from_iterable(map(repeat, runs, batch.runs))
        self._held.update(zip(ids, runs, strict=True))

    def _runs(self, ids: Iterable[TupleId]) -> Iterable[_Run]:
        return dict.fromkeys(filter(None, map(self._held.get, ids)))

    def roots(self, anchors: Sequence[TupleId]) -> Roots:
        """The trees that a tuple with these anchors joins."""
        if len(anchors) == 1:
            run = self._held.get(anchors[0])
            return run.roots if run else ()
        return tuple({root for run in self._runs(anchors) for root in run.roots})

    def anchor(self, anchors: Sequence[TupleId], edges: int) -> None:
        """Record new edges so that each root hears of them once, when an anchor is acked."""
        if len(anchors) == 1:
            if only := self._held.get(anchors[0]):
                only.edges ^= edges
            return
        told: set[int] = set()
        for run in self._runs(anchors):
            if told.isdisjoint(run.roots):
                run.edges ^= edges
            else:
                partial = run.partial = run.partial or {}
                for root in set(run.roots) - told:
                    partial[root] = partial.get(root, 0) ^ edges
            told.update(run.roots)

    def roots_of_each(self, ids: Iterable[TupleId]) -> list[Roots]:
        return [run.roots if run else () for run in map(self._held.get, ids)]

    def anchor_each(self, ids: Iterable[TupleId], edges: list[int]) -> None:
        for run, edge in zip(map(self._held.get, ids), edges, strict=True):
            if run:
                run.edges ^= edge

    def ack(self, tuple_id: TupleId) -> Receipt | None:
        run = self._held.pop(tuple_id, None)
        if run is None:
            return None
        self._ack(run, 1)
        return run.receipt

    def ack_all(self, ids: Iterable[TupleId]) -> dict[Receipt, int]:
        """Return how many were acked of each receipt."""
        acked: dict[Receipt, int] = {}
        for run, count in Counter(map(self._held.pop, ids, repeat(None))).items():
            if run:
                self._ack(run, count)
                acked[run.receipt] = acked.get(run.receipt, 0) + count
        return acked

    def _ack(self, run: _Run, count: int) -> None:
        run.unacked -= count
        if run.unacked:
            return
        acks, edges = self._updates.acks, run.edges
        for root in run.roots:
            acks[root] = acks.get(root, 0) ^ edges
        if run.partial:
            for root, edges in run.partial.items():
                acks[root] ^= edges

    def fail(
        self, tuple_id: TupleId, cause: Cause = Cause.FAILED, exception: str = ""
    ) -> Receipt | None:
        run = self._held.pop(tuple_id, None)
        if run is None:
            return None
        self._updates.fail([run.roots], Failure(cause, self._task, exception))
        # The rest of the run has nothing to add to its trees, but keeps its tags.
        run.roots = tuple([root for root in run.roots if root & TAG])
        return run.receipt

    def older_than(self, time: float) -> list[TupleId]:
        return list(takewhile(lambda each: self._held[each].receipt.time < time, self._held))

    def overdue(self, time: float, timeouts: bool) -> list[TupleId]:
        """The inputs to forget: their trees have timed out by now, or they are untracked."""
        old = [
            each
            for each in self.older_than(time)
            if not (roots := self._held[each].roots)
            or (timeouts and not any(root & TAG for root in roots))
        ]
        surplus = islice(self._held.items(), max(0, len(self._held) - _MAX_UNTRACKED))
        return old + [each for each, run in surplus if not run.roots]
