"""Decides how each topology's record must change, given what Nimbus has observed. No IO.

- A killed topology is removed once it has drained, or at its deadline.
- A job that has finished is killed. Its outcome is saved in the same write, and so outlasts Nimbus.
- A staged update begins its drain once the supervisors of the topology's workers have built it.
  If one of them cannot, the update is given up, and nothing has paused.
- A pending change applies once the topology has drained, or at its deadline. If workers must
  restart for it, or a component gets new tasks, the new program starts on trial.
- A trial succeeds when every task has started. After a crash or a timeout, the previous program is
  restored, and `rollback_reason` says why.
- A component that a client has named only by its command may turn out to keep state. Its role is
  then written into the program, and the workers restart with checkpoints.
- A change whose executors do not fit is refused, and `rollback_reason` says what it lacks.
- Executors leave a lost worker or a drained host, or spread out, as `scheduling/moves.py` says.

A new leader has not yet heard from the supervisors. So it waits a while before it treats their
silence as a reason to roll back.
"""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from squall.checkpoints.plan import with_declarations
from squall.cluster.protocol.messages import Built
from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.store.records import (
    RELEASE,
    Assignment,
    Blob,
    Deployment,
    Drain,
    Placement,
    Program,
    Slot,
    Staged,
    Status,
    Trial,
)
from squall.nimbus import lifecycle
from squall.nimbus.scheduling import moves
from squall.nimbus.scheduling.scheduler import Host, Proposal, Scheduler
from squall.nimbus.stats.topology import TopologyStats
from squall.stream.layout import components_by_task

# Added to a child's start timeout, for stopping workers and fetching code.
_TRIAL_MARGIN_SECS = 60.0
REJOIN_SECS = 10.0  # time for supervisors and their reports to reach a new leader
_NO_SUPERVISOR = "No supervisor is there to start it."


@dataclass(frozen=True)
class Observed:
    """What Nimbus knows about the cluster at one moment."""

    offered: Set[Slot]  # every slot of the connected supervisors, used or not
    is_lost: Callable[[Slot], bool]
    stats: Mapping[str, TopologyStats]  # by topology id
    blobs: Mapping[str, Blob]
    settings: ClusterSettings
    now: float
    leading_secs: float = float("inf")
    # By the id of each supervisor that can build an update, and then by topology id.
    builds: Mapping[str, Mapping[str, Built]] = field(default_factory=dict)
    hosts: Mapping[str, Host] = field(default_factory=dict)  # by supervisor id
    drains: Mapping[str, Drain] = field(default_factory=dict)  # by name


class Save(NamedTuple):
    deployment: Deployment


class Remove(NamedTuple):
    deployment: Deployment


class Short(NamedTuple):
    """Says what a topology lacks. It is not stored, as each pass works it out again."""

    deployment: Deployment
    text: str


def reconcile(deployments: Iterable[Deployment], seen: Observed) -> list[Save | Remove | Short]:
    """The records to save or remove, and the shortages to show.

    Topologies with no worker get free slots first. After that, older topologies come first.
    """
    actions: list[Save | Remove | Short] = []
    staying = []
    for each in sorted(deployments, key=lambda each: (bool(each.slots), each.submitted_at)):
        if each.kill_at is not None and _has_drained(each, each.kill_at, seen):
            actions.append(Remove(each))
        else:
            staying.append(each)
    scheduler = Scheduler(staying, seen.offered, seen.hosts, seen.drains, seen.stats)
    for each in staying:
        after = _follow_builds(each, each.staged, seen) if each.staged else each
        after = _follow_blobs(_step(after, scheduler, seen), seen)
        if after != each:
            actions.append(Save(after))
        if shortage := scheduler.shortage_of(after):
            actions.append(Short(after, shortage))
    return actions


def _has_drained(deployment: Deployment, deadline: float, seen: Observed) -> bool:
    return seen.now >= deadline or seen.stats[deployment.id].is_drained(deployment.assignment)


def _follow_builds(deployment: Deployment, staged: Staged, seen: Observed) -> Deployment:
    """A supervisor that is away is not waited for. If it returns, it builds during the trial."""
    unstaged, waiting = replace(deployment, staged=None), []
    for slot in deployment.slots:
        built = seen.builds.get(slot.supervisor, {}).get(deployment.id)
        if built and built.staged_at == staged.staged_at:
            if built.problem:
                reason = f"It could not be built on {slot.host}: {built.problem}"
                return replace(unstaged, rollback_reason=reason)
        elif slot.supervisor in seen.builds:
            waiting.append(slot.host)
        elif slot not in seen.offered and seen.leading_secs < REJOIN_SECS:
            return deployment
    if not waiting:
        return lifecycle.restart(unstaged, staged.program, staged.wait_secs, seen.now)
    allowed = staged.program.settings.start_timeout + _TRIAL_MARGIN_SECS
    if seen.now >= staged.staged_at + allowed and seen.leading_secs >= _TRIAL_MARGIN_SECS:
        reason = (
            f"It was not built on {waiting[0]} within {allowed:g} s. "
            "To allow more time, raise supervisor.worker.start.timeout.secs."
        )
        return replace(unstaged, rollback_reason=reason)
    return deployment


def _step(deployment: Deployment, scheduler: Scheduler, seen: Observed) -> Deployment:
    stats, assignment = seen.stats[deployment.id], deployment.assignment
    kept = _workers_to_keep(deployment, scheduler, seen)
    outcome = stats.outcome(assignment)
    if outcome and outcome.is_finished and not (deployment.draining or deployment.changing):
        return replace(lifecycle.kill(deployment, None, seen.now), outcome=outcome)
    if deployment.change and (changed := _follow_change(deployment, kept, scheduler, seen)):
        return changed
    if (declared := stats.declarations(assignment)) and _emptied(kept, seen):
        topology = with_declarations(deployment.program.topology, declared)
        deployment = replace(deployment, program=replace(deployment.program, topology=topology))
        return scheduler.assign(deployment, scheduler.propose(deployment, _emptied(kept, seen)))
    if trial := deployment.trial:
        if stats.has_started(assignment) and not stats.crash(assignment):
            return replace(deployment, trial=None)
        is_late = seen.now >= trial.deadline and seen.leading_secs >= _TRIAL_MARGIN_SECS
        if rollback_reason := stats.crash(assignment) or (
            is_late and "Its tasks did not all start in time."
        ):
            deployment = replace(deployment, trial=None, rollback_reason=rollback_reason)
            return _roll_back(deployment, trial, kept, scheduler, seen)
    if not kept or len(kept) < len(assignment.workers) or scheduler.mixes_releases(deployment):
        return moves.replace_lost(deployment, kept, scheduler)
    if deployment.status is Status.KILLED or deployment.staged or deployment.trial:
        return deployment
    return moves.begin_move(deployment, scheduler, seen.drains, seen.now)


def _roll_back(
    deployment: Deployment,
    trial: Trial,
    kept: list[Placement],
    scheduler: Scheduler,
    seen: Observed,
) -> Deployment:
    tried, previous = deployment.program, trial.previous
    if previous.identity == tried.identity:  # the workers remember the ids of the trial
        previous = replace(previous, last_task_id=tried.last_task_id)
    deployment = replace(deployment, program=previous)
    former = replace(deployment, assignment=Assignment(workers=trial.workers))
    if former.slots and seen.offered >= set(former.slots) and not scheduler.mixes_releases(former):
        return scheduler.assign(deployment, Proposal(trial.workers, deployment.release))
    return scheduler.assign(deployment, _propose(deployment, tried, kept, scheduler, seen))


def _follow_change(
    deployment: Deployment, kept: list[Placement], scheduler: Scheduler, seen: Observed
) -> Deployment | None:
    """The record once the pending change has been applied or refused, or None while it waits."""
    assert deployment.change
    old, new = deployment.program, deployment.change.program
    is_due = _has_drained(deployment, deployment.change.deadline, seen)
    # A program that does not fit is refused before the drain, so that nothing pauses for it.
    may_not_fit = new != old and (new.requests or deployment.release < RELEASE)
    if not (is_due or (may_not_fit and seen.offered >= set(deployment.slots))):
        return None
    changed = replace(deployment, program=new, change=None)
    if new == old:
        return moves.finish_move(changed, kept, scheduler)
    restarts = new.identity != old.identity and bool(deployment.slots)
    proposal = _propose(changed, old, kept, scheduler, seen)
    if not proposal.workers and (kept or restarts):
        if seen.leading_secs < REJOIN_SECS:
            return None
        has_hosts = _emptied(kept, seen) or scheduler.free_slots(deployment)
        reason = f"It does not fit: {proposal.shortage}." if has_hosts else _NO_SUPERVISOR
        return replace(deployment, change=None, rollback_reason=reason)
    if not is_due:
        return None
    has_new_tasks = components_by_task(new.executors) != components_by_task(old.executors)
    if restarts or (has_new_tasks and deployment.slots):
        deadline = seen.now + new.settings.start_timeout + _TRIAL_MARGIN_SECS
        former = deployment.assignment.workers if old.requests else ()
        changed = replace(changed, trial=Trial(old, deadline, former))
    return scheduler.assign(changed, proposal)


def _propose(
    changed: Deployment, old: Program, kept: list[Placement], scheduler: Scheduler, seen: Observed
) -> Proposal:
    """If only task counts have changed, no other executor moves, as that would restart it."""
    if changed.program.identity != old.identity:
        return scheduler.propose(changed, _emptied(kept, seen))
    return scheduler.propose(changed, kept, pinned=bool(old.resized_in(changed.program)))


def _workers_to_keep(
    deployment: Deployment, scheduler: Scheduler, seen: Observed
) -> list[Placement]:
    workers, settings = deployment.assignment.workers, seen.settings
    if not settings.reassign:
        return list(workers)
    # A worker may keep failing to start, for example because its port is taken. Give up its slot
    # only if there is a free one to move to.
    failing = seen.stats[deployment.id].failing_slots(deployment.assignment, settings, seen.now)
    given_up = failing[: scheduler.free_slots(deployment)] if failing else ()
    return [each for each in workers if each.slot not in given_up and not seen.is_lost(each.slot)]


def _emptied(workers: list[Placement], seen: Observed) -> list[Placement]:
    """The slots to reuse for a restart, without executors: those whose supervisor is connected."""
    return [Placement(each.slot, ()) for each in workers if each.slot in seen.offered]


def _follow_blobs(deployment: Deployment, seen: Observed) -> Deployment:
    """Point the topology at its blobs' latest content, and restart it if a blob asks for that."""
    uses, before = deployment.program.settings.blobs or {}, deployment.controls.blobs
    digests = {key: seen.blobs[key].digest for key in uses if key in seen.blobs}
    if digests == before:
        return deployment
    restarts = any(
        uses[key].worker_restart and before.get(key, digest) != digest
        for key, digest in digests.items()
    )
    if restarts and deployment.status is not Status.KILLED:
        # Keep the old content until the current change is over and the restart can begin.
        if deployment.changing:
            waiting = {key: before[key] for key in digests if key in before}
            digests |= waiting
        else:
            deployment = lifecycle.restart(deployment, deployment.program, None, seen.now)
    return replace(deployment, controls=replace(deployment.controls, blobs=digests))
