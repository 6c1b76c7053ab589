"""Chooses the hosts that a topology may use, and has its executors assigned among them.

A topology's workers all run one release of Squall, because the messages between them and the format
of their state differ between releases. The topology moves to a newer release, all at once, when the
hosts that have that give it at least as many workers. It never moves back, as its state may have
been migrated. A new or changed program needs the release of the Nimbus that has accepted it.

A host that is being drained gets no new workers. Its workers move only if there is room elsewhere,
unless its supervisor is about to stop.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from msgspec.structs import replace

from squall.cluster.settings.resources import Resources, of_host
from squall.cluster.store.records import (
    RELEASE,
    Assignment,
    Deployment,
    Placement,
    Program,
    Release,
    Slot,
)
from squall.nimbus.scheduling.demand import Demand, NoRoomError
from squall.nimbus.scheduling.even import spread_evenly
from squall.nimbus.scheduling.packing import pack
from squall.nimbus.scheduling.pool import Pool, by_supervisor
from squall.nimbus.stats.topology import TopologyStats
from squall.stream.layout import Executor

NO_SLOTS = "too few free slots"


class Host(NamedTuple):
    """What the scheduler knows of a supervisor."""

    capacity: Resources | None = None  # None if its resources do not count
    release: Release = RELEASE
    is_stopping: bool = False


class Proposal(NamedTuple):
    """Where a topology's executors could run. It has no workers if they cannot."""

    workers: tuple[Placement, ...]
    release: Release
    shortage: str = NO_SLOTS  # why there are no more workers, or why some cannot leave their hosts


def _too_few(deployment: Deployment, reason: str) -> str | None:
    running, wanted = len(deployment.assignment.workers), deployment.program.workers_usable
    text = f"Running on {running} of {wanted} workers: {reason}"
    return text if deployment.lacks_workers else None


def _are_enough(before: Deployment, program: Program, workers: Sequence[Placement]) -> bool:
    """Whether a topology that had enough workers has lost none, except to a new task count."""
    if before.lacks_workers or not workers:
        return False
    if not (resized := before.program.resized_in(program)):
        return program == before.program and len(workers) >= len(before.slots)

    def others(workers: Sequence[Placement]) -> dict[Executor, Slot]:
        return {e: w.slot for w in workers for e in w.executors if e.component not in resized}

    return others(workers) == others(before.assignment.workers)


class Scheduler:
    """The cluster during one pass of `reconcile`. Each reservation leaves less for the next."""

    def __init__(
        self,
        deployments: Iterable[Deployment],
        offered: Set[Slot],
        hosts: Mapping[str, Host],
        drained: Iterable[str],
        stats: Mapping[str, TopologyStats],
    ) -> None:
        """`hosts` is by supervisor id. `drained` has the ids of supervisors, and hosts' names."""
        self._before = {each.id: each for each in deployments}
        self._hosts = hosts
        self._stopping = {name for name, host in hosts.items() if host.is_stopping}
        self._closed = self._stopping.union(drained)
        self._stats = stats
        self.shortages: dict[str, str] = {}  # by topology id
        used = {slot for each in self._before.values() for slot in (*each.slots, *each.withheld)}
        held = by_supervisor(
            pair for each in self._before.values() for pair in each.withheld.items()
        )
        slots: dict[Release, list[Slot]] = defaultdict(list)
        rooms: dict[Release, dict[str, Resources]] = defaultdict(dict)
        unknown = Host()
        for slot in offered:
            capacity, release, _ = hosts.get(slot.supervisor, unknown)
            is_open = not self.is_closed(slot)
            if is_open and slot not in used:
                slots[release].append(slot)
            if capacity is not None and slot.supervisor not in rooms[release]:
                taken = held.get(slot.supervisor, {})
                room = {
                    name: max(0.0, all_ - taken.get(name, 0)) for name, all_ in capacity.items()
                }
                rooms[release][slot.supervisor] = room if is_open else {}
        self._pools = {each: Pool(slots[each], rooms[each]) for each in {*slots, *rooms}}

    def is_closed(self, slot: Slot) -> bool:
        """Whether its host is being drained."""
        return slot.supervisor in self._closed or slot.host in self._closed

    def is_stopping(self, slot: Slot) -> bool:
        return slot.supervisor in self._stopping

    def _release_of(self, slot: Slot, deployment: Deployment) -> Release:
        """A supervisor that has not been heard from is taken to be as it was."""
        host = self._hosts.get(slot.supervisor)
        return host.release if host else deployment.release

    def mixes_releases(self, deployment: Deployment) -> bool:
        """Whether one of its hosts has been upgraded, or downgraded, under it."""
        return any(self._release_of(s, deployment) != deployment.release for s in deployment.slots)

    def free_slots(self, deployment: Deployment) -> int:
        return sum(len(pool) for each, pool in self._pools.items() if each >= deployment.release)

    def propose(
        self, deployment: Deployment, kept: Sequence[Placement], pinned: bool = False
    ) -> Proposal:
        """Assign the executors of the deployment's program, starting from the `kept` workers.

        If `pinned`, their executors stay where they are, even if the shares then differ.
        """
        before = self._before[deployment.id]
        newest = max(RELEASE, deployment.release)
        oldest = deployment.release if deployment.program == before.program else newest
        releases = {oldest, *self._pools, *(self._release_of(each.slot, before) for each in kept)}
        usable = sorted((each for each in releases if oldest <= each <= newest), reverse=True)

        def best(workers: list[Placement]) -> Proposal:
            proposals = [self._propose_on(each, deployment, workers, pinned) for each in usable]
            found = max(proposals, key=lambda each: len(each.workers))
            return found if found.workers else proposals[-1]

        staying = [each for each in kept if not self.is_closed(each.slot)]
        proposal = best(staying)
        if proposal.shortage == NO_SLOTS and (others := releases.difference(usable)):
            needed = newest if max(others) > newest else oldest
            proposal = proposal._replace(shortage=f"{NO_SLOTS} on hosts with Squall {needed}")
        may_stay = [each for each in kept if not self.is_stopping(each.slot)]
        if proposal.workers or may_stay == staying:
            return proposal
        return best(may_stay)._replace(shortage=proposal.shortage)

    def _propose_on(
        self, release: Release, deployment: Deployment, kept: list[Placement], pinned: bool
    ) -> Proposal:
        before, program = self._before[deployment.id], deployment.program
        kept = [each for each in kept if self._release_of(each.slot, before) == release]
        pool = self._pools.get(release, Pool(()))
        if not (kept or pool):
            return Proposal((), release)
        if not (program.requests and pool.room):
            workers = spread_evenly(program.executors, program.workers_wanted, kept, pool, pinned)
            return Proposal(workers, release)
        if program.workers_wanted < before.program.workers_wanted:
            kept.sort(key=lambda each: -len(each.executors))
            kept[program.workers_wanted :] = [
                Placement(each.slot, ()) for each in kept[program.workers_wanted :]
            ]
        try:
            demand = Demand(program, kept, before, pool, pinned)
            workers = pack(demand, self._stats[before.id].traffic(before.program))
        except NoRoomError as error:
            return Proposal((), release, str(error))
        if len(workers) < len(kept) + len(pool):
            return Proposal(workers, release, "no other host has room for one of its executors")
        return Proposal(workers, release)

    def shortage_for_resize(self, deployment: Deployment, program: Program) -> str | None:
        """What the topology lacks to run `program`, which differs only in its task counts."""
        changed = replace(deployment, program=program)
        proposal = self.propose(changed, deployment.assignment.workers, pinned=True)
        return None if proposal.workers else proposal.shortage

    def uncrowded(self, deployment: Deployment, kept: list[Placement]) -> list[Placement]:
        """`kept`, without the workers that a host with at least two fewer of them could take."""
        by_host: dict[str, list[Placement]] = defaultdict(list)
        for each in kept:
            by_host[each.slot.supervisor].append(each)
        counts = Counter(each.slot.supervisor for each in kept)
        pool = self._pools.get(deployment.release, Pool(()))
        for slot in pool.spread(len(kept), beside=[each.slot for each in kept]):
            [(crowded, most)] = counts.most_common(1)
            if most - counts[slot.supervisor] < 2:
                break
            by_host[crowded].pop()
            counts.update({crowded: -1, slot.supervisor: 1})
        return [each for own in by_host.values() for each in own]

    def assign(self, deployment: Deployment, proposal: Proposal) -> Deployment:
        self.reserve(deployment, proposal)
        before, workers = self._before[deployment.id], proposal.workers
        are_enough = _are_enough(before, deployment.program, workers)
        assignment = Assignment(deployment.assignment.epoch + 1, workers, are_enough)
        deployment = replace(deployment, assignment=assignment, release=proposal.release)
        self.note_shortage(deployment, proposal)
        return deployment

    def note_shortage(self, deployment: Deployment, proposal: Proposal) -> None:
        if text := _too_few(deployment, proposal.shortage):
            self.shortages[deployment.id] = text

    def shortage_of(self, deployment: Deployment) -> str | None:
        """What the topology has been found to lack in this pass."""
        return self.shortages.get(deployment.id) or _too_few(deployment, NO_SLOTS)

    def reserve(self, deployment: Deployment, proposal: Proposal) -> None:
        """Take out of the pool what the proposal needs beyond what the topology holds."""
        if (pool := self._pools.get(proposal.release)) is None:
            return
        held = by_supervisor(self._before[deployment.id].reserved.items())
        for worker in proposal.workers:
            own, more = held.get(worker.slot.supervisor, {}), {}
            for name, amount in of_host(deployment.program.requested_by(worker.executors)).items():
                covered = min(amount, own.get(name, 0.0))
                own[name], more[name] = own.get(name, 0.0) - covered, amount - covered
            pool.take(worker.slot, more)
