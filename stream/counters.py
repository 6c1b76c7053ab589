"""A task's running totals."""

from collections import defaultdict
from typing import Literal

# The `_secs` ones are sums; divided by `acked` or `executed` they give a latency.
Metric = Literal[
    "emitted", "transferred", "acked", "failed", "executed", "ack_secs", "execute_secs"
]
# The metric, the component that the stream comes from (empty for the task's own), and the stream.
Key = tuple[Metric, str, str]
Counters = defaultdict[Key, float]


def new_counters() -> Counters:
    return defaultdict(float)
