"""The peak memory of the processes that this one has started."""

import threading
import time
from collections.abc import Container
from contextlib import suppress
from typing import Self

import psutil

_SHORTEST_SECONDS = 0.1  # between samples
_SHARE_OF_A_CORE = 0.02  # that sampling may take. A sample costs more the more memory there is.


class PeakMemory:
    """Samples for the length of a `with` block. A page that processes share counts once."""

    def __init__(self, ignored: Container[int] = ()) -> None:
        """`ignored` has the ids of processes that are not under test, such as a broker."""
        self.megabytes, self._ignored = 0.0, ignored
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._thread.join()

    def _sample(self) -> None:
        seconds = _SHORTEST_SECONDS
        while not self._is_over.wait(seconds):
            total, began = 0, time.thread_time()
            for each in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    total += 0 if each.pid in self._ignored else each.memory_full_info().pss
            self.megabytes = max(self.megabytes, total / 1e6)
            seconds = max(_SHORTEST_SECONDS, (time.thread_time() - began) / _SHARE_OF_A_CORE)
