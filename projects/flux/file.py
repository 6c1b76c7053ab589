"""What a Flux file says, once its placeholders are filled in and its includes are merged."""

import logging
import os
import re
from collections.abc import Mapping
from functools import cache
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import javaproperties
import msgspec
from msgspec import Struct, field

from squall.cluster.settings.keys import Conf
from squall.projects.yaml_file import (
    MOST_BYTES,
    as_mapping,
    as_text,
    parse_written,
    read_text,
    typed,
)
from squall.stream.errors import InvalidTopologyError, SquallError
from squall.stream.topology import DEFAULT_STREAM

NEEDS_FLUX = "which only Storm's Flux can build, from a jar (see --jar)"
_JAVA_ONLY = "workerHooks", "topologySource"
# The values of these keys stay `Written`: the class that takes them decides their type.
_ARGUMENTS = "args", "constructorArgs", "value"
_TYPED = "config", "override", "resource"  # `yes` is true in these, and text in an id
_PLACEHOLDER = re.compile(r"\$\{([^${}\n]+?)(?:\[(\d{1,9})])?}")
_COMMENT = re.compile(r"(?<!\S)#.*")

log = logging.getLogger(__name__)
T = TypeVar("T")


class _Strict(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """A misspelt key must not be silently ignored."""


class Method(_Strict):
    name: str
    args: list[Any] | None = None


class Property(_Strict):
    name: str
    value: Any = None
    ref: str | None = None


class Object(_Strict):
    class_name: str
    constructor_args: list[Any] | None = None
    properties: list[Property] | None = None
    config_methods: list[Method] | None = None
    factory: str | None = None
    factory_args: list[Any] | None = None


class Bean(Object, kw_only=True):
    id: str


class Vertex(Bean, kw_only=True):
    parallelism: int = 1
    num_tasks: int | None = None
    on_heap_memory_load: float | None = None
    off_heap_memory_load: float | None = None
    cpu_load: float | None = None


class EdgeGrouping(_Strict):
    type: str
    stream_id: str | None = None
    args: list[Any] | None = None
    custom_class: Object | None = None


class Edge(_Strict):
    source: str = field(name="from")
    to: str
    grouping: EdgeGrouping
    name: Any = None

    @property
    def stream(self) -> str:
        return self.grouping.stream_id or DEFAULT_STREAM


class _Include(_Strict):
    file: str
    resource: bool = False
    override: bool = False


class FluxFile(_Strict):
    name: str = ""
    config: Conf = {}
    includes: list[_Include] = []
    components: list[Bean] = []
    spouts: list[Vertex] = []
    bolts: list[Vertex] = []
    streams: list[Edge] = []


def convert(value: Any, kind: type[T], what: str = "") -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidTopologyError(what + str(error).replace("`$.", "`")) from None


class Filters(NamedTuple):
    """The value of each `${key}`. An unknown key stays, as it may be meant for a shell."""

    values: Mapping[str, str]

    @classmethod
    def of(cls, properties: Traversable | None, environment: bool) -> "Filters":
        try:
            values = javaproperties.loads(read_text(properties)) if properties else {}
        except ValueError as error:
            raise SquallError(f"{properties}: not a valid properties file: {error}") from None
        variables = os.environ.items() if environment else []
        return cls(values | {f"ENV-{name}": value for name, value in variables})

    def apply(self, text: str, source: str) -> str:
        room = MOST_BYTES - len(text)

        @cache
        def value(key: str, index: str | None, written: str) -> str:
            return self._value(key, index, written, source)

        def fill(placeholder: re.Match[str]) -> str:
            nonlocal room
            found = value(placeholder[1], placeholder[2], placeholder[0])
            room -= len(found) - len(placeholder[0])
            if room < 0:
                raise SquallError(
                    f"{source}: filled in, it is larger than the limit of {MOST_BYTES:,} bytes"
                )
            return found

        filled = _PLACEHOLDER.sub(fill, text)
        left = {match[1] for match in _PLACEHOLDER.finditer(_COMMENT.sub("", filled))}
        if missing := sorted(key for key in left if not key.isidentifier()):  # not a shell's
            names = ", ".join(missing)
            log.warning("%s: neither --filter nor --env-filter gives %s a value", source, names)
        return filled

    def _value(self, key: str, index: str | None, written: str, source: str) -> str:
        if key not in self.values or index is None:
            return self.values.get(key, written)
        items = as_text(parse_written(self.values[key], f"the property {key}"))
        if not isinstance(items, list) or int(index) >= len(items):
            raise SquallError(f"{source}: {written} is not an item of {self.values[key]}")
        return str(items[int(index)])


def read_with_includes(path: Traversable, filters: Filters, resources: Traversable) -> FluxFile:
    """The folder `resources` takes the place of Java's class path."""
    file = _read(path, filters)
    for include in file.includes:
        places = [resources / include.file.lstrip("/")]
        if not include.resource:  # Flux looks only in the working directory
            beside = [path.parent / include.file] if isinstance(path, Path) else []
            places = [Path(include.file), *beside]
        found = next((each for each in places if each.is_file()), None)
        if found is None:
            raise SquallError(f"{path} includes {include.file}, and there is no {places[-1]}")
        other = _read(found, filters)
        if other.includes:
            log.warning("%s: as in Flux, the includes of an included file are ignored", found)
        file = _merged(file, other, include.override)
    return file


def _read(path: Traversable, filters: Filters) -> FluxFile:
    source = str(path)
    content = as_mapping(parse_written(filters.apply(read_text(path), source), source), source)
    for key in _JAVA_ONLY:
        if content.pop(key, None):
            raise InvalidTopologyError(f"{source}: `{key}` is Java code, {NEEDS_FLUX}")
    given = {key: value for key, value in content.items() if value is not None}
    file = convert(_settled(given), FluxFile, f"{source}: ")
    seen: dict[tuple[str, str, str], EdgeGrouping] = {}
    for edge in file.streams:
        if seen.setdefault((edge.to, edge.source, edge.stream), edge.grouping) != edge.grouping:
            raise InvalidTopologyError(
                f"{source}: bolt [{edge.to}] subscribes twice to stream [{edge.stream}] "
                f"of [{edge.source}]"
            )
    return file


def _settled(content: Any, key: str = "") -> Any:
    if key in _ARGUMENTS:
        return content
    if key in _TYPED:
        return typed(content)
    if isinstance(content, dict):
        return {name: _settled(value, name) for name, value in content.items()}
    if isinstance(content, list):
        return list(map(_settled, content))
    return as_text(content)


B = TypeVar("B", bound=Bean)


def _merged(file: FluxFile, included: FluxFile, override: bool) -> FluxFile:
    winner, loser = (included, file) if override else (file, included)

    def beans(winning: list[B], losing: list[B]) -> list[B]:
        taken = {each.id for each in winning}
        return [*winning, *(each for each in losing if each.id not in taken)]

    return FluxFile(
        name=winner.name or loser.name,
        config=loser.config | winner.config,
        components=beans(winner.components, loser.components),
        spouts=beans(winner.spouts, loser.spouts),
        bolts=beans(winner.bolts, loser.bolts),
        streams=[*file.streams, *included.streams],  # of two duplicates, the later one wins
    )
