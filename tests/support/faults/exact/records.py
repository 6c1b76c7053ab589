"""The input. Each number is an order, and a payment for it that is up to half a second later."""

from typing import NamedTuple

SIDES = "orders", "payments"
SPLITS = 2  # files or partitions for each side, which take the numbers in turn
RATE = 50  # numbers a second
CLOSING = 3 * SPLITS  # numbers; one record alone does not move its split's time
_FIRST_MILLIS = 1_700_000_000_000
_KEYS = 23


class Record(NamedTuple):
    side: str
    number: int
    key: str
    millis: int
    amount: int


def records_of(number):
    millis, key = _FIRST_MILLIS + number * 1000 // RATE, f"key{number % _KEYS}"
    return [
        Record("orders", number, key, millis, 1 + number % 97),
        Record("payments", number, key, millis + number * 131 % 500, 1000 + number % 89),
    ]


def closing_records(total):
    """They are a year later, so they close every window of the numbers below `total`."""
    return [
        each._replace(millis=_FIRST_MILLIS + 365 * 86_400_000 + step)
        for step in range(CLOSING)
        for each in records_of(total + step)
    ]
