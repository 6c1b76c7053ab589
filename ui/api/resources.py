"""The keys of Storm's REST replies that give CPU, memory and named resources.

A Nimbus of an older release leaves these fields unset, and they then show as 0.
"""

from collections.abc import Mapping
from typing import Any

from squall.cluster.settings.resources import CPU, MEMORY, OFF_HEAP, ON_HEAP, named, total

Json = dict[str, Any]
_FIELDS = {"MemOnHeap": "memonheap", "MemOffHeap": "memoffheap", "Cpu": "cpu"}
_OWNER_FIELDS = {
    "totalMemoryUsage": "memory_usage",
    "totalCpuUsage": "cpu_usage",
    "totalReqOnHeapMem": "requested_on_heap_memory",
    "totalReqOffHeapMem": "requested_off_heap_memory",
    "totalReqMem": "requested_total_memory",
    "totalReqCpu": "requested_cpu",
    "totalAssignedOnHeapMem": "assigned_on_heap_memory",
    "totalAssignedOffHeapMem": "assigned_off_heap_memory",
}
_GUARANTEES = (
    "memoryGuarantee",
    "cpuGuarantee",
    "memoryGuaranteeRemaining",
    "cpuGuaranteeRemaining",
    "isolatedNodes",
)


def _generic(amounts: Mapping[str, float] | None) -> str:
    return " ".join(f"{name}={each}" for name, each in sorted(named(amounts or {}).items()))


def _of_hosts(supervisors: list[Any]) -> dict[str, dict[str, float]]:
    capacity = total(each.total_resources or {} for each in supervisors)
    used = total(
        {CPU: each.used_cpu or 0, MEMORY: each.used_mem or 0} | (each.used_generic_resources or {})
        for each in supervisors
    )
    left = {name: amount - used.get(name, 0) for name, amount in capacity.items()}
    return {"total": capacity, "used": used, "avail": left}


def of_supervisor(summary: Any) -> Json:
    reply: Json = {}
    for prefix, amounts in _of_hosts([summary]).items():
        reply[f"{prefix}Mem"] = amounts.get(MEMORY, 0.0)
        reply[f"{prefix}Cpu"] = amounts.get(CPU, 0.0)
        reply[f"{prefix}GenericResources"] = _generic(amounts)
    return reply


def of_cluster(supervisors: list[Any]) -> Json:
    sums = _of_hosts(supervisors)
    reply: Json = {f"{prefix}Generics": _generic(sums[prefix]) for prefix in ("total", "avail")}
    for short, name in ("mem", MEMORY), ("cpu", CPU):
        capacity, used, left = (each.get(name, 0.0) for each in sums.values())
        stranded = (getattr(each, f"fragmented_{short}") or 0.0 for each in supervisors)
        reply[f"total{short.title()}"], reply[f"avail{short.title()}"] = capacity, left
        reply[f"fragmented{short.title()}"] = sum(stranded, 0.0)
        reply[f"{short}AssignedPercentUtil"] = f"{100 * used / capacity if capacity else 0:.3f}"
    return reply


def of_owner(summary: Any) -> Json:
    """Squall guarantees an owner nothing, for which Storm says N/A."""
    amounts = {key: getattr(summary, field) or 0.0 for key, field in _OWNER_FIELDS.items()}
    return amounts | dict.fromkeys(_GUARANTEES, "N/A")


def _of_fields(summary: Any, prefix: str) -> Json:
    return {prefix + key: getattr(summary, f"{prefix}_{f}") or 0.0 for key, f in _FIELDS.items()}


def of_worker(summary: Any) -> Json:
    return _of_fields(summary, "assigned")


def of_topology(summary: Any) -> Json:
    reply: Json = {}
    for prefix in "requested", "assigned":
        reply |= _of_fields(summary, prefix)
        reply[f"{prefix}TotalMem"] = reply[f"{prefix}MemOnHeap"] + reply[f"{prefix}MemOffHeap"]
        reply[f"{prefix}GenericResources"] = _generic(
            getattr(summary, f"{prefix}_generic_resources")
        )
    return reply


def of_topology_page(page: Any) -> Json:
    return {
        f"{prefix}{kind.title()}{heap.title()}HeapMem": (
            getattr(page, f"{prefix}_{kind}_{heap}_heap_memory") or 0.0
        )
        for prefix in ("requested", "assigned")
        for kind in ("regular", "shared")
        for heap in ("on", "off")
    }


def of_executor(request: Mapping[str, float] | None, generic_key: str) -> Json:
    names = {"MemOnHeap": ON_HEAP, "MemOffHeap": OFF_HEAP, "Cpu": CPU}
    own = {f"requested{key}": (request or {}).get(name, 0.0) for key, name in names.items()}
    return own | {f"requested{generic_key}": _generic(request)}
