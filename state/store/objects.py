"""Stored values that need a class or a function: taken apart into plain data, and rebuilt.

Stored data never chooses what is imported. A defaultdict's factory comes from a fixed table. A
model's or an enum's class is looked for only among the subclasses of `BaseModel` or `Enum` that
this process has already defined. A value whose class is missing becomes a `Placeholder`.
"""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any

from squall.stream.python_values import RefusedValueError, type_name

_FACTORIES = {
    each.__name__: each
    for each in (
        *(bool, int, float, str, bytes, list, tuple, dict, set, frozenset),
        *(Counter, OrderedDict, defaultdict, deque, Decimal, timedelta),
    )
}
_classes: dict[tuple[type, str], Any] = {}  # by base class and name, to save the search


def refusal(value: Any, reason: str = "") -> RefusedValueError:
    return RefusedValueError(f"State cannot hold a value of type {type_name(value)}{reason}")


class MissingClassError(LookupError):
    """This process has no class that can rebuild a stored value."""


class Placeholder:
    """Stands for a value whose class is missing. It is stored again unchanged, and shows its data.

    So `squall state` needs none of the user's code, and a bolt fails only the inputs that use it.
    """

    stored: tuple[int, bytes]  # the extension's code and data
    _missing: str
    _parts: Any

    def __init__(self, missing: str, parts: Any, stored: tuple[int, bytes]) -> None:
        vars(self).update(_missing=missing, _parts=parts, stored=stored)

    def __repr__(self) -> str:
        return f"<{self._missing}: {self._parts!r}>"

    def _fail(self, *_: object) -> Any:
        raise AttributeError(
            f"The state holds a {self._missing}, which this process has not defined. "
            "Keep it under that name, and import it at the top of the bolt's module."
        )

    __getattr__ = __setattr__ = __getitem__ = __eq__ = _fail
    __hash__ = object.__hash__


def _name_of(value: Any, base: type) -> str:
    _classes[base, type_name(value)] = type(value)
    return type_name(value)


def _subclass(base: type | None, name: str) -> Any:
    if base and (base, name) in _classes:
        return _classes[base, name]
    unseen: list[type] = [base] if base else []
    while base and unseen:
        kind = unseen.pop()
        if f"{kind.__module__}.{kind.__qualname__}" == name:
            return _classes.setdefault((base, name), kind)
        unseen += type.__subclasses__(kind)
    raise MissingClassError(name)


def _factory_names(factory: Any) -> list[str]:
    """More than one for nested defaultdicts, from the outside in."""
    if factory is None:
        return []
    is_nested = type(factory) is partial and factory.func is defaultdict
    if is_nested and len(factory.args) == 1 and not factory.keywords:
        return ["defaultdict", *_factory_names(factory.args[0])]
    if factory not in _FACTORIES.values():
        raise RefusedValueError(
            f"State cannot hold a collections.defaultdict whose factory is {factory!r}. Use a "
            "type such as int, list or Counter, or functools.partial(defaultdict, int) to nest."
        )
    return [factory.__name__]


def _factory(names: list[str]) -> Any:
    if len(names) > 1:
        return partial(defaultdict, _factory(names[1:]))
    return _FACTORIES[names[0]] if names else None


def defaultdict_parts(value: defaultdict[Any, Any]) -> list[Any]:
    return [_factory_names(value.default_factory), dict(value)]


def defaultdict_of(parts: list[Any]) -> defaultdict[Any, Any]:
    return defaultdict(_factory(parts[0]), parts[1])


def numpy_parts(value: Any) -> list[Any]:
    """The dtype, the shape or None for a scalar, and the items."""
    import numpy

    is_scalar, dtype = isinstance(value, numpy.generic), value.dtype
    if type(value) is not (dtype.type if is_scalar else numpy.ndarray):
        raise refusal(value)
    if dtype.kind not in "biufcUSMmO":
        raise refusal(value, f" whose dtype is {dtype}")
    array = numpy.asarray(value)
    items = list(array.flat) if dtype.hasobject else array.tobytes()
    return [array.dtype.str, None if is_scalar else list(array.shape), items]


def numpy_of(parts: list[Any]) -> Any:
    try:
        import numpy
    except ImportError:
        raise MissingClassError("numpy value") from None

    dtype, shape, items = parts
    if isinstance(items, list):
        array = numpy.fromiter(items, object, len(items))
    else:  # numpy refuses to read pointers from a buffer; the copy makes the array writable
        array = numpy.frombuffer(items, dtype).copy()
    return array[0] if shape is None else array.reshape(shape)


def _base_model() -> Any:
    return getattr(sys.modules.get("pydantic.main"), "BaseModel", None)


def model_parts(model: Any) -> list[Any]:
    """Its own values, because `model_dump` leaves some out and changes others."""
    declared = type(model).model_fields
    values = {name: each for name, each in vars(model).items() if name in declared}
    return [
        _name_of(model, _base_model()),
        values | (model.model_extra or {}),
        sorted(model.model_fields_set),
        model.__pydantic_private__ or {},
    ]


def model_of(parts: list[Any]) -> Any:
    """Validators do not run again. A field that the class has gained takes its default."""
    name, values, given, private = parts
    kind = _subclass(_base_model(), name)
    model = kind.model_construct(_fields_set=set(given), **values)
    # An alias or `model_post_init` may have changed what `model_construct` was given.
    vars(model).update({field: values[field] for field in kind.model_fields if field in values})
    if model.__pydantic_private__ is not None:
        model.__pydantic_private__.update(private)
    return model


def enum_parts(member: Enum) -> list[Any]:
    return [_name_of(member, Enum), member.value]


def enum_of(parts: list[Any]) -> Any:
    name, value = parts
    try:
        return _subclass(Enum, name)(value)
    except ValueError:
        raise MissingClassError(f"{name} with the value {value!r}") from None
