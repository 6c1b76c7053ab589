"""Waiting for an answer that is likely to come at once.

A process that sleeps loses its processor's caches, and whoever wakes it pays for that too. Where
each of a child's emits waits for task ids, this is a good part of the cost.
"""

import select
from time import monotonic

_AWAKE_SECS = 0.00015
# Staying awake in vain may have kept the child from the only free processor. So it must be rare.
_PENALTY, _MAX_CREDIT = 16, 128


class Waiter:
    """Stays awake for a moment, as long as most waits are that short."""

    def __init__(self) -> None:
        self._credit = 0

    def wait(self, poll: "select.poll", seconds: float) -> list[tuple[int, int]]:
        until = monotonic() + _AWAKE_SECS
        if self._credit > 0:
            while not (events := poll.poll(0)):
                if monotonic() >= until:
                    self._credit -= _PENALTY
                    return poll.poll(seconds * 1000)
        else:
            events = poll.poll(seconds * 1000)
        self._credit += self._credit < _MAX_CREDIT and monotonic() < until
        return events
