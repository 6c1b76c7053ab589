"""The child's side of a bolt on the batched dialect, with no IO."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import accumulate, chain, compress, pairwise
from operator import ne, or_
from typing import Any

from squall.multilang.batched.messages import BoltOrder, Results, Welcome
from squall.runtime.context import Origin, OwnTree
from squall.runtime.fields import Fields
from squall.runtime.python.batched.current_batch import FreshInputs
from squall.runtime.python.batched.own_trees import OwnTrees
from squall.runtime.python.batched.task import Lane, Outlet, new_edges
from squall.runtime.tuples import Tuples, ids_of
from squall.sdk.driver import BoltDriver
from squall.stream.anchors import HeldInputs, Receipt
from squall.stream.batch import Batch, Roots
from squall.stream.counters import count_acks
from squall.stream.ledger import BEHIND, REPLAY, Cause
from squall.stream.values import as_array

_HAND_ON_SECS = 0.0005  # of work, after which the next task need not wait for all of an order
_NO_GROUP: tuple[Origin, Sequence[Any], Roots] = (), (), ()


class BoltTask(Outlet):
    driver: BoltDriver

    def __init__(
        self, welcome: Welcome, send: Callable[[Results], None], clock: Callable[[], float]
    ) -> None:
        super().__init__(welcome, send, clock)
        self._held = HeldInputs(self._updates, welcome.task)
        self._taken = 0  # inputs so far, which is the next one's id
        self._consumed = self._reported = 0
        self._batches: dict[Receipt, list[int]] = {}  # its first id, and inputs still held
        self._unfinished: dict[int, int] = {}
        self._expired = 0
        self._fresh: FreshInputs | None = None
        self._group = _NO_GROUP  # the last origin of several inputs, while they are all held
        self._anchors: Sequence[Any] = []  # of the emit in progress
        self._arrived_roots: list[Roots] = []
        self.trees = OwnTrees(welcome, self, self._updates)

    def _obey(self, order: BoltOrder) -> None:
        self.is_busy = True
        self.stirred.set()
        began = flushed_at = self._clock()
        for batch in order.batches:
            if self._clock() - flushed_at > _HAND_ON_SECS:
                self.flush()
                flushed_at = self._clock()
            self._execute(batch)
        self.trees.end(order.verdicts)
        if order.room:
            self.driver.call(self.trees.take_on_room(), order.room)
        if order.tick:
            self.driver.tick(self._welcome.tick_secs)
        if order.alone:
            self.driver.settle()
        if order.expire_secs is not None:
            self._expire(self._clock() - order.expire_secs, order.timeouts)
        self.is_busy = False
        self.flush(answered=1, tick_secs=self._clock() - began if order.tick else 0.0)

    def _execute(self, batch: Batch) -> None:
        source, stream = self._welcome.components[batch.source], batch.stream
        receipt = Receipt(source, stream, self._clock())
        ids = range(self._taken, self._taken + batch.count)
        fields = self.driver.fields(source, stream)
        self.arrival, self._arrived_roots = (ids, batch.packed or batch.payloads), batch.roots
        with self.lock:
            self._batches[receipt] = [ids.start, len(ids)]
            self._taken = ids.stop
            self._fresh = FreshInputs(ids, batch, receipt)
        if batch.packed and self.driver.takes_all and not _has_replays(batch):
            self.driver.execute(Tuples(ids, source, stream, batch.source, (fields, batch.packed)))
        else:
            readable, values = self._read(ids, batch, fields)
            for part in self._parts(batch, len(values)):
                tuples = Tuples(readable[part], source, stream, batch.source, values[part])
                self.driver.execute(tuples)
        with self.lock:
            self._consumed = ids.stop
            self._join_open(*self._lanes.values())
            self._apply_acks()
            self._hold()

    @property
    def has_backlog(self) -> bool:
        """Whether the batch in progress comes of a spout that is behind."""
        return bool(reduce(or_, chain.from_iterable(self._arrived_roots), 0) & BEHIND)

    def _parts(self, batch: Batch, count: int) -> list[slice]:
        """Trees that may have failed together are replayed apart, so that the innocent pass."""
        if not self.driver.takes_all or not _has_replays(batch):
            return [slice(count)] if count else []
        ends = accumulate(batch.runs or [1] * batch.count)
        cuts = {0, count}
        for roots, (start, end) in zip(batch.roots, pairwise([0, *ends]), strict=True):
            if max(roots, default=0) >= REPLAY:
                cuts |= {min(start, count), min(end, count)}
        return [slice(start, end) for start, end in pairwise(sorted(cuts))]

    def _hold(self) -> None:
        if self._fresh:
            self._fresh.hand_to(self._held)
            self._fresh = None

    def _holder(self, ids: Sequence[Any]) -> FreshInputs | HeldInputs:
        if self._fresh and self._fresh.has_all(ids):
            return self._fresh
        self._hold()
        return self._held

    def _read(self, ids: range, batch: Batch, fields: Fields) -> tuple[Sequence[int], list[Any]]:
        """A shell component can send a number too long, or a nest too deep, for Python."""
        with suppress(ValueError, RecursionError):
            text = as_array(batch.packed) if batch.packed else b"[%b]" % b",".join(batch.payloads)
            return ids, fields.read(text)
        batch.open()
        values = {}
        for tuple_id, payload in zip(ids, batch.payloads, strict=True):
            try:
                (values[tuple_id],) = fields.read(b"[%b]" % payload)
            except (ValueError, RecursionError) as error:
                self.error(f"Failed a tuple that Python cannot read: {error}")
                self.fail([tuple_id])
        return list(values), list(values.values())

    def _roots(self, origin: Origin) -> Roots:
        if not origin:
            return origin.roots if type(origin) is OwnTree else ()
        if fresh := self._whole(origin):
            return fresh.distinct_roots or ()
        if len(origin) == 1:
            self._anchors = ids_of(origin)
            return self._holder(self._anchors).roots_of_each(self._anchors)[0]
        self._hold()
        if origin is not self._group[0]:
            anchors = ids_of(origin)
            self._group = origin, anchors, self._held.roots(anchors)
        _, self._anchors, roots = self._group
        return roots

    def _whole(self, origin: Origin) -> FreshInputs | None:
        fresh = self._fresh
        return fresh if fresh and type(origin) is Tuples and fresh.is_whole(origin.ids) else None

    def _join(self, origin: Origin, roots: Roots, edges: int, stream: str) -> None:
        if type(origin) is OwnTree:
            origin.edges ^= edges
        elif fresh := self._whole(origin):
            fresh.anchor_all(edges)
        elif roots and self._fresh:  # so it has the only anchor
            self._fresh.anchor_each(self._anchors, [edges])
        elif roots and edges:
            self._held.anchor(self._anchors, edges)

    def _join_each(self, lane: Lane, starts: list[int], origins: list[Any]) -> None:
        ids = ids_of(origins)
        holder = self._holder(ids)
        roots = holder.roots_of_each(ids)
        is_new = list(map(ne, roots, [lane.roots[-1], *roots]))  # or else the run goes on
        edges = new_edges(sum(is_new))
        holder.anchor_each(compress(ids, is_new), edges)
        lane.starts += compress(starts, is_new)
        lane.roots += compress(roots, is_new)
        lane.edges += edges

    def ack(self, ids: Iterable[Any]) -> None:
        if not (type(ids) is range and self._ack_rest(ids)):
            self.done += ids
        if not self.stirred.is_set():
            self.stirred.set()

    def _ack_rest(self, ids: range) -> bool:
        """False unless these are just what is left of the batch in progress."""
        with self.lock:
            self._join_open(*self._lanes.values())
            if not self._fresh or self._fresh.ids != ids:
                return False
            self._ack_fresh(self._fresh, len(ids))
            return True

    def fail(self, ids: Sequence[Any]) -> None:
        with self.lock:
            self._hold()
            self._join_open(*self._lanes.values())
            self._apply_acks()  # what has been acked stays so
            for tuple_id in ids:
                self._fail(tuple_id, Cause.FAILED)
        self.stirred.set()

    def _fail(self, tuple_id: int, cause: Cause) -> None:
        self._group = _NO_GROUP
        if receipt := self._held.fail(tuple_id, cause):
            self._counters["failed", receipt.component, receipt.stream] += (
                cause is not Cause.TIMEOUT
            )
            self._finish(receipt, 1)

    def _apply_acks(self) -> None:
        """What has been emitted must have joined its trees."""
        if not (done := self._take_done()):
            return
        self._group = _NO_GROUP
        if self._fresh and done == list(self._fresh.ids[: len(done)]):
            self._ack_fresh(self._fresh, len(done))
            return
        self._hold()
        for receipt, count in self._held.ack_all(done).items():
            self._count_acks(receipt, count, self._clock())

    def _ack_fresh(self, fresh: FreshInputs, count: int) -> None:
        if count:
            fresh.ack(count, self._updates)
            self._count_acks(fresh.receipt, count, self._clock())

    def _count_acks(self, receipt: Receipt, count: int, now: float) -> None:
        count_acks(self._counters, receipt.component, receipt.stream, count, now - receipt.time)
        self._finish(receipt, count)

    def _finish(self, receipt: Receipt, count: int) -> None:
        batch = self._batches[receipt]
        batch[1] -= count
        self._unfinished[batch[0]] = batch[1]
        if not batch[1]:
            del self._batches[receipt]

    def _expire(self, time: float, timeouts: bool) -> None:
        with self.lock:
            self.flush()
            old = self._held.overdue(time, timeouts)
            self._expired += sum(bool(self._held.roots([each])) for each in old)
            for tuple_id in old:
                self._fail(tuple_id, Cause.TIMEOUT)

    def leave(self) -> None:
        """The worker gives the next run what this one has not touched."""
        with self.lock:
            self._hold()
            self.flush()
            begun = [each + 1 for each in ids_of(self.driver.current)]
            self._consumed = max([self._consumed, self._reported, *begun])
            for tuple_id in self._held.older_than(float("inf")):
                if tuple_id < self._consumed:
                    self._fail(tuple_id, Cause.CRASHED)
            self.flush(leaving=True)

    def _news(self) -> dict[str, Any]:
        self._apply_acks()
        news: dict[str, Any] = {"unfinished": self._unfinished, "expired": self._expired}
        self._unfinished, self._expired = {}, 0
        news |= self.trees.news()
        current = self.driver.current
        consumed = max(self._consumed, current[0].id if current else 0)
        if consumed > self._reported:
            news["consumed"] = self._reported = consumed
        return news


def _has_replays(batch: Batch) -> bool:
    return max(chain.from_iterable(batch.roots), default=0) >= REPLAY
