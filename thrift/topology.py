"""Converts between Thrift's StormTopology and Squall's `Topology`.

It also decides which components the JVM runs. A topology that needs no JVM gets none.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from squall.stream.errors import InvalidTopologyError, SquallError
from squall.stream.stock import (
    DRPC_SPOUT,
    PACKAGES,
    PARTIAL_KEY,
    PREPARE_REQUEST,
    RETURN_RESULTS,
    SHELLS,
    without_package,
)
from squall.stream.topology import (
    OWN_ENVIRONMENT,
    PYTHON_COMMAND,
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
_CUSTOM = "grouping.CustomStreamGrouping"
# These stay Squall's own beside Java too, because they use its connections to the DRPC servers.
_ALWAYS_STOCK = DRPC_SPOUT, PREPARE_REQUEST, RETURN_RESULTS

# Whether the named subclass of ShellSpout or ShellBolt does more than run the component's command.
SubclassCheck = Callable[[Component, str], bool | None]


def from_thrift(
    topology: Any,
    has_logic: SubclassCheck = lambda *_: True,
    has_java_serializer: Callable[[Component], bool] = lambda _: False,
) -> Topology:
    if topology is None:
        raise InvalidTopologyError("No topology was given")
    if topology.state_spouts:
        raise InvalidTopologyError(f"State spouts cannot run: {sorted(topology.state_spouts)}")
    specs: list[tuple[str, Role, Any, Any]] = [
        *(
            (name, "spout", each.spout_object, each.common)
            for name, each in topology.spouts.items()
        ),
        *((name, "bolt", each.bolt_object, each.common) for name, each in topology.bolts.items()),
    ]
    codes, plain, needing = {}, [], set()
    for name, role, thrift_code, common in specs:
        try:
            code = codes[role, name] = _what_runs(role, thrift_code)
            plain.append(_component(name, role, code, common))
            if code.needs_jvm or any(has_logic(plain[-1], each) for each in code.subclasses):
                needing.add(name)
        except SquallError as error:
            raise InvalidTopologyError(f"{role} [{name}] {error}") from None
    needing |= _custom_senders(plain) | {each.id for each in plain if has_java_serializer(each)}
    if topology.worker_hooks and not needing:  # hooks run in a JVM, so there has to be one
        needing = {e.id for e in plain if e.is_shell}
    components = []
    for (name, role, thrift_code, common), component in zip(specs, plain, strict=True):
        code = codes[role, name]
        # Where there is a JVM anyway, Storm's own classes do better than Squall's versions of them.
        has_original = thrift_code.serialized_java and code.stock not in (None, *_ALWAYS_STOCK)
        if name in needing or (needing and (code.is_coordinated or has_original)):
            component = _in_jvm(component, code, common)
        components.append(component)
    if topology.worker_hooks and not needing:
        raise InvalidTopologyError("Worker hooks need a Java or shell component to run beside")
    return Topology(tuple(components))


def _custom_senders(components: list[Component]) -> set[str]:
    inputs = [each for component in components for each in component.inputs]
    senders = {each.component for each in inputs if each.grouping is Grouping.CUSTOM}
    for each in components:
        if each.id in senders and each.argv[:1] == (PYTHON_COMMAND,):
            raise InvalidTopologyError(
                f"{each} is on Squall's Python API, so a Java class cannot group what it emits"
            )
    return senders


def _in_jvm(component: Component, code: java.Code, common: Any) -> Component:
    """The component with all that it has declared, since Storm's own classes will run it."""
    class_name = code.class_name or PACKAGES[0] + SHELLS[component.role]
    return replace(
        component,
        argv=(class_name,),
        stock=None,
        in_jvm=True,
        hosted_function=code.function,
        stores_by_task=code.is_stateful,
        streams=_streams(common) or component.streams,
        inputs=_inputs(common),
        json_conf=common.json_conf or "{}",
    )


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
    streams = {k: each for k, each in _streams(common).items() if not _is_coord_stream(k)}
    return Component(
        id=name,
        role=role,
        stock=code.stock,
        argv=code.argv,
        streams=streams or (stock_streams(code.stock) if code.stock else {}),
        inputs=tuple(
            each
            for each in _inputs(common)
            if not _is_coord_stream(each.stream)
            and not (code.ignores_id_stream and each.stream == "id")
        ),
        parallelism=1 if common.parallelism_hint is None else common.parallelism_hint,
        json_conf=_with_environment(common.json_conf or "{}", dict(code.environment)),
    )


def _streams(common: Any) -> dict[str, Stream]:
    return {name: Stream(tuple(e.output_fields), e.direct) for name, e in common.streams.items()}


def _inputs(common: Any) -> tuple[Input, ...]:
    return tuple(
        _input(source, grouping)
        for source, grouping in common.inputs.items()
        if (source.componentId, source.streamId) != _TICKS
    )


def _is_coord_stream(stream: str) -> bool:
    """CoordinatedBolt's own stream only triggers a Java callback, so only a JVM needs it."""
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
        fields = java.partial_key_fields(grouping)
    except InvalidTopologyError as error:
        raise InvalidTopologyError(
            f"subscribes to [{component}] with a custom grouping that {error}"
        ) from None
    kind = Grouping.CUSTOM if fields is None else Grouping.PARTIAL_KEY
    return Input(component, stream, kind, fields or ())


def to_thrift(topology: Topology, java_code: Mapping[str, Any] | None = None) -> Any:
    """A `Topology` only names Java classes. `java_code` may give their ComponentObjects, by id."""
    given = java_code or {}

    def of_role(role: Role, kind: Any) -> dict[str, Any]:
        components = [each for each in topology.components if each.role == role]
        return {e.id: kind(given.get(e.id) or _code(e), _common(e)) for e in components}

    return storm.StormTopology(of_role("spout", storm.SpoutSpec), of_role("bolt", storm.Bolt), {})


def _code(component: Component) -> Any:
    if component.in_jvm:
        return storm.ComponentObject(java_object=storm.JavaObject(component.java, []))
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
    if subscription.grouping is Grouping.CUSTOM:
        return storm.Grouping(custom_object=_java_object(_CUSTOM, ()))
    return storm.Grouping(fields=list(subscription.fields))
