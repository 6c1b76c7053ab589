"""Whether a topology is checkpointed, and what part each of its components plays."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from squall.stream.stock import DRPC_SPOUT, PREPARE_REQUEST
from squall.stream.topology import PYTHON_COMMAND, Component, Topology, public_module

ROLE_KEY = "topology.checkpoint.role"  # in a component's conf
ENABLE_KEY = "topology.checkpoints"  # in the conf of the topology, or of any component
# In the conf of a bolt that finds the record which kills its process, so its worker blames none.
FINDS_POISON_KEY = "topology.checkpoint.finds.poison"


class Role(StrEnum):
    NONE = ""  # it knows nothing of checkpoints, so its worker acts for it
    SOURCE = "source"  # a spout that can rewind
    STATE = "state"
    WINDOWS = "windows"
    SINK = "sink"  # publishes its output after each commit
    EAGER = "eager"  # a sink that writes at once; the protocol treats it as NONE

    @property
    def takes_part(self) -> bool:
        """Whether its process is asked to save and restore itself."""
        return self not in (Role.NONE, Role.EAGER)

    @property
    def has_keys(self) -> bool:
        return self in (Role.STATE, Role.WINDOWS)


class Declaration(NamedTuple):
    role: Role = Role.NONE
    needs_checkpoints: bool = False  # otherwise it plays its role only if the topology has them

    @property
    def as_conf(self) -> dict[str, object]:
        return {ROLE_KEY: self.role.value} | ({ENABLE_KEY: True} if self.needs_checkpoints else {})


# Thrift clients name Squall's own classes by a command alone, with no role in the conf.
_BUILT_IN = {
    "squall.connectors:FileSpout": Declaration(Role.SOURCE, True),
    "squall.connectors:KafkaSpout": Declaration(Role.SOURCE),
    "squall.connectors:SqlSpout": Declaration(Role.SOURCE, True),
    "squall.connectors:FileBolt": Declaration(Role.SINK),
    "squall.connectors:JsonLinesBolt": Declaration(Role.SINK),
    "squall.connectors:KafkaBolt": Declaration(Role.SINK),
    "squall.connectors:SqlBolt": Declaration(Role.SINK),
    "squall.state:AggregateBolt": Declaration(Role.STATE, True),
    "squall.state:WindowBolt": Declaration(Role.WINDOWS, True),
}


def declaration_of(component: Component) -> Declaration:
    conf = json.loads(component.json_conf or "null") or {}
    found = Declaration()
    if conf.get(ROLE_KEY) in list(Role):
        found = Declaration(Role(conf[ROLE_KEY]))
    elif component.argv[:1] == (PYTHON_COMMAND,):
        module, _, name = component.argv[-1].partition(":")
        found = _BUILT_IN.get(f"{public_module(module)}:{name}", found)
    return Declaration(found.role, found.needs_checkpoints or conf.get(ENABLE_KEY) is True)


def with_declarations(topology: Topology, declared: Mapping[str, Declaration]) -> Topology:
    """The topology with those components' roles written into their confs."""

    def declare(component: Component) -> Component:
        conf = (json.loads(component.json_conf or "null") or {}) | declared[component.id].as_conf
        return replace(component, json_conf=json.dumps(conf))

    return Topology(tuple(declare(e) if e.id in declared else e for e in topology.components))


def is_checkpointed(topology: Topology, asks: bool) -> bool:
    """`asks` is the topology's own setting."""
    return asks or any(declaration_of(each).needs_checkpoints for each in topology.components)


@dataclass(frozen=True)
class Plan:
    """What every worker of a checkpointed topology knows in advance."""

    topology: Topology
    components: Mapping[int, str]  # of each task
    stall_secs: float = 30.0  # a wait this long is reported
    interval_secs: float | None = None  # None: chosen from how long checkpoints take
    max_dead_letters: int = 100_000
    max_unacked_bytes: int = 256 << 20
    until_done: bool = False
    keep_open: bool = False
    _upstream: dict[str, frozenset[str]] = field(default_factory=dict)

    @cached_property
    def roles(self) -> dict[str, Role]:
        return {each.id: declaration_of(each).role for each in self.topology.components}

    @cached_property
    def tasks(self) -> dict[str, list[int]]:
        """Each component's tasks, in order."""
        found: dict[str, list[int]] = {each.id: [] for each in self.topology.components}
        for task, component in sorted(self.components.items()):
            found[component].append(task)
        return found

    @cached_property
    def sources(self) -> frozenset[str]:
        """The spouts whose tuples are checkpointed. DRPC requests are tracked as on Storm."""
        spouts = [each for each in self.topology.components if each.role == "spout"]
        return frozenset(each.id for each in spouts if each.stock != DRPC_SPOUT)

    @cached_property
    def loops(self) -> set[tuple[str, str]]:
        return self.topology.loops()

    @cached_property
    def request_carriers(self) -> frozenset[str]:
        """The components that DRPC requests can pass through."""
        firsts = [
            e.id for e in self.topology.components if e.stock in (DRPC_SPOUT, PREPARE_REQUEST)
        ]
        return frozenset(firsts).union(*map(self.topology.downstream, firsts))

    def finds_poison(self, component: str) -> bool:
        conf = json.loads(self.topology.component(component).json_conf or "null") or {}
        return conf.get(FINDS_POISON_KEY) is True

    def index_of(self, task: int) -> int:
        return self.tasks[self.components[task]].index(task)

    def senders(self, component: str) -> set[str]:
        return {each.component for each in self.topology.component(component).inputs}

    def receivers(self, component: str) -> set[str]:
        return {bolt.id for bolt, _ in self.topology.subscribers(component)}

    def upstream(self, component: str) -> frozenset[str]:
        """Every other component whose tuples can lead to this one."""
        if component not in self._upstream:
            others = [each.id for each in self.topology.components]
            reaching = (each for each in others if component in self.topology.downstream(each))
            self._upstream[component] = frozenset(reaching)
        return self._upstream[component]
