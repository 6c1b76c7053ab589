"""What a topology's executors ask for, beside the room that it may use."""

from collections import defaultdict
from math import ceil

from squall.cluster.settings.resources import Resources, describe, named, of_host, total
from squall.cluster.store.records import Deployment, Placement, Program
from squall.nimbus.scheduling.pool import Pool, by_supervisor
from squall.stream.layout import Executor, even_shares

ROUNDING = 1e-6  # ten requests of 0.1 must fit in 1


class NoRoomError(Exception):
    """Its text says what the topology lacks."""


class Demand:
    """The facts that every attempt at packing shares. Raises `NoRoomError` if the sums rule it out.

    `kept` are those of `before`'s workers that `program` may go on using. One without executors is
    only a slot to prefer. If `pinned`, no executor moves to make the shares even.
    """

    def __init__(
        self, program: Program, kept: list[Placement], before: Deployment, pool: Pool, pinned: bool
    ) -> None:
        self.program, self.kept, self.pool = program, kept, pool
        slots = {each.slot for each in kept}
        self.former = [each for each in before.assignment.workers if each.slot in slots]
        self.held = by_supervisor((each.slot, before.reserved.get(each.slot, {})) for each in kept)
        self.executors: dict[str, list[Executor]] = defaultdict(list)
        for executor in program.executors:
            self.executors[executor.component].append(executor)
        self.sizes = {name: len(own) for name, own in self.executors.items()}
        self.needs = {name: of_host(program.requests.get(name, {})) for name in self.sizes}
        self.rare = {name for name, need in self.needs.items() if named(need)}
        needed = total(
            {resource: amount * self.sizes[name] for resource, amount in need.items()}
            for name, need in self.needs.items()
        )
        self._free = {resource: max(ROUNDING, self._total(resource)) for resource in needed}
        if short := {n: each for n, each in needed.items() if each > self._free[n] + ROUNDING}:
            lacking = describe({name: each - self._free[name] for name, each in short.items()})
            raise NoRoomError(f"it asks for {describe(short)}, and lacks {lacking}")
        self._most = {resource: self._most_on_one_host(resource) for resource in needed}
        fewest = sum(bool(each.executors) for each in kept) or max(
            (ceil(amount / self._most[name] - ROUNDING) for name, amount in needed.items()),
            default=1,
        )
        count = len(program.executors)
        workers = min(max(program.workers_wanted, fewest), count, len(kept) + len(pool))
        self.shares = even_shares(count, workers)
        self.grows = workers > len(before.slots) and not pinned

    def room(self, supervisor: str) -> Resources:
        return total([self.pool.room.get(supervisor, {}), self.held.get(supervisor, {})])

    def _total(self, resource: str) -> float:
        """The pool leaves out the hosts with no free slot, but the topology can use its own."""
        pool = self.pool
        full = [pool.room.get(name, {}) for name in self.held if not pool.slots_on(name)]
        return pool.total(resource) + sum(e.get(resource, 0) for e in [*full, *self.held.values()])

    def _most_on_one_host(self, resource: str) -> float:
        hosts = [*self.held, *(name for _, name in self.pool.ranking(resource)[:1])]
        return max(ROUNDING, *(self.room(name).get(resource, 0.0) for name in hosts))

    def loads(self) -> dict[str, float]:
        """How many workers each component would fill, by their shares or by their hosts' room."""
        return {
            name: self.sizes[name]
            * max([1 / self.shares[0], *(each / self._most[n] for n, each in need.items())])
            for name, need in self.needs.items()
        }

    def scarcest(self, component: str) -> str | None:
        """The resource of which one executor takes the largest part of what is free."""
        need = self.needs[component]
        return max(need, key=lambda name: need[name] / self._free[name], default=None)

    def weight(self, component: str) -> float:
        """That largest part."""
        name = self.scarcest(component)
        return 0.0 if name is None else self.needs[component][name] / self._free[name]
