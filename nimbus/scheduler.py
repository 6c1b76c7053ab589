"""Assigns executors to slots. No IO.

A topology's workers get equal numbers of executors, to within one. Within that rule, an executor
stays in its current slot, because moving it restarts its tasks. The executors of one component are
spread over the workers, and the workers over the hosts.
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from statistics import mode

from squall.cluster.store.records import Placement, Slot
from squall.stream.layout import Executor, even_shares


class FreeSlots:
    """Hands out slots so that a topology spreads over hosts, the emptiest first."""

    def __init__(self, slots: Iterable[Slot]) -> None:
        self._by_supervisor: dict[str, deque[Slot]] = defaultdict(deque)
        for slot in sorted(slots):
            self._by_supervisor[slot.supervisor].append(slot)
        self._emptiest = sorted((-len(free), name) for name, free in self._by_supervisor.items())
        self._count = sum(map(len, self._by_supervisor.values()))

    def __len__(self) -> int:
        return self._count

    def take(self, count: int, beside: Iterable[Slot]) -> list[Slot]:
        """Remove and return up to `count` slots, for a topology that already has `beside`."""
        if count <= 0:
            return []
        used = Counter(slot.supervisor for slot in beside)
        # Only this many of the emptiest hosts can be chosen, however large the cluster is.
        most = min(count + len(used), len(self._emptiest))
        hosts = [heapq.heappop(self._emptiest) for _ in range(most)]
        heap = sorted((used[name], room, name) for room, name in hosts)
        taken: list[Slot] = []
        while heap and len(taken) < count:
            workers, _, name = heapq.heappop(heap)
            free = self._by_supervisor[name]
            taken.append(free.popleft())
            if free:
                heapq.heappush(heap, (workers + 1, -len(free), name))
        for _, room, name in heap:
            heapq.heappush(self._emptiest, (room, name))
        self._count -= len(taken)
        return taken


def schedule(
    executors: Sequence[Executor], workers: int, kept: Sequence[Placement], free: FreeSlots
) -> tuple[Placement, ...]:
    """Assign `executors` to at most `workers` slots, starting from the `kept` placements."""
    workers = min(workers, len(executors))
    current = _by_current_slot(executors, kept)
    slots = sorted(current, key=lambda slot: -len(current[slot]))[:workers]
    slots += free.take(workers - len(slots), beside=slots)
    shares = dict(zip(slots, even_shares(len(executors), len(slots)), strict=True))
    assigned = {slot: _keep_mixed(current.get(slot, []), shares[slot]) for slot in slots}
    staying = {executor for own in assigned.values() for executor in own}
    # Executors are sorted by component, so round-robin spreads each component over the slots.
    turns = deque(slot for slot in slots if len(assigned[slot]) < shares[slot])
    for executor in sorted(set(executors) - staying) if turns else []:
        slot = turns.popleft()
        assigned[slot].append(executor)
        if len(assigned[slot]) < shares[slot]:
            turns.append(slot)
    return tuple(Placement(slot, tuple(sorted(assigned[slot]))) for slot in sorted(assigned))


def _by_current_slot(
    executors: Sequence[Executor], kept: Sequence[Placement]
) -> dict[Slot, list[Executor]]:
    """A rebalance may regroup tasks, so an executor's slot is where most of its tasks run."""
    slot_of = {task: each.slot for each in kept for old in each.executors for task in old.tasks}
    current: dict[Slot, list[Executor]] = {each.slot: [] for each in kept}
    for executor in executors:
        if slots := [slot_of[task] for task in executor.tasks if task in slot_of]:
            current[slots[0] if len(slots) == 1 else mode(slots)].append(executor)
    return current


def _keep_mixed(executors: list[Executor], count: int) -> list[Executor]:
    """Keep `count` executors, dropping first from the components that have most in this slot."""
    seen: Counter[str] = Counter()
    ranks = {}
    for executor in executors:
        ranks[executor] = seen[executor.component]
        seen[executor.component] += 1
    return sorted(executors, key=ranks.__getitem__)[:count]
