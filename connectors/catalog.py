"""Finds Squall's own Python components by the names that topologies use, and checks options."""

from collections.abc import Mapping
from typing import Any

from squall import connectors, state
from squall.sdk.options import Configurable, Feed, OptionError
from squall.sdk.specs import streams_of
from squall.sdk.spout import Spout
from squall.stream.errors import InvalidTopologyError
from squall.stream.topology import (
    PYTHON_COMMAND,
    Component,
    Grouping,
    Role,
    Topology,
    public_module,
)

# The classes by the package that exports them, and then by name.
CLASSES: dict[str, dict[str, type[Configurable[Any]]]] = {
    package.__name__: {
        name: kind
        for name in package.__all__
        if issubclass(kind := getattr(package, name), Configurable)
    }
    for package in (connectors, state)
}


def find(module: str, name: str, role: Role) -> type[Configurable[Any]] | None:
    """Return Squall's class of that name, or None for a user's module, which is never imported."""
    package = public_module(module)
    if package not in CLASSES:
        return None
    if not (kind := CLASSES[package].get(name)):
        known = ", ".join(CLASSES[package])
        raise InvalidTopologyError(f"is {package}.{name}, and that package has only {known}")
    if issubclass(kind, Spout) != (role == "spout"):
        raise InvalidTopologyError(f"is {package}.{name}, which is not a {role}")
    return kind


def class_of(component: Component) -> type[Configurable[Any]] | None:
    """None unless the component is one of Squall's own Python classes."""
    if component.stock or component.argv[0] != PYTHON_COMMAND:
        return None
    module, _, name = component.argv[-1].partition(":")
    try:
        return find(module, name, component.role)
    except InvalidTopologyError as error:
        raise InvalidTopologyError(f"{component} {error}") from None


def check(component: Component, topology: Topology, conf: Mapping[str, Any]) -> None:
    """Refuse one of Squall's own components if it could not start with these options."""
    if not (kind := class_of(component)):
        return
    try:
        _check_options(kind, component, topology, conf)
    except InvalidTopologyError as error:
        raise InvalidTopologyError(f"{component} {error}") from None
    except OptionError as error:
        raise InvalidTopologyError(f"In {component}, {error}") from None


def _check_options(
    kind: type[Configurable[Any]], component: Component, topology: Topology, conf: Mapping[str, Any]
) -> None:
    feeds = [
        Feed(
            *(each.component, each.stream),
            fields=topology.component(each.component).streams[each.stream].fields,
            key=each.fields if each.grouping in (Grouping.FIELDS, Grouping.GLOBAL) else None,
        )
        for each in component.inputs
    ]
    options = kind.options_type.of(conf)
    options.check(feeds, conf)
    for name, stream in streams_of(options.outputs(), kind.__name__).items():
        declared = component.streams.get(name)
        if declared is None or len(declared.fields) != len(stream.fields):
            raise InvalidTopologyError(
                f"must declare the stream [{name}] with {len(stream.fields)} fields, "
                f"such as {list(stream.fields)}"
            )
