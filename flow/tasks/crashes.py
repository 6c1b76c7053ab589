"""Finds the record that kills a source's process, as by a segfault, and keeps it from the steps.

The worker does this for the inputs of a bolt, but does not see the records inside a source. So the
task writes down in a file that it is running its steps, and the next process reads that.

- If two processes in a row have died in the steps, after starting from the same positions, then the
  next one runs as many records as the last had reached one at a time. It writes down each.
- If it dies then, that record is blamed, and the next process sets it aside.
"""

import os
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec

from squall.flow.tasks.batch import Batch
from squall.flow.tasks.bundles import shown
from squall.flow.tasks.chain import Node
from squall.state.store.codec import pack

_MOST_BLAMED = 1000


class _Note(msgspec.Struct):
    start: str = ""  # a digest of the positions that the process has started from
    deaths: int = 0  # in a row, from that start
    reached: int = 0  # records since the start, with those in the steps; 0 if none is in the steps
    record: str = ""  # a digest of the one in the steps, if it is alone
    blamed: list[str] = []


def _digest(text: bytes) -> str:
    return blake2b(text, digest_size=8).hexdigest()


class CrashFinder:
    def __init__(self, path: Path, positions: Any) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        line = path.read_bytes().partition(b"\n")[0]
        last, start = msgspec.json.decode(line or b"{}", type=_Note), _digest(pack(positions))
        deaths = (last.deaths * (last.start == start) + 1) if last.reached else 0
        blamed = [*last.blamed, last.record][-_MOST_BLAMED:] if last.record else last.blamed
        self._note = _Note(start, deaths, blamed=blamed if deaths else [])
        self._count, self._singly_until = 0, last.reached if last.record or deaths > 1 else 0

    def run(self, batch: Batch, steps: Node, set_aside: Node) -> None:
        is_suspect = self._count < self._singly_until
        self._count += len(batch)
        if not is_suspect:
            return self._run(batch, steps, self._count, "")
        for at in range(len(batch)):
            one = batch.part(at, at + 1)
            if (record := _digest(shown(one.sample(1)))) in self._note.blamed:
                set_aside(one)
            else:
                self._run(one, steps, max(self._count, self._singly_until), record)
        return None

    def _run(self, batch: Batch, steps: Node, reached: int, record: str) -> None:
        self._write(reached, record)
        steps(batch)
        self._write(0, "")

    def _write(self, reached: int, record: str) -> None:
        self._note.reached, self._note.record = reached, record
        os.pwrite(self._file, msgspec.json.encode(self._note) + b"\n", 0)
