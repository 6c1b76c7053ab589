from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from squall.connectors.sql.times import TimeReader

NOON = datetime(2025, 3, 3, 12, tzinfo=UTC)
SECS = 20150 * 86400 + 12 * 3600
READERS = ["to_date", "to_timestamp", "to_naive_timestamp"]


@pytest.mark.parametrize("how", READERS)
@pytest.mark.parametrize(
    "number",
    [20150, "20150", 2025, 20250303, 20250303.0, 202503031200, "20250303120000", -1, SECS * 10**6],
)
def test_a_number_that_may_mean_several_things_is_refused(how, number):
    with pytest.raises(ValueError, match=r"ambiguous.*time_unit"):
        getattr(TimeReader(), how)(number)


@pytest.mark.parametrize("value", [SECS, SECS * 1000, f" {SECS}.0", Decimal(SECS), SECS * 1e3])
def test_seconds_and_milliseconds_need_no_option(value):
    assert TimeReader().to_timestamp(value) == NOON
    assert TimeReader().to_naive_timestamp(value) == NOON.replace(tzinfo=None)


@pytest.mark.parametrize(
    ("unit", "value", "expected"),
    [
        ("days", 20150.5, NOON),
        ("seconds", "20250303", datetime(1970, 8, 23, 9, 5, 3, tzinfo=UTC)),
        ("seconds", Decimal("-0.000001"), datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)),
        ("milliseconds", SECS, datetime(1970, 1, 21, 3, 36, 43, 200000, UTC)),
        ("microseconds", SECS * 10**6 + 1, NOON.replace(microsecond=1)),
        ("nanoseconds", SECS * 10**9 + 1999, NOON.replace(microsecond=2)),
    ],
)
def test_a_unit_is_followed(unit, value, expected):
    assert TimeReader(unit).to_naive_timestamp(value) == expected.replace(tzinfo=None)


@pytest.mark.parametrize("value", [Decimal("1e999999999"), float("nan"), 10**20, True, time(1)])
def test_what_is_no_time_is_refused_at_once(value):
    with pytest.raises((ValueError, TypeError, OverflowError)):
        TimeReader("seconds").to_timestamp(value)


@pytest.mark.parametrize("value", ["20250303", "2025-03-03", "2025-03-03T12:00+01:00", NOON, SECS])
def test_a_date_that_has_one_meaning(value):
    assert TimeReader().to_date(value) == date(2025, 3, 3)


@pytest.mark.parametrize(
    ("text", "in_utc"), [("2025-03-03T00:30+01:00", 2), ("2025-03-03T23:30-05:00", 4)]
)
def test_a_date_that_depends_on_the_zone(text, in_utc):
    for value in text, datetime.fromisoformat(text):
        with pytest.raises(ValueError, match=r"2025-03-03 at its own offset.*date_zone"):
            TimeReader().to_date(value)
        assert TimeReader(date_zone="offset").to_date(value) == date(2025, 3, 3)
        assert TimeReader(date_zone="utc").to_date(value) == date(2025, 3, in_utc)


@pytest.mark.parametrize("value", [1230, date(2025, 3, 3)])
def test_what_is_no_time_of_day(value):
    with pytest.raises((ValueError, TypeError)):
        TimeReader().to_naive_time(value)
