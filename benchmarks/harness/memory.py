"""The peak memory of the processes that this one has started."""

import threading
from contextlib import suppress
from typing import Self

import psutil

_FIRST_SECONDS, _LONGEST_SECONDS = 0.05, 0.25  # between samples, which take some CPU


class PeakMemory:
    """Samples for the length of a `with` block. A page that processes share counts once."""

    def __init__(self) -> None:
        self.megabytes = 0.0
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._thread.join()

    def _sample(self) -> None:
        seconds = _FIRST_SECONDS
        while not self._is_over.wait(seconds):
            total, seconds = 0, min(1.5 * seconds, _LONGEST_SECONDS)
            for each in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    total += each.memory_full_info().pss
            self.megabytes = max(self.megabytes, total / 1e6)
