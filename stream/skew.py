"""Whether one of a bolt's tasks does far more than its share.

Each function takes the share of the time for which each task is busy.
"""

from collections.abc import Sequence

_SKEW = 2  # times as busy as the others. No number of tasks could then even double the rate.


def mean_of_others(loads: Sequence[float]) -> float:
    """Of all tasks but the busiest."""
    return (sum(loads) - max(loads)) / (len(loads) - 1)


def is_skewed(loads: Sequence[float]) -> bool:
    return len(loads) > 1 and max(loads) > _SKEW * mean_of_others(loads)
