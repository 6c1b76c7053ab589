"""Finds mistakes in a windowed bolt's settings and hooks."""

from collections.abc import Sequence
from inspect import iscoroutinefunction
from typing import Any

from squall.sdk.options import Feed, OptionError
from squall.state.times import UNITS
from squall.state.windows.shapes import Shape
from squall.state.windows.window import WindowHooks

_MOST_SECS = 1e10


def check_timing(timing: Any, shape: object, feeds: Sequence[Feed]) -> None:
    """`timing` has the attributes of a `WindowedBolt`."""
    if not isinstance(shape, Shape):
        raise OptionError("`window` must be a Tumbling, Sliding or Session")
    if timing.time_unit not in UNITS:
        raise OptionError(f"time_unit is s or ms, not {timing.time_unit!r}")
    if not all(0 <= each < _MOST_SECS for each in (timing.lag_secs, timing.grace_secs or 0)):
        raise OptionError("lag_secs and grace_secs must be 0 or more")
    if timing.idle_secs is not None and not timing.idle_secs > 0:
        raise OptionError("idle_secs must be above 0, or unset")
    if timing.time_field and shape.counted:
        raise OptionError("a counted window takes no time_field")
    for feed in feeds if timing.time_field else ():
        feed.positions([timing.time_field], "time_field")


def defines(bolt: WindowHooks, hook: str) -> bool:
    return getattr(type(bolt), hook) is not getattr(WindowHooks, hook)


def check_folding(bolt: WindowHooks, shape: Shape) -> None:
    """The bolt has accumulators for windows of that shape."""
    if not defines(bolt, "fold"):
        raise OptionError(
            "its open windows hold accumulators and no inputs, so it must still define fold(). "
            "To discard those windows, use --drop-state."
        )
    if shape.size != shape.slide and not defines(bolt, "merge"):
        raise OptionError("to fold sliding windows or sessions, it must also define merge()")
    if any(map(iscoroutinefunction, (bolt.initial, bolt.fold, bolt.merge))):
        raise OptionError("initial(), fold() and merge() cannot be `async def`")
