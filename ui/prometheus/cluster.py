"""The metrics of the cluster, its hosts, and each topology as a whole."""

from collections.abc import Callable, Iterator
from typing import Any

from squall.cluster.protocol.questions import TopologyState
from squall.cluster.settings.resources import CPU, MEMORY
from squall.ui.prometheus.text import gauge, label, single

_CORE, _MEGABYTE = 100, 1 << 20  # Storm counts CPU in percent, and memory in MB
_OF_SUPERVISOR: dict[str, tuple[str, Callable[[Any], float]]] = {
    "slots": ("The supervisor's slots.", lambda each: each.num_workers),
    "slots_used": ("Its slots that are in use.", lambda each: each.num_used_workers),
    "drained": ("1 if it has been taken out of service.", lambda each: bool(each.blacklisted)),
    "cpu_cores": (
        "The CPU that it offers.",
        lambda each: (each.total_resources or {}).get(CPU, 0) / _CORE,
    ),
    "cpu_reserved_cores": (
        "The CPU that its executors have reserved.",
        lambda each: (each.used_cpu or 0) / _CORE,
    ),
    "memory_bytes": (
        "The memory that it offers.",
        lambda each: (each.total_resources or {}).get(MEMORY, 0) * _MEGABYTE,
    ),
    "memory_reserved_bytes": (
        "The memory that its executors have reserved.",
        lambda each: (each.used_mem or 0) * _MEGABYTE,
    ),
}
_OF_TOPOLOGY: dict[str, tuple[str, Callable[[TopologyState], float]]] = {
    "workers": ("Workers assigned.", lambda each: each.workers),
    "workers_wanted": ("Workers asked for.", lambda each: each.workers_wanted),
    "uptime_seconds": ("Time since the topology was submitted.", lambda each: each.uptime),
    "shortage": ("1 if it lacks slots or resources.", lambda each: bool(each.shortage)),
}


def of_cluster(cluster: Any) -> Iterator[str]:
    """`cluster` is Thrift's ClusterSummary."""
    supervisors = cluster.supervisors
    for name, text, value in [
        ("nimbuses", "Nimbuses, including the leader.", len(cluster.nimbuses)),
        ("supervisors", "Live supervisors.", len(supervisors)),
        ("slots", "Slots of live supervisors.", sum(each.num_workers for each in supervisors)),
        ("slots_used", "Slots in use.", sum(each.num_used_workers for each in supervisors)),
    ]:
        yield single(name, text, value)
    hosts = [
        (f"{label('host', each.host)},{label('supervisor', each.supervisor_id)}", each)
        for each in supervisors
    ]
    for name, (text, value_of) in _OF_SUPERVISOR.items():
        yield gauge(f"supervisor_{name}", text, ((own, value_of(each)) for own, each in hosts))
    topologies = [(label("topology", each.name), each) for each in cluster.topologies]
    for word, field, text in [
        ("requested", "requested", "that its executors ask for"),
        ("reserved", "assigned", "that hosts have reserved for it"),
    ]:
        cpu = ((own, _amount(each, field, "cpu") / _CORE) for own, each in topologies)
        yield gauge(f"topology_cpu_{word}_cores", f"The CPU {text}.", cpu)
        memory = (
            (own, _amount(each, field, "memonheap", "memoffheap") * _MEGABYTE)
            for own, each in topologies
        )
        yield gauge(f"topology_memory_{word}_bytes", f"The memory {text}.", memory)


def _amount(summary: Any, prefix: str, *fields: str) -> float:
    return sum(getattr(summary, f"{prefix}_{each}") or 0.0 for each in fields)


def of_topologies(states: list[TopologyState]) -> Iterator[str]:
    topologies = [(label("topology", each.name), each) for each in states]
    for name in "status", "guarantee":
        samples = ((f"{own},{label(name, getattr(each, name))}", 1) for own, each in topologies)
        yield gauge(f"topology_{name}", "Always 1.", samples)
    for name, (text, value_of) in _OF_TOPOLOGY.items():
        yield gauge(f"topology_{name}", text, ((own, value_of(each)) for own, each in topologies))
