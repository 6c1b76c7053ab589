"""Assigns the executors of a topology that asks for resources: all of them, or none.

No host is given more than it has unreserved, but a topology may always keep what it holds. A
running executor stays in its slot, unless new workers need a share. The topology gets the workers
that it wants, with even shares as far as their hosts have room. It gets more workers only if those
cannot hold it.

Finding a fit is bin packing, so a few orders are tried in turn. The first keeps the groups of
`traffic.py` together. The others place the largest executors first, and pay no heed to traffic.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, count, takewhile

from squall.cluster.settings.resources import Resources, describe
from squall.cluster.store.records import Placement, Slot
from squall.nimbus.scheduling.demand import ROUNDING, Demand, NoRoomError
from squall.nimbus.scheduling.even import by_current_slot, keep_mixed
from squall.nimbus.scheduling.traffic import Traffic, groups_of
from squall.stream.layout import Executor


def pack(demand: Demand, traffic: Traffic) -> tuple[Placement, ...]:
    """Raises `NoRoomError` if no order finds a fit. The pool is not changed."""
    program, sizes = demand.program, demand.sizes
    groups = groups_of(program.topology, sizes, demand.loads(), traffic)
    # The groups that only some hosts can take go first, and then the largest.
    groups.sort(key=lambda own: (demand.rare.isdisjoint(own), -sum(sizes[name] for name in own)))
    staying = by_current_slot(program.executors, demand.kept)
    with suppress(NoRoomError):
        return _Packing(demand, staying).fill(groups)
    largest_first = [[name] for name in sorted(sizes, key=demand.weight, reverse=True)]
    if demand.former != demand.kept:  # a restart can always put everything back where it was
        with suppress(NoRoomError):
            former = by_current_slot(program.executors, demand.former)
            return _Packing(demand, former).fill(largest_first)
    with suppress(NoRoomError):
        return _Packing(demand, staying).fill(largest_first)
    return _Packing(demand, staying, tightest=True).fill(largest_first)


class _Packing:
    """One attempt. It prefers the hosts with most room, or with least if `tightest`."""

    def __init__(
        self, demand: Demand, staying: Mapping[Slot, list[Executor]], tightest: bool = False
    ) -> None:
        self._demand = demand
        self._tightest = tightest
        self._room: dict[str, Resources] = {}
        self._workers: dict[Slot, list[Executor]] = {}
        self._workers_on: Counter[str] = Counter()
        self._shares: dict[Slot, int] = {}
        self._below_share: dict[Slot, None] = {}  # an ordered set
        # By component. Room only shrinks, so each search goes on from where it last stopped.
        self._openings: dict[str, Iterator[Slot]] = {}
        self._turns: dict[str, deque[Slot]] = {}
        self._placed: set[Executor] = set()
        for slot, own in sorted(staying.items(), key=lambda item: -len(item[1])):
            for executor in keep_mixed(own, self._next_share()) if demand.grows else own:
                if self._add(slot, executor):
                    self._placed.add(executor)

    def fill(self, groups: Iterable[list[str]]) -> tuple[Placement, ...]:
        for group in groups:
            slot = None
            for executor in self._interleaved(group):
                if not (slot and slot in self._below_share and self._add(slot, executor)):
                    slot = self._place(executor)
        return tuple(Placement(s, tuple(sorted(self._workers[s]))) for s in sorted(self._workers))

    def _interleaved(self, group: list[str]) -> list[Executor]:
        """The unplaced executors, so that any stretch has the components in their proportions."""
        keyed = []
        for rank, name in enumerate(sorted(group, key=lambda name: name not in self._demand.rare)):
            own = self._demand.executors[name]
            own = [each for each in own if each not in self._placed] if self._placed else own
            keyed += [(index / len(own), rank, each) for index, each in enumerate(own)]
        return [executor for _, _, executor in sorted(keyed)]

    def _next_share(self) -> int:
        """That of the next worker. One beyond those that are wanted takes all that fits."""
        shares = self._demand.shares
        return shares[len(self._workers)] if len(self._workers) < len(shares) else sum(shares)

    def _room_on(self, supervisor: str) -> Resources:
        if supervisor not in self._room:
            self._room[supervisor] = self._demand.room(supervisor)
        return self._room[supervisor]

    def _fits(self, supervisor: str, component: str) -> bool:
        room = self._room_on(supervisor)
        for name, amount in self._demand.needs[component].items():
            if amount > room.get(name, 0.0) + ROUNDING:
                return False
        return True

    def _add(self, slot: Slot, executor: Executor) -> bool:
        """Add the executor to the slot's worker, which may be a new one, if its host has room."""
        if not self._fits(slot.supervisor, executor.component):
            return False
        room = self._room[slot.supervisor]
        for name, amount in self._demand.needs[executor.component].items():
            room[name] = room.get(name, 0.0) - amount
        if (own := self._workers.get(slot)) is None:
            self._shares[slot], self._below_share[slot] = self._next_share(), None
            self._workers_on[slot.supervisor] += 1
            own = self._workers[slot] = []
        own.append(executor)
        if len(own) == self._shares[slot]:
            del self._below_share[slot]
        return True

    def _place(self, executor: Executor) -> Slot:
        name = executor.component
        if name not in self._openings:
            self._openings[name] = self._free_slots(name)
        wants_more = len(self._workers) < len(self._demand.shares)
        choices = chain(
            self._openings[name] if wants_more else (),
            self._emptiest_workers(),
            self._workers_in_turn(name),
            self._openings[name],
        )
        for slot in choices:
            if self._add(slot, executor):
                return slot
        raise NoRoomError(self._shortage(name))

    def _emptiest_workers(self) -> Iterator[Slot]:
        """Of those below their share. One whose host turns out to be full is not offered again."""
        for slot in sorted(self._below_share, key=lambda slot: len(self._workers[slot])):
            yield slot
            self._shares[slot] = 0
            del self._below_share[slot]

    def _workers_in_turn(self, component: str) -> Iterator[Slot]:
        turns = self._turns.setdefault(component, deque())
        if not turns:
            turns.extend(self._workers)
        while turns:
            turns.rotate(-1)
            yield turns[-1]
            turns.pop()

    def _free_slots(self, component: str) -> Iterator[Slot]:
        """Slots on hosts with room: the topology's own, and then one on each host in turn."""
        demand = self._demand
        yield from (each.slot for each in demand.kept if each.slot not in self._workers)
        resource = demand.scarcest(component)
        least = 0.0 if resource is None else demand.needs[component][resource] - ROUNDING
        ranked = takewhile(lambda each: -each[0] >= least, demand.pool.ranking(resource))
        hosts: Iterable[str] = (name for _, name in ranked)
        # The pool does not know that the topology may use again what it holds.
        hosts = chain(list(hosts)[::-1] if self._tightest else hosts, demand.held)
        for most_workers in count():
            usable = []
            for name in hosts:
                free = (each for each in demand.pool.slots_on(name) if each not in self._workers)
                if self._fits(name, component) and (slot := next(free, None)):
                    usable.append(name)
                    if self._workers_on[name] <= most_workers:
                        yield slot
            if not usable:
                return
            hosts = usable

    def _shortage(self, component: str) -> str:
        need = describe(self._demand.needs[component])
        return f"no host that it can use has room for one more executor of {component}: {need}"
