"""What components ask of a host, and what a host has, under Storm's names.

A request is for one executor. Storm takes CPU and memory either from keys of their own or from
`topology.component.resources.map`, under several names, and `setCPULoad` and `setMemoryLoad` send
both. The map wins over the keys, and a component's conf over its topology's. What is not asked for
is 0, so a topology that sets none of the keys is scheduled by slots alone.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated

from msgspec import Struct, field

from squall.cluster.settings.keys import Amount, Conf, parse

Resources = dict[str, float]  # amounts by name

CPU = "cpu.pcore.percent"
MEMORY = "memory.mb"  # what a host has, for the next two together
ON_HEAP, OFF_HEAP = "onheap.memory.mb", "offheap.memory.mb"
_MAP_KEY = "topology.component.resources.map"
REQUEST_KEYS = {
    CPU: "topology.component.cpu.pcore.percent",
    ON_HEAP: "topology.component.resources.onheap.memory.mb",
    OFF_HEAP: "topology.component.resources.offheap.memory.mb",
}
_NAMES = {key: name for name, key in REQUEST_KEYS.items()} | {
    "supervisor.cpu.capacity": CPU,
    "supervisor.memory.capacity.mb": MEMORY,
}


class ResourceSettings(Struct, frozen=True, kw_only=True):
    """These are apart from `TopologySettings`, because only Nimbus reads them."""

    cpu: Annotated[Amount | None, "CPU, where 100 is one core."] = field(
        name=REQUEST_KEYS[CPU], default=None
    )
    on_heap: Annotated[Amount | None, "Memory. The default of 128 only sizes a JVM's heap."] = (
        field(name=REQUEST_KEYS[ON_HEAP], default=None)
    )
    off_heap: Annotated[Amount | None, "Further memory, which no heap is given."] = field(
        name=REQUEST_KEYS[OFF_HEAP], default=None
    )
    by_name: Annotated[dict[str, Amount] | None, "Amounts by name, such as `{gpu.count: 1}`."] = (
        field(name=_MAP_KEY, default=None)
    )


def normalized(amounts: Mapping[str, float]) -> Resources:
    return {_NAMES.get(name, name): amount for name, amount in amounts.items()}


def requested_in(*confs: Conf) -> Resources:
    """What one executor asks for, with any explicit 0. A later conf overrides an earlier one."""
    request: Resources = {}
    for settings in (parse(ResourceSettings, each) for each in confs):
        own = {CPU: settings.cpu, ON_HEAP: settings.on_heap, OFF_HEAP: settings.off_heap}
        request |= {name: amount for name, amount in own.items() if amount is not None}
        for name, amount in normalized(settings.by_name or {}).items():
            request[OFF_HEAP if name == MEMORY else name] = amount
    return request


def with_request(conf: Conf, amounts: Mapping[str, float]) -> Conf:
    """A component's conf, changed to ask for `amounts` besides what else it asks for."""
    request = requested_in(conf, {_MAP_KEY: amounts})
    own_keys = {key: request[name] for name, key in REQUEST_KEYS.items() if name in request}
    return conf | own_keys | {_MAP_KEY: request}


def total(parts: Iterable[Mapping[str, float]]) -> Resources:
    result: Resources = {}
    for part in parts:
        for name, amount in part.items():
            result[name] = result.get(name, 0.0) + amount
    return result


def of_host(request: Mapping[str, float]) -> Resources:
    """A request in a host's terms, which have one kind of memory."""
    result = dict(request)
    if memory := result.pop(ON_HEAP, 0.0) + result.pop(OFF_HEAP, 0.0):
        result[MEMORY] = memory
    return result


def named(amounts: Mapping[str, float]) -> Resources:
    """Those other than CPU and memory, which Storm calls generic."""
    return {n: each for n, each in amounts.items() if n not in (CPU, MEMORY, ON_HEAP, OFF_HEAP)}


def describe(amounts: Mapping[str, float]) -> str:
    """Such as `150% CPU, 2,048 MB of memory and 1 gpu.count`."""
    units = {CPU: "% CPU", MEMORY: " MB of memory"}
    *rest, last = (
        f"{round(amount, 3):,.15g}{units.get(name, f' {name}')}" for name, amount in amounts.items()
    )
    return f"{', '.join(rest)} and {last}" if rest else last
