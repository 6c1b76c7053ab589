"""A task's running totals."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

Metric = Literal[
    "emitted",
    "transferred",
    "acked",
    "failed",
    "executed",
    "ack_secs",  # a sum; divided by `acked` it gives a latency
    "execute_secs",  # likewise, by `executed`
    "unsure_secs",  # time that may have been spent executing; `WorkTime` decides
    "acked_within",  # a histogram: in place of a component, an index into LATENCY_BOUNDS
    "blocked_secs",  # held back by a full queue downstream
    "restarts",  # of its child
]
# The metric, the component that the stream comes from (empty for the task's own), and the stream.
Key = tuple[Metric, str, str]
Counters = defaultdict[Key, float]
# A restart is counted under this key if the child had finished its set-up, and else under the next.
RESTARTS_AFTER_START: Key = "restarts", "after start", ""
OTHER_RESTARTS: Key = "restarts", "", ""

# The buckets' upper ends in seconds: two for each doubling, from 0.1 ms to over ten minutes.
LATENCY_BOUNDS = (*(0.0001 * 2 ** (step / 2) for step in range(47)), float("inf"))
BUCKETS: list[Key] = [("acked_within", str(index), "") for index in range(len(LATENCY_BOUNDS))]


def new_counters() -> Counters:
    return defaultdict(float)


def growth(before: Mapping[Key, float], after: Mapping[Key, float]) -> dict[Key, float]:
    return {key: more for key, value in after.items() if (more := value - before.get(key, 0)) > 0}


def is_system(key: Key) -> bool:
    """Whether it counts ticks, or another stream that is not the user's."""
    return key[2].startswith("__")


def sum_acks(counters: Counters, source: str, stream: str, count: int, seconds: float) -> None:
    """`count` tuples were acked, each after `seconds`. This leaves out the histogram."""
    counters["acked", source, stream] += count
    counters["ack_secs", source, stream] += count * seconds


def count_acks(counters: Counters, source: str, stream: str, count: int, seconds: float) -> None:
    sum_acks(counters, source, stream, count, seconds)
    counters[BUCKETS[bisect_left(LATENCY_BOUNDS, seconds)]] += count
