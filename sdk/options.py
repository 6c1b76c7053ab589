"""Stock components that are set up by typed options, which travel in the conf."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import msgspec
from msgspec import Struct

from squall.cluster.settings.masking import redact
from squall.sdk.bolt import Bolt
from squall.sdk.component import Component
from squall.sdk.specs import Config, Inputs, Parallelism, Spec, Stream, checked_config, mistake
from squall.sdk.spout import Spout
from squall.stream.errors import SquallError
from squall.stream.topology import Role


class OptionError(SquallError):
    pass


class Feed(NamedTuple):
    """One stream that a bolt subscribes to."""

    component: str
    stream: str
    fields: Sequence[str]
    key: Sequence[str] | None  # the fields that it is grouped by: none for GLOBAL, None if unkeyed

    def positions(self, names: Sequence[str], what: str) -> list[int]:
        if missing := [name for name in names if name not in self.fields]:
            raise OptionError(
                f"{what} names {missing}, and [{self.component}] sends {list(self.fields)}"
            )
        return list(map(self.fields.index, names))


def feeds_of(context: Mapping[str, Any]) -> list[Feed]:
    """Return the streams that a task subscribes to, given its handshake's context."""
    return [
        Feed(source, stream, context["source->stream->fields"][source][stream], each.get("fields"))
        for source, streams in context.get("source->stream->grouping", {}).items()
        for stream, each in streams.items()
        if not source.startswith("__")
    ]


def tasks_of(context: Mapping[str, Any], *components: str) -> list[int]:
    """Return the sorted ids of these components' tasks, given a handshake's context."""
    owners = context["task->component"].items()
    return sorted(int(task) for task, owner in owners if owner in components)


class Options(Struct, frozen=True, kw_only=True):
    """Every field has a default, because the topology's conf may yet supply it."""

    prefix: ClassVar[str]  # of its keys: the option `batch_size` is `PREFIX.batch.size`

    def outputs(self) -> Sequence[str | Stream]:
        return ()

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        """Raise `OptionError` if it cannot run like this. Called at submit and in each task."""

    @classmethod
    def conf_key(cls, name: str) -> str:
        if name not in cls.__struct_fields__:
            known = ", ".join(cls.__struct_fields__)
            raise OptionError(f"there is no option {name}. There are: {known}")
        return f"{cls.prefix}.{name.replace('_', '.')}"

    @classmethod
    def of(cls, conf: Mapping[str, Any]) -> Self:
        """Read the options from a conf. A null stands for the default."""
        keys = {name: cls.conf_key(name) for name in cls.__struct_fields__}
        given = {name: conf[key] for name, key in keys.items() if conf.get(key) is not None}
        try:
            return msgspec.convert(given, cls, strict=False)
        except msgspec.ValidationError as error:
            problem, _, place = str(error).replace("`", "").partition(" - at ")
            name = max((name for name in given if f"$.{name}" in place), key=len, default=None)
            if name is None:
                raise OptionError(problem) from None
            value = json.dumps(redact({name: given[name]})[name])
            raise OptionError(f"{keys[name]} cannot be {value}: {problem}") from None

    def need(self, *names: str) -> None:
        for name in names:
            if not getattr(self, name):
                raise OptionError(
                    f"the option {name} is not set, nor {self.conf_key(name)} in the conf"
                )


T = TypeVar("T", bound=Options)


class Configurable(Component, Generic[T]):
    options_type: ClassVar[type[Options]]

    @cached_property
    def options(self) -> T:
        """The component's options, which are available from `initialize` on."""
        options: Any = self.options_type.of(self.storm_conf)
        options.check(feeds_of(self.context), self.storm_conf)
        return options  # type: ignore[no-any-return]


def _spec(
    kind: type[Configurable[Any]], role: Role, options: Config, config: Config | None, **rest: Any
) -> Spec:
    conf = checked_config(kind.config if config is None else config)
    try:
        conf |= checked_config({kind.options_type.conf_key(k): v for k, v in options.items()})
        outputs = kind.outputs or kind.options_type.of(conf).outputs()
    except OptionError as error:
        raise mistake(f"{kind.__name__}: {error}") from None
    return Spec(kind, role, config=conf, outputs=outputs, **rest)


class ConfigurableSpout(Configurable[T], Spout):
    @classmethod
    def spec(
        cls,
        name: str | None = None,
        par: Parallelism | None = None,
        config: Config | None = None,
        **options: Any,
    ) -> Spec:
        return _spec(cls, "spout", options, config, name=name, par=par)


class ConfigurableBolt(Configurable[T], Bolt):
    @classmethod
    def spec(
        cls,
        name: str | None = None,
        inputs: Inputs | None = None,
        par: Parallelism | None = None,
        config: Config | None = None,
        **options: Any,
    ) -> Spec:
        return _spec(cls, "bolt", options, config, name=name, inputs=inputs, par=par)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise SquallError(
            f"This needs {error.name}. Install Squall with its extra `{extra}` on each host, "
            f"or add squall[{extra}] to the topology's requirements."
        ) from None
