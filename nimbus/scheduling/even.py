"""Assigns the executors of a topology that asks for no resources.

A topology's workers get equal numbers of executors, to within one. Within that rule, an executor
stays in its current slot, because moving it restarts its tasks. The executors of one component are
spread over the workers, and the workers over the hosts.
"""

from collections import Counter, deque
from collections.abc import Sequence
from statistics import mode

from squall.cluster.store.records import Placement, Slot
from squall.nimbus.scheduling.pool import Pool
from squall.stream.layout import Executor, even_shares


def spread_evenly(
    executors: Sequence[Executor],
    workers: int,
    kept: Sequence[Placement],
    pool: Pool,
    pinned: bool = False,
) -> tuple[Placement, ...]:
    """Assign `executors` to at most `workers` slots, starting from the `kept` placements.

    If `pinned`, every kept executor stays, and the others go to the workers that have fewest.
    """
    workers = min(workers, len(executors))
    current = by_current_slot(executors, kept)
    slots = sorted(current, key=lambda slot: -len(current[slot]))[:workers]
    slots += pool.spread(workers - len(slots), beside=slots)
    least = [len(current.get(slot, ())) if pinned else 0 for slot in slots]
    shares = dict(zip(slots, _shares(len(executors), least), strict=True))
    assigned = {slot: keep_mixed(current.get(slot, []), shares[slot]) for slot in slots}
    staying = {executor for own in assigned.values() for executor in own}
    # Executors are sorted by component, so round-robin spreads each component over the slots.
    turns = deque(slot for slot in slots if len(assigned[slot]) < shares[slot])
    for executor in sorted(set(executors) - staying) if turns else []:
        slot = turns.popleft()
        assigned[slot].append(executor)
        if len(assigned[slot]) < shares[slot]:
            turns.append(slot)
    return tuple(
        Placement(slot, tuple(sorted(assigned[slot])))
        for slot in sorted(assigned)
        if assigned[slot]
    )


def _shares(total: int, least: list[int]) -> list[int]:
    """The most even shares of `total`, given the `least` of each, which is in falling order."""
    fixed = 0
    while fixed < len(least) and least[fixed] * (len(least) - fixed) > total:
        total -= least[fixed]
        fixed += 1
    return least[:fixed] + even_shares(total, len(least) - fixed)


def by_current_slot(
    executors: Sequence[Executor], kept: Sequence[Placement]
) -> dict[Slot, list[Executor]]:
    """A rebalance may regroup tasks, so an executor's slot is where most of its tasks run."""
    slot_of = {task: each.slot for each in kept for old in each.executors for task in old.tasks}
    current: dict[Slot, list[Executor]] = {each.slot: [] for each in kept}
    for executor in executors:
        if slots := [slot_of[task] for task in executor.tasks if task in slot_of]:
            current[slots[0] if len(slots) == 1 else mode(slots)].append(executor)
    return current


def keep_mixed(executors: list[Executor], count: int) -> list[Executor]:
    """Keep `count` executors, dropping first from the components that have most in this slot."""
    seen: Counter[str] = Counter()
    ranks = {}
    for executor in executors:
        ranks[executor] = seen[executor.component]
        seen[executor.component] += 1
    return sorted(executors, key=ranks.__getitem__)[:count]
