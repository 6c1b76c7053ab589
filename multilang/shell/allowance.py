"""How many inputs a bolt may have read and not yet finished.

An asynchronous bolt reads all that it is sent, so its heartbeats hide a queue inside it. It may
hold as much as it has finished in the last half of the message timeout. But a bolt may also be
waiting for a tick or a full batch, or never ack. So the allowance keeps doubling for as long as the
bolt finishes nothing, but only up to `MAX_UNFINISHED` if the bolt is expected to ack: because its
inputs are tracked, or because it has acked before.
"""

from collections import deque
from dataclasses import dataclass
from math import inf

MAX_UNFINISHED = 25_000
_FIRST_ALLOWANCE = 32
_LONGEST_STEP_SECS, _STEPS_IN_TIMEOUT = 0.5, 60
_MAX_DOUBLINGS = 50


@dataclass(slots=True)
class _Step:
    began_at: float
    finished: int = 0
    oldest: float = inf  # the lowest position among those


class Allowance:
    """The limit for one child. Inputs are known by their position, as in `Backlog`."""

    def __init__(self, message_timeout: float) -> None:
        self.step_secs = min(_LONGEST_STEP_SECS, message_timeout / _STEPS_IN_TIMEOUT)
        self.forgotten = 0  # the last position that has expired, though the bolt may still have it
        self.is_at_limit = False
        self._horizon, self._longest_horizon = message_timeout / 2, message_timeout * 0.8
        self._quickest = inf  # seconds for an input
        self._steps: deque[_Step] = deque()
        self._finished = 0  # in those steps
        self._burst = _FIRST_ALLOWANCE  # what doubles
        self._oldest = 0.0  # the position that it is working at, or 0 if it has caught up
        self._silent_since: float | None = None

    def took(self, seconds: float) -> None:
        self._quickest = min(self._quickest, seconds)

    def finish(self, count: int, oldest: int, synced: int, held: int, now: float) -> None:
        """The bolt had read up to `synced` before it finished these, and still has `held`."""
        steps = self._steps
        if not steps or now - steps[-1].began_at >= self.step_secs:
            self._forget(now)
            steps.append(_Step(now))
        step = steps[-1]
        step.finished += count
        step.oldest = min(step.oldest, oldest)
        self._finished += count
        if oldest <= synced:
            self._burst, self._silent_since = step.finished, now
            self._oldest = min(step.oldest, steps[-2].oldest if len(steps) > 1 else inf)
        if not held and oldest > self.forgotten:
            self._burst = max(self._burst, _FIRST_ALLOWANCE)
            self._oldest, self._silent_since = 0, None

    def room(self, sent: int, held: int, is_tracked: bool, now: float) -> int:
        """How many more it may be sent now."""
        if self._silent_since is None:
            self._silent_since = now
        self._forget(now)
        doublings = min((now - self._silent_since) / self.step_secs, _MAX_DOUBLINGS)
        # By position, for a bolt that passes over inputs and never means to ack them.
        advance = self._oldest - self._steps[0].oldest if self._steps else 0
        room = max(self._finished, advance) - (sent - self._oldest)
        # By count, for one that finishes out of order, unless it is at work on what has expired.
        if not 0 < self._oldest <= self.forgotten:
            room = max(room, self._finished - held)
        extra = self._burst * 2**doublings
        limit = max(MAX_UNFINISHED, 2 * self._burst)
        self.is_at_limit = extra >= limit and (is_tracked or self._quickest < inf)
        if self.is_at_limit:  # counted by what it holds, so that it gets more as inputs time out
            return max(int(room + limit), limit - held)
        return int(room + extra)

    def _forget(self, now: float) -> None:
        """A bolt that is slow over every input, however few it has, must not be starved."""
        needed = 2 * self._quickest if self._quickest < inf else 0.0
        horizon = max(self._horizon, min(needed, self._longest_horizon))
        while self._steps and now - self._steps[0].began_at > horizon:
            self._finished -= self._steps.popleft().finished
