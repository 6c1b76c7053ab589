"""A Flux file with shell components, read into a topology."""

import json
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct, field

from squall.cli.yaml_file import read_mapping
from squall.cluster.settings import Conf
from squall.stream.errors import InvalidTopologyError, SquallError
from squall.stream.stock import stock_name
from squall.stream.topology import (
    DEFAULT_STREAM,
    Component,
    Grouping,
    Input,
    Role,
    Stream,
    Topology,
    stock_streams,
)
from squall.stream.validation import validate

_SHELL_CLASSES = {
    "spout": "org.apache.storm.flux.wrappers.spouts.FluxShellSpout",
    "bolt": "org.apache.storm.flux.wrappers.bolts.FluxShellBolt",
}
_UNSUPPORTED = "components", "includes", "workerHooks", "topologySource"

T = TypeVar("T")


class _Strict(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """A misspelt key must not be silently ignored."""


class _Method(_Strict):
    name: str
    args: list[Any] = []


class _Vertex(_Strict):
    id: str
    class_name: str
    constructor_args: list[Any] | None = None
    config_methods: list[_Method] | None = None
    properties: list[Any] | None = None
    parallelism: int = 1
    num_tasks: int | None = None
    # For Storm's resource-aware scheduler; they change nothing here.
    on_heap_memory_load: float | None = None
    off_heap_memory_load: float | None = None
    cpu_load: float | None = None


class _Grouping(_Strict):
    type: str
    stream_id: str = DEFAULT_STREAM
    args: list[str] | None = None
    custom_class: Any = None


class _Edge(_Strict):
    source: str = field(name="from")
    to: str
    grouping: _Grouping
    name: Any = None


class _File(_Strict):
    name: str
    config: Conf | None = None
    spouts: list[_Vertex] | None = None
    bolts: list[_Vertex] | None = None
    streams: list[_Edge] | None = None


class Definition(NamedTuple):
    name: str
    conf: Conf
    topology: Topology
    left_out: list[str]  # bolts that no stream leads to, which Flux does not run


def read_flux(path: Path) -> Definition:
    content = read_mapping(path, as_text=True)
    _restore_confs(content, read_mapping(path))
    try:
        for key in _UNSUPPORTED:
            if content.pop(key, None):
                raise InvalidTopologyError(f"`{key}` is not supported")
        return _define(_convert(content, _File))
    except SquallError as error:
        raise InvalidTopologyError(f"{path}: {error}") from None


def _restore_confs(as_text: Any, typed: Any) -> None:
    """Commands, ids and fields are text whatever they look like. Only conf values have types."""
    if isinstance(as_text, list):
        for pair in zip(as_text, typed, strict=True):
            _restore_confs(*pair)
    elif isinstance(as_text, dict):
        for key in as_text:
            if key == "config" or (key == "args" and as_text.get("name") == "addComponentConfig"):
                as_text[key] = typed[key]
            else:
                _restore_confs(as_text[key], typed[key])


def _convert(value: Any, kind: type[T], what: str = "") -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidTopologyError(what + str(error).replace("`$.", "`")) from None


def _define(file: _File) -> Definition:
    inputs: dict[str, list[Input]] = {
        each.id: [] for each in [*(file.spouts or []), *(file.bolts or [])]
    }
    for edge in file.streams or []:
        own = inputs.get(edge.to)
        if own is None:
            raise InvalidTopologyError(f"a stream leads to non-existent component [{edge.to}]")
        new = _input(edge)
        if any((each.component, each.stream) == (new.component, new.stream) for each in own):
            raise InvalidTopologyError(
                f"bolt [{edge.to}] subscribes twice to stream [{new.stream}] of [{new.component}]"
            )
        own.append(new)
    spouts = [_component(each, "spout", inputs[each.id]) for each in file.spouts or []]
    bolts = [_component(each, "bolt", inputs[each.id]) for each in file.bolts or []]
    validate(Topology((*spouts, *bolts)))
    sources = {each.component for bolt in bolts for each in bolt.inputs}
    left_out = [bolt.id for bolt in bolts if not bolt.inputs and bolt.id not in sources]
    topology = Topology((*spouts, *(bolt for bolt in bolts if bolt.id not in left_out)))
    return Definition(file.name, file.config or {}, topology, left_out)


def _input(edge: _Edge) -> Input:
    grouping = edge.grouping
    where = f"the stream from [{edge.source}] to [{edge.to}]"
    kind = Grouping.__members__.get(grouping.type.strip().upper().replace("-", "_"))
    if kind is None:
        raise InvalidTopologyError(
            f"{where} has grouping {grouping.type}. Squall has {', '.join(Grouping)}."
        )
    fields = tuple(grouping.args or []) if kind is Grouping.FIELDS else ()
    if kind is Grouping.FIELDS and not fields:
        raise InvalidTopologyError(f"{where} has grouping FIELDS, but names none in `args`")
    return Input(edge.source, grouping.stream_id, kind, fields)


def _component(vertex: _Vertex, role: Role, inputs: list[Input]) -> Component:
    who = f"{role} [{vertex.id}]"
    if vertex.properties:
        raise InvalidTopologyError(f"{who} has `properties`, which are not supported")
    given, where = vertex.constructor_args or [], f"{who}, constructorArgs: "
    if vertex.class_name == _SHELL_CLASSES[role]:
        lists = _convert(given, list[list[str]], where)
        if len(lists) not in (1, 2):
            raise InvalidTopologyError(f"{where}expected [[command, ...], [field, ...]]")
        stock, argv = None, tuple(lists[0])
        streams = {DEFAULT_STREAM: Stream(tuple(lists[1]))} if lists[1:] else {}
    else:
        try:
            stock = stock_name(vertex.class_name)
        except InvalidTopologyError as error:
            raise InvalidTopologyError(f"{who} {error}. It runs {_SHELL_CLASSES[role]}.") from None
        argv, streams = _convert(given, tuple[str, ...], where), stock_streams(stock)
    conf: Conf = {}
    for method in vertex.config_methods or []:
        _apply(method, streams, conf, f"{who}, {method.name}: ")
    if vertex.num_tasks is not None and vertex.num_tasks >= 0:  # -1 is Flux's "unset"
        conf["topology.tasks"] = vertex.num_tasks
    return Component(
        vertex.id, role, argv, streams, tuple(inputs), vertex.parallelism, json.dumps(conf), stock
    )


def _apply(method: _Method, streams: dict[str, Stream], conf: Conf, where: str) -> None:
    if method.name == "setDefaultStream":
        (fields,) = _convert(method.args, tuple[list[str]], where)
        streams[DEFAULT_STREAM] = Stream(tuple(fields))
    elif method.name == "setNamedStream":
        name, fields = _convert(method.args, tuple[str, list[str]], where)
        streams[name] = Stream(tuple(fields))
    elif method.name == "addComponentConfig":
        key, value = _convert(method.args, tuple[str, Any], where)
        conf[key] = value
    else:
        raise InvalidTopologyError(
            f"{where}expected setDefaultStream, setNamedStream or addComponentConfig"
        )
