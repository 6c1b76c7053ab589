"""Moves a topology's executors because the cluster has changed, and not its program.

- The executors of a lost worker are reassigned at once, without draining. If they fit nowhere, the
  other workers are left as they are, and keep their resources until there is room.
- A topology with too few workers drains, and then spreads out, once there is room.
- A topology with a worker on a drained host drains, and then moves, once there is room. If that
  host's supervisor is about to stop, it drains even so, and then waits with no workers.
- A rebalance that changes nothing evens the workers out over the hosts.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from squall.cluster.store.records import Deployment, Drain, Placement
from squall.nimbus import lifecycle
from squall.nimbus.scheduling.scheduler import Proposal, Scheduler


def _propose(deployment: Deployment, kept: Sequence[Placement], scheduler: Scheduler) -> Proposal:
    """Only a worker that is lost or drained gives up executors, unless the topology is to spread.

    The shares may be uneven since a change of task count, and evening them would restart tasks.
    """
    staying = [each for each in kept if not scheduler.is_closed(each.slot)]
    pinned = len(staying) < len(deployment.slots) and not deployment.lacks_workers
    return scheduler.propose(deployment, kept, pinned)


def replace_lost(deployment: Deployment, kept: list[Placement], scheduler: Scheduler) -> Deployment:
    """Assign the executors that have no worker, or whose host now has another release."""
    proposal = _propose(deployment, kept, scheduler)
    has_lost_all = deployment.slots and not kept
    if proposal.workers or has_lost_all or scheduler.mixes_releases(deployment):
        return scheduler.assign(deployment, proposal)
    if kept:
        text = f"The executors of a lost worker cannot move: {proposal.shortage}"
        scheduler.shortages[deployment.id] = text
    else:
        scheduler.note_shortage(deployment, proposal)
    return deployment


def begin_move(
    deployment: Deployment, scheduler: Scheduler, drains: Mapping[str, Drain], now: float
) -> Deployment:
    """Start a drain if the topology can then leave a drained host, or get more of its workers."""
    slots = deployment.slots
    closed = list(filter(scheduler.is_closed, slots))
    if not closed and not deployment.lacks_workers:
        return deployment
    proposal = _propose(deployment, deployment.assignment.workers, scheduler)
    can_leave = proposal.workers and not any(scheduler.is_closed(e.slot) for e in proposal.workers)
    if not closed and len(proposal.workers) <= len(slots):
        scheduler.note_shortage(deployment, proposal)
        return deployment
    if closed and not (can_leave or any(map(scheduler.is_stopping, closed))):
        hosts = ", ".join(sorted({slot.host for slot in closed}))
        scheduler.shortages[deployment.id] = f"It cannot leave {hosts}: {proposal.shortage}"
        return deployment
    scheduler.reserve(deployment, proposal)  # so that no other topology drains for the same room
    if deployment.change:
        return deployment
    own = [
        drains[name] for slot in closed for name in (slot.supervisor, slot.host) if name in drains
    ]
    wait = min((each.wait_secs for each in own if each.wait_secs is not None), default=None)
    return replace(
        lifecycle.change(deployment, deployment.program, wait, now),
        rollback_reason=deployment.rollback_reason,
    )


def finish_move(deployment: Deployment, kept: list[Placement], scheduler: Scheduler) -> Deployment:
    """Assign the executors of a topology that has drained, and whose program is the same."""
    proposal = _propose(deployment, kept, scheduler)
    if proposal.workers and proposal.workers == deployment.assignment.workers:
        spread = scheduler.propose(deployment, scheduler.uncrowded(deployment, kept))
        proposal = max(spread, proposal, key=lambda each: len(each.workers))
    if proposal.workers or any(scheduler.is_stopping(each.slot) for each in kept):
        return scheduler.assign(deployment, proposal)
    return deployment
