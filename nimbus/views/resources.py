"""Requests, reservations and capacities, as the fields of Storm's structs."""

from collections.abc import Iterable, Mapping
from typing import Any

from squall.cluster.settings.resources import (
    CPU,
    MEMORY,
    OFF_HEAP,
    ON_HEAP,
    Resources,
    named,
    of_host,
    total,
)
from squall.cluster.store.records import Deployment, Program


def _fields(prefix: str, amounts: Mapping[str, float]) -> dict[str, float]:
    names = {"memonheap": ON_HEAP, "memoffheap": OFF_HEAP, "cpu": CPU}
    return {f"{prefix}_{field}": amounts.get(name, 0.0) for field, name in names.items()}


def _sums(deployment: Deployment) -> dict[str, Resources]:
    requested = deployment.program.requested_by(deployment.program.executors)
    return {"requested": requested, "assigned": total(deployment.reserved.values())}


def of_worker(reserved: Mapping[str, float]) -> dict[str, float]:
    return _fields("requested", reserved) | _fields("assigned", reserved)


def of_info(deployment: Deployment) -> dict[str, Any]:
    sums = _sums(deployment)
    return _fields("requested", sums["requested"]) | _fields("assigned", sums["assigned"])


def of_summary(deployment: Deployment) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for prefix, amounts in _sums(deployment).items():
        fields |= _fields(prefix, amounts) | {f"{prefix}_generic_resources": named(amounts)}
    return fields


def of_page(deployment: Deployment) -> dict[str, Any]:
    """Squall does not count shared memory, so all of it is what Storm calls regular."""
    fields = of_summary(deployment)
    for prefix in "requested", "assigned":
        for kind in "on", "off":
            fields[f"{prefix}_regular_{kind}_heap_memory"] = fields[f"{prefix}_mem{kind}heap"]
            fields[f"{prefix}_shared_{kind}_heap_memory"] = 0.0
    return fields


def of_executor(program: Program, component: str) -> Resources:
    return dict.fromkeys((CPU, ON_HEAP, OFF_HEAP), 0.0) | program.requests.get(component, {})


def of_owner(deployments: Iterable[Deployment]) -> dict[str, float]:
    sums = list(map(_sums, deployments))
    requested, assigned = (total(each[key] for each in sums) for key in ("requested", "assigned"))
    return {
        "memory_usage": of_host(assigned).get(MEMORY, 0.0),
        "cpu_usage": assigned.get(CPU, 0.0),
        "requested_on_heap_memory": requested.get(ON_HEAP, 0.0),
        "requested_off_heap_memory": requested.get(OFF_HEAP, 0.0),
        "requested_total_memory": of_host(requested).get(MEMORY, 0.0),
        "requested_cpu": requested.get(CPU, 0.0),
        "assigned_on_heap_memory": assigned.get(ON_HEAP, 0.0),
        "assigned_off_heap_memory": assigned.get(OFF_HEAP, 0.0),
    }


def of_supervisor(capacity: Resources, used: Resources, is_full: bool) -> dict[str, Any]:
    """What is left on a supervisor with no free slot is what Storm calls fragmented."""
    left = {name: max(0.0, capacity.get(name, 0.0) - used.get(name, 0.0)) for name in (CPU, MEMORY)}
    return {
        "total_resources": capacity,
        "used_mem": used.get(MEMORY, 0.0),
        "used_cpu": used.get(CPU, 0.0),
        "fragmented_mem": left[MEMORY] * is_full,
        "fragmented_cpu": left[CPU] * is_full,
        "used_generic_resources": named(used),
    }
