"""A Flux file, read into a topology."""

import json
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from squall.cluster.settings.keys import Conf
from squall.cluster.settings.resources import CPU, OFF_HEAP, ON_HEAP, REQUEST_KEYS
from squall.connectors import catalog
from squall.projects.flux import kafka as flux_kafka
from squall.projects.flux import python as flux_python
from squall.projects.flux.file import (
    NEEDS_FLUX,
    Edge,
    Filters,
    FluxFile,
    Vertex,
    convert,
    read_with_includes,
)
from squall.projects.flux.objects import Objects
from squall.projects.yaml_file import as_text, typed
from squall.stream.errors import InvalidTopologyError
from squall.stream.stock import (
    FLUX_SHELLS,
    PACKAGES,
    PARTIAL_KEY,
    SIGNATURES,
    WORD_SPOUT,
    without_package,
)
from squall.stream.topology import (
    DEFAULT_STREAM,
    OWN_ENVIRONMENT,
    Component,
    Grouping,
    Input,
    Role,
    Stream,
    Topology,
    stock_streams,
)
from squall.stream.validation import validate
from squall.thrift.topology import to_thrift

T = TypeVar("T")
_SHELL_METHODS = "setDefaultStream", "setNamedStream", "addComponentConfig", "setEnv"


class Definition(NamedTuple):
    name: str
    conf: Conf
    topology: Topology
    left_out: list[str]  # bolts that no stream leads to, which Flux does not run
    # The StormTopology that `topology` was read from, if any. Only that holds Java code.
    original: Any = None

    @property
    def as_thrift(self) -> Any:
        return self.original or to_thrift(self.topology)


def read_flux(path: Path, filter_file: Path | None = None, env_filter: bool = False) -> Definition:
    return read_flux_among(path.parent, path, Filters.of(filter_file, env_filter))


def read_flux_among(resources: Traversable, path: Traversable, filters: Filters) -> Definition:
    """Includes with `resource: true` are looked for in `resources`."""
    file = read_with_includes(path, filters, resources)
    try:
        return _define(file)
    except InvalidTopologyError as error:
        raise InvalidTopologyError(f"{path}: {error}") from None


def _define(file: FluxFile) -> Definition:
    if not file.name:
        raise InvalidTopologyError("the topology has no `name`")
    objects = Objects(file.components)
    inputs: dict[str, dict[tuple[str, str], Input]] = {
        each.id: {} for each in [*file.spouts, *file.bolts]
    }
    for edge in file.streams:
        if edge.to not in inputs:
            raise InvalidTopologyError(f"a stream leads to non-existent component [{edge.to}]")
        try:
            inputs[edge.to][edge.source, edge.stream] = _input(edge, objects)
        except InvalidTopologyError as error:
            raise InvalidTopologyError(
                f"the stream from [{edge.source}] to [{edge.to}] {error}"
            ) from None
    connected = {name for edge in file.streams for name in (edge.source, edge.to)}
    vertices: list[tuple[Role, Vertex]] = [("spout", each) for each in file.spouts]
    vertices += [("bolt", each) for each in file.bolts if each.id in connected]
    components = []
    for role, vertex in vertices:
        try:
            subscriptions = tuple(inputs[vertex.id].values())
            components.append(_component(vertex, role, subscriptions, objects, file.config))
        except InvalidTopologyError as error:
            raise InvalidTopologyError(f"{role} [{vertex.id}] {error}") from None
    topology = Topology(tuple(components))
    validate(topology)
    left_out = [each.id for each in file.bolts if each.id not in connected]
    return Definition(file.name, file.config, topology, left_out)


def _text(arguments: list[Any], kind: type[T], what: str) -> T:
    """Commands, ids and fields are text, whatever they look like."""
    return convert(as_text(arguments), kind, f"has wrong {what}: ")


def _input(edge: Edge, objects: Objects) -> Input:
    grouping = edge.grouping
    name = grouping.type.strip().upper().replace("-", "_")
    if name == "CUSTOM":
        return Input(edge.source, edge.stream, Grouping.PARTIAL_KEY, _custom_fields(edge, objects))
    kind = Grouping.__members__.get(name)
    if kind is None:
        raise InvalidTopologyError(
            f"has grouping {grouping.type}. Squall has {', '.join(Grouping)} and CUSTOM."
        )
    keyed = kind in (Grouping.FIELDS, Grouping.PARTIAL_KEY)
    fields = _text(grouping.args or [], tuple[str, ...], "args") if keyed else ()
    if kind is Grouping.FIELDS and not fields:
        raise InvalidTopologyError("has grouping FIELDS, but names none in `args`")
    return Input(edge.source, edge.stream, kind, fields)


def _custom_fields(edge: Edge, objects: Objects) -> tuple[str, ...]:
    custom = edge.grouping.custom_class
    if custom is None or without_package(custom.class_name) != PARTIAL_KEY:
        named = f"the Java class {custom.class_name}" if custom else "no `customClass`"
        raise InvalidTopologyError(
            f"has grouping CUSTOM with {named}. "
            f"Without a jar there is only {PACKAGES[0]}{PARTIAL_KEY}."
        )
    return _text(objects.arguments(custom) or [[]], tuple[tuple[str, ...]], "constructorArgs")[0]


def _component(
    vertex: Vertex, role: Role, inputs: tuple[Input, ...], objects: Objects, shared: Conf
) -> Component:
    """`shared` is the topology's conf."""
    conf: Conf = {}
    kafka = flux_kafka.own_name(vertex.class_name)
    module, _, name = (kafka or vertex.class_name).rpartition(".")
    kind = catalog.find(module, name, role)
    stock = None if kind else _stock(vertex.class_name, role)
    if kafka:
        arguments, calls = [], flux_kafka.translate(name, *objects.of_kafka(vertex), shared)
    else:
        arguments, calls = objects.arguments(vertex), list(objects.calls(vertex))
    if stock == WORD_SPOUT and arguments:  # the argument says if it may have several tasks
        (several,) = convert(typed([arguments.pop()]), tuple[bool], "has wrong constructorArgs: ")
        conf = {} if several else {"topology.max.task.parallelism": 1}
    if stock:
        argv, streams = _text(arguments, tuple[str, ...], "constructorArgs"), stock_streams(stock)
    elif kind:
        if arguments:
            raise InvalidTopologyError("takes its options as `properties`, not constructorArgs")
        argv, streams = flux_python.command_of(kind), {}
    else:
        lists = _text(arguments, list[tuple[str, ...]], "constructorArgs")
        if len(lists) not in (1, 2):
            raise InvalidTopologyError("needs constructorArgs: [[command, ...], [field, ...]]")
        argv, streams = lists[0], {DEFAULT_STREAM: Stream(lists[1])} if lists[1:] else {}
    for method, given in calls:
        if kind and method not in _SHELL_METHODS:
            conf |= flux_python.option(kind, method, given)
        else:
            _apply(method, given, streams, conf)
    if kind:
        streams = flux_python.streams_for(kind, shared | conf) | streams
    if vertex.num_tasks is not None and vertex.num_tasks >= 0:  # -1 is Flux's "unset"
        conf["topology.tasks"] = vertex.num_tasks
    loads = {
        CPU: vertex.cpu_load,
        ON_HEAP: vertex.on_heap_memory_load,
        OFF_HEAP: vertex.off_heap_memory_load,
    }
    conf |= {REQUEST_KEYS[n]: each for n, each in loads.items() if each is not None and each >= 0}
    return Component(
        vertex.id, role, argv, streams, inputs, vertex.parallelism, json.dumps(conf), stock
    )


def _stock(class_name: str, role: Role) -> str | None:
    """None for a shell component."""
    if without_package(class_name) == FLUX_SHELLS[role]:
        return None
    if (name := without_package(class_name)) not in SIGNATURES:
        raise InvalidTopologyError(
            f"is the Java class {class_name}, {NEEDS_FLUX}. "
            f"A shell {role} is {PACKAGES[0]}{FLUX_SHELLS[role]}."
        )
    return name


def _apply(method: str, arguments: list[Any], streams: dict[str, Stream], conf: Conf) -> None:
    what = f"args for {method}"
    if method == "setDefaultStream":
        streams[DEFAULT_STREAM] = Stream(_text(arguments, tuple[tuple[str, ...]], what)[0])
    elif method == "setNamedStream":
        name, fields = _text(arguments, tuple[str, tuple[str, ...]], what)
        streams[name] = Stream(fields)
    elif method == "addComponentConfig":
        key, _ = _text(arguments, tuple[str, Any], what)
        conf[key] = typed(arguments[1])
    elif method == "setEnv":
        (conf[OWN_ENVIRONMENT],) = _text(arguments, tuple[dict[str, str]], what)
    elif method != "changeChildCWD":  # a child always starts in the resources folder
        raise InvalidTopologyError(
            f"calls {method}. Squall has {', '.join(_SHELL_METHODS[:-1])} and {_SHELL_METHODS[-1]}."
        )
