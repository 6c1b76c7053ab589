"""Calls the hooks of a bolt that folds its inputs into accumulators.

`fold` may change an accumulator in place and then raise. So a run of inputs is folded into a copy
that was just unpacked. If that fails, each half is tried again from the packed accumulator, until
the bad input is alone. The inputs are decoded again too, in case `fold` has changed them.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from squall.runtime.tuples import Tuples
from squall.sdk.hooks.callers import check_returned
from squall.state.store.codec import pack, unpack
from squall.state.windows.rows import Chunk
from squall.state.windows.window import WindowHooks

SetAside = Callable[[Chunk, Exception], None]


def fold(
    bolt: WindowHooks, packed: bytes | None, chunk: Chunk, set_aside: SetAside
) -> bytes | None:
    """None stands for an accumulator that has had no input."""
    values = chunk.values()
    tups = Tuples([None] * len(values), chunk.source, chunk.stream, -1, values)
    try:
        start = bolt.initial() if packed is None else unpack(packed)
        return pack(_checked(reduce(bolt.fold, tups, start), "fold"))
    except Exception as error:
        if len(values) == 1:
            set_aside(chunk, error)
            return packed
    lines, middle = chunk.lines.splitlines(keepends=True), len(values) // 2
    for half in slice(middle), slice(middle, None):
        part = chunk._replace(times=chunk.times[half], lines=b"".join(lines[half]))
        packed = fold(bolt, packed, part, set_aside)
    return packed


def merge(bolt: WindowHooks, parts: Sequence[bytes]) -> Any:
    return _checked(reduce(bolt.merge, map(unpack, parts)), "merge")


def _checked(accumulator: Any, hook: str) -> Any:
    check_returned(accumulator)
    if accumulator is None:
        raise TypeError(f"`{hook}` must return the accumulator")
    return accumulator
