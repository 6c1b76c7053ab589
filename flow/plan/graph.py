"""Which steps run together, and what passes between them.

A step that needs an exchange begins a *stage*, which is one component of the topology. The stage
also runs every step without state that can be reached from there. So the steps after a merge run in
each stage that feeds it, and a merge needs no exchange.

Each step is a stream of its stage, which is what gives it counts, taps and dead letters of its own.
Records leave for another stage on a further stream, whose name begins with `to-`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from squall.flow.plan.names import Identity, identity_of, names_of
from squall.flow.plan.steps import (
    Foreign,
    Join,
    Keyed,
    Lookup,
    Read,
    Running,
    Shuffle,
    Sink,
    Source,
    Step,
    Transform,
    Windows,
    Write,
)

SENDER_FIELD = "sender"  # keeps each sender's order on the way to a sink with several tasks
ANSWER_STREAM = "to-caller"


class Edge(NamedTuple):
    """One input of a step."""

    step: Step
    side: int  # the index among its parents


class Graph:
    def __init__(
        self, steps: Sequence[Step], replaced: Mapping[Step, Source[Any] | Sink] | None = None
    ) -> None:
        """`replaced` has what a test reads or writes in place of a step's own connector."""
        self.steps, self.names = steps, names_of(steps)
        self.edges: defaultdict[Step, list[Edge]] = defaultdict(list)  # by the parent
        for step in steps:
            for side, parent in enumerate(step.parents):
                self.edges[parent].append(Edge(step, side))
        self._replaced = replaced or {}
        self.needs_times = cache(self._needs_times)

    def source_of(self, step: Step) -> Source[Any] | None:
        found = self._replaced.get(step, step.source if isinstance(step, Read) else None)
        return found if isinstance(found, Source) else None

    def sink_of(self, step: Write) -> Sink:
        found = self._replaced.get(step)
        return found if isinstance(found, Sink) else step.sink

    def identity_of(self, step: Step) -> Identity:
        return identity_of(step, self.steps)

    def component_of(self, head: Step) -> str:
        """The id of the stage that a step begins."""
        is_beside = isinstance(head, Foreign) and not self.source_of(head)
        return f"{self.names[head]}-out" if is_beside else self.names[head]

    def stream_to(self, edge: Edge) -> str:
        return f"to-{self.names[edge.step]}{'-right' if edge.side else ''}"

    def heads(self) -> list[Step]:
        """The first step of each stage."""
        return [
            each
            for each in self.steps
            if not isinstance(each, Transform | Write)
            if not isinstance(each, Foreign) or self.edges[each] or self.source_of(each)
        ]

    def fused(self, head: Step) -> list[Step]:
        """The steps of a stage, in the order of the file."""
        found = {head}
        for step in self.steps:
            if isinstance(step, Transform) and not found.isdisjoint(step.parents):
                found.add(step)
        return [each for each in self.steps if each in found]

    def exits(self, head: Step) -> list[Edge]:
        edges = (edge for step in self.fused(head) for edge in self.edges[step])
        return [each for each in edges if not isinstance(each.step, Transform)]

    def sends_times(self, edge: Edge) -> bool:
        """Whether that input needs the event times of its records."""
        step = edge.step
        time = step.parents[edge.side].event_time
        if time is None or time.problem or step.timestamps:
            return False
        is_table = isinstance(step, Lookup) and edge.side == 1
        return (
            is_table or bool(isinstance(step, Keyed) and step.input_time) or self.needs_times(step)
        )

    def _needs_times(self, step: Step) -> bool:
        """Whether a later step uses the event times of this one's results."""
        return any(map(self.sends_times, self.edges[step]))

    def needs_order(self, head: Step) -> bool:
        """Whether a result depends on the order in which that stage sends one key's records."""
        return any(map(self._depends_on_order, self.exits(head)))

    def _depends_on_order(self, edge: Edge) -> bool:
        match step := edge.step:
            case Write():
                return step.sink.writer().is_keyed
            case Windows():
                return step.shape.counted or not step.aggregate.merge or step.kind == "reduce"
            case Running():
                return step.kind != "count"
            case Lookup():
                return self.needs_order(step) if edge.side == 0 else not self.sends_times(edge)
            case Join() | Shuffle():
                return False
        return True

    def time_feeders(self, step: Step) -> list[str]:
        """The components whose progress decides the step's watermark. A lookup's table does not."""
        found = set(_ancestors(step, with_tables=False))
        return sorted({*map(self.names.__getitem__, found), *map(self.component_of, found)})

    def table_sources(self, step: Step) -> list[str]:
        """Those that a lookup waits for. Any other step has none."""
        if not isinstance(step, Lookup):
            return []
        table = step.parents[1]
        return [self.names[e] for e in {table, *_ancestors(table, True)} if not e.parents]


def _ancestors(step: Step, with_tables: bool) -> Iterator[Step]:
    unvisited, seen = [step], set[Step]()
    while unvisited:
        step = unvisited.pop()
        parents = step.parents[:1] if isinstance(step, Lookup) and not with_tables else step.parents
        for each in set(parents) - seen:
            seen.add(each)
            unvisited.append(each)
            yield each
