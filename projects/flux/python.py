"""Squall's own Python components in a Flux file, where each option is a property."""

import re
from typing import Any

import msgspec
from msgspec.structs import fields

from squall.cluster.settings.keys import Conf
from squall.projects.yaml_file import as_text, typed
from squall.runtime.imports import name_of
from squall.sdk.options import Configurable, OptionError
from squall.sdk.specs import streams_of
from squall.stream.errors import InvalidTopologyError
from squall.stream.topology import PYTHON_COMMAND, Stream


def command_of(kind: type[Configurable[Any]]) -> tuple[str, ...]:
    return PYTHON_COMMAND, name_of(kind)


def option(kind: type[Configurable[Any]], setter: str, arguments: list[Any]) -> Conf:
    """The conf for a call such as `setBatchSize` or `setBatch_size`."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[.-]", "_", setter.removeprefix("set")).lower()
    try:
        key = kind.options_type.conf_key(name)
    except OptionError as error:
        raise InvalidTopologyError(f"is {kind.__name__}, where {error}") from None
    if len(arguments) != 1:
        raise InvalidTopologyError(f"calls {setter} with {len(arguments)} arguments, not one")
    (annotation,) = [each.type for each in fields(kind.options_type) if each.name == name]
    try:
        msgspec.convert(typed(arguments[0]), annotation)
    except msgspec.ValidationError:  # a topic may be called 2024
        return {key: as_text(arguments[0])}
    return {key: typed(arguments[0])}


def streams_for(kind: type[Configurable[Any]], conf: Conf) -> dict[str, Stream]:
    try:
        return streams_of(kind.options_type.of(conf).outputs(), kind.__name__)
    except OptionError as error:
        raise InvalidTopologyError(f"is {kind.__name__}, where {error}") from None
