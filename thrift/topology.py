"""Converts between Thrift's StormTopology and Squall's `Topology`."""

import json
from collections.abc import Callable
from typing import Any

from squall.stream.errors import InvalidTopologyError, SquallError
from squall.stream.stock import PACKAGES, PARTIAL_KEY, SHELLS, without_package
from squall.stream.topology import (
    OWN_ENVIRONMENT,
    Component,
    Grouping,
    Input,
    Role,
    Stream,
    Topology,
    stock_streams,
)
from squall.thrift import java
from squall.thrift.idl import storm

_PLAIN_GROUPINGS = {
    "shuffle": Grouping.SHUFFLE,
    "all": Grouping.ALL,
    "none": Grouping.NONE,
    "direct": Grouping.DIRECT,
    "local_or_shuffle": Grouping.LOCAL_OR_SHUFFLE,
}
_TICKS = "__system", "__tick"  # every bolt gets ticks without subscribing

# Raises `InvalidTopologyError` if the named class does more than run the component's command.
SubclassCheck = Callable[[Component, str], None]


def from_thrift(topology: Any, check_subclass: SubclassCheck | None = None) -> Topology:
    if topology is None:
        raise InvalidTopologyError("No topology was given")
    if topology.state_spouts:
        raise InvalidTopologyError(f"State spouts cannot run: {sorted(topology.state_spouts)}")
    if topology.worker_hooks:
        raise InvalidTopologyError("Worker hooks are Java code, and Squall has no JVM")
    specs: list[tuple[str, Role, Any, Any]] = [
        *(
            (name, "spout", each.spout_object, each.common)
            for name, each in topology.spouts.items()
        ),
        *((name, "bolt", each.bolt_object, each.common) for name, each in topology.bolts.items()),
    ]
    components = []
    for name, role, thrift_code, common in specs:
        try:
            code = _what_runs(role, thrift_code)
            components.append(_component(name, role, code, common))
            for class_name in code.subclasses:
                if check_subclass:
                    check_subclass(components[-1], class_name)
        except SquallError as error:
            raise InvalidTopologyError(f"{role} [{name}] {error}") from None
    return Topology(tuple(components))


def _what_runs(role: Role, code: Any) -> java.Code:
    if code.shell is not None:
        command, script = code.shell.execution_command or "", code.shell.script
        return java.Code(None, (command,) if script is None else (command, script))
    if code.java_object is not None:
        return java.named_code(role, code.java_object)
    if code.serialized_java is not None:
        return java.serialized_code(role, code.serialized_java)
    return java.Code(None, ())


def _component(name: str, role: Role, code: java.Code, common: Any) -> Component:
    streams = {
        stream: Stream(tuple(info.output_fields), info.direct)
        for stream, info in common.streams.items()
        if not _is_coord_stream(stream)
    }
    return Component(
        id=name,
        role=role,
        stock=code.stock,
        argv=code.argv,
        streams=streams or (stock_streams(code.stock) if code.stock else {}),
        inputs=tuple(
            _input(source, grouping)
            for source, grouping in common.inputs.items()
            if (source.componentId, source.streamId) != _TICKS
            and not _is_coord_stream(source.streamId)
            and not (code.ignores_id_stream and source.streamId == "id")
        ),
        parallelism=1 if common.parallelism_hint is None else common.parallelism_hint,
        json_conf=_with_environment(common.json_conf or "{}", dict(code.environment)),
    )


def _is_coord_stream(stream: str) -> bool:
    """CoordinatedBolt's own stream is left out, because it only triggers a Java callback."""
    return without_package(stream) == f"{java.COORDINATED_BOLT}/coord-stream"


def _with_environment(json_conf: str, environment: dict[str, str]) -> str:
    if not environment:
        return json_conf
    try:
        return json.dumps((json.loads(json_conf) or {}) | {OWN_ENVIRONMENT: environment})
    except (ValueError, TypeError, RecursionError):
        raise InvalidTopologyError("has a conf that is not a JSON object") from None


def _input(source: Any, grouping: Any) -> Input:
    component, stream = source.componentId, source.streamId
    if grouping.fields is not None:
        kind = Grouping.FIELDS if grouping.fields else Grouping.GLOBAL
        return Input(component, stream, kind, tuple(grouping.fields))
    for member, kind in _PLAIN_GROUPINGS.items():
        if getattr(grouping, member) is not None:
            return Input(component, stream, kind)
    if grouping.custom_object is None and grouping.custom_serialized is None:
        raise InvalidTopologyError(f"subscribes to [{component}] with no grouping")
    try:
        return Input(component, stream, Grouping.PARTIAL_KEY, java.partial_key_fields(grouping))
    except InvalidTopologyError as error:
        raise InvalidTopologyError(
            f"subscribes to [{component}] with a custom grouping that {error}"
        ) from None


def to_thrift(topology: Topology) -> Any:
    def of_role(role: Role, kind: Any) -> dict[str, Any]:
        components = [each for each in topology.components if each.role == role]
        return {each.id: kind(_code(each), _common(each)) for each in components}

    return storm.StormTopology(of_role("spout", storm.SpoutSpec), of_role("bolt", storm.Bolt), {})


def _code(component: Component) -> Any:
    if len(component.argv) == 2 and not component.stock:
        return storm.ComponentObject(shell=storm.ShellComponent(*component.argv))
    class_name = component.stock or SHELLS[component.role]
    return storm.ComponentObject(java_object=_java_object(class_name, component.argv))


def _java_object(class_name: str, words: tuple[str, ...]) -> Any:
    arguments = [storm.JavaObjectArg(string_arg=word) for word in words]
    return storm.JavaObject(PACKAGES[0] + class_name, arguments)


def _common(component: Component) -> Any:
    return storm.ComponentCommon(
        inputs={
            storm.GlobalStreamId(each.component, each.stream): _grouping(each)
            for each in component.inputs
        },
        streams={
            name: storm.StreamInfo(list(stream.fields), stream.direct)
            for name, stream in component.streams.items()
        },
        parallelism_hint=component.parallelism,
        json_conf=component.json_conf,
    )


def _grouping(subscription: Input) -> Any:
    for member, kind in _PLAIN_GROUPINGS.items():
        if subscription.grouping is kind:
            return storm.Grouping(**{member: storm.NullStruct()})
    if subscription.grouping is Grouping.PARTIAL_KEY:
        return storm.Grouping(custom_object=_java_object(PARTIAL_KEY, subscription.fields))
    return storm.Grouping(fields=list(subscription.fields))
