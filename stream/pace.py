"""How much work to let wait for a task, given how fast it has lately been.

Bounds in tuples alone fail at one end or the other: a thousand is a moment for one bolt and far
beyond the message timeout for another. So they are stated in seconds of measured work.
"""

_MEMORY_SECS = 0.5  # roughly how long a measurement keeps its weight
_TURNS, _LONGEST_TURNS_SECS = 4, 0.5


class Pace:
    """A moving average of a task's speed."""

    def __init__(self) -> None:
        self._tuples = 0.0
        self._seconds = 0.0
        self._total = 0

    @property
    def cost(self) -> float:
        """The seconds that one tuple takes."""
        return self._seconds / self._tuples if self._tuples else 0.0

    def record(self, tuples: int, seconds: float) -> None:
        kept = _MEMORY_SECS / (_MEMORY_SECS + seconds)
        self._tuples = self._tuples * kept + tuples
        self._seconds = self._seconds * kept + seconds
        self._total += tuples

    def worth(self, seconds: float, most: int, turn_secs: float = 0.0) -> int:
        """Tuples that take about `seconds`. It starts at one, and can double with each round.

        They also last for several of the worker's turns. With fewer, the task would stand idle,
        would therefore seem slow, and would get fewer still.
        """
        seconds = max(seconds, min(_TURNS * turn_secs, _LONGEST_TURNS_SECS))
        estimate = int(seconds * self._tuples / self._seconds) if self._seconds else most
        return max(1, min(estimate, most, self._total + 1))
