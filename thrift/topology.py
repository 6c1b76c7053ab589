"""Thrift's StormTopology to our model, and back."""

from typing import Any

from squall.stream.errors import InvalidTopologyError
from squall.stream.stock import PACKAGES, stock_name, without_package
from squall.stream.topology import Component, Grouping, Input, Role, Stream, Topology, stock_streams
from squall.thrift.idl import storm

_PLAIN_GROUPINGS = {
    "shuffle": Grouping.SHUFFLE,
    "all": Grouping.ALL,
    "none": Grouping.NONE,
    "direct": Grouping.DIRECT,
    "local_or_shuffle": Grouping.LOCAL_OR_SHUFFLE,
}
# A ShellComponent holds exactly two words. These classes take any number.
_SHELL_CLASSES = {"spout": "spout.ShellSpout", "bolt": "task.ShellBolt"}


def from_thrift(topology: Any) -> Topology:
    if topology is None:
        raise InvalidTopologyError("No topology was given")
    if topology.state_spouts:
        raise InvalidTopologyError(f"State spouts cannot run: {sorted(topology.state_spouts)}")
    if topology.worker_hooks:
        raise InvalidTopologyError("Worker hooks are Java code, and Squall has no JVM")
    spouts = [
        _component(name, "spout", each.spout_object, each.common)
        for name, each in topology.spouts.items()
    ]
    bolts = [
        _component(name, "bolt", each.bolt_object, each.common)
        for name, each in topology.bolts.items()
    ]
    return Topology((*spouts, *bolts))


def _component(name: str, role: Role, code: Any, common: Any) -> Component:
    try:
        stock, argv = _what_runs(role, code)
        return Component(
            id=name,
            role=role,
            stock=stock,
            argv=argv,
            streams={
                stream: Stream(tuple(info.output_fields), info.direct)
                for stream, info in common.streams.items()
            }
            or (stock_streams(stock) if stock else {}),
            inputs=tuple(
                _input(source, grouping)
                for source, grouping in common.inputs.items()
                if (source.componentId, source.streamId) != ("__system", "__tick")  # implied
            ),
            parallelism=1 if common.parallelism_hint is None else common.parallelism_hint,
            json_conf=common.json_conf or "{}",
        )
    except InvalidTopologyError as error:
        raise InvalidTopologyError(f"{role} [{name}] {error}") from None


def _what_runs(role: Role, code: Any) -> tuple[str | None, tuple[str, ...]]:
    """A stock component and its arguments, or None and a command."""
    if code.shell is not None:
        command, script = code.shell.execution_command or "", code.shell.script
        return None, (command,) if script is None else (command, script)
    if code.java_object is not None:
        class_name = code.java_object.full_class_name
        is_shell = without_package(class_name) == _SHELL_CLASSES[role]
        stock = None if is_shell else stock_name(class_name)
        words = tuple(argument.string_arg for argument in code.java_object.args_list)
        if None in words:
            raise InvalidTopologyError(f"is {class_name}, whose arguments must be strings")
        return stock, words
    if code.serialized_java is not None:
        raise InvalidTopologyError(
            "is a serialized Java object, and Squall has no JVM. Submit it as a ShellComponent."
        )
    return None, ()


def _input(source: Any, grouping: Any) -> Input:
    component, stream = source.componentId, source.streamId
    if grouping.fields is not None:
        kind = Grouping.FIELDS if grouping.fields else Grouping.GLOBAL
        return Input(component, stream, kind, tuple(grouping.fields))
    for member, kind in _PLAIN_GROUPINGS.items():
        if getattr(grouping, member) is not None:
            return Input(component, stream, kind)
    if grouping.custom_object is not None or grouping.custom_serialized is not None:
        name = f" {grouping.custom_object.full_class_name}" if grouping.custom_object else ""
        raise InvalidTopologyError(
            f"subscribes to [{component}] with the custom grouping{name}, which is Java code"
        )
    raise InvalidTopologyError(f"subscribes to [{component}] with no grouping")


def to_thrift(topology: Topology) -> Any:
    def of_role(role: Role, kind: Any) -> dict[str, Any]:
        components = [each for each in topology.components if each.role == role]
        return {each.id: kind(_code(each), _common(each)) for each in components}

    return storm.StormTopology(of_role("spout", storm.SpoutSpec), of_role("bolt", storm.Bolt), {})


def _code(component: Component) -> Any:
    if len(component.argv) == 2 and not component.stock:
        return storm.ComponentObject(shell=storm.ShellComponent(*component.argv))
    words = [storm.JavaObjectArg(string_arg=word) for word in component.argv]
    class_name = PACKAGES[0] + (component.stock or _SHELL_CLASSES[component.role])
    return storm.ComponentObject(java_object=storm.JavaObject(class_name, words))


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
    return storm.Grouping(fields=list(subscription.fields))
