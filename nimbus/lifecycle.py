"""A topology's status changes, and what must be done to bring the cluster to its desired state."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from squall.cluster.settings import TopologySettings, parse, parse_json_conf
from squall.cluster.state import Assignment, Deployment, Slot, Status
from squall.nimbus.scheduler import FreeSlots, place
from squall.stream.errors import SquallError


def set_active(deployment: Deployment, active: bool) -> Deployment:
    if deployment.status is Status.KILLED:
        raise SquallError(f"{deployment.name} has been killed, and is only finishing its tuples")
    return replace(deployment, status=Status.ACTIVE if active else Status.INACTIVE)


def kill(deployment: Deployment, wait_secs: float | None, now: float) -> Deployment:
    if wait_secs is None:
        wait_secs = parse(TopologySettings, parse_json_conf(deployment.json_conf)).message_timeout
    return replace(deployment, status=Status.KILLED, kill_at=now + wait_secs)


class Save(NamedTuple):
    deployment: Deployment


class Remove(NamedTuple):
    deployment: Deployment


def reconcile(
    deployments: Iterable[Deployment],
    offered: Collection[Slot],
    is_lost: Callable[[Slot], bool],
    is_drained: Callable[[Deployment], bool],
    now: float,
) -> list[Save | Remove]:
    """`offered` are the slots of connected supervisors. Older topologies choose first."""
    actions: list[Save | Remove] = []
    staying = []
    for each in sorted(deployments, key=lambda each: each.submitted_at):
        if each.kill_at is not None and (now >= each.kill_at or is_drained(each)):
            actions.append(Remove(each))
        else:
            staying.append(each)
    used = {worker.slot for each in staying for worker in each.assignment.workers}
    free = FreeSlots(slot for slot in offered if slot not in used)
    for each in staying:
        current = each.assignment.workers
        kept = [worker for worker in current if not is_lost(worker.slot)]
        if current and len(kept) == len(current):
            continue
        workers = place(each.executors, each.workers_wanted, kept, free)
        if workers != current:
            assignment = Assignment(each.assignment.epoch + 1, workers)
            actions.append(Save(replace(each, assignment=assignment)))
    return actions
