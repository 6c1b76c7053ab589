"""What a topology is: components, the streams they declare, and who listens to which."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from squall.stream.stock import DRPC_SPOUT, SIGNATURES

DEFAULT_STREAM = "default"
OWN_ENVIRONMENT = "topology.shell.environment"  # the key, in a component's conf
PYTHON_COMMAND = "squall-component"  # runs a class of Squall's Python API, given as module:name
GROUPINGS_KEY = "topology.python.groupings"  # in the sender's conf: [stream, bolt, function]
FLOW_TASKS = "squall.flow.tasks"  # the package of the classes that run a flow's stages
EXIT_PREFIX = "to-"  # of a stream that leaves such a stage. Its other streams are its steps.
# The packages that export Squall's own Python components.
BUILTIN_PACKAGES = "squall.connectors", "squall.state"
Role = Literal["spout", "bolt"]


class Grouping(StrEnum):
    SHUFFLE = "SHUFFLE"
    FIELDS = "FIELDS"
    ALL = "ALL"
    GLOBAL = "GLOBAL"
    NONE = "NONE"
    DIRECT = "DIRECT"
    LOCAL_OR_SHUFFLE = "LOCAL_OR_SHUFFLE"
    PARTIAL_KEY = "PARTIAL_KEY"  # by `fields`, or else by the first value
    CUSTOM = "CUSTOM"  # a Java class, so its sender runs in the JVM


class Stream(Struct, frozen=True):
    fields: tuple[str, ...]
    direct: bool = False


class Input(Struct, frozen=True):
    """A bolt's subscription to one stream of `component`."""

    component: str
    stream: str = DEFAULT_STREAM
    grouping: Grouping = Grouping.SHUFFLE
    fields: tuple[str, ...] = ()


class Component(Struct, frozen=True):
    id: str
    role: Role
    argv: tuple[str, ...]
    streams: dict[str, Stream] = {}
    inputs: tuple[Input, ...] = ()
    parallelism: int = 1
    # Kept as text, so that keys and values that mean nothing to us pass through untouched.
    json_conf: str = "{}"
    stock: str | None = None  # a class in `stock.SIGNATURES`; `argv` is then its arguments
    in_jvm: bool = False  # `argv` is then only the name of its class
    hosted_function: str | None = None  # that of a DRPCSpout in the JVM, such as Trident's
    stores_by_task: bool = False  # it is a Java stateful bolt, whose state is under its task ids

    @property
    def java(self) -> str | None:
        """The name of its class, if the JVM runs it."""
        return self.argv[0] if self.in_jvm else None

    @property
    def drpc_function(self) -> str | None:
        return self.argv[0] if self.stock == DRPC_SPOUT else self.hosted_function

    @property
    def is_shell(self) -> bool:
        """Whether it is a command of the user's that the worker starts."""
        return not (self.stock or self.in_jvm or self.argv[:1] in ((), (PYTHON_COMMAND,)))

    @property
    def steps(self) -> list[str] | None:
        """The names of the steps that it runs, if it is a stage of a flow."""
        if self.argv[:1] == (PYTHON_COMMAND,) and self.argv[-1].startswith(f"{FLOW_TASKS}."):
            return [each for each in self.streams if not each.startswith(EXIT_PREFIX)]
        return None

    def __str__(self) -> str:
        return f"{self.role} [{self.id}]"


def stock_streams(stock: str) -> dict[str, Stream]:
    return {name: Stream(fields) for name, fields in SIGNATURES[stock].streams.items()}


class Topology(Struct, frozen=True):
    components: tuple[Component, ...]

    @property
    def is_trident(self) -> bool:
        """Trident gives each of its topologies a spout whose id starts like this."""
        return any(e.in_jvm and e.id.startswith("$mastercoord-") for e in self.components)

    def component(self, component_id: str) -> Component:
        return next(each for each in self.components if each.id == component_id)

    def subscribers(self, source: str) -> Iterator[tuple[Component, Input]]:
        for bolt in self.components:
            for subscription in bolt.inputs:
                if subscription.component == source:
                    yield bolt, subscription

    def downstream(self, source: str) -> set[str]:
        """Every other component that a tuple from `source` can lead to."""
        return set(self._walk([source])[1]) - {source}

    def loops(self) -> set[tuple[str, str]]:
        """The (source, target) edges that close a cycle. Without them no cycle is left."""
        return self._walk(self._spouts_first())[0]

    def downstream_first(self) -> list[str]:
        """Each component before those that send to it, but for the edges that close a cycle."""
        return self._walk(self._spouts_first())[1]

    def _spouts_first(self) -> list[str]:
        return [
            each.id for each in sorted(self.components, key=lambda c: (c.role != "spout", c.id))
        ]

    def _walk(self, starts: list[str]) -> tuple[set[tuple[str, str]], list[str]]:
        """Depth first: the edges that lead back into the path, and the components as finished."""
        unwalked: dict[str, list[str]] = {each.id: [] for each in self.components}
        for bolt in self.components:
            for subscription in bolt.inputs:
                unwalked[subscription.component].append(bolt.id)
        loops = set()
        finished: dict[str, None] = {}  # this and `path` are ordered sets
        for start in starts:
            path = {start: None}
            while path:
                source = next(reversed(path))
                if not unwalked[source]:
                    finished[source] = path.pop(source)
                elif (target := unwalked[source].pop()) in path:
                    loops.add((source, target))
                else:
                    path[target] = None
        return loops, list(finished)


def public_module(module: str) -> str:
    """The module by which to name and import a class that is defined in `module`.

    For Squall's own components this is the package that exports them. Stored topologies may name
    any module inside that package, so they keep working when a class moves within it.
    """
    package = ".".join(module.split(".")[:2])
    return package if package in BUILTIN_PACKAGES else module
