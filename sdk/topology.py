"""A `Topology` class, and the model that it stands for."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from squall.runtime.imports import locate, name_of
from squall.sdk.specs import Config, Declared, Spec, checked_config, mistake, users_line
from squall.stream import topology as model
from squall.stream.errors import InvalidTopologyError
from squall.stream.validation import validate

Namer = Callable[[Any, str], str]  # names a class or function, given the line that uses it


class Topology:
    """Subclass it, with a spec for each component. An attribute's name is its component's id."""

    config: ClassVar[Config] = {}
    """The topology's conf."""

    def __init_subclass__(cls) -> None:
        """Check the topology now, so that an error points to where the class is defined."""
        cls._where = users_line()
        checked_config(cls.config)
        if specs := specs_of(cls):
            _validate(specs, _model(specs, None, lambda *_: "?"), cls._where)

    _where: ClassVar[str] = "Topology"


def specs_of(topology: type[Topology]) -> dict[str, Spec]:
    """Return the topology's specs by component id."""
    attributes = {k: each for base in reversed(topology.__mro__) for k, each in vars(base).items()}
    specs: dict[str, Spec] = {}
    for attribute, value in attributes.items():
        kind = value if isinstance(value, type) else type(value)
        if issubclass(kind, Declared):
            raise mistake(f"`{attribute}` must be {kind.__name__}.spec(...)", topology._where)
        if isinstance(value, Spec):
            for name, part in value.parts(value.name or attribute).items():
                if name in specs or part in specs.values():
                    raise mistake(f"the component [{name}] is in the topology twice", part.where)
                specs[name] = part
    named = [each for each in attributes.values() if isinstance(each, Spec)]
    for attribute, value in attributes.items():
        items = value.values() if isinstance(value, dict) else value
        if isinstance(value, tuple | list | dict) and any(
            isinstance(each, Spec) and each not in named for each in items
        ):
            raise mistake(
                f"`{attribute}` is a {type(value).__name__} of specs, and each needs an attribute "
                "of its own" + (". Is there a comma after it?" if type(value) is tuple else ""),
                topology._where,
            )
    return specs


def import_name(thing: Any, where: str) -> str:
    """Return the name by which another process can import a class or function."""
    name = name_of(thing)
    with suppress(ImportError, AttributeError, ValueError):
        if locate(name) == thing:
            return name
    raise mistake(
        f"workers cannot import {thing!r}: define it at the top level of a module of the code, "
        "whose name no library has",
        where,
    )


def model_of(
    topology: type[Topology], environment: str | None = None, namer: Namer = import_name
) -> model.Topology:
    """`environment` picks among the values of a `par` that is a dict."""
    specs = specs_of(topology)
    for spec in specs.values():
        if isinstance(spec.par, Mapping) and environment and environment not in spec.par:
            raise mistake(f"par has no value for the environment {environment}", spec.where)
    found = _model(specs, environment, namer)
    _validate(specs, found, topology._where)
    return found


def _validate(specs: dict[str, Spec], topology: model.Topology, where: str) -> None:
    for spec in specs.values():
        if spec.role == "bolt" and not spec.inputs:
            raise mistake(f"the bolt {spec.kind.__name__} has no inputs", spec.where)
        if spec.role == "spout" and not spec.streams:
            raise mistake(f"the spout {spec.kind.__name__} declares no outputs", spec.where)
    try:
        validate(topology)
    except InvalidTopologyError as error:
        named = [specs[each.id] for each in topology.components if str(error).startswith(str(each))]
        raise mistake(str(error), named[0].where if named else where) from None


def _model(specs: dict[str, Spec], environment: str | None, namer: Namer) -> model.Topology:
    ids = {spec: name for name, spec in specs.items()}

    def id_of(source: Spec, user: Spec) -> str:
        if source not in ids:
            raise mistake(f"its input {source.kind.__name__} is not in this topology", user.where)
        return ids[source]

    custom: dict[Spec, list[list[str]]] = {}
    for name, spec in specs.items():
        for (source, stream), grouping in spec.inputs.items():
            if grouping.choice and source.argv is not None:
                raise mistake("a custom grouping needs a sender that is a Python class", spec.where)
            if grouping.choice:
                function = namer(grouping.choice, spec.where)
                custom.setdefault(source, []).append([stream, name, function])

    def component(name: str, spec: Spec) -> model.Component:
        argv = spec.argv
        if argv is None:
            argv = model.PYTHON_COMMAND, namer(spec.kind, spec.where)
        conf = spec.config | ({model.GROUPINGS_KEY: custom[spec]} if spec in custom else {})
        return model.Component(
            id=name,
            role=spec.role,
            argv=tuple(each if isinstance(each, str) else id_of(each, spec) for each in argv),
            streams=spec.streams,
            inputs=tuple(
                model.Input(id_of(source, spec), stream, grouping.kind, grouping.names)
                for (source, stream), grouping in spec.inputs.items()
            ),
            parallelism=spec.par
            if isinstance(spec.par, int)
            else spec.par.get(environment or "", 1),
            json_conf=json.dumps(conf),
            stock=spec.stock,
        )

    return model.Topology(tuple(component(name, spec) for name, spec in specs.items()))
