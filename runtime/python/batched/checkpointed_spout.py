"""The task of a source that can rewind.

Its tuples carry the tag of their split, and no root. If it gives ids, it hears `ack` for them after
the commit, and never `fail`: a rollback rewinds it instead.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any

from msgspec.structs import replace

from squall.checkpoints.messages import Committed, Cut, Forward, Replay, Restore, Split, SplitState
from squall.checkpoints.tags import split_key
from squall.runtime.operator import Source
from squall.runtime.python.batched.checkpointed import CheckpointedTask
from squall.runtime.python.batched.spout import SharedIds, SpoutTask, each_id
from squall.runtime.python.batched.stream_buffer import StreamBuffer
from squall.runtime.python.task import Origin
from squall.stream.batch import Roots
from squall.stream.counters import sum_acks
from squall.stream.timing import NEVER
from squall.stream.topology import DEFAULT_STREAM

_LISTING_SECS = 0.5  # between looks at the splits of a source that has nothing to emit
_JOB_LISTING_SECS = 0.02  # in a job that ends, whose end waits for that look


class RewindingSpoutTask(CheckpointedTask[Source], SpoutTask):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._serials = count(1)
        self._numbers: dict[str, int] = {}  # of the splits, by name
        self._split = 0
        self._listed: dict[str, Split] = {}  # at the last cut
        self._list_at = 0.0
        self._ids: list[Any] = []  # emitted since the last cut, with None for a tuple without one
        self._first_at = NEVER  # when the first of those was emitted
        self._cut_ids: tuple[list[Any], float] = [], 0.0
        self._read = self._cut_read = 0  # records that are not tuples, likewise
        self._attempt = 0
        self._cut_in = 0, 0  # the attempt and checkpoint of the last cut

    def set_split(self, name: str) -> None:
        if (number := self._number(name)) != self._split:
            with self.lock:
                self._anchor_pending()
                self._split = number

    def _number(self, name: str) -> int:
        return self._numbers.get(name) or self._numbers.setdefault(name, next(self._serials))

    def _own_tag(self) -> int:
        return self._tag(self._split)

    def _roots(self, origin: Origin) -> Roots:
        return (self._own_tag(),) if self._setup.tracking else ()

    def _anchor(self, origin: Origin, roots: Roots, edges: int, stream: str) -> None:
        pass

    def _add_run(self, buffer: StreamBuffer, start: int, origin: Origin) -> None:
        self._note_emitted(origin)
        super()._add_run(buffer, start, origin)

    def _anchor_each(self, buffer: StreamBuffer, starts: list[int], origins: list[Any]) -> None:
        self._add_run(buffer, starts[0], origins)

    def _route(self, line: bytes, width: int, given: str | None, origin: Origin, *rest: Any) -> Any:
        reached = super()._route(line, width, given, origin, *rest)
        self._note_emitted(origin)
        return reached

    def _note_emitted(self, ids: Sequence[Any]) -> None:
        self._first_at = self._first_at if self._ids else self.clock()
        self._ids += ids

    def note_read(self, count: int) -> None:
        super().note_read(count)
        self._note_emitted([None])
        self._read += count

    def emit_together(
        self, rows: Sequence[Sequence[Any]], stream: str | None, ids: Sequence[Any]
    ) -> bool:
        if is_sent := self._emit_run(rows, stream, (SharedIds(ids),)):
            self._emits += len(rows) - 1
        return is_sent

    def ask(self, wanted: int) -> bool:
        """Also ask for a checkpoint if a split has changed, since windows may be waiting for it."""
        is_dry, is_job = super().ask(wanted), bool(self.conf.get("topology.until.done"))
        if is_dry and (now := self.clock()) >= self._list_at:
            self._list_at = now + (_JOB_LISTING_SECS if is_job else _LISTING_SECS)
            if (splits := self.operator.splits()) is not None and self._changed(splits):
                has_finished = all(each.state is SplitState.FINISHED for each in splits)
                self.request_checkpoint(is_urgent=is_job and has_finished)
        return is_dry

    def _changed(self, splits: Sequence[Split]) -> list[Split]:
        listed, names = self._listed, {each.name for each in splits}
        gone = [Split(name, SplitState.FINISHED) for name in listed.keys() - names]
        return [each for each in splits if listed.get(each.name) != each] + gone

    def _complete(self, cut: Cut) -> Cut:
        with self.lock:
            self._anchor_pending()
            self._cut_ids, self._ids = (self._ids, self._first_at), []
            self._cut_read, self._read = self._read, 0
        self._list_at = 0.0
        if (splits := self.operator.splits()) is None:
            return cut
        changed = {self._number(each.name): each for each in self._changed(splits)}
        before, self._listed = self._listed, {each.name: each for each in splits}
        for name in before.keys() - self._listed.keys():
            del self._numbers[name]
        return replace(cut, splits=changed)

    def _restore(self, request: Restore) -> None:
        if self._cut_in == (request.committed_in, request.checkpoint):  # just before the rollback
            self._ack_cut()
        self._attempt = request.attempt
        self._ids, self._cut_ids, self._listed, self.split_times = [], ([], 0.0), {}, {}
        self._read = self._cut_read = 0
        super()._restore(request)

    def _cut(self, checkpoint: int) -> None:
        self._cut_in = self._attempt, checkpoint
        super()._cut(checkpoint)

    def _on_commit(self, request: Committed) -> None:
        times, task = request.split_times, self._setup.task
        keys = {name: split_key(task, n) for name, n in self._numbers.items()} if times else {}
        self.split_times = {name: times[key] for name, key in keys.items() if key in times}
        super()._on_commit(request)
        self._ack_cut()

    def _ack_cut(self) -> None:
        (ids, first_at), self._cut_ids = self._cut_ids, ([], 0.0)
        if ids := each_id(ids):
            with self.lock:
                acked = self._cut_read or len(ids)
                sum_acks(self._counters, "", DEFAULT_STREAM, acked, self.clock() - first_at)
            if ids.count(None) < len(ids):
                self.operator.on_acked([each for each in ids if each is not None])

    def _pass_letters(self, request: Forward | Replay) -> None:
        if isinstance(request, Forward):
            self.operator.forward(request.letters)
        else:
            self.operator.replay(request.letters)
