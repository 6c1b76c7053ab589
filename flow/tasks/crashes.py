"""Finds the record that kills a task's process, as by a segfault, and keeps it from the steps.

The worker does this for the inputs of a bolt, but it sees neither the records inside a source nor
those inside a bundle. So the task writes down in a file that it is running its steps, and the next
process reads that.

- If two processes in a row have died in the steps, with no progress between them, then the next one
  runs as many records as the last had reached one at a time. It writes down each.
- If it dies then, that record is blamed, and the next process sets it aside.
- A keyed step runs its results inside the run of its input, and then the result is blamed. Results
  may differ each time, so an input is blamed too once several of them have been.
"""

import os
from collections.abc import Callable
from hashlib import blake2b
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import msgspec

from squall.flow.tasks.bundles import shown
from squall.state.store.codec import pack

_MOST_BLAMED = 1000
_MOST_DEADLY_RESULTS = 3  # of one input


class Records(Protocol):
    def part(self, start: int, stop: int) -> Self: ...

    def sample(self, count: int) -> list[Any]: ...


R = TypeVar("R", bound=Records)


class _Note(msgspec.Struct):
    start: str = ""  # a digest of the positions that a source's process has started from
    deaths: int = 0  # in a row, from that start
    reached: int = 0  # records since the start, with those in the steps; 0 if none is in the steps
    records: list[str] = []  # digests of those that are in the steps alone, from the outside in
    blamed: list[str] = []
    causes: list[str] = []  # the input of each result that is blamed


def _digest(text: bytes) -> str:
    return blake2b(text, digest_size=8).hexdigest()


class CrashFinder:
    def __init__(self, path: Path, positions: Any) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        line = path.read_bytes().partition(b"\n")[0]
        last, start = msgspec.json.decode(line or b"{}", type=_Note), _digest(pack(positions))
        self._note = note = _Note(start)
        if last.reached:
            note.deaths = last.deaths * (last.start == start) + 1
            is_known = last.records[-1:] != [""]
            note.blamed = [*last.blamed, *last.records[-1:] * is_known][-_MOST_BLAMED:]
            note.causes = [*last.causes, *last.records[:-1] * is_known][-_MOST_BLAMED:]
        self._singly_until = last.reached if any(last.records) or note.deaths > 1 else 0
        self.count = 0  # of records since the start

    @property
    def goes_singly(self) -> bool:
        return self.count < self._singly_until

    def on_progress(self, count: int) -> None:
        """That many records will not come again, so the start moves to after them."""
        self.count -= count
        self._singly_until = max(0, self._singly_until - count)
        if count and not self._singly_until:
            self._note.deaths = 0

    def run(
        self, batch: R, size: int, steps: Callable[[R], None], set_aside: Callable[[R], None]
    ) -> None:
        is_suspect, note = self.goes_singly, self._note
        self.count += size
        if not (is_suspect and size):
            return self._run(batch, steps, "")
        deadly = []
        for at in range(size):
            one = batch.part(at, at + 1)
            record = _digest(b"%d%b" % (len(note.records), shown(one.sample(1))))
            if record in note.blamed or note.causes.count(record) >= _MOST_DEADLY_RESULTS:
                deadly.append(one)
            else:
                self._run(one, steps, record)
        for one in deadly:  # last, since no rollback takes back a stateless task's letter
            set_aside(one)
        return None

    def _run(self, batch: R, steps: Callable[[R], None], record: str) -> None:
        self._note.records.append(record)
        self._write()
        steps(batch)
        self._note.records.pop()
        self._write()

    def _write(self) -> None:
        note = self._note
        note.reached = max(self.count, self._singly_until) if note.records else 0
        os.pwrite(self._file, msgspec.json.encode(note) + b"\n", 0)
