"""What spouts and bolts share on the batched protocol: buffering, routing and sending emits.

An emit is encoded at once and appended to its stream's buffer. Consecutive tuples with the same
roots form a *run*, which has one edge id in the ack tree, however long it is. A flush hands each
buffer to the router, which splits it among the receiving tasks, and sends the batches to the
worker in one message together with the acks.

Two rules keep this correct:

- Tuples between two tasks keep their order. So a buffer is closed before a tuple for any of the
  same tasks goes by another stream, or is routed by itself.
- An emit is anchored before its input is acked, or the tree could complete too early. Anchoring
  is cheaper in bulk, so an emit with one anchor is only noted as *pending*. Whatever acks, fails
  or flushes must first call `_anchor_pending`.
"""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from random import getrandbits, randbytes
from typing import Any

from msgspec.structs import replace
from orjson import dumps

from squall.multilang.batched.messages import Results, Routing, Setup
from squall.runtime.context import Anchors
from squall.runtime.operator import Source
from squall.runtime.python.batched.stream_buffer import StreamBuffer
from squall.runtime.python.task import Op, Origin, OwnOrigin, PythonTask
from squall.stream import values
from squall.stream.batch import ROOT_SIZE, Batch, Roots, joined
from squall.stream.counters import Key, new_counters
from squall.stream.errors import BadMessageError
from squall.stream.groupings import Targets
from squall.stream.ledger import Updates
from squall.stream.python_values import (
    LINE_OPTIONS,
    LIST,
    U,
    convert,
    encode_line,
    encode_lines,
    encode_value,
)
from squall.stream.router import Router
from squall.stream.topology import DEFAULT_STREAM

_SMALL_BYTES = 32 << 10  # a larger tuple is routed by itself
_FLUSH_BYTES = 1 << 20
_CHUNK_ROWS = 4096


class BatchedTask(PythonTask[Op]):
    """The output side of a task on the batched protocol."""

    supports_checkpoints = True

    def __init__(self, operator: Op, setup: Setup, send: Callable[[Results], None]) -> None:
        super().__init__(operator)
        self._emits = 0  # counts changes of origin, which for a spout is the number of emits
        self.is_busy = False  # processing inputs: the worker then expects to hear of progress
        self.has_output = threading.Event()  # there may be something to flush
        self._setup = setup
        self._send = send
        self._updates = Updates()
        self._counters = new_counters()
        self._warnings: dict[str, None] = {}
        component = setup.topology.component(setup.components[setup.task])
        limit = setup.max_tuple_bytes
        self._router = Router(setup.task, component, limit, self._counters, self._warn)
        self._small = min(_SMALL_BYTES, limit // 2)
        self._buffers: dict[str | None, StreamBuffer] = {}  # None is the default stream
        self._large_bytes = 0  # of tuples routed one by one since the last flush
        self._shown: list[tuple[str, bytes]] | None = None
        self._metrics: dict[str, bytes] = {}

    def _handle(self, request: Any) -> None:
        raise NotImplementedError

    @abstractmethod
    def _roots(self, origin: Origin) -> Roots:
        """The roots of the trees that an emit with this origin belongs to."""

    @abstractmethod
    def _anchor(self, origin: Origin, roots: Roots, edges: int, stream: str) -> None:
        """Record an emit's edges in the trees that `_roots` has just returned."""

    @abstractmethod
    def _anchor_each(self, buffer: StreamBuffer, starts: list[int], origins: list[Any]) -> None:
        """Anchor the pending runs, and add them to the buffer's runs."""

    def _take_results(self) -> dict[str, Any]:
        """Take the fields of `Results` that are particular to a spout or a bolt."""
        return {}

    def announce(self) -> None:
        """Tell the worker that the operator has opened."""
        operator = self.operator
        self.flush(
            answered=1,
            declaration=operator.declaration,
            restarts_in_outage=operator.restarts_in_outage,
            forwards_letters=isinstance(operator, Source) and operator.forwards_letters,
        )

    def step(self, request: Any) -> None:
        """Handle the worker's request, if there is one, and the timers that are due."""
        if isinstance(request, Routing):
            self.set_routing(request)
        elif request:
            self._handle(request)
        if (now := self.clock()) >= self.timers.due_at:
            self._fire_timers(now)
            self.flush(tick_secs=self.clock() - now)

    def set_routing(self, routing: Routing) -> None:
        with self.lock:
            self._close_all()
            if routing.components:
                self._setup = replace(self._setup, components=routing.components)
                names = {str(task): name for task, name in routing.components.items()}
                self.handshake["task->component"] = names
            setup = self._setup
            self._router.connect(setup.topology, setup.components, routing.local)
            self._router.shares.reduced = routing.shares
            self._shown = [] if routing.watched else None

    def emit(
        self,
        tup: Sequence[Any],
        stream: str | None = None,
        anchors: Anchors = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> list[int] | None:
        """This is the hot path, so the usual case is written out and calls no other method."""
        if anchors is None and self.anchoring.auto_anchor:
            origin: Origin = self.current
        elif type(anchors) is tuple and type(self.current) is not OwnOrigin:
            origin = anchors
        else:
            origin = self._origin_of(anchors)
        try:  # now, because the caller may go on to change its values
            line = dumps(tup, convert, LINE_OPTIONS)
            if line[0] != LIST or (U in line and line.partition(b"null")[1]):
                line = encode_line(tup)
        except TypeError:
            line = encode_line(tup)
        lock = self.lock
        lock.acquire()  # `with` takes twice as long
        try:
            buffer = self._buffers.get(stream) or self._open_buffer(stream)
            if (
                buffer is None
                or direct_task is not None
                or need_task_ids
                or len(tup) != buffer.width
                or len(line) > self._small
            ):
                tasks = self._custom_groupings.targets(tup, stream, direct_task)
                return self._route(line, len(tup), stream, origin, tasks, need_task_ids)
            if buffer.origin is not origin:
                if buffer.count and len(origin) == 1 and not self.no_emit_reason:
                    buffer.origin = origin
                    buffer.pending_starts.append(buffer.count)
                    buffer.pending_origins.append(origin[0])
                    self._emits += 1
                else:
                    self._begin_run(buffer, origin)
            buffer.data += line
            buffer.count += 1
            return None
        finally:
            lock.release()

    def emit_all(self, rows: Iterable[Sequence[Any]], stream: str | None, anchors: Anchors) -> None:
        origin = self._origin_of(anchors)
        if not isinstance(rows, list | tuple):  # a generator may change what it has yielded
            return super().emit_all(rows, stream, origin)
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            if not self._emit_run(chunk, stream, origin):
                super().emit_all(chunk, stream, origin)

    def try_emit_all(self, rows: Sequence[Sequence[Any]], stream: str, anchors: Anchors) -> bool:
        return self._emit_run(rows, stream, self._origin_of(anchors))

    def note_read(self, count: int) -> None:
        self._emits += count

    def report_alive(self) -> None:
        self.flush(is_alive=True)

    def add_count(self, key: Key, count: int) -> None:
        with self.lock:
            self._counters[key] += count

    @property
    def is_watched(self) -> bool:
        return self._shown is not None

    def show(self, stream: str, lines: bytes) -> None:
        with self.lock:
            if self._shown is not None:
                self._shown.append((stream, lines))

    def _emit_run(self, rows: Sequence[Sequence[Any]], stream: str | None, origin: Origin) -> bool:
        """Emit all the rows. If they must be routed one by one, emit none and return False."""
        lines = encode_lines(rows)
        with self.lock:
            buffer = self._buffers.get(stream) or self._open_buffer(stream)
            all_small = len(lines) <= min(_FLUSH_BYTES, self._setup.max_tuple_bytes // 2)
            if buffer is None or not all_small or set(map(len, rows)) != {buffer.width}:
                return False
            if buffer.origin is not origin:
                self._begin_run(buffer, origin)
            buffer.data += lines
            buffer.count += len(rows)
            if len(buffer.data) >= _FLUSH_BYTES:
                self.flush()
            return True

    def _open_buffer(self, given: str | None) -> StreamBuffer | None:
        """Open a buffer for a stream. Return None if its tuples must be routed one by one."""
        stream = DEFAULT_STREAM if given is None else given
        width = self._router.width(stream)
        if width is None or stream in self._custom_groupings.streams:
            return None
        self._close_ahead_of(stream)
        buffer = self._buffers[given] = StreamBuffer(stream, width)
        return buffer

    def _close_ahead_of(self, stream: str) -> None:
        """Close the buffers whose tuples must reach some task before this stream's do."""
        targets = self._router.targets
        for given, buffer in list(self._buffers.items()):
            if buffer.stream == stream or not targets(stream).isdisjoint(targets(buffer.stream)):
                self._close(self._buffers.pop(given))

    def _begin_run(self, buffer: StreamBuffer, origin: Origin) -> None:
        self._check_may_emit()
        self._anchor_pending_in(buffer)
        self._emits += 1
        if not buffer.roots:
            self.has_output.set()
        self._add_run(buffer, buffer.count, origin)
        buffer.origin = origin

    def _add_run(self, buffer: StreamBuffer, start: int, origin: Origin) -> None:
        roots = self._roots(origin)
        if not buffer.roots or (buffer.roots[-1] is not roots and buffer.roots[-1] != roots):
            if len(roots) > 1:
                self._check_size(roots)
            edge = getrandbits(64) or 1
            self._anchor(origin, roots, edge, buffer.stream)
            buffer.starts.append(start)
            buffer.roots.append(roots)
            buffer.edges.append(edge)

    def _anchor_pending(self) -> None:
        for buffer in self._buffers.values():
            self._anchor_pending_in(buffer)

    def _anchor_pending_in(self, buffer: StreamBuffer) -> None:
        if buffer.pending_starts:
            starts, origins = buffer.pending_starts, buffer.pending_origins
            buffer.pending_starts, buffer.pending_origins = [], []
            self._anchor_each(buffer, starts, origins)

    def _check_size(self, roots: Roots) -> None:
        if ROOT_SIZE * len(roots) > self._setup.max_tuple_bytes // 2:
            raise ValueError(
                f"Cannot emit: {len(roots):,} anchors are too many for topology.max.tuple.bytes"
            )

    def _close_all(self) -> None:
        while self._buffers:
            self._close(self._buffers.popitem()[1])

    def _close(self, buffer: StreamBuffer) -> None:
        if not buffer.count:
            return
        self._anchor_pending_in(buffer)
        batch = buffer.batch(self._setup.task)
        self._before_dealing(buffer, batch)
        if batch.count:
            self._deal(batch)

    def _before_dealing(self, buffer: StreamBuffer, batch: Batch) -> None:
        """A subclass may take tuples out of the batch."""

    def _deal(self, batch: Batch) -> None:
        if self._shown is not None:
            self._shown.append((batch.stream, batch.packed))
        if not self._router.deal(batch):
            self._updates.ack(batch.roots, batch.edges)  # no bolt subscribes to the stream

    def _route(
        self,
        line: bytes,
        width: int,
        given: str | None,
        origin: Origin,
        tasks: list[int | None],
        need_task_ids: bool,
    ) -> list[int] | None:
        self._check_may_emit()
        stream, payload = DEFAULT_STREAM if given is None else given, line[:-1]
        self._close_ahead_of(stream)
        if not self.has_output.is_set():
            self.has_output.set()
        self._emits += 1
        roots = self._roots(origin)
        # Decode it again, so that a grouping hashes the same values as for a shell bolt's emit.
        row = values.decode(payload) if self._router.looks_at_values(stream) else [None] * width
        reached: list[int] = []
        edges = 0
        try:
            for task in tasks:
                targets, more = self._send_one(stream, row, task, payload, origin, roots)
                reached += targets
                edges ^= more
        except BadMessageError as error:
            raise ValueError(f"Cannot emit: {error}") from None
        if not reached and len(roots) == 1:  # the ledger completes a root only if it had an edge
            edges = 1
            self._updates.ack([roots], [edges])
        self._anchor(origin, roots, edges, stream)
        if self._shown is not None:
            self._shown.append((stream, payload))
        self._large_bytes += (len(payload) + ROOT_SIZE * len(roots) * bool(edges)) * len(reached)
        if self._large_bytes >= _FLUSH_BYTES:
            self.flush()
        return reached if need_task_ids else None

    def _send_one(
        self,
        stream: str,
        row: list[Any],
        task: int | None,
        payload: bytes,
        origin: Origin,
        roots: Roots,
    ) -> tuple[Targets, int]:
        return self._router.emit(stream, row, task, roots, payload)

    def _warn(self, text: str) -> None:
        self._warnings[text] = None

    def log(self, level: int, text: str) -> None:
        """Send the line at once, so that a crash cannot lose it."""
        with self.lock:
            self._send(Results(logs=[(level, _clip(text))]))

    def error(self, text: str) -> None:
        with self.lock:
            self._send(Results(errors=[_clip(text)]))

    def metric(self, name: str, value: Any) -> None:
        payload = encode_value(value)
        with self.lock:
            self._metrics[str(name)] = payload
        if not self.has_output.is_set():
            self.has_output.set()

    @property
    def is_flush_useful(self) -> bool:
        """Whether the flusher thread should send now, while a hook may be running."""
        return True

    def flush(self, **fields: Any) -> None:
        """Send everything that is waiting. `fields` are added to the `Results`."""
        with self.lock:
            self._close_all()
            own, updates = self._take_results(), self._updates  # which may release held emits
            batches, self._large_bytes = self._router.flush(), 0
            results = Results(
                batches=joined(batches),
                acks=_drain(updates.acks),
                fails=_drain(updates.fails),
                counters=_drain(self._counters),
                shown=self._shown[:] if self._shown else [],
                warnings=list(_drain(self._warnings)),
                metrics=_drain(self._metrics),
                **own | fields,
            )
            if self._shown:
                self._shown.clear()
            if results != _NOTHING:
                self._send(results)


_NOTHING = Results()


def new_edges(count: int) -> list[int]:
    return memoryview(randbytes(8 * count)).cast("Q").tolist()


def _drain(mapping: dict[Any, Any]) -> dict[Any, Any]:
    taken = dict(mapping)
    mapping.clear()
    return taken


def _clip(text: str) -> bytes:
    return text[:_FLUSH_BYTES].encode(errors="backslashreplace")
