"""One task's emits, checked, routed and collected into batches."""

from collections.abc import Callable, Collection, Mapping
from itertools import chain, islice
from operator import xor
from random import getrandbits
from typing import Any

from msgspec.structs import replace

from squall.stream.batch import ROOT_SIZE, Batch, Roots
from squall.stream.counters import Counters
from squall.stream.errors import BadMessageError
from squall.stream.groupings import (
    SHUFFLES,
    Chooser,
    Shares,
    Targets,
    candidates,
    chooser,
    ignores_values,
)
from squall.stream.ledger import SUSPECT
from squall.stream.topology import DEFAULT_STREAM, Component, Grouping, Topology
from squall.stream.values import decode_lines, encode


class _Output:
    """One declared stream, and who listens to it."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.choosers: list[Chooser] = []
        self.targets: set[int] = set()
        self.direct: set[int] = set()
        self.emitted = 0
        self.ignores_values = True  # all its choosers do
        self.is_fixed = True  # they always pick the same tasks
        self.fixed: Targets = ()  # those tasks
        self.choose: Chooser = self._ask_each

    def add(self, choose: Chooser) -> None:
        self.choosers.append(choose)
        self.choose = choose if len(self.choosers) == 1 else self._ask_each

    def _ask_each(self, values: list[Any]) -> Targets:
        if self.direct and not self.choosers:
            raise BadMessageError("the stream has direct grouping, so the emit must name a task")
        return tuple(task for choose in self.choosers for task in choose(values))


class Router:
    """Checks a task's emits, picks their receivers, and keeps a batch for each receiver."""

    def __init__(
        self,
        task: int,
        component: Component,
        max_tuple_bytes: int,
        counters: Counters,
        warn: Callable[[str], None],
    ) -> None:
        self._task = task
        self._component = component
        self._max_tuple_bytes = max_tuple_bytes
        self._counters = counters
        self._warn = warn
        self._outputs: dict[str, _Output] = {}
        self._looped: set[int] = set()
        self._open: dict[int, Batch] = {}
        self._batches: list[Batch] = []
        # The tasks that this one waits for. Waiting on an edge that closes a cycle would deadlock.
        self.forward: set[int] = set()
        self.local: Collection[int] = ()
        self.shuffles: list[Targets] = []  # the tasks of each
        self.shares = Shares()

    def connect(self, topology: Topology, tasks: Mapping[int, str], local: Collection[int]) -> None:
        """Set the routes for a worker that runs the `local` ones of the topology's `tasks`."""
        source, self.local = self._component, local
        self._count_emits()
        self._outputs = {name: _Output(len(each.fields)) for name, each in source.streams.items()}
        if not source.streams:
            # Storm 1 lets a last bolt emit without declaring anything, and many do.
            self._outputs[DEFAULT_STREAM] = _Output(0)
        self.forward, self._looped, self.shuffles = set(), set(), []
        loops = topology.loops()
        for bolt, subscription in topology.subscribers(source.id):
            own = [task for task, component in tasks.items() if component == bolt.id]
            targets = candidates(subscription.grouping, own, local)
            (self._looped if (source.id, bolt.id) in loops else self.forward).update(targets)
            output = self._outputs[subscription.stream]
            output.targets.update(targets)
            if subscription.grouping is Grouping.DIRECT:
                output.direct.update(targets)
            else:
                fields = source.streams[subscription.stream].fields
                output.add(chooser(subscription, fields, targets, bolt.in_jvm, self.shares))
                self.shuffles += [targets] if subscription.grouping in SHUFFLES else []
                output.ignores_values &= ignores_values(subscription.grouping, targets)
                output.is_fixed &= len(targets) <= 1 or subscription.grouping is Grouping.ALL
                output.fixed = output.fixed + targets if output.is_fixed else ()

    def add_direct_stream(self, stream: str, width: int, targets: Targets) -> None:
        """Add one of Squall's own streams. Call this after `connect`."""
        self._outputs[stream] = _Output(width)
        self._outputs[stream].direct.update(targets)

    def reaches(self, stream: str, tasks: Targets) -> bool:
        return not self.targets(stream).isdisjoint(tasks)

    def emit(
        self, stream: str, values: list[Any], task: int | None, roots: Roots, payload: bytes = b""
    ) -> tuple[Targets, int]:
        """Return the tasks that get the tuple, and the XOR of its new edges to them."""
        payload = payload or encode(values)
        targets = self.route(stream, values, task, len(payload) + ROOT_SIZE * len(roots))
        return targets, self.send(stream, targets, payload, roots)

    def route(self, stream: str, values: list[Any], task: Any, size: int) -> Targets:
        """Check a tuple of that size, and pick its tasks.

        `task` is the one that a direct emit names, or else the result of an earlier call.
        """
        output = self._outputs.get(stream)
        if output is None:
            declared = sorted(self._component.streams)
            raise BadMessageError(f"stream [{stream}] is not among the declared ones, {declared}")
        if type(task) is tuple:
            targets: Targets = task
        elif task:
            targets = self._direct(stream, output, task)
        else:
            targets = output.fixed or output.choose(values)
        if size > self._max_tuple_bytes:
            raise BadMessageError(
                f"the tuple takes {size:,} bytes, and topology.max.tuple.bytes "
                f"is {self._max_tuple_bytes:,}"
            )
        if len(values) != output.width and targets:
            # Storm delivers these too, but pystorm bolts die of them: name the one to blame.
            self._warn(
                f"Emitted {len(values)} values on stream [{stream}], "
                f"which declares {output.width} fields"
            )
        return targets

    def send(self, stream: str, targets: Targets, payload: bytes, roots: Roots) -> int:
        """Add a routed tuple to the tasks' batches. Return the XOR of its new edges."""
        self._outputs[stream].emitted += 1
        edges = 0
        for target in targets:
            batch = self._open.get(target)
            # Tuples between two tasks keep their order, even across streams.
            if batch is None or batch.stream != stream:
                batch = self._open[target] = Batch(self._task, target, stream)
                self._batches.append(batch)
            batch.payloads.append(payload)
            if batch.roots and batch.roots[-1] is roots:  # they share an edge, and so one ack
                if not batch.runs:
                    batch.runs = [1] * len(batch.roots)
                batch.runs[-1] += 1
                continue
            if batch.runs:
                batch.runs.append(1)
            edge = getrandbits(64)
            edges ^= edge
            batch.roots.append(roots)
            batch.edges.append(edge)
        return edges

    def width(self, stream: str) -> int | None:
        """The number of values that `deal` takes on a stream; None if it takes none."""
        output = self._outputs.get(stream)
        return None if output is None or (output.direct and not output.choosers) else output.width

    def choosers(self, stream: str) -> tuple[list[Chooser], Targets | None]:
        """The chooser of each subscriber, and the tasks if they always pick the same ones."""
        output = self._outputs[stream]
        return output.choosers, output.fixed if output.is_fixed else None

    def looks_at_values(self, stream: str) -> bool:
        return stream in self._outputs and not self._outputs[stream].ignores_values

    def targets(self, stream: str) -> set[int]:
        return self._outputs[stream].targets if stream in self._outputs else set()

    def direct_targets(self, stream: str) -> set[int]:
        return self._outputs[stream].direct

    def deal(self, batch: Batch) -> bool:
        """Route a packed batch, unless it already has a target. False if no task gets it.

        Where a run is split among tasks, the edges of its parts XOR to the edge that it had.
        """
        output = self._outputs[batch.stream]
        output.emitted += batch.count
        if batch.target or output.is_fixed:
            dealt = _copies(batch, (batch.target,) if batch.target else output.choose([]))
        else:
            dealt = _shares(batch, output)
        for each in dealt:
            self._open.pop(each.target, None)
        self._batches += dealt
        return bool(dealt)

    def _direct(self, stream: str, output: _Output, task: int) -> Targets:
        if type(task) is not int:
            raise BadMessageError('"task" must be an integer')
        if task in output.direct:
            return (task,)
        problem = f"task {task} has no direct grouping on stream [{stream}]"
        if output.choosers and not output.direct:
            raise BadMessageError(problem)
        self._warn(f"Dropped a direct emit, as Storm does: {problem}")
        return ()

    def _count_emits(self) -> None:
        for stream, output in self._outputs.items():
            if output.emitted:
                self._counters["emitted", "", stream] += output.emitted
                output.emitted = 0

    def flush(self) -> list[Batch]:
        """Close and return the batches made since the last flush."""
        self._count_emits()
        batches, self._batches, self._open = self._batches, [], {}
        for batch in batches:
            batch.measure()
            batch.suspect = max(chain.from_iterable(batch.roots), default=0) >= SUSPECT
            batch.looped = batch.target in self._looped
            self._counters["transferred", "", batch.stream] += batch.count
        return batches


def _copies(batch: Batch, targets: Targets) -> list[Batch]:
    """Give each target a copy of the whole batch."""
    copies, rest = [], batch.edges
    for index, target in enumerate(targets, start=1):
        edges = rest if index == len(targets) else [getrandbits(64) for _ in rest]
        copies.append(
            replace(batch, target=target, roots=batch.roots[:], edges=edges, runs=batch.runs[:])
        )
        rest = rest if edges is rest else list(map(xor, rest, edges))
    return copies


def _shares(batch: Batch, output: _Output) -> list[Batch]:
    """Split the batch among the targets that the groupings pick for its tuples."""
    rows = [[]] * batch.count if output.ignores_values else decode_lines(batch.packed)
    tuples = zip(batch.packed.splitlines(keepends=True), map(output.choose, rows), strict=True)
    shares: dict[int, Batch] = {}
    for roots, rest, length in zip(batch.roots, batch.edges, batch.runs, strict=True):
        reached = set()
        for line, targets in islice(tuples, length):
            for target in targets:
                if target in reached:
                    share = shares[target]
                    share.runs[-1] += 1
                else:
                    reached.add(target)
                    if target not in shares:
                        shares[target] = Batch(batch.source, target, batch.stream)
                    share = last = shares[target]
                    edge = getrandbits(64)
                    rest ^= edge
                    share.runs.append(1)
                    share.roots.append(roots)
                    share.edges.append(edge)
                share.payloads.append(line)
        last.edges[-1] ^= rest
    for share in shares.values():
        lines, share.payloads = share.payloads, []
        share.packed, share.packed_count = b"".join(lines), len(lines)
    return list(shares.values())
