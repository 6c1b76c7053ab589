"""Finds mistakes in the arguments of a step. Each error names the user's line."""

from collections.abc import Sequence
from inspect import signature
from typing import Any

from squall.flow.plan.steps import EventTime, Function, Step, Timestamps
from squall.sdk.specs import mistake
from squall.state.store.codec import pack
from squall.state.times import UNITS

_MOST_SECS = 1e10


def function_of(given: Any, what: str, *parameters: str) -> Function:
    """`parameters` says in words what it will be called with."""
    wanted = f"{what} takes a function of {' and '.join(parameters) or 'nothing'}"
    if not callable(given):
        hint = f', such as lambda record: record["{given}"]' if isinstance(given, str) else ""
        raise mistake(f"{wanted}{hint}, not {given!r:.100}")
    try:
        declared = signature(given)
    except (TypeError, ValueError):  # many built-in functions have none
        return given  # type: ignore[no-any-return]
    try:
        declared.bind(*parameters)
    except TypeError:
        raise mistake(f"{wanted}, and this one takes {declared}") from None
    return given  # type: ignore[no-any-return]


def takes_start(function: Function) -> bool:
    """Whether a source's function asks for the number of items that have been read."""
    return any(
        each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
        for each in signature(function).parameters.values()
    )


def check_secs(value: Any, name: str, may_be_zero: bool = False) -> None:
    is_number = type(value) in (int, float) and 0 <= value < _MOST_SECS
    if not is_number or not (value or may_be_zero):
        least = "0 or more" if may_be_zero else "above 0"
        raise mistake(f"{name} must be a number of seconds, {least}, not {value!r}")


def check_count(value: Any, name: str) -> None:
    if value is not None and not (type(value) is int and value > 0):
        raise mistake(f"{name} must be a whole number above 0, not {value!r}")


def packed_initial(initial: Any) -> bytes:
    try:
        return pack(initial)
    except TypeError as error:
        raise mistake(
            f"fold starts from a value, such as 0 or [], and copies it. {error}"
        ) from None


def timestamps_of(time: Any, unit: str) -> Timestamps | None:
    if unit not in UNITS:
        raise mistake(f'time_unit is "s" or "ms", not {unit!r}')
    return None if time is None else Timestamps(function_of(time, "time", "a record"), unit)


def common_time(steps: Sequence[Step]) -> EventTime | None:
    """The event time of these steps' results, taken together."""
    times = [each.event_time for each in steps if each.event_time]
    if not times:
        return None
    problem = next((each.problem for each in times if each.problem), "")
    if untimed := [each for each in steps if not each.event_time]:
        problem = f"the records of the {untimed[0].kind} at {untimed[0].where} have none"
    idle_secs = max((each.idle_secs for each in times if each.idle_secs), default=None)
    return EventTime(max(each.lag_secs for each in times), idle_secs, problem)


def usable_time(kind: str, steps: Sequence[Step]) -> EventTime | None:
    """Like `common_time`, for a step that must run either on event time or on the clock."""
    time = common_time(steps)
    if time and time.problem:
        raise mistake(
            f"this {kind} runs on event time, but {time.problem}. Give `time=` where they are made."
        )
    return time
