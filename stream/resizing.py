"""What follows when a component's number of tasks changes while the other tasks run on.

The component gets a new range of task ids, and its old ids are *retired*. So a tuple that was
routed by the old task count shows that by its target, wherever it has waited meanwhile. It is then
routed again, by the same grouping, among the new tasks.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from squall.stream.batch import Batch
from squall.stream.counters import new_counters
from squall.stream.errors import BadMessageError
from squall.stream.groupings import SHUFFLES
from squall.stream.layout import tasks_by_name
from squall.stream.ledger import Cause, Failure, Updates
from squall.stream.router import Router
from squall.stream.topology import Grouping, Input, Topology


def renumbered(before: Mapping[int, str], after: Mapping[int, str]) -> set[str]:
    """The components whose tasks differ. Each map gives the component of every task."""
    return {name for _, name in before.items() ^ after.items()}


def restarting(topology: Topology, resized: Collection[str], gatherers: set[str]) -> set[str]:
    """The `resized` components, and those whose processes rely on their old task ids.

    Those are the senders that pick tasks themselves, and the `gatherers` of DRPC requests, which
    count each other's tasks. Java tasks share a process, so all restart if one is a neighbour.
    """
    inputs = [each for name in resized for each in topology.component(name).inputs]
    found = {*resized, *(each.component for each in inputs if each.grouping is Grouping.DIRECT)}
    if not gatherers.isdisjoint(resized):
        found |= gatherers
    java = {each.id for each in topology.components if each.in_jvm}
    return found if _with_neighbours(topology, java).isdisjoint(resized) else found | java


def jvm_view(
    topology: Topology, components: Mapping[int, str], local: Collection[int]
) -> dict[int, tuple[str, bool]]:
    """The tasks that a worker's JVM deals with, each with its component and whether it is local.

    A JVM learns these only at its start, so it must restart when they change.
    """
    java = {each.id for each in topology.components if each.in_jvm}
    near = _with_neighbours(topology, java & {components[task] for task in local})
    return {task: (name, task in local) for task, name in components.items() if name in near}


def _with_neighbours(topology: Topology, names: set[str]) -> set[str]:
    edges = [{bolt.id, each.component} for bolt in topology.components for each in bolt.inputs]
    return names.union(*(edge for edge in edges if edge & names))


class _Place(NamedTuple):
    component: str
    position: int  # among the component's tasks


class RetiredTasks:
    """Remembers the task ids that are no longer in use, and updates the batches that name them."""

    def __init__(self, topology: Topology, components: Mapping[int, str], updates: Updates) -> None:
        self.ids: dict[int, _Place] = {}
        self._topology, self._updates = topology, updates
        self._loops = topology.loops()
        self._tasks: dict[str, list[int]] = {}
        self.follow(components, ())

    def follow(self, components: Mapping[int, str], local: Collection[int]) -> None:
        for name, tasks in self._tasks.items():
            self.ids |= {task: _Place(name, position) for position, task in enumerate(tasks)}
        self.ids = {task: place for task, place in self.ids.items() if task not in components}
        self._components, self._local, self._tasks = components, local, tasks_by_name(components)
        self._routers: dict[tuple[str, Input], Router] = {}

    def successor(self, task: int) -> int:
        """A present task of the same component. It is the task itself, if that is not retired."""
        if place := self.ids.get(task):
            tasks = self._tasks[place.component]
            return tasks[place.position % len(tasks)]
        return task

    def updated(self, batches: list[Batch]) -> list[Batch]:
        """The same tuples, from and to present tasks. Those that cannot be routed again fail."""
        if not self.ids:
            return batches
        found = []
        for batch in batches:
            if batch.source not in self.ids and batch.target not in self.ids:
                found.append(batch)
            elif batch.attempt:  # the new assignment has ended that attempt
                self._fail(batch)
            else:
                batch.source = self.successor(batch.source)
                found += self._routed_again(batch) if batch.target in self.ids else [batch]
        return found

    def _routed_again(self, batch: Batch) -> list[Batch]:
        sender = self._topology.component(self._components[batch.source])
        bolt, position = self.ids[batch.target]
        inputs = self._topology.component(bolt).inputs
        given = next(
            (e for e in inputs if (e.component, e.stream) == (sender.id, batch.stream)), None
        )
        # Only the sender could pick for a direct grouping, and only Java can read Java's values.
        is_opaque = given and sender.in_jvm and given.grouping not in SHUFFLES
        if given is None or given.grouping is Grouping.DIRECT or is_opaque:
            return self._fail(batch)
        if given.grouping is Grouping.ALL and position:  # the first task's copy serves them all
            self._updates.ack(batch.roots, batch.edges)
            return []
        router = self._router(bolt, given)
        try:
            router.deal(_packed(batch))
        except BadMessageError:
            return self._fail(batch)
        parts = router.flush()
        for each in parts:
            each.looped = (sender.id, bolt) in self._loops
        return parts

    def _router(self, bolt: str, given: Input) -> Router:
        """A router that knows of this one subscription, as other bolts have had their copies."""
        if (bolt, given) not in self._routers:
            components = self._topology.components
            alone = (replace(e, inputs=(given,) if e.id == bolt else ()) for e in components)
            sender = self._topology.component(given.component)
            router = self._routers[bolt, given] = Router(
                0, sender, 0, new_counters(), lambda _: None
            )
            router.connect(Topology(tuple(alone)), self._components, self._local)
        return self._routers[bolt, given]

    def _fail(self, batch: Batch) -> list[Batch]:
        self._updates.fail(batch.roots, Failure(Cause.LOST))
        return []


def _packed(batch: Batch) -> Batch:
    """The batch in the form that `Router.deal` takes."""
    return replace(
        batch,
        target=0,
        payloads=[],
        packed=batch.packed or b"\n".join([*batch.payloads, b""]),
        packed_count=batch.count,
        runs=batch.runs or [1] * batch.count,
    )
