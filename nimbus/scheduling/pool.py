"""The free slots and unreserved resources of a set of supervisors, during one pass of `reconcile`.

A pool only shrinks. What a topology gives up is offered in the next pass, once the store has the
new assignment. Supervisors that have a free slot are kept sorted by each resource that is asked
for, so that finding room takes no search through the cluster.
"""

import heapq
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from squall.cluster.settings.resources import Resources, of_host, total
from squall.cluster.store.records import Slot

Ranking = list[tuple[float, str]]  # minus the amount that is free, and the supervisor


def by_supervisor(reserved: Iterable[tuple[Slot, Resources]]) -> dict[str, Resources]:
    """The sums of what workers have reserved, in a host's terms."""
    parts: dict[str, list[Resources]] = defaultdict(list)
    for slot, amounts in reserved:
        parts[slot.supervisor].append(amounts)
    return {name: of_host(total(own)) for name, own in parts.items()}


class Pool:
    """`room` has what is unreserved on each supervisor, or is empty if resources do not count."""

    def __init__(self, slots: Iterable[Slot], room: Mapping[str, Resources] | None = None) -> None:
        self.room = dict(room or {})
        self._slots: dict[str, list[Slot]] = defaultdict(list)
        for slot in sorted(slots):
            self._slots[slot.supervisor].append(slot)
        self._count = sum(map(len, self._slots.values()))
        self._rankings: dict[str | None, Ranking] = {}
        self._totals: dict[str | None, float] = {}

    def __len__(self) -> int:
        return self._count

    def slots_on(self, supervisor: str) -> list[Slot]:
        return self._slots.get(supervisor, [])

    def _amount(self, supervisor: str, resource: str | None) -> float:
        if resource is None:
            return len(self._slots[supervisor])
        return self.room.get(supervisor, {}).get(resource, 0.0)

    def ranking(self, resource: str | None) -> Ranking:
        """The supervisors with a free slot, by how much of `resource` they have. None is slots."""
        if resource not in self._rankings:
            names = [name for name, free in self._slots.items() if free]
            ranking = sorted((-self._amount(name, resource), name) for name in names)
            self._rankings[resource] = ranking
            self._totals[resource] = -sum(amount for amount, _ in ranking)
        return self._rankings[resource]

    def total(self, resource: str) -> float:
        """On the supervisors that have a free slot."""
        self.ranking(resource)
        return self._totals[resource]

    def spread(self, count: int, beside: Iterable[Slot]) -> list[Slot]:
        """Up to `count` free slots, on the hosts with fewest of `beside`, the emptiest first."""
        if count <= 0:
            return []
        used = Counter(slot.supervisor for slot in beside)
        # Only this many of the emptiest hosts can be chosen, however large the cluster is.
        emptiest = self.ranking(None)[: count + len(used)]
        heap = sorted((used[name], room, name) for room, name in emptiest)
        chosen: list[Slot] = []
        while heap and len(chosen) < count:
            workers, room, name = heapq.heappop(heap)
            chosen.append(self._slots[name][workers - used[name]])
            if room < -1:
                heapq.heappush(heap, (workers + 1, room + 1, name))
        return chosen

    def take(self, slot: Slot, amounts: Mapping[str, float]) -> None:
        """Remove the slot if it is free, and reserve `amounts` on its supervisor."""
        name, free = slot.supervisor, self.slots_on(slot.supervisor)
        if not amounts and slot not in free:
            return
        for resource, ranking in self._rankings.items() if free else ():
            amount = self._amount(name, resource)
            del ranking[bisect_left(ranking, (-amount, name))]
            self._totals[resource] -= amount
        if slot in free:
            free.remove(slot)
            self._count -= 1
        if room := self.room.get(name):
            self.room[name] = {n: max(0.0, each - amounts.get(n, 0.0)) for n, each in room.items()}
        for resource, ranking in self._rankings.items() if free else ():
            amount = self._amount(name, resource)
            insort(ranking, (-amount, name))
            self._totals[resource] += amount
