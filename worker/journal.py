"""A task's log file, and the errors that it reports.

The log keeps every error whole. Reports go on to Nimbus, and from there to replies and pages, so
they are throttled, shortened, and masked by the stricter rule of `redact` as well.
"""

import logging
import time
from collections import deque
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import BinaryIO

from squall.cluster.host.files import ROTATE_BYTES, rotate
from squall.cluster.host.left_out import explain
from squall.cluster.host.processes import TRACE
from squall.cluster.protocol.messages import ERRORS_KEPT, ComponentError
from squall.cluster.settings.keys import TopologySettings
from squall.cluster.settings.masking import Scrubber, redact

# Ten of these for each of many components must fit the 1 MiB that Java clients read.
_ERROR_CHARACTERS = 4000
_GAP = "\n[...]\n"
_LAST_ERROR_SECS = 2.0  # an error this soon before a crash is taken to be its cause
LAST_ERROR = "\nIts last error:\n"


class LogFile:
    """Writes many lines in one call, which `logging` cannot, so that a flood costs little."""

    def __init__(self, path: Path) -> None:
        self.scrubber = Scrubber()
        self._path = path
        self._file: BinaryIO | None = None
        self._pending: list[bytes] = []

    def write(self, label: str, lines: bytes) -> None:
        now, lines = time.time(), self.scrubber.scrub(lines)
        stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(now))
        prefix = f"{stamp}.{int(now % 1 * 1000):03d} {label} ".encode()
        self._pending.append(prefix + lines.replace(b"\n", b"\n" + prefix) + b"\n")

    def flush(self) -> None:
        if not self._pending:
            return
        text, self._pending = b"".join(self._pending), []
        with suppress(OSError):  # a full disk must not stop the tuples
            self._file = self._file or self._path.open("ab", buffering=0)
            self._file.write(text)
            if self._file.tell() >= ROTATE_BYTES:
                self.close()
                rotate(self._path)
                self._path.touch()

    def close(self) -> None:
        self.flush()
        if self._file:
            self._file.close()
            self._file = None


class TaskJournal:
    """Where one task's messages, printed output and errors go."""

    def __init__(
        self, file: LogFile, component: str, settings: TopologySettings, code: Path | None = None
    ) -> None:
        self.file = file
        self.errors: deque[ComponentError] = deque(maxlen=ERRORS_KEPT)
        self.threshold = logging.NOTSET
        self.crash: str | None = None  # the report of the latest crash
        self._component = component
        self._code = code
        self._interval = settings.error_interval
        self._reported_at: deque[float] = deque(maxlen=settings.errors_per_interval)
        self._warned: set[str] = set()
        self._last_error = -inf, ""

    def log(self, level: int, text: str) -> None:
        if level >= self.threshold:
            label = "TRACE" if level == TRACE else logging.getLevelName(level)
            self.file.write(label, text.rstrip("\n").encode(errors="backslashreplace"))

    def printed(self, source: str, lines: bytes) -> None:
        if self.threshold <= logging.INFO:
            self.file.write(source, lines)

    def error(self, text: str) -> None:
        now, text = time.monotonic(), self._explained(text)
        recent, self._last_error = self._reported_at, (now, text)
        self.log(logging.ERROR, text)
        if len(recent) != recent.maxlen or now - recent[0] >= self._interval:
            recent.append(now)
            self._report(text)

    def warn(self, text: str) -> None:
        """Report an error that may come with every tuple, at most once between two pulses."""
        if text not in self._warned:
            self._warned.add(text)
            self.error(text)

    def pulse(self) -> None:
        self._warned.clear()

    def crashed(self, text: str) -> None:
        """Report a crash, unthrottled, with the traceback that libraries send as they exit."""
        text = self._explained(text)
        self.log(logging.ERROR, text)
        (at, last_error), self._last_error = self._last_error, (-inf, "")
        recent = time.monotonic() - at < _LAST_ERROR_SECS
        if recent:  # each is shortened by itself, so that neither hides the other
            last = LAST_ERROR + self._shown(last_error.rstrip(), _ERROR_CHARACTERS * 2 // 3)
            text = self._shown(text, _ERROR_CHARACTERS - len(last)) + last
        self._report(text)
        self.crash = self.errors[-1].text

    def _explained(self, text: str) -> str:
        return explain(text, self._code) if self._code else text

    def _report(self, text: str) -> None:
        text = self._shown(text, _ERROR_CHARACTERS)
        self.errors.append(ComponentError(time.time(), self._component, text))

    def masked(self, text: str) -> str:
        scrubbed = self.file.scrubber.scrub(text.encode(errors="backslashreplace"))
        return str(redact(scrubbed.decode()))

    def _shown(self, text: str, most: int) -> str:
        """Mask it before cutting, which could split a secret. Keep both ends of a traceback."""
        text = self.masked(text)
        half = (most - len(_GAP)) // 2
        return text if len(text) <= most else f"{text[:half]}{_GAP}{text[-half:]}"
