"""A bolt's task on the batched protocol.

Inputs are numbered from 0 as they arrive, and that number is a tuple's id. An unacked input is
tracked in one of two places. `CurrentBatch` tracks the batch in progress by position, which is
cheap, for as long as the bolt acks in order. `HeldInputs` tracks each input by id. The rest of the
current batch moves there when the batch ends, or as soon as the bolt does anything else.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate, chain, compress, pairwise
from operator import ne
from typing import Any

from squall.checkpoints.retries import Verdict
from squall.multilang.batched.messages import BoltRequest, Results, Setup
from squall.runtime.fields import Fields
from squall.runtime.operator import Processor
from squall.runtime.python.batched.current_batch import CurrentBatch
from squall.runtime.python.batched.stream_buffer import StreamBuffer
from squall.runtime.python.batched.task import BatchedTask, new_edges
from squall.runtime.python.task import Origin, OwnOrigin
from squall.runtime.tuples import Tuples, ids_of, tick_tuple
from squall.stream.anchors import HeldInputs, Receipt
from squall.stream.batch import Batch, Roots
from squall.stream.counters import sum_acks
from squall.stream.ledger import REPLAY, Cause, exception_in
from squall.stream.values import as_array

_HAND_ON_SECS = 0.0005  # flush between batches after this much work, to keep the next task busy
_NO_GROUP: tuple[Origin, Sequence[Any], Roots] = (), (), ()


class BoltTask(BatchedTask[Processor]):
    """Gives batches to a `Processor`, and tracks each input until it is acked or failed."""

    def __init__(self, operator: Processor, setup: Setup, send: Callable[[Results], None]) -> None:
        super().__init__(operator, setup, send)
        self._held = HeldInputs(self._updates, setup.task)
        self._taken = 0  # inputs so far, which is the next one's id
        self._consumed = self._reported = 0
        self._open_batches: dict[Receipt, list[int]] = {}  # its first id, and inputs still held
        self._unfinished: dict[int, int] = {}
        self._expired = 0
        self._batch: CurrentBatch | None = None
        self._group = _NO_GROUP  # caches the ids and roots of the last origin with several inputs
        self._anchors: Sequence[Any] = []  # of the emit in progress

    def _handle(self, request: BoltRequest) -> None:
        self.is_busy = True
        self.has_output.set()
        began = flushed_at = self.clock()
        for batch in request.batches:
            if self.clock() - flushed_at > _HAND_ON_SECS:
                self.flush()
                flushed_at = self.clock()
            self._execute(batch)
        if request.tick:
            self.operator.on_tick(tick_tuple(self._setup.tick_secs))
        if request.alone:
            self.operator.wait_until_idle()
        if request.expire_secs is not None:
            self._expire(self.clock() - request.expire_secs, request.timeouts)
        self.is_busy = False
        self.flush(answered=1, tick_secs=self.clock() - began if request.tick else 0.0)

    def _execute(self, batch: Batch) -> None:
        source, stream = self._setup.components[batch.source], batch.stream
        ids, fields = self._admit(batch), self._fields_of(source, stream)
        self.encoded_batch = ids, batch.packed or batch.payloads
        boundaries = self._call_boundaries(batch)
        if batch.packed and self.operator.takes_batches and not boundaries:
            self.operator.process(Tuples(ids, source, stream, batch.source, (fields, batch.packed)))
        else:
            readable, values = self._read(ids, batch, fields)
            for start, end in pairwise(
                sorted({min(each, len(values)) for each in {0, len(values), *boundaries}})
            ):
                self.operator.process(
                    Tuples(readable[start:end], source, stream, batch.source, values[start:end])
                )
        self._end_batch()

    def _admit(self, batch: Batch) -> range:
        """Make it the current batch, and return its ids."""
        receipt = Receipt(self._setup.components[batch.source], batch.stream, self.clock())
        ids = range(self._taken, self._taken + batch.count)
        with self.lock:
            self._open_batches[receipt] = [ids.start, len(ids)]
            self._taken = ids.stop
            self._batch = CurrentBatch(ids, batch, receipt)
        return ids

    def _end_batch(self) -> None:
        with self.lock:
            self._consumed = self._taken
            self._anchor_pending()
            self._apply_acks()
            self._hold()

    def _call_boundaries(self, batch: Batch) -> set[int]:
        """Give each replayed tuple its own call, so that one bad tuple cannot fail all again."""
        boundaries: set[int] = set()
        if (
            self.operator.takes_batches
            and max(chain.from_iterable(batch.roots), default=0) >= REPLAY
        ):
            ends = accumulate(batch.runs or [1] * batch.count)
            for roots, span in zip(batch.roots, pairwise([0, *ends]), strict=True):
                boundaries.update(span if max(roots, default=0) >= REPLAY else ())
        return boundaries

    def _hold(self) -> None:
        if self._batch:
            self._batch.hand_to(self._held)
            self._batch = None

    def _holder(self, ids: Sequence[Any]) -> CurrentBatch | HeldInputs:
        if self._batch and self._batch.has_all(ids):
            return self._batch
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
                self.fail([tuple_id], Verdict.REFUSED, f"Python cannot read it: {error}")
        return list(values), list(values.values())

    def _roots(self, origin: Origin) -> Roots:
        if not origin:
            return origin.roots if type(origin) is OwnOrigin else ()
        if in_order := self._whole(origin):
            return in_order.distinct_roots or ()
        if len(origin) == 1:
            self._anchors = ids_of(origin)
            return self._holder(self._anchors).roots_of_each(self._anchors)[0]
        self._hold()
        if origin is not self._group[0]:
            anchors = ids_of(origin)
            self._group = origin, anchors, self._held.roots(anchors)
        _, self._anchors, roots = self._group
        return roots

    def _whole(self, origin: Origin) -> CurrentBatch | None:
        in_order = self._batch
        return (
            in_order
            if in_order and type(origin) is Tuples and in_order.is_whole(origin.ids)
            else None
        )

    def _anchor(self, origin: Origin, roots: Roots, edges: int, stream: str) -> None:
        if type(origin) is OwnOrigin:
            return
        if in_order := self._whole(origin):
            in_order.anchor_all(edges)
        elif roots and self._batch:  # then `_roots` found the one anchor in that batch
            self._batch.anchor_each(self._anchors, [edges])
        elif roots and edges:
            self._held.anchor(self._anchors, edges)

    def _anchor_each(self, buffer: StreamBuffer, starts: list[int], origins: list[Any]) -> None:
        ids = ids_of(origins)
        holder = self._holder(ids)
        roots = holder.roots_of_each(ids)
        is_new = list(map(ne, roots, [buffer.roots[-1], *roots]))  # equal roots continue the run
        edges = new_edges(sum(is_new))
        holder.anchor_each(compress(ids, is_new), edges)
        buffer.starts += compress(starts, is_new)
        buffer.roots += compress(roots, is_new)
        buffer.edges += edges

    def ack(self, ids: Iterable[Any]) -> None:
        if not (type(ids) is range and self._ack_rest(ids)):
            self._acks += ids
        if not self.has_output.is_set():
            self.has_output.set()

    def _ack_rest(self, ids: range) -> bool:
        """Ack them if they are exactly the rest of the current batch, or else return False."""
        with self.lock:
            self._anchor_pending()
            if not self._batch or self._batch.ids != ids:
                return False
            self._ack_in_order(self._batch, len(ids))
            return True

    def fail(self, ids: Sequence[Any], verdict: Verdict = Verdict.FAILED, reason: str = "") -> None:
        with self.lock:
            self._hold()
            self._anchor_pending()
            self._apply_acks()  # a fail after an ack has no effect
            if held := self._held.among(dict.fromkeys(ids)):
                self._on_failed(held, verdict, reason)
            exception = exception_in(reason)
            for tuple_id in held:
                self._fail(tuple_id, Cause.FAILED, exception)
        self.has_output.set()

    def _fail(self, tuple_id: int, cause: Cause, exception: str = "") -> None:
        self._group = _NO_GROUP
        if receipt := self._held.fail(tuple_id, cause, exception):
            self._counters["failed", receipt.component, receipt.stream] += (
                cause is not Cause.TIMEOUT
            )
            self._finish(receipt, 1)

    def _apply_acks(self) -> None:
        """The caller must have anchored the pending emits."""
        if not (done := self._take_acks()):
            return
        self._group = _NO_GROUP
        if self._batch and done == list(self._batch.ids[: len(done)]):
            self._ack_in_order(self._batch, len(done))
            return
        self._hold()
        self._on_acked(self._held.among(dict.fromkeys(done)) if self.is_checkpointed else ())
        for receipt, count in self._held.ack_all(done).items():
            self._count_acks(receipt, count, self.clock())

    def _ack_in_order(self, in_order: CurrentBatch, count: int) -> None:
        if count:
            self._on_acked(in_order.ids[:count])
            in_order.ack(count, self._updates)
            self._count_acks(in_order.receipt, count, self.clock())

    def _on_acked(self, ids: Sequence[int]) -> None:
        """Called before inputs are acked. A subclass overrides this and the next two methods."""

    def _on_failed(self, ids: Sequence[int], verdict: Verdict, reason: str) -> None:
        pass

    def _on_expired(self, ids: Sequence[int], time: float) -> None:
        pass

    def _count_acks(self, receipt: Receipt, count: int, now: float) -> None:
        sum_acks(self._counters, receipt.component, receipt.stream, count, now - receipt.time)
        self._finish(receipt, count)

    def _finish(self, receipt: Receipt, count: int) -> None:
        batch = self._open_batches[receipt]
        batch[1] -= count
        self._unfinished[batch[0]] = batch[1]
        if not batch[1]:
            del self._open_batches[receipt]

    def _expire(self, time: float, timeouts: bool) -> None:
        with self.lock:
            self.flush()
            old = self._held.overdue(time, timeouts)
            self._expired += sum(bool(self._held.roots([each])) for each in old)
            self._on_expired(old, time)
            for tuple_id in old:
                self._fail(tuple_id, Cause.TIMEOUT)

    def leave(self, is_blameless: bool = False) -> None:
        """Fail the inputs that were begun. The worker gives the others to the next process."""
        with self.lock:
            self._hold()
            self.flush()
            begun = [each + 1 for each in ids_of(self.current)]
            self._consumed = max([self._consumed, self._reported, *begun])
            for tuple_id in self._held.older_than(float("inf")):
                if tuple_id < self._consumed:
                    self._fail(tuple_id, Cause.CRASHED)
            self.flush(leaving=True, is_blameless=is_blameless)

    def _take_results(self) -> dict[str, Any]:
        self._apply_acks()
        fields: dict[str, Any] = {"unfinished": self._unfinished, "expired": self._expired}
        self._unfinished, self._expired = {}, 0
        current = self.current  # a hook may be reading these in another thread, so decode nothing
        consumed = max(self._consumed, ids_of(current)[0] if current else 0)
        if consumed > self._reported:
            fields["consumed"] = self._reported = consumed
        return fields
