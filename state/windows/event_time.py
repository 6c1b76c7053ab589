"""Tuples' own times, and how far they have got. No IO: the clock is passed in."""

from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from squall.state.windows.shapes import MICROS

EARLIEST = -(2**62)
UNITS = {"s": MICROS, "ms": 1000}
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_LATEST = 10**11 * MICROS  # the year 5138, or 1973 in milliseconds


def micros(value: Any, unit: int) -> int:
    """A time without an offset is in UTC, so that hosts agree."""
    if type(value) is int or type(value) is float or (type(value) is Decimal and value.is_finite()):
        if not -_LATEST < value * unit < _LATEST:
            hint = '. For milliseconds, set time_unit to "ms"' if unit == MICROS else ""
            raise ValueError(f"{value} is not a time{hint}")
        return round(value * unit)
    if isinstance(value, str):
        text = value.strip().upper()
        if text.isdigit() and len(text) > len("YYYYMMDD"):  # some would pass for a date and time
            raise ValueError(f"{value!r} is text, and not ISO 8601: send it as a number")
        value = datetime.fromisoformat(text)
    if not isinstance(value, datetime):
        raise ValueError(f"A time is a number, a datetime or ISO 8601 text, not {value!r}")
    return (value.replace(tzinfo=value.tzinfo or UTC) - _EPOCH) // _MICROSECOND


class Watermarks:
    """Windows that end by `watermark` are emitted. Those that end by `final` take no more tuples.

    Only tuples move `final`, so that a pause in the input makes nothing late.
    """

    def __init__(
        self,
        sources: Iterable[int],
        now: float,
        *,
        lag_secs: float,
        idle_secs: float,
        absent_secs: float,
        grace_secs: float,
    ) -> None:
        self.watermark = self.final = EARLIEST
        self.newest = EARLIEST  # of any tuple
        self._lag = round(lag_secs * MICROS)
        self._idle_secs, self._grace_secs = idle_secs, grace_secs
        self._absent_secs = max(idle_secs, absent_secs)
        self._latest = dict.fromkeys(sources, EARLIEST)  # by the task that sends
        self._heard_at = dict.fromkeys(self._latest, now)
        self._reached = EARLIEST  # the watermark, as far as tuples have shown it
        self._held_until = now
        self._history: deque[tuple[float, int]] = deque()

    def restore(self, newest: int, reached: int, final: int) -> None:
        self.newest, self._reached, self.final = newest, reached, final

    @property
    def stored(self) -> tuple[int, int, int]:
        return self.newest, self._reached, self.final

    def hear(self, source: int, time: int, now: float) -> None:
        # A pause of all is no sign that those are gone which do not happen to end it.
        pause = now - max(self._heard_at.values())
        if (excused := pause - min(self._idle_secs, self._absent_secs / 2)) > 0:
            self._heard_at = {each: at + excused for each, at in self._heard_at.items()}
        self._latest[source] = max(self._latest[source], time)
        self._heard_at[source] = now
        self.newest = max(self.newest, time)

    def hold(self, now: float) -> None:
        """A backlog may yet bring any time, so nothing becomes final until it is well past."""
        self._held_until = now + self._absent_secs

    def advance(self, now: float, may_hold: bool = True) -> None:
        self._reached = self.watermark = max(self._reached, self._slowest(self._idle_secs))
        silence = now - max(self._heard_at.values(), default=now)
        if silence >= self._idle_secs and self.newest != EARLIEST:
            self.watermark = max(self._reached, self.newest - self._lag + round(silence * MICROS))
        mark = self._slowest(self._absent_secs)
        if mark > (self._history[-1][1] if self._history else self.final):
            self._history.append((now + self._grace_secs, mark))
        if may_hold and now < self._held_until:
            return
        while self._history and self._history[0][0] <= now:
            self.final = self._history.popleft()[1]

    def _slowest(self, patience: float) -> int:
        """Among the sources that have not fallen silent while others went on."""
        since = max(self._heard_at.values(), default=0) - patience
        times = [time for source, time in self._latest.items() if self._heard_at[source] > since]
        return max(EARLIEST, min(times, default=EARLIEST) - self._lag)
