"""Stored values that need a class or a function: taken apart into plain data, and rebuilt.

Stored data never chooses what is imported. A defaultdict's factory comes from a fixed table. The
class of a model, an enum or a record is looked for only among the classes of that kind that this
process has already defined. A value whose class is missing becomes a `Placeholder`.

A *record* is a dataclass, a named tuple or a msgspec `Struct`.
"""

import dataclasses
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, cached_property, partial
from itertools import repeat
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr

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


def _field_names(kind: Any) -> tuple[str, ...] | None:
    if issubclass(kind, tuple):
        return getattr(kind, "_fields", None)
    if issubclass(kind, Struct):
        return kind.__struct_fields__  # type: ignore[no-any-return]
    if dataclasses.is_dataclass(kind):
        return tuple(each.name for each in dataclasses.fields(kind))
    return None


# None unless it is given the class of a record.
field_names: Callable[[Any], tuple[str, ...] | None] = cache(_field_names)


def records_parts(records: Sequence[Any]) -> tuple[str, dict[str, list[Any]]]:
    """The class's name and a column for each field, given records of one class."""
    names = field_names(kind := type(records[0])) or ()
    if dataclasses.is_dataclass(kind):  # `__post_init__` may have set more attributes
        others = set().union(*map(getattr, records, repeat("__dict__"), repeat(()))) - {*names}
        cached = {each for each in others if type(getattr(kind, each, None)) is cached_property}
        names = (*names, *sorted(others - cached))
    try:
        columns = {name: list(map(getattr, records, repeat(name))) for name in names}
    except AttributeError as error:
        raise refusal(records[0], f" without its attribute {error.name}") from None
    return _name_of(records[0], object), columns


def records_of(name: str, columns: dict[str, list[Any]], count: int) -> list[Any]:
    """A dataclass's `__init__` does not run again. A field that is new takes its default."""
    kind = _subclass(object, name)
    if (names := field_names(kind)) is None:
        raise MissingClassError(name)
    if dataclasses.is_dataclass(kind):
        return _dataclasses_of(kind, columns, count)
    if issubclass(kind, tuple) and names and tuple(columns) == names:
        return list(map(tuple.__new__, repeat(kind), zip(*columns.values(), strict=True)))
    known = [each for each in columns if each in names]
    try:
        records = [kind(**{each: columns[each][i] for each in known}) for i in range(count)]
    except TypeError:
        raise MissingClassError(f"{name} with the fields {list(columns)}") from None
    for each in known if hasattr(kind, "__post_init__") else ():  # which may have changed them
        deque(map(force_setattr, records, repeat(each), columns[each]), 0)
    return records


def _dataclasses_of(kind: Any, columns: dict[str, list[Any]], count: int) -> list[Any]:
    every: dict[str, Iterable[Any]] = dict(columns)
    for each in dataclasses.fields(kind):
        if each.name not in every and each.default is not dataclasses.MISSING:
            every[each.name] = repeat(each.default)
        elif each.name not in every and each.default_factory is not dataclasses.MISSING:
            every[each.name] = [each.default_factory() for _ in range(count)]
    records = list(map(object.__new__, repeat(kind, count)))
    for name, column in every.items():
        if records and (hasattr(records[0], "__dict__") or hasattr(kind, name)):
            deque(map(object.__setattr__, records, repeat(name), column), 0)
    return records


def record_parts(record: Any) -> list[Any]:
    return list(records_parts([record]))


def record_of(parts: list[Any]) -> Any:
    return records_of(parts[0], parts[1], 1)[0]


def enum_parts(member: Enum) -> list[Any]:
    return [_name_of(member, Enum), member.value]


def enum_of(parts: list[Any]) -> Any:
    name, value = parts
    try:
        return _subclass(Enum, name)(value)
    except ValueError:
        raise MissingClassError(f"{name} with the value {value!r}") from None
