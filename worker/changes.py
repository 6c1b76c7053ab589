"""What a change of assignment asks of the tasks that stay. No IO."""

from squall.cluster.settings.conf import restarting_in
from squall.cluster.store.records import Assignment, Deployment, Slot
from squall.stream.layout import components_by_task
from squall.stream.resizing import jvm_view
from squall.stream.topology import Topology


def need_no_drain(deployment: Deployment) -> set[str]:
    """The components that may keep their open trees or unacked tuples through the pending change.

    If only task counts change, it is enough that no tuple is at, or on its way to, a task that
    will restart. So a bolt further on that acks once a minute does not hold the spouts up. But
    checkpoints go back to their last commit, and a JVM does not tell which tuples it holds.
    """
    program, change = deployment.program, deployment.change
    if not change or program.is_checkpointed or program.java:
        return set()
    topology, resized = program.topology, program.resized_in(change.program)
    restarting = restarting_in(topology, resized)
    return {
        each.id
        for each in (topology.components if resized else ())
        if each.id not in restarting
        and (each.role == "spout" or restarting.isdisjoint(topology.downstream(each.id)))
    }


def outdated_jvms(
    topology: Topology, before: Assignment, after: Assignment
) -> dict[Slot, set[str]]:
    """The workers that stay and must restart their JVM, each with the components that it ran."""
    old, new = _jvm_views(topology, before), _jvm_views(topology, after)
    java = {each.id for each in topology.components if each.in_jvm}
    return {
        slot: {name for name, is_local in old[slot].values() if is_local} & java
        for slot in old.keys() & new.keys()
        if old[slot] != new[slot]
    }


def _jvm_views(
    topology: Topology, assignment: Assignment
) -> dict[Slot, dict[int, tuple[str, bool]]]:
    components = components_by_task(e for each in assignment.workers for e in each.executors)
    return {
        each.slot: jvm_view(topology, components, components_by_task(each.executors))
        for each in assignment.workers
    }
