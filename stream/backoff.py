"""How long to wait before starting again something that keeps dying or failing."""

from typing import NamedTuple

_FIRST_SECS = 0.1
_HEALTHY_SECS = 10.0  # whatever has run this long starts with a clean record


def doubling(failures: int, first_secs: float, longest_secs: float) -> float:
    """The pause after that many failures in a row."""
    return min(longest_secs, first_secs * 2.0 ** min(failures - 1, 64))


class Backoff:
    def __init__(self) -> None:
        self._deaths = 0

    def reset(self) -> None:
        self._deaths = 0

    def after_death(self, lived_secs: float, longest_secs: float = 10.0) -> float:
        """Return how long to wait: not at all after the first death, and then ever longer."""
        if lived_secs >= _HEALTHY_SECS:
            self.reset()
        self._deaths += 1
        if self._deaths == 1:
            return 0.0
        return doubling(self._deaths - 1, _FIRST_SECS, longest_secs)


class Retries(NamedTuple):
    first_secs: float
    longest_secs: float
    most: int | None  # None for no limit

    def delay(self, failures: int) -> float:
        return doubling(failures, self.first_secs, self.longest_secs)
