"""Finds the record that kills a task with state.

Such a crash rolls the topology back, so the task's inputs are read from their source again, and
can be recognised only by their values. Inputs that were open at two crashes in a row are suspects,
and each is given to the child alone. One with which it then dies twice becomes a dead letter.
"""

from collections import Counter
from collections.abc import Iterable

from squall.stream.batch import Batch
from squall.stream.timing import NEVER

_MEMORY_SECS = 60.0
_FATAL_CRASHES = 2


class PoisonFinder:
    def __init__(self) -> None:
        self.reason = ""
        self._last_open: set[bytes] = set()
        self._suspects: set[bytes] = set()
        self._crashes: Counter[bytes] = Counter()
        self._forget_at = NEVER

    def __bool__(self) -> bool:
        return bool(self._suspects)

    def on_crash(self, inputs: list[Batch], reason: str, now: float) -> None:
        payloads = [payload for batch in inputs for payload in batch.payloads]
        if len(payloads) == 1 and inputs[0].suspect:
            self._crashes[payloads[0]] += 1
        self._suspects |= self._last_open.intersection(payloads)
        self._last_open, self.reason, self._forget_at = set(payloads), reason, now + _MEMORY_SECS

    def on_survived(self, payloads: Iterable[bytes]) -> None:
        self._suspects.difference_update(payloads)

    def pulse(self, now: float) -> None:
        if now >= self._forget_at:
            self._last_open, self._suspects, self._forget_at = set(), set(), NEVER
            self._crashes.clear()

    def sort(self, batch: Batch) -> tuple[list[Batch], list[Batch]]:
        """Cut the batch so that each suspect is by itself. Returns those parts, and the poison."""
        batch.open()
        found = [index for index, each in enumerate(batch.payloads) if each in self._suspects]
        parts: list[Batch] = []
        poison: list[Batch] = []
        done = 0
        for index in found:
            if index > done:
                parts.append(batch.split_off(index - done))
            single, done = batch.split_off(1), index + 1
            single.suspect = True
            is_fatal = self._crashes[single.payloads[0]] >= _FATAL_CRASHES
            (poison if is_fatal else parts).append(single)
        return parts + [batch] * bool(batch.count), poison
