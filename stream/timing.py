"""When bolts get ticks, and when a spout that had nothing is asked again."""

NEVER = float("inf")  # a time that never comes
SYSTEM, SYSTEM_TASK, TICK_STREAM = "__system", -1, "__tick"
_WAIT_PER_IDLE_SEC = 0.1  # so polling adds at most a tenth to the gap between tuples


def next_tick(due_at: float, period: float, now: float) -> float:
    """Ticks keep their phase, and those that were missed are skipped."""
    return due_at + period * (1 + (now - due_at) // period)


def tick_values(period: float) -> list[float]:
    return [int(period) if period == int(period) else period]


def next_poll(asked_at: float, idle_secs: float, shortest: float, longest: float) -> float:
    wait = idle_secs * _WAIT_PER_IDLE_SEC
    if wait < longest or shortest >= longest:
        return asked_at + max(shortest, min(wait, longest))
    return (asked_at // longest + 1) * longest  # idle spouts share one wake-up
