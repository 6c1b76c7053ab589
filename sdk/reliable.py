"""`ReliableSpout`, which keeps each tuple until it is acked."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Any

from squall.runtime.operator import Source
from squall.sdk.component import TaskIds
from squall.sdk.spout import Spout, SpoutOperator
from squall.stream.backoff import doubling

_FIRST_PAUSE_SECS, _LONGEST_PAUSE_SECS = 0.1, 30.0
_QUIET_FAILURES = 8  # of one tuple, which takes over ten seconds
_MAX_WAITING = 10_000  # failed tuples; with more, the spout is not asked for new ones


class ReliableSpout(Spout):
    """Replays each tuple that fails: at once, then after pauses that double from 0.1 to 30
    seconds. If you override `ack` or `fail`, call this class's too."""

    max_fails: int | None = None
    """After this many replays a tuple is dropped, with an error. By default there is no limit."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.unacked_tuples: dict[Any, tuple[Sequence[Any], str | None, int | None, bool]] = {}
        self.failed_tuples: Counter[Any] = Counter()

    def emit(
        self,
        tup: Sequence[Any],
        tup_id: Any = None,
        stream: str | None = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> TaskIds:
        """Emit a list of values, and keep it for replay. It needs a `tup_id`."""
        if tup_id is None:
            raise ValueError("A ReliableSpout's tuple needs a tup_id, by which to replay it")
        kept = tup[:] if type(tup) is list else tup  # the caller may reuse its list
        self.unacked_tuples[tup_id] = kept, stream, direct_task, need_task_ids
        return super().emit(tup, tup_id, stream, direct_task, need_task_ids)

    def ack(self, tup_id: Any) -> Any:
        self.unacked_tuples.pop(tup_id, None)
        self.failed_tuples.pop(tup_id, None)

    def fail(self, tup_id: Any) -> Any:
        if tup_id not in self.unacked_tuples:
            return None
        tup, replays = self.unacked_tuples[tup_id][0], self.failed_tuples[tup_id]
        if self.max_fails is not None and replays >= self.max_fails:
            self.runtime_context.error(f"Dropped tuple {tup_id!r} after {replays} replays: {tup!r}")
            return self.ack(tup_id)  # which may have to be awaited
        if replays == _QUIET_FAILURES:
            self.runtime_context.error(f"Tuple {tup_id!r} keeps failing, and is kept: {tup!r}")
        self.failed_tuples[tup_id] += 1
        if replays:
            pause = doubling(replays, _FIRST_PAUSE_SECS, _LONGEST_PAUSE_SECS)
            self.__operator.replay_in(pause, tup_id)
        else:
            _replay(self, tup_id)
        return None

    def create_operator(self) -> Source:
        self.__operator = _ReplayingOperator(self)
        return self.__operator


def _replay(spout: ReliableSpout, tup_id: Any) -> None:
    if tup_id in spout.unacked_tuples:
        tup, stream, task, need_ids = spout.unacked_tuples[tup_id]
        spout.emit(tup, tup_id=tup_id, stream=stream, direct_task=task, need_task_ids=need_ids)


class _ReplayingOperator(SpoutOperator):
    def __init__(self, spout: ReliableSpout) -> None:
        super().__init__(spout)
        self._spout = spout
        self._waiting: list[tuple[float, int, Any]] = []  # a heap of due times and tuple ids
        self._serials = count()  # ids need not be comparable

    @property
    def has_replays(self) -> bool:
        return bool(self._waiting)

    def replay_in(self, secs: float, tup_id: Any) -> None:
        heappush(self._waiting, (self.context.clock() + secs, next(self._serials), tup_id))
        self.context.set_timer(secs)

    def on_timer(self, key: Hashable) -> None:
        now, waiting = self.context.clock(), self._waiting
        while waiting and waiting[0][0] <= now:
            self.hooks.call(_replay, self._spout, heappop(waiting)[2])
        if waiting:
            self.context.set_timer(waiting[0][0] - now)

    def poll(self, turns: Iterator[None]) -> None:
        if len(self._waiting) < _MAX_WAITING:
            super().poll(turns)
        else:
            for _ in turns:  # they end after one without an emit, and the spout counts as idle
                pass
