"""A task's output on the batched dialect: emits are packed by stream, and routed in bulk."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from random import getrandbits, randbytes
from typing import Any

from orjson import dumps

from squall.multilang.batched.messages import Results, Surroundings, Welcome
from squall.runtime.context import Anchors, Origin, Port
from squall.sdk.driver import Driver
from squall.stream import values
from squall.stream.batch import ROOT_SIZE, Batch, Roots
from squall.stream.counters import new_counters
from squall.stream.errors import BadMessageError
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
_UNKNOWN = (None,)  # no emit has this origin


class Lane:
    """What has been emitted on one stream since the last flush."""

    __slots__ = (
        *("count", "data", "edges", "origin", "roots", "starts", "stream", "width"),
        *("open_origins", "open_starts"),
    )

    def __init__(self, stream: str, width: int) -> None:
        self.stream, self.width = stream, width
        self.data = bytearray()
        self.count = 0
        self.origin: Origin = _UNKNOWN  # of the last run
        self.starts: list[int] = []
        self.roots: list[Roots] = []
        self.edges: list[int] = []
        # Later runs, each of one input or spout id. They join their trees together, in bulk.
        self.open_starts: list[int] = []
        self.open_origins: list[Any] = []

    def batch(self, task: int) -> Batch:
        lengths = list(map(int.__sub__, [*self.starts[1:], self.count], self.starts))
        return Batch(
            *(task, 0, self.stream),
            roots=self.roots,
            edges=self.edges,
            runs=lengths,
            packed=bytes(self.data),
            packed_count=self.count,
        )


class Outlet(Port):
    driver: Driver[Any]

    def __init__(
        self, welcome: Welcome, send: Callable[[Results], None], clock: Callable[[], float]
    ) -> None:
        super().__init__()
        self._emits = 0  # that have had an origin of their own
        self.is_busy = False  # with inputs, so that the worker wants to hear of its progress
        self._clock = clock
        self.stirred = threading.Event()  # there may be something to flush
        self._welcome = welcome
        self._send = send
        self._updates = Updates()
        self._counters = new_counters()
        self._warnings: dict[str, None] = {}
        component = welcome.topology.component(welcome.components[welcome.task])
        limit = welcome.max_tuple_bytes
        self._router = Router(welcome.task, component, limit, self._counters, self._warn)
        self._small = min(_SMALL_BYTES, limit // 2)
        self._lanes: dict[str | None, Lane] = {}  # by the stream as the emit gave it
        self._large_bytes = 0  # routed by themselves since the last flush
        self._shown: list[tuple[str, bytes]] | None = None
        self._metrics: dict[str, bytes] = {}

    @abstractmethod
    def leave(self) -> None:
        """After a `Stop`."""

    @abstractmethod
    def _obey(self, order: Any) -> None: ...

    @abstractmethod
    def _roots(self, origin: Origin) -> Roots:
        """The trees that an emit is to join."""

    @abstractmethod
    def _join(self, origin: Origin, roots: Roots, edges: int, stream: str) -> None: ...

    @abstractmethod
    def _join_each(self, lane: Lane, starts: list[int], origins: list[Any]) -> None:
        """Add a run to the lane for each origin, given as its only item."""

    @abstractmethod
    def _news(self) -> dict[str, Any]:
        """Take the fields of `Results` that are particular to a spout or a bolt."""

    def step(self, order: Any) -> None:
        """Carry out an order, if there is one, and whatever is due."""
        if isinstance(order, Surroundings):
            self.adapt(order)
        elif order:
            self._obey(order)
        if (now := self._clock()) >= self.driver.due_at:
            self.driver.on_time(now)
            self.flush(tick_secs=self._clock() - now)

    def adapt(self, surroundings: Surroundings) -> None:
        with self.lock:
            self._close_all()
            welcome = self._welcome
            self._router.connect(welcome.topology, welcome.components, surroundings.local)
            self._shown = [] if surroundings.watched else None

    def emit(
        self,
        tup: Sequence[Any],
        stream: str | None = None,
        anchors: Anchors = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> list[int] | None:
        """This is most of what a tuple costs, so the usual case makes no call of ours."""
        if anchors is None and self.bolt.auto_anchor:
            origin: Origin = self.current
        else:
            origin = anchors if type(anchors) is tuple else self.origin_of(anchors)
        try:  # now, because the caller may go on to change its values
            line = dumps(tup, convert, LINE_OPTIONS)
            if line[0] != LIST or (U in line and line.partition(b"null")[1]):
                line = encode_line(tup)
        except TypeError:
            line = encode_line(tup)
        lock = self.lock
        lock.acquire()  # `with` takes twice as long
        try:
            lane = self._lanes.get(stream) or self._open_lane(stream)
            if (
                lane is None
                or direct_task is not None
                or need_task_ids
                or len(tup) != lane.width
                or len(line) > self._small
            ):
                return self._route(line, len(tup), stream, origin, [direct_task], need_task_ids)
            if lane.origin is not origin:
                if lane.count and len(origin) == 1 and not self.refusal:
                    lane.origin = origin
                    lane.open_starts.append(lane.count)
                    lane.open_origins.append(origin[0])
                    self._emits += 1
                else:
                    self._begin_run(lane, origin)
            lane.data += line
            lane.count += 1
            return None
        finally:
            lock.release()

    def emit_to(
        self,
        tup: Sequence[Any],
        stream: str | None,
        origin: Origin,
        tasks: list[int | None],
        need_task_ids: bool,
    ) -> list[int] | None:
        line = encode_line(tup)
        with self.lock:
            return self._route(line, len(tup), stream, origin, tasks, need_task_ids)

    def emit_all(self, rows: Iterable[Sequence[Any]], stream: str | None, anchors: Anchors) -> None:
        origin = self.origin_of(anchors)
        if not isinstance(rows, list | tuple):  # a generator may change what it has yielded
            return super().emit_all(rows, stream, origin)
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            if not self._emit_run(chunk, stream, origin):
                super().emit_all(chunk, stream, origin)

    def _emit_run(self, rows: Sequence[Sequence[Any]], stream: str | None, origin: Origin) -> bool:
        """All at once; or none, if they must be routed one by one."""
        lines = encode_lines(rows)
        with self.lock:
            lane = self._lanes.get(stream) or self._open_lane(stream)
            all_small = len(lines) <= min(_FLUSH_BYTES, self._welcome.max_tuple_bytes // 2)
            if lane is None or not all_small or set(map(len, rows)) != {lane.width}:
                return False
            if lane.origin is not origin:
                self._begin_run(lane, origin)
            lane.data += lines
            lane.count += len(rows)
            if len(lane.data) >= _FLUSH_BYTES:
                self.flush()
            return True

    def _open_lane(self, given: str | None) -> Lane | None:
        stream = DEFAULT_STREAM if given is None else given
        width = self._router.width(stream)
        if width is None:
            return None
        self._make_way(stream)
        lane = self._lanes[given] = Lane(stream, width)
        return lane

    def _make_way(self, stream: str) -> None:
        """Tuples between two tasks keep their order, even across streams."""
        targets = self._router.targets
        for given, lane in list(self._lanes.items()):
            if lane.stream == stream or not targets(stream).isdisjoint(targets(lane.stream)):
                self._close(self._lanes.pop(given))

    def _begin_run(self, lane: Lane, origin: Origin) -> None:
        self._check_refusal()
        self._join_open(lane)
        self._emits += 1
        if not lane.roots:
            self.stirred.set()
        self._add_run(lane, lane.count, origin)
        lane.origin = origin

    def _add_run(self, lane: Lane, start: int, origin: Origin) -> None:
        roots = self._roots(origin)
        if not lane.roots or (lane.roots[-1] is not roots and lane.roots[-1] != roots):
            if len(roots) > 1:
                self._check_size(roots)
            edge = getrandbits(64) or 1
            self._join(origin, roots, edge, lane.stream)
            lane.starts.append(start)
            lane.roots.append(roots)
            lane.edges.append(edge)

    def _join_open(self, *lanes: Lane) -> None:
        for lane in lanes:
            if lane.open_starts:
                starts, origins = lane.open_starts, lane.open_origins
                lane.open_starts, lane.open_origins = [], []
                self._join_each(lane, starts, origins)

    def _check_size(self, roots: Roots) -> None:
        if ROOT_SIZE * len(roots) > self._welcome.max_tuple_bytes // 2:
            raise ValueError(
                f"Cannot emit: {len(roots):,} anchors are too many for topology.max.tuple.bytes"
            )

    def _close_all(self) -> None:
        while self._lanes:
            self._close(self._lanes.popitem()[1])

    def _close(self, lane: Lane) -> None:
        if not lane.count:
            return
        self._join_open(lane)
        batch = lane.batch(self._welcome.task)
        if self._shown is not None:
            self._shown.append((lane.stream, batch.packed))
        if not self._router.deal(batch):
            self._updates.ack(batch.roots, batch.edges)  # they lead nowhere

    def _route(
        self,
        line: bytes,
        width: int,
        given: str | None,
        origin: Origin,
        tasks: list[int | None],
        tell: bool,
    ) -> list[int] | None:
        self._check_refusal()
        stream, payload = DEFAULT_STREAM if given is None else given, line[:-1]
        self._make_way(stream)
        if not self.stirred.is_set():
            self.stirred.set()
        self._emits += 1
        roots = self._roots(origin)
        # Read back, so that it is hashed as a shell bolt's would be.
        row = values.decode(payload) if self._router.looks_at_values(stream) else [None] * width
        reached: list[int] = []
        edges = 0
        try:
            for task in tasks:
                targets, more = self._router.emit(stream, row, task, roots, payload)
                reached += targets
                edges ^= more
        except BadMessageError as error:
            raise ValueError(f"Cannot emit: {error}") from None
        if not reached and len(roots) == 1:  # a spout's root needs an edge
            edges = 1
            self._updates.ack([roots], [edges])
        self._join(origin, roots, edges, stream)
        if self._shown is not None:
            self._shown.append((stream, payload))
        self._large_bytes += (len(payload) + ROOT_SIZE * len(roots) * bool(edges)) * len(reached)
        if self._large_bytes >= _FLUSH_BYTES:
            self.flush()
        return reached if tell else None

    def _warn(self, text: str) -> None:
        self._warnings[text] = None

    def log(self, level: int, text: str) -> None:
        """At once, so that the line outlives a crash."""
        with self.lock:
            self._send(Results(logs=[(level, _clip(text))]))

    def error(self, text: str) -> None:
        with self.lock:
            self._send(Results(errors=[_clip(text)]))

    def metric(self, name: str, value: Any) -> None:
        payload = encode_value(value)
        with self.lock:
            self._metrics[str(name)] = payload
        if not self.stirred.is_set():
            self.stirred.set()

    def flush(self, **fields: Any) -> None:
        """Send all that there is, with those `fields` of `Results`."""
        with self.lock:
            self._close_all()
            batches, self._large_bytes = self._router.flush(), 0
            news, updates = self._news(), self._updates
            results = Results(
                batches=batches,
                acks=_drain(updates.acks),
                fails=_drain(updates.fails),
                counters=_drain(self._counters),
                shown=self._shown[:] if self._shown else [],
                warnings=list(_drain(self._warnings)),
                metrics=_drain(self._metrics),
                **news,
                **fields,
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
