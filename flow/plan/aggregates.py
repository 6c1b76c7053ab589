"""How values become a result.

A window's aggregate turns some values into an *accumulator* with `of`, and joins accumulators with
`merge`. Squall groups the values as it happens to get them, so the result must not depend on the
grouping. That is why floats are added exactly. `of` and `add` may raise, and then leave the values
fit to be tried again one by one.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal, localcontext
from functools import partial, reduce
from heapq import nlargest
from itertools import chain
from math import fsum, isfinite
from numbers import Real
from operator import add
from typing import Any, NamedTuple

from squall.state.store.codec import pack, unpack
from squall.stream.python_values import is_a

Function = Callable[..., Any]
_DECIMAL_DIGITS = 1000  # the default of 28 would round, and differently for each grouping


def _same(value: Any) -> Any:
    return value


class Aggregate(NamedTuple):
    of: Callable[[Sequence[Any]], Any]
    merge: Callable[[Sequence[Any]], Any] | None = None
    result: Callable[[Any], Any] = _same
    add: Callable[[Any, Sequence[Any]], Any] | None = None  # values to an accumulator, in order
    takes_values: bool = True  # False if only their number matters
    takes_numbers: bool = False
    functions: tuple[Function | None, ...] = ()  # the user's, which tell it from others of its kind


class RunningAggregate(NamedTuple):
    """With no `add`, it counts."""

    first: Callable[[Any], Any] = _same
    add: Callable[[Any, Any], Any] | None = None
    takes_numbers: bool = False
    functions: tuple[Function | None, ...] = ()


def as_number(value: Any) -> Any:
    """numpy's become Python's, because a sum in their own type would overflow or round."""
    number = value.item() if is_a(value, "numpy", "generic") else value
    if not isinstance(number, Real | Decimal):
        raise TypeError(f"{value!r:.100} is not a number")
    return number


def _terms(values: Sequence[Any]) -> list[Any]:
    """A few numbers whose sum is exactly that of the values."""
    total = sum(values)
    if isinstance(total, Decimal):
        with localcontext(prec=_DECIMAL_DIGITS):
            return [sum(values)]
    if not (isinstance(total, float) and isfinite(total)):
        return [total]
    rest, terms = list(values), []
    while term := fsum(rest):
        terms.append(term)
        rest.append(-term)
    return terms or [0.0]


def _merge_terms(parts: Sequence[list[Any]]) -> list[Any]:
    return _terms(list(chain.from_iterable(parts)))


def _extreme(pick: Function, by: Function | None) -> Aggregate:
    def of(values: Sequence[Any]) -> Any:
        # One value is compared with itself, so that `None` cannot become the accumulator.
        return pick([*values, values[0]], key=by)

    return Aggregate(of, of, functions=(by,))


COUNT = Aggregate(len, sum, takes_values=False)
SUM = Aggregate(_terms, _merge_terms, lambda terms: terms[0], takes_numbers=True)
MEAN = Aggregate(
    lambda values: [_terms(values), len(values)],
    lambda parts: [_merge_terms([each[0] for each in parts]), sum(each[1] for each in parts)],
    lambda part: part[0][0] / part[1],
    takes_numbers=True,
)
RUNNING_SUM = RunningAggregate(partial(add, 0), add, takes_numbers=True)
COLLECT = Aggregate(list)
minimum, maximum = partial(_extreme, min), partial(_extreme, max)


def top(count: int, by: Function | None) -> Aggregate:
    def of(values: Sequence[Any]) -> list[Any]:
        max([values[0], values[0]], key=by)  # raises if the value has no order
        return nlargest(count, values, key=by)

    return Aggregate(of, lambda parts: of(list(chain.from_iterable(parts))), functions=(by,))


def reducing(function: Function) -> Aggregate:
    def of(values: Sequence[Any]) -> Any:  # the function may change its first argument
        return reduce(function, values[1:], unpack(pack(values[0])))

    return Aggregate(of, of, functions=(function,))


def folding(initial: bytes, function: Function, merge: Function | None) -> Aggregate:
    """`initial` is packed, so that each window gets a copy."""
    return Aggregate(
        lambda values: reduce(function, values, unpack(initial)),
        reducing(merge).merge if merge else None,
        add=lambda accumulator, values: reduce(function, values, accumulator),
        functions=(function,),
    )
