"""The child's side of a spout on the batched dialect, with no IO."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from squall.multilang.batched.messages import Results, SpoutOrder, Welcome
from squall.runtime.context import Origin
from squall.runtime.python.batched.task import Lane, Outlet, new_edges
from squall.sdk.driver import SpoutDriver
from squall.stream.batch import Roots
from squall.stream.counters import count_acks
from squall.stream.ledger import RootIds
from squall.stream.topology import DEFAULT_STREAM

_TURN_SECS = 0.01  # after which acks and a deactivation get their turn
_SLOW_SECS = 0.002  # after a call that took this long, its tuples do not wait for the next call
_MOST_IN_ONE_CALL = 1_000_000  # tracked emits; a spout that never returns cannot hear of them


class _Ids(list[Any]):
    """Those of tuples that share a tree."""


def _each_of(trees: list[Any]) -> list[Any]:
    if _Ids not in map(type, trees):
        return trees
    ids = []
    for tree in trees:
        ids += tree if type(tree) is _Ids else [tree]
    return ids


class SpoutTask(Outlet):
    driver: SpoutDriver

    def __init__(
        self, welcome: Welcome, send: Callable[[Results], None], clock: Callable[[], float]
    ) -> None:
        super().__init__(welcome, send, clock)
        self._root_ids = RootIds(welcome.task)
        self._tuple_ids: dict[int, Any] = {}  # by root
        self._opened: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self._untracked: list[Any] = []  # the ids of tuples that are acked as they are emitted
        self._active = False
        self._is_slow = False  # in the last order

    def _obey(self, order: SpoutOrder) -> None:
        driver, spout, marks = self.driver, self.driver.component, self._root_ids.marks
        self._emits, self._is_slow = 0, False
        if order.active != self._active:
            self._active = order.active
            driver.call(spout.activate if order.active else spout.deactivate)
        acked = _each_of(list(map(self._tuple_ids.pop, order.acked)))
        for tuple_id in acked if marks else ():
            marks.pop(repr(tuple_id), None)
        driver.call_each(spout.ack, acked)
        for root, failure in order.failed.items():
            for tuple_id in _each_of([self._tuple_ids.pop(root)]):
                self._root_ids.note(repr(tuple_id), failure)
                driver.call(spout.fail, tuple_id)
        dry = self.ask(order.wanted)
        self.flush(answered=1, dry=dry, slow=self._is_slow)

    def ask(self, wanted: int) -> bool:
        """Call `next_tuple` for that many tuples. True if it has run dry."""
        dry = False

        def turns() -> Iterator[Any]:
            nonlocal dry
            clock, spout, enough = self._clock, self.driver.component, self._emits + wanted
            now = clock()
            end = now + _TURN_SECS
            while not dry and (before := self._emits) < enough and now < end:
                yield spout
                dry, began, now = self._emits == before, now, clock()
                if now - began > _SLOW_SECS:
                    self._is_slow = now - began > _SLOW_SECS * (self._emits - before)
                    return

        if wanted:
            self.driver.call_each(_next_tuple, turns())
        with self.lock:
            self._join_open(*self._lanes.values())
        if self._untracked:
            with self.lock:
                acked, self._untracked = _each_of(self._untracked), []
                count_acks(self._counters, "", DEFAULT_STREAM, len(acked), 0.0)
            self.driver.call_each(self.driver.component.ack, acked)
        return dry

    def emit_together(
        self, rows: Sequence[Sequence[Any]], stream: str | None, ids: Sequence[Any]
    ) -> bool:
        marks = self._root_ids.marks  # a replay needs a tree of its own
        if None in ids or (marks and not marks.keys().isdisjoint(map(repr, ids))):
            return False
        if is_sent := self._emit_run(rows, stream, (_Ids(ids),)):
            self._emits += len(rows) - 1
        return is_sent

    def _roots(self, origin: Origin) -> Roots:
        if origin[0] is None:
            return ()
        if not self._welcome.tracking:
            self._untracked += origin if self._emits <= _MOST_IN_ONE_CALL else ()
            return ()
        if self._emits > _MOST_IN_ONE_CALL:
            self._warn("Its tuples are no longer tracked: it must return from `next_tuple`")
            return ()
        ids = self._root_ids
        ids.set_behind(self.driver.component.is_behind)
        return (ids.new(repr(origin[0]) if ids.marks else None),)

    def _join(self, origin: Origin, roots: Roots, edges: int, stream: str) -> None:
        if roots:
            self._tuple_ids[roots[0]] = origin[0]
            self._opened[stream][roots[0]] = edges

    def _join_each(self, lane: Lane, starts: list[int], origins: list[Any]) -> None:
        is_tracking = self._welcome.tracking and self._emits <= _MOST_IN_ONE_CALL
        if not is_tracking or self._root_ids.marks or type(None) in map(type, origins):
            for start, tuple_id in zip(starts, origins, strict=True):
                self._add_run(lane, start, (tuple_id,))
            return
        self._root_ids.set_behind(self.driver.component.is_behind)
        roots, edges = list(self._root_ids.new_unmarked(len(origins))), new_edges(len(origins))
        self._tuple_ids.update(zip(roots, origins, strict=True))
        self._opened[lane.stream].update(zip(roots, edges, strict=True))
        lane.starts += starts
        lane.roots += zip(roots)
        lane.edges += edges

    def leave(self) -> None:
        self.flush()

    def _news(self) -> dict[str, Any]:
        opened, self._opened = self._opened, defaultdict(dict)
        return {"opened": dict(opened)}


def _next_tuple(spout: Any) -> Any:
    return spout.next_tuple()
