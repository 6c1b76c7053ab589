"""A bolt's task in a checkpointed topology.

An emit leaves only once its input is acked, and is dropped if the input fails. Most inputs are
acked before the next flush, so their emits cost nothing more. Only what is still unacked at a
flush is cut out of the buffers and kept in `HeldEmits`. The acks and the emits that they release
always reach the worker in one message, so a crash cannot part them.

The worker keeps the inputs themselves. It hears which have passed and failed, and does the rest.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from heapq import nlargest
from itertools import accumulate, compress, pairwise
from typing import Any

from msgspec.structs import replace

from squall.checkpoints.held_emits import HeldEmits
from squall.checkpoints.messages import Barrier, Committed, Cut, Restore
from squall.checkpoints.open_inputs import Span, spans_of
from squall.checkpoints.records import EARLIEST, END_OF_TIME
from squall.checkpoints.retries import Verdict
from squall.checkpoints.tags import (
    SENDER_SPLIT,
    SplitKey,
    is_only_tagged,
    key_of,
    split_key,
    tags_in,
)
from squall.multilang.batched.messages import FailedCall
from squall.runtime.operator import Processor
from squall.runtime.python.batched.bolt import BoltTask
from squall.runtime.python.batched.checkpointed import CheckpointedTask, printable
from squall.runtime.python.batched.stream_buffer import StreamBuffer
from squall.runtime.python.task import Origin, OwnOrigin
from squall.runtime.tuples import Tuples, ids_of
from squall.stream.batch import ROOT_SIZE, Batch, Roots
from squall.stream.groupings import Targets

_LONGEST_REASON = 20_000  # characters
_LONGEST_SILENCE_SECS = 0.1  # twice the time for which the worker sizes a batch


class CheckpointedBoltTask(CheckpointedTask[Processor], BoltTask):
    """A `BoltTask` that holds emits back, and reports each input's outcome to the worker."""

    retries_inputs = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._held_emits = HeldEmits()
        self._failed_ids: set[Any] = set()  # whose emits may still be in the buffers
        self._open_calls: set[int] = set()  # the ids of `own_call` blocks in progress
        self._last_call = 0
        self._passed: list[Span] = []
        self._failed_calls: list[FailedCall] = []
        self._forgotten: list[Span] = []
        self._arrived = Batch(0, 0, ""), 0  # the batch in progress, and its first id
        self._recent_times: dict[SplitKey, list[int]] = {}
        self._greatest_times: dict[SplitKey, list[int]] = {}
        self._watermark = EARLIEST

    # Input

    def _execute(self, batch: Batch) -> None:
        self._arrived = batch, self._taken
        super()._execute(batch)

    def _call_boundaries(self, batch: Batch) -> set[int]:
        """Keep splits in separate calls, or an emit anchored to a batch would get every tag."""
        boundaries = super()._call_boundaries(batch)
        if self._setup.keeps_splits_apart and self.operator.takes_batches and len(batch.roots) > 1:
            keys = [sorted(map(key_of, tags_in(roots))) for roots in batch.roots]
            ends = accumulate(batch.runs or [1] * batch.count)
            boundaries |= set(compress(ends, [before != after for before, after in pairwise(keys)]))
        return boundaries

    def note_times(self, batch: Tuples, times: Sequence[int | None]) -> None:
        arrived, first = self._arrived
        ends = accumulate(arrived.runs or [1] * arrived.count, initial=first)
        found: dict[SplitKey, list[int | None]] = {}
        for roots, (start, stop) in zip(arrived.roots, pairwise(ends), strict=True):
            keys = set(map(key_of, tags_in(roots)))
            key = keys.pop() if len(keys) == 1 else split_key(batch.task, SENDER_SPLIT)
            own = times[bisect_left(batch.ids, start) : bisect_left(batch.ids, stop)]
            found.setdefault(key, []).extend(own)
        for key, own in found.items():
            if known := [each for each in dict.fromkeys(reversed(own)) if each is not None]:
                recent, greatest = self._recent_times, self._greatest_times
                recent[key] = list(dict.fromkeys([*known[:2], *recent.get(key, ())]))[:2]
                greatest[key] = nlargest(2, {*known, *greatest.get(key, ())})

    def _on_acked(self, ids: Sequence[int]) -> None:
        self._passed += [(ids.start, ids.stop)] if type(ids) is range else spans_of(sorted(ids))
        self._held_emits.ack(ids)

    def _on_failed(self, ids: Sequence[int], verdict: Verdict, reason: str) -> None:
        text = printable(reason[:_LONGEST_REASON]) or "The bolt failed it."
        self._failed_calls.append(FailedCall(spans_of(sorted(ids)), verdict, text))
        self._drop_emits_of(ids)

    def _drop_emits_of(self, ids: Sequence[int]) -> None:
        self._failed_ids.update(ids)
        self._held_emits.fail(ids)

    def _on_expired(self, ids: Sequence[int], time: float) -> None:
        self._forgotten += spans_of(sorted(ids))
        self._held_emits.release_older_than(time)
        self._held_emits.ack(ids)  # a later ack of a forgotten input would release nothing

    # Output

    @property
    def is_flush_useful(self) -> bool:
        """Until the batch is acked, a flush would only cut its emits out and hold each."""
        batch = self._batch
        if batch is None or not self.operator.acks_after_batch:
            return True
        return self.clock() - batch.receipt.time >= _LONGEST_SILENCE_SECS

    @contextmanager
    def own_call(self) -> Iterator[None]:
        call = self._last_call = self._last_call - 1  # no input has a negative id
        before, self.current = self.current, OwnOrigin(self._own_roots(), call)
        self._open_calls.add(call)
        settle: Callable[[list[int]], None] = self._drop_emits_of
        try:
            yield
            settle = self._held_emits.ack
        finally:
            with self.lock:  # in one step, or a flush could hold emits that are to be dropped
                self.current = before
                self._open_calls.remove(call)
                settle([call])

    def _own_roots(self) -> Roots:
        return (self._tag(),) if self._setup.tracking else ()

    def _add_run(self, buffer: StreamBuffer, start: int, origin: Origin) -> None:
        super()._add_run(buffer, start, origin)
        buffer.anchor_starts.append(start)
        buffer.anchors.append(self._anchors_of(origin))

    def _anchors_of(self, origin: Origin) -> Any:
        """Return the id that a new emit waits for, or a sequence if there is not exactly one.

        An input that is already finished is left out. Otherwise a join's earlier input would
        release the emit at once, and a retry of the later input would repeat it.
        """
        if type(origin) is OwnOrigin:
            return origin.call
        ids = ids_of(origin)
        if len(ids) == 1 and type(ids[0]) is int:
            return () if ids[0] in self._failed_ids else ids[0]
        if ids and not self._whole(origin):
            self._anchor_pending()
            self._apply_acks()
            return list(filter(self._is_open, ids))
        return ids

    def _anchor_each(self, buffer: StreamBuffer, starts: list[int], origins: list[Any]) -> None:
        ids = list(ids_of(origins))
        buffer.anchor_starts += starts
        failed = self._failed_ids  # an emit that follows its input's fail is not anchored to it
        buffer.anchors += [() if each in failed else each for each in ids] if failed else ids
        super()._anchor_each(buffer, starts, ids)

    def _may_wait(self, roots: Roots) -> bool:
        """DRPC requests never wait, and a bolt need not ack an untracked input."""
        return is_only_tagged(roots) if roots else self.operator.acks_untracked

    def _is_open(self, tuple_id: Any) -> bool:
        in_batch = self._batch is not None and tuple_id in self._batch.ids
        return in_batch or tuple_id in self._held or tuple_id in self._open_calls

    def _awaited(self, anchors: Any) -> list[Any] | None:
        """Return the anchors that an emit must wait for: [] to drop it, or None to send it now."""
        ids = anchors if isinstance(anchors, Sequence) else [anchors]
        awaited = [each for each in ids if self._is_open(each)]
        others = len(ids) - len(awaited)
        has_ack = others and sum(each in self._failed_ids for each in ids) < others
        return None if has_ack or not ids else awaited

    def _unsettled(self, anchors: list[Any]) -> list[int]:
        """Return the indices of the anchors that may be open or failed. This is on the hot path."""
        rest = self._batch.ids if self._batch else ()
        if not (self._held or self._failed_ids or self._open_calls):
            first = rest[0] if rest else None
            if first is None:
                return []
            return [i for i, each in enumerate(anchors) if type(each) is not int or each >= first]
        return list(range(len(anchors)))

    def _before_dealing(self, buffer: StreamBuffer, batch: Batch) -> None:
        self._anchor_pending()
        self._apply_acks()
        starts, ends = [*buffer.anchor_starts, batch.count], list(accumulate(batch.runs))
        taken = []
        for index in self._unsettled(buffer.anchors):
            run = bisect_right(ends, starts[index])
            may_wait = self._may_wait(batch.roots[run])
            if may_wait and (awaited := self._awaited(buffer.anchors[index])) is not None:
                taken.append((starts[index], starts[index + 1], run, awaited))
        if taken:
            self._take_out(batch, taken)

    def _take_out(self, batch: Batch, taken: list[tuple[int, int, int, list[Any]]]) -> None:
        """Remove tuples from the batch, and hold those that have anchors to wait for.

        Each item of `taken` gives a start, a stop, the index of their run, and those anchors.
        """
        first = taken[0][0]
        lines = (b"\n" + batch.packed[:-1]).rsplit(b"\n", batch.count - first)
        kept, done, now = [lines.pop(0)], 0, self.clock()
        for start, stop, run, awaited in taken:
            kept += lines[done : start - first]
            done, count = stop - first, stop - start
            batch.runs[run] -= count
            batch.packed_count -= count
            if awaited:
                packed = b"\n".join([*lines[start - first : done], b""])
                own = replace(batch, packed=packed, packed_count=count, runs=[count])
                own.roots, own.edges = [batch.roots[run]], [0]
                self._held_emits.hold(awaited, partial(self._deal, own), len(packed), now)
        batch.packed = b"\n".join([*kept, *lines[done:], b""])[1:]
        batch.roots = list(compress(batch.roots, batch.runs))
        batch.edges = list(compress(batch.edges, batch.runs))
        batch.runs = list(filter(None, batch.runs))

    def _send_one(
        self,
        stream: str,
        row: list[Any],
        task: int | None,
        payload: bytes,
        origin: Origin,
        roots: Roots,
    ) -> tuple[Targets, int]:
        if not (self._may_wait(roots) and (awaited := self._awaited(self._anchors_of(origin)))):
            return super()._send_one(stream, row, task, payload, origin, roots)
        targets = self._router.route(stream, row, task, len(payload) + ROOT_SIZE * len(roots))
        send = partial(self._router.send, stream, targets, payload, roots)
        self._held_emits.hold(awaited, send, len(payload), self.clock())
        return targets, 0

    def _take_results(self) -> dict[str, Any]:
        fields = super()._take_results()
        fields |= {
            "passed": self._passed,
            "failed": self._failed_calls,
            "forgotten": self._forgotten,
        }
        self._passed, self._failed_calls, self._forgotten = [], [], []
        self._failed_ids.clear()
        return fields

    # Checkpoints

    def _handle(self, request: Any) -> None:
        if isinstance(request, Barrier) and request.ends_output:
            self.operator.end_input()
        super()._handle(request)

    def _restore(self, request: Restore) -> None:
        self._recent_times, self._greatest_times, self._watermark = {}, {}, EARLIEST
        super()._restore(request)
        self._advance(request.watermark)

    def _complete(self, cut: Cut) -> Cut:
        cut = replace(cut, recent_times=self._recent_times, greatest_times=self._greatest_times)
        self._recent_times, self._greatest_times = {}, {}
        return cut

    def _on_commit(self, request: Committed) -> None:
        super()._on_commit(request)
        self._advance(request.watermark)

    def _advance(self, watermark: int) -> None:
        if watermark > self._watermark:
            self._watermark = watermark
            if watermark == END_OF_TIME:
                self.operator.end_input()
            else:
                self.operator.on_watermark(watermark)
