"""Times as tuples carry them, and in the microseconds that Squall counts in."""

import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from squall.checkpoints.records import MICROS

UNITS = {"s": MICROS, "ms": 1000}
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_AHEAD_SECS = 3600  # a time further in the future is a mistake, which must not move event time on
LATEST = 10**11 * MICROS  # the year 5138, or 1973 in milliseconds


def micros(value: Any, unit: int) -> int:
    """A time without an offset is in UTC, so that hosts agree."""
    if type(value) is int or type(value) is float or (type(value) is Decimal and value.is_finite()):
        if not -LATEST < value * unit < LATEST:
            hint = '. For milliseconds, set time_unit to "ms"' if unit == MICROS else ""
            raise ValueError(f"{value} is not a time{hint}")
        return round(value * unit)
    if isinstance(value, str):
        text = value.strip().upper()
        if text.isdigit() and len(text) > len("YYYYMMDD"):  # some would pass for a date and time
            raise ValueError(f"{value!r} is text, and not ISO 8601: make it a number")
        value = datetime.fromisoformat(text)
    elif type(value) is date:
        value = datetime(value.year, value.month, value.day)
    if not isinstance(value, datetime):
        raise ValueError(f"A time is a number, a datetime or ISO 8601 text, not {value!r}")
    return (value.replace(tzinfo=value.tzinfo or UTC) - _EPOCH) // _MICROSECOND


def latest_credible(wall_clock: float) -> int:
    """No real event is stamped later. A test's clock may be far behind the real one."""
    return round((max(time.time(), wall_clock) + _AHEAD_SECS) * MICROS)


def seconds(time: int) -> float:
    """An int if it is whole."""
    return time / MICROS if time % MICROS else time // MICROS
