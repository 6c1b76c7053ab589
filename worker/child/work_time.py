"""Settles the time for which a child may or may not have been working.

A busy worker looks at its children only every few milliseconds. One that has finished by then
would seem to have worked all along, and every bolt behind a busy one would look busy too. So such
time counts only as far as the kernel says that the child was running, or waiting to.
"""

from squall.stream.counters import Counters


class WorkTime:
    def __init__(self) -> None:
        self._runnable = self._counted = 0.0

    def settle(self, counters: Counters, runnable: float) -> None:
        """`runnable` is the child's total so far."""
        unsure = {key: counters.pop(key) for key in list(counters) if key[0] == "unsure_secs"}
        counted = sum(value for key, value in counters.items() if key[0] == "execute_secs")
        unexplained = (runnable - self._runnable) - (counted - self._counted)
        total = sum(unsure.values())
        granted = min(total, max(0.0, unexplained))
        for (_, source, stream), seconds in unsure.items() if granted else ():
            counters["execute_secs", source, stream] += granted * seconds / total
        self._runnable, self._counted = runnable, counted + granted
