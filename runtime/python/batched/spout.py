"""A spout's task on the batched protocol.

It gives each tracked tuple a root id, and keeps the spout's own id for it until the worker's
ledger reports that root as acked or failed. The worker says how many tuples it has room for.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import length_hint
from typing import Any

from squall.multilang.batched.messages import POLL_SECS, Results, Setup, SpoutRequest
from squall.runtime.operator import Source
from squall.runtime.python.batched.stream_buffer import StreamBuffer
from squall.runtime.python.batched.task import BatchedTask, new_edges
from squall.runtime.python.task import Origin
from squall.stream.batch import Roots
from squall.stream.counters import sum_acks
from squall.stream.ledger import RootIds
from squall.stream.topology import DEFAULT_STREAM

_SLOW_SHARE = 0.2  # of a request's time. After a call that long, its tuples do not wait for more.
_MAX_EMITS_IN_ONE_CALL = 1_000_000  # tracked emits; a spout that never returns cannot hear of them


class SharedIds(list[Any]):
    """The ids of tuples that share a tree."""


def each_id(trees: list[Any]) -> list[Any]:
    if SharedIds not in map(type, trees):
        return trees
    ids = []
    for tree in trees:
        ids += tree if type(tree) is SharedIds else [tree]
    return ids


class SpoutTask(BatchedTask[Source]):
    """Polls a `Source`, and tells it which of its tuples were acked or failed."""

    def __init__(self, operator: Source, setup: Setup, send: Callable[[Results], None]) -> None:
        super().__init__(operator, setup, send)
        self._root_ids = RootIds(setup.task)
        self._tuple_ids: dict[int, Any] = {}  # by root
        self._opened: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self._untracked: list[Any] = []  # the ids of tuples that are acked as they are emitted
        self._active = False
        self._is_slow = False  # during the last request
        self._poll_secs = POLL_SECS
        self._unheard: Iterator[Any] = iter(())  # the acks or fails that the source is getting
        self._unheard_at_flush = 0

    def _handle(self, request: SpoutRequest) -> None:
        marks = self._root_ids.marks
        self._emits, self._is_slow, self._poll_secs = 0, False, request.poll_secs
        if request.active != self._active:
            self._active = request.active
            self.operator.set_active(request.active)
        self.is_busy = True
        acked = each_id(list(map(self._tuple_ids.pop, request.acked)))
        for tuple_id in acked if marks else ():
            marks.pop(repr(tuple_id), None)
        self.operator.on_acked(acked)
        for root, failure in request.failed.items():
            failed = each_id([self._tuple_ids.pop(root)])
            for tuple_id in failed:
                self._root_ids.note(repr(tuple_id), failure)
            self.operator.on_failed(failed)
        dry = self.ask(request.wanted)
        self.is_busy = False
        self.flush(
            answered=1,
            dry=dry,
            slow=self._is_slow,
            has_replays=self.operator.has_replays,
            is_behind=self.operator.is_behind,
        )

    def one_by_one(self, items: Sequence[Any]) -> Iterator[Any]:
        self._unheard = iter(items)
        if len(items) > 1 and not self.has_output.is_set():
            self.has_output.set()
        return self._unheard

    def ask(self, wanted: int) -> bool:
        """Poll the source for that many tuples. Returns True if it had no more to emit."""
        dry = False

        def turns() -> Iterator[None]:
            nonlocal dry
            clock, enough = self.clock, self._emits + wanted
            now = clock()
            end, slow_secs = now + self._poll_secs, _SLOW_SHARE * self._poll_secs
            while not dry and (before := self._emits) < enough and now < end:
                yield
                dry, began, now = self._emits == before, now, clock()
                if now - began > slow_secs:
                    self._is_slow = now - began > slow_secs * (self._emits - before)
                    return

        if wanted:
            self.operator.poll(turns())
        with self.lock:
            self._anchor_pending()
        if self._untracked:
            with self.lock:
                acked, self._untracked = each_id(self._untracked), []
                sum_acks(self._counters, "", DEFAULT_STREAM, len(acked), 0.0)
            self.operator.on_acked(acked)
        return dry

    def emit_together(
        self, rows: Sequence[Sequence[Any]], stream: str | None, ids: Sequence[Any]
    ) -> bool:
        marks = self._root_ids.marks  # a replay needs a tree of its own
        if None in ids or (marks and not marks.keys().isdisjoint(map(repr, ids))):
            return False
        if is_sent := self._emit_run(rows, stream, (SharedIds(ids),)):
            self._emits += len(rows) - 1
        return is_sent

    def _roots(self, origin: Origin) -> Roots:
        if origin[0] is None:
            return ()
        if not self._setup.tracking:
            self._untracked += origin if self._emits <= _MAX_EMITS_IN_ONE_CALL else ()
            return ()
        if self._emits > _MAX_EMITS_IN_ONE_CALL:
            self._warn("Its tuples are no longer tracked: it must return from `next_tuple`")
            return ()
        ids = self._root_ids
        return (ids.new(repr(origin[0]) if ids.marks else None),)

    def _route(self, *emit: Any, **options: Any) -> list[int] | None:
        """An untracked tuple is acked at once, but not if its emit raises."""
        before = len(self._untracked)
        try:
            return super()._route(*emit, **options)
        except ValueError:
            del self._untracked[before:]
            raise

    def _anchor(self, origin: Origin, roots: Roots, edges: int, stream: str) -> None:
        if roots:
            self._tuple_ids[roots[0]] = origin[0]
            self._opened[stream][roots[0]] = edges

    def _anchor_each(self, buffer: StreamBuffer, starts: list[int], origins: list[Any]) -> None:
        is_tracking = self._setup.tracking and self._emits <= _MAX_EMITS_IN_ONE_CALL
        if not is_tracking or self._root_ids.marks or type(None) in map(type, origins):
            for start, tuple_id in zip(starts, origins, strict=True):
                self._add_run(buffer, start, (tuple_id,))
            return
        roots, edges = list(self._root_ids.new_unmarked(len(origins))), new_edges(len(origins))
        self._tuple_ids.update(zip(roots, origins, strict=True))
        self._opened[buffer.stream].update(zip(roots, edges, strict=True))
        buffer.starts += starts
        buffer.roots += zip(roots)
        buffer.edges += edges

    def leave(self, is_blameless: bool = False) -> None:
        self.flush()

    def _take_results(self) -> dict[str, Any]:
        opened, self._opened = self._opened, defaultdict(dict)
        before, self._unheard_at_flush = self._unheard_at_flush, length_hint(self._unheard)
        return {"opened": dict(opened), "is_alive": self._unheard_at_flush != before}
