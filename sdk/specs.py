"""The parts that a `Topology` class is made of. Each remembers the line that made it."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar, NamedTuple

from squall.checkpoints.plan import Declaration
from squall.sdk.hooks.inspection import overrides, required_hooks
from squall.stream import topology as model
from squall.stream.errors import InvalidTopologyError
from squall.stream.groupings import Choice
from squall.stream.topology import DEFAULT_STREAM, Role

Config = Mapping[str, Any]
Parallelism = int | Mapping[str, int]  # a mapping has one for each environment


def users_line() -> str:
    """The innermost line on the stack that is not Squall's."""
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__package__")).startswith("squall."):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}" if frame else "?"


def mistake(problem: str, where: str | None = None) -> InvalidTopologyError:
    return InvalidTopologyError(f"{where or users_line()}: {problem}")


def _names(given: Any, what: str) -> tuple[str, ...]:
    if not isinstance(given, list | tuple) or not all(isinstance(each, str) for each in given):
        raise mistake(f"{what} must be a list of strings, not {given!r}")
    return tuple(given)


class Stream:
    """One of a component's `outputs`. A `direct` one goes to the task that each emit names."""

    def __init__(
        self, fields: Sequence[str] | None = None, name: str = DEFAULT_STREAM, direct: bool = False
    ) -> None:
        """Its name is what `emit` takes as `stream`."""
        self.fields = list(_names([] if fields is None else fields, "a stream's fields"))
        if not isinstance(name, str):
            raise mistake(f"a stream's name must be a string, not {name!r}")
        self.name = name
        self.direct = bool(direct)


@dataclass(frozen=True)
class Grouping:
    """Which of a bolt's tasks get a tuple: `SHUFFLE`, `LOCAL_OR_SHUFFLE`, `ALL`, `GLOBAL`,
    `DIRECT`, `NONE`, or one of these."""

    kind: model.Grouping
    names: tuple[str, ...] = ()
    choice: Choice | None = None

    SHUFFLE: ClassVar["Grouping"]
    LOCAL_OR_SHUFFLE: ClassVar["Grouping"]
    ALL: ClassVar["Grouping"]
    GLOBAL: ClassVar["Grouping"]
    DIRECT: ClassVar["Grouping"]
    NONE: ClassVar["Grouping"]

    @classmethod
    def fields(cls, *fields: str | Sequence[str]) -> "Grouping":
        """Tuples that are equal in these fields go to the same task."""
        return cls(model.Grouping.FIELDS, _keys(fields))

    @classmethod
    def partial_key(cls, *fields: str | Sequence[str]) -> "Grouping":
        """Like `fields`, but two tasks share each key, which halves the load of a hot key."""
        return cls(model.Grouping.PARTIAL_KEY, _keys(fields))

    @classmethod
    def custom(cls, choice: Choice) -> "Grouping":
        """`choice(values, tasks)` returns one or several of the tasks. It runs in the sender."""
        if not callable(choice):
            raise mistake(f"a custom grouping takes a function, not {choice!r}")
        return cls(model.Grouping.DIRECT, choice=choice)


for _name in "SHUFFLE", "LOCAL_OR_SHUFFLE", "ALL", "GLOBAL", "DIRECT", "NONE":
    setattr(Grouping, _name, Grouping(model.Grouping(_name)))


def _keys(fields: Sequence[Any]) -> tuple[str, ...]:
    listed = len(fields) == 1 and not isinstance(fields[0], str)
    names = _names(fields[0] if listed else fields, "a grouping's fields")
    if not names:
        raise mistake("a grouping by fields must name at least one")
    return names


class Declared:
    """The defaults that a component's class gives to its specs."""

    outputs: ClassVar[Sequence[str | Stream] | None] = None
    """The fields of the default stream, or `Stream`s."""
    par: ClassVar[Parallelism] = 1
    """The number of tasks, unless the spec gives one. Each task is a process."""
    config: ClassVar[Config | None] = None
    """The component's own conf, unless the spec has one."""

    @classmethod
    def declaration(cls, conf: Config) -> Declaration:
        return Declaration()


class Source(NamedTuple):
    spec: "Spec"
    stream: str


class JavaCode(NamedTuple):
    """A Java component: a serialized object, or else a class and its constructor's arguments."""

    serialized: bytes | None
    class_name: str | None
    arguments: list[Any]


class Spec:
    """A component in a topology. `spec["name"]` is one of its streams."""

    def __init__(
        self,
        kind: type[Declared],
        role: Role,
        name: str | None,
        inputs: "Inputs | None" = None,
        par: Parallelism | None = None,
        config: Config | None = None,
        *,
        outputs: Sequence[str | Stream] | None = None,
        argv: "Sequence[str | Spec] | None" = None,
        stock: str | None = None,
        java: JavaCode | None = None,
    ) -> None:
        """Without `argv`, it runs the Python class, which must define its main hook."""
        self.where = users_line()
        self.kind, self.role, self.name, self.argv, self.stock = kind, role, name, argv, stock
        self.java = java
        if not isinstance(name, str | None):
            raise mistake(f"a component's name must be a string, not {name!r}")
        hooks = required_hooks(kind)
        if hooks and not any(overrides(kind, each) for each in hooks):
            raise mistake(f"{kind.__name__} does not define {hooks[0]}()")
        self.streams = streams_of(kind.outputs if outputs is None else outputs, kind.__name__)
        self.par = _parallelism(kind.par if par is None else par)
        self.config = checked_config(kind.config if config is None else config)
        if (declared := kind.declaration(self.config)).role:
            self.config |= declared.as_conf
        self.inputs = _inputs(inputs)

    def __getitem__(self, stream: str) -> Source:
        if stream not in self.streams:
            declared = sorted(self.streams)
            raise mistake(f"{self.kind.__name__} has no stream [{stream}]: it declares {declared}")
        return Source(self, stream)

    def parts(self, name: str) -> "dict[str, Spec]":
        """The components that it stands for, by id."""
        return {name: self}


Inputs = Spec | Source | Sequence[Spec | Source] | Mapping[Any, Grouping]


def checked_config(config: Any, where: str | None = None) -> dict[str, Any]:
    if not isinstance(config, Mapping | None):
        raise mistake(f"config must be a dict, not {config!r}", where)
    try:
        checked: dict[str, Any] = json.loads(json.dumps(dict(config or {})))
    except (TypeError, ValueError) as error:
        raise mistake(f"config must hold only what JSON can carry: {error}", where) from None
    return checked


def streams_of(outputs: Any, owner: str) -> dict[str, model.Stream]:
    given = [] if outputs is None else outputs
    if not isinstance(given, list | tuple) or not all(isinstance(e, str | Stream) for e in given):
        raise mistake(f"{owner}.outputs must be a list of field names or Streams, not {outputs!r}")
    streams = [each for each in given if isinstance(each, Stream)]
    if fields := [each for each in given if isinstance(each, str)]:
        streams.append(Stream(fields))
    found = {each.name: model.Stream(tuple(each.fields), each.direct) for each in streams}
    if len(found) < len(streams):
        raise mistake(f"{owner}.outputs declares a stream twice")
    return found


def _parallelism(par: Any) -> Parallelism:
    counts = par.values() if isinstance(par, Mapping) else [par]
    if not all(type(each) is int and each > 0 for each in counts):
        raise mistake(f"par must be a whole number above 0, not {par!r}")
    checked: Parallelism = par
    return checked


def _inputs(inputs: Any) -> dict[Source, Grouping]:
    if not isinstance(inputs, Mapping):
        listed = isinstance(inputs, list | tuple) and not isinstance(inputs, Source)
        sources = map(_source, inputs if listed else [] if inputs is None else [inputs])
        return {
            each: Grouping.DIRECT if each.spec.streams[each.stream].direct else Grouping.SHUFFLE
            for each in sources
        }
    for grouping in inputs.values():
        if not isinstance(grouping, Grouping):
            raise mistake(f"expected a Grouping, such as Grouping.SHUFFLE, not {grouping!r}")
    return {_source(each): grouping for each, grouping in inputs.items()}


def _source(given: Any) -> Source:
    if isinstance(given, Spec):
        return given[DEFAULT_STREAM]
    if not isinstance(given, Source):
        raise mistake(f"an input must be what .spec() returns, or a stream of that, not {given!r}")
    return given
