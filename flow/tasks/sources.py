"""A flow's sources. Each is a connector's own spout, with the steps that follow it fused in."""

import threading
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any

from squall import connectors
from squall.checkpoints.messages import Split, SplitState
from squall.checkpoints.records import DeadLetter
from squall.flow.calls import finished
from squall.flow.connectors import Iterated
from squall.flow.plan.checks import takes_start
from squall.flow.tasks.batch import Batch
from squall.flow.tasks.copies import copies, copy_of, deep_copy
from squall.flow.tasks.read_size import ReadSize
from squall.flow.tasks.stage import FlowTask
from squall.sdk.component import any_parameter_names
from squall.sdk.spout import Spout
from squall.stream.python_values import decode

_ITEMS = "items"  # the name of an iterable's one split
_BATCH_ITEMS = 4000
_WAITING_SECS = 1.0  # a generator that has given nothing for this long has caught up


class _FlowSource(FlowTask, Spout):
    anchors = [None]  # a list, so that each emit takes the tag of the split in progress
    _read_size: ReadSize | None = None  # a test has none, so that its batches are always the same

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(storm_conf, context)
        self.takes_tables = self.chain.takes_tables
        if self.runtime_context.worker_folder:
            self._read_size = ReadSize(self.graph.steps)

    def most_records(self, usual: int) -> int:
        size = self._read_size
        return min(usual, size.next(self.runtime_context.clock())) if size else usual

    def emit_records(self, records: list[Any]) -> None:
        self._take(Batch(records))

    def emit_table(self, table: Any) -> None:
        self._take(Batch(None, table=table))

    def _take(self, batch: Batch) -> None:
        self.runtime_context.note_read(len(batch))
        if self._read_size:
            self._read_size.on_read(len(batch))
        self.run_steps(batch)
        self.runtime_context.request_checkpoint()

    def snapshot(self) -> Any:
        self.chain.flush()
        return super().snapshot()

    def restore(self, positions: dict[str, Any]) -> Any:
        self.chain.clear()
        self.watch_for_crashes(positions)
        return super().restore(positions)

    def _replay_letters(self, letters: Sequence[DeadLetter]) -> None:
        for each in letters:
            self.replay_letter(each.stream, decode(each.payload))


@cache
def __getattr__(name: str) -> type:
    """The class for a connector's spout. A task imports only the connector that it runs."""
    if name not in connectors.__all__:
        raise AttributeError(name)
    return type(name, (_FlowSource, getattr(connectors, name)), {})


class _Puller:
    """Takes items from an iterator on a thread of its own, so that it may block."""

    def __init__(self, items: Any, skip: int, most: int) -> None:
        self.ready: deque[Any] = deque()
        self._most = most  # that wait, so that large items which are slow to use take little memory
        self.has_ended = self.is_abandoned = False
        self.error: Exception | None = None
        self.has_room = threading.Event()
        threading.Thread(target=self._pull, args=[items, skip], daemon=True).start()

    def _pull(self, items: Any, skip: int) -> None:
        ready = self.ready
        try:
            for each in iterate(items, skip):
                ready.append(each)
                while len(ready) >= self._most and not self.is_abandoned:
                    self.has_room.wait()
                    self.has_room.clear()
                if self.is_abandoned:
                    return
        except Exception as error:
            self.error = error
        self.has_ended = True

    def take(self, most: int) -> list[Any]:
        taken = [self.ready.popleft() for _ in range(min(most, len(self.ready)))]
        self._most = most
        self.has_room.set()
        return taken


def iterate(items: Any, start: int = 0) -> Iterator[Any]:
    """Over an iterable, which may be `async`, or over the one that a function returns.

    A function that takes an argument is told where to start. Otherwise the first items are skipped.
    Each item is copied, because a generator may go on to change it.
    """

    def awaited(iterator: Any) -> Iterator[Any]:
        while (each := finished(anext(iterator, awaited))) is not awaited:
            yield each

    if not isinstance(items, Iterable | AsyncIterable):
        items, start = (items(start), 0) if takes_start(items) else (items(), start)
    items = awaited(aiter(items)) if isinstance(items, AsyncIterable) else items
    return map(copy_of, islice(items, start, None))


class _ItemSpout(Spout):
    """Its position is a count of items. It rewinds by starting afresh, and skipping that many."""

    source: Iterated[Any]
    _puller: _Puller | None = None
    _position = 0
    most_records: Callable[[int], int]

    def restore(self, positions: dict[str, Any]) -> None:
        if self._puller and self._position == positions.get(_ITEMS, 0):
            return
        items, self._position = self.source.items, positions.get(_ITEMS, 0)
        self._read_at = self.runtime_context.clock()
        if self._puller:
            if isinstance(items, Iterator) or hasattr(items, "__anext__"):
                raise RuntimeError(
                    "A generator cannot go back to the last checkpoint, so its task restarts. "
                    "To avoid that, give `read` the generator's function, without calling it."
                )
            self._puller.is_abandoned = True
            self._puller.has_room.set()
        if not isinstance(items, Sequence):
            self._puller = _Puller(items, self._position, self.most_records(_BATCH_ITEMS))

    def snapshot(self) -> dict[str, int]:
        return {_ITEMS: self._position}

    def _next_items(self, most: int) -> list[Any]:
        if self._puller:
            return self._puller.take(most)
        # A step may change a record, which a rollback would then read again.
        items = self.source.items[self._position : self._position + most]
        return copies(list(items), deep_copy)

    def splits(self) -> list[Split]:
        puller, position, total = self._puller, self._position, 0
        if puller is None:
            total = len(self.source.items)
            is_read = is_waiting = position >= total
        else:
            is_read = puller.has_ended and not (puller.ready or puller.error)
            is_waiting = self.runtime_context.clock() - self._read_at >= _WAITING_SECS
        state = SplitState.CAUGHT_UP if is_waiting else SplitState.BEHIND
        state = SplitState.FINISHED if is_read and not self.source.may_grow else state
        return [Split(_ITEMS, state, f"item {position:,}", min(position, total), total)]


class Items(_FlowSource, _ItemSpout):
    """Reads a Python iterable."""

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(storm_conf, context)
        source = self.graph.source_of(self.head)
        assert isinstance(source, Iterated)
        self.source = source

    def next_tuple(self) -> None:
        error = self._puller and self._puller.error  # read first: no item comes after it
        self.set_split(_ITEMS)
        if records := self._next_items(self.most_records(_BATCH_ITEMS)):
            self._position += len(records)
            self._read_at = self.runtime_context.clock()
            self.emit_records(records)
        elif error and self._puller:
            if not self.storm_conf.get("topology.until.done"):
                raise error
            self._puller.error = None  # a job fails, where a restart might repeat for ever
            self.failures.of_state(error, f"what follows item {self._position:,}", None)
