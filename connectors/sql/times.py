"""Converts values to dates and times. No IO.

A number does not say its unit: 20150 may count days or seconds, and 20250303 may spell a date.
Unless the user names the unit, a number is taken only if, as seconds or as milliseconds since 1970,
it falls between 1980 and 2200. Counts of days and numbers that spell a date fall outside.

A time with no offset is in UTC, so that the result does not depend on the host's zone.
"""

import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

_EPOCH = datetime(1970, 1, 1)
_EARLIEST_SECS = (datetime(1980, 1, 1) - _EPOCH).total_seconds()
_LATEST_SECS = (datetime(2200, 1, 1) - _EPOCH).total_seconds()
_NANOSECONDS = {
    "days": 86_400 * 10**9,
    "seconds": 10**9,
    "milliseconds": 10**6,
    "microseconds": 10**3,
    "nanoseconds": 1,
}
_NUMBER = re.compile(r"-?\d+(\.\d*)?")
_COMPACT_DATE = re.compile(r"\d{8}")  # which is ISO 8601


class TimeReader(NamedTuple):
    """Its fields are the options `time_unit` and `date_zone`."""

    unit: str | None = None
    date_zone: str | None = None

    def _from_number(self, number: float | Decimal) -> datetime:
        size = float(number)
        if self.unit:
            unit = self.unit
        elif _EARLIEST_SECS <= size < _LATEST_SECS or size == 0:
            unit = "seconds"
        elif _EARLIEST_SECS <= size / 1000 < _LATEST_SECS:
            unit = "milliseconds"
        else:
            raise ValueError(
                "the number is ambiguous as a time. Send a date, a datetime or text such as "
                "2025-03-03, or set the option `time_unit` to what it counts since 1970, "
                "such as `days` or `seconds`"
            )
        if not abs(size) < 1e30:  # a Decimal with a huge exponent would take long to expand
            raise ValueError("it is out of range")
        nanoseconds = round(number * _NANOSECONDS[unit])
        return _EPOCH + timedelta(microseconds=(nanoseconds + 500) // 1000)

    def _read(self, value: Any) -> datetime:
        """The result has the offset that the value has, if any."""
        if isinstance(value, str):
            text = value.strip().upper()
            if _NUMBER.fullmatch(text) and (self.unit or not _COMPACT_DATE.fullmatch(text)):
                return self._from_number(Decimal(text))
            return datetime.fromisoformat(text)
        if type(value) in (int, float, Decimal):
            return self._from_number(value)
        if isinstance(value, datetime):
            return value
        if isinstance(value, date):
            return datetime.combine(value, time())
        raise TypeError("a time is a datetime, a date, ISO 8601 text or a number")

    def to_timestamp(self, value: Any) -> datetime:
        moment = self._read(value)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)

    def to_naive_timestamp(self, value: Any) -> datetime:
        is_number = type(value) is float or type(value) is int
        if is_number and not self.unit and _EARLIEST_SECS <= value < _LATEST_SECS:
            return _EPOCH + timedelta(0, value)  # a shortcut for the usual case
        return self.to_timestamp(value).replace(tzinfo=None)

    def to_date(self, value: Any) -> date:
        moment = self._read(value)
        local, utc = moment.date(), self.to_timestamp(moment).date()
        if local != utc and not self.date_zone:
            raise ValueError(
                f"it is ambiguous: {local} at its own offset, and {utc} in UTC. "
                "Send the date alone, or set the option `date_zone` to `offset` or `utc`"
            )
        return utc if self.date_zone == "utc" else local

    def to_time(self, value: Any) -> time:
        """With its own offset, or else that of UTC."""
        if isinstance(value, str):
            value = time.fromisoformat(value.strip().upper())
        if not isinstance(value, time):
            if type(value) is date:
                raise TypeError("a date has no time of day")
            return self.to_timestamp(value).timetz()
        return value if value.tzinfo else value.replace(tzinfo=UTC)

    def to_naive_time(self, value: Any) -> time:
        return datetime.combine(date(2000, 1, 2), self.to_time(value)).astimezone(UTC).time()
