"""Copies of records, so that a result does not depend on which steps run in one task.

Across an exchange, each record arrives as an object of its own. Fused steps pass the objects
themselves, and one may be in a list twice, be part of a global table, or go to two branches. So a
function that can change its record is given a copy. Most lambdas only read, which their bytecode
shows, and those need none.
"""

import dis
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime, timedelta
from decimal import Decimal
from inspect import isasyncgenfunction, isgeneratorfunction
from itertools import chain
from operator import attrgetter, itemgetter
from types import CodeType, FunctionType, GeneratorType
from typing import Any
from uuid import UUID

from squall.flow.tasks.bundles import SCALARS, UNPACKABLE, pack_all, unpack_all
from squall.state.store.codec import pack, unpack

Function = Callable[..., Any]

_CONSTANTS = SCALARS | {date, datetime, timedelta, Decimal, UUID}
_READING_BUILTINS = (
    *(abs, all, any, bool, dict, divmod, enumerate, float, int, isinstance, len),
    *(list, max, min, range, repr, round, set, sorted, str, sum, tuple, zip),
)
_READING_NAMES = {
    *(e.__name__ for e in _READING_BUILTINS),
    *dir(str),
    "get",
    "keys",
    "values",
    "items",
}
_WRITES = tuple(
    f"{verb}_{what}" for verb in ("STORE", "DELETE") for what in ("SUBSCR", "SLICE", "ATTR")
)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _codes(each)


def can_change(function: Function | None) -> bool:
    """False only if it assigns to no item or attribute, and calls only built-ins that read."""
    if not isinstance(function, FunctionType):
        is_builtin = any(function is each for each in _READING_BUILTINS)
        return not (function is None or is_builtin or isinstance(function, itemgetter | attrgetter))
    codes = list(_codes(function.__code__))
    has_calls = False
    for each in chain.from_iterable(map(dis.get_instructions, codes)):
        if each.opname in _WRITES or (each.opname == "BINARY_OP" and each.argrepr.endswith("=")):
            return True
        has_calls |= each.opname.startswith("CALL")
    names = {name for code in codes for name in code.co_names}
    has_captured = function.__closure__ or function.__defaults__ or function.__kwdefaults__
    are_known = names <= _READING_NAMES and names.isdisjoint(function.__globals__)
    return has_calls and (bool(has_captured) or not are_known)


def is_constant(value: Any) -> bool:
    """Whether no step can change it in place."""
    return type(value) in _CONSTANTS or (type(value) is tuple and all(map(is_constant, value)))


def copy_of(value: Any, otherwise: Function | None = None) -> Any:
    """A value that cannot cross an exchange is given to `otherwise`, or else is not copied."""
    if type(value) is dict and _CONSTANTS.issuperset(map(type, value.values())):
        return value.copy()
    if is_constant(value):
        return value
    with suppress(*UNPACKABLE):
        return unpack(pack(value))
    return otherwise(value) if otherwise else value


def copies(values: list[Any], otherwise: Function | None = None) -> list[Any]:
    """Like `copy_of` for each value, but faster."""
    if (kinds := set(map(type, values))) <= _CONSTANTS:
        return values
    members = chain.from_iterable(map(dict.values, values) if kinds == {dict} else values)
    if kinds in ({dict}, {tuple}) and _CONSTANTS.issuperset(map(type, members)):
        return list(map(dict.copy, values)) if dict in kinds else values
    with suppress(*UNPACKABLE):
        return unpack_all(pack_all(values))
    return [copy_of(each, otherwise) for each in values]


def deep_copy(value: Any) -> Any:
    try:
        return deepcopy(value)
    except Exception:  # it holds something like a lock or a socket, which can only be shared
        return value


def as_list(result: Any) -> list[Any]:
    """The records that a function has returned. A generator may change what it has yielded."""
    if type(result) is GeneratorType:
        return [each if type(each) in _CONSTANTS else copy_of(each) for each in result]
    if isinstance(result, str | bytes | dict) or not hasattr(result, "__iter__"):
        raise TypeError(f"It must return a list of records or yield them, not {result!r:.100}")
    return list(result)


def listing(function: Function) -> Function:
    """The function itself, or one that returns a list if it is a generator."""

    async def gather(*arguments: Any) -> list[Any]:
        return [copy_of(each) async for each in function(*arguments)]

    if isasyncgenfunction(function):
        return gather
    if isgeneratorfunction(function):
        return lambda *arguments: as_list(function(*arguments))
    return function
