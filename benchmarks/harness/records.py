"""Folders of JSON Lines: the input of a job, and its output."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from typing import Any

import msgspec

Record = dict[str, Any]
# The time of the first record, which begins a minute. No watermark would follow one in the future.
START_MS = 1_740_830_400_000
CORES = len(os.sched_getaffinity(0))


class Writer(ExitStack):
    """Deals records to a file for each core, as some systems give a whole file to one worker."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        folder.mkdir(parents=True)
        paths = [folder / f"{number}.jsonl" for number in range(CORES)]
        self._files = cycle([self.enter_context(each.open("wb")) for each in paths])

    def write(self, record: Record) -> None:
        next(self._files).write(msgspec.json.encode(record) + b"\n")


def read(folder: Path) -> Iterator[Record]:
    for path in folder.glob("*.jsonl"):
        with path.open("rb") as file:
            yield from map(msgspec.json.decode, file)


def digest(records: Iterable[Record]) -> tuple[int, int]:
    """The number of records, and a sum of their hashes, which does not depend on their order.

    Pathway adds `time` and `diff` to each, and takes an earlier record back with a `diff` of -1.
    """
    count = total = 0
    for each in records:
        each.pop("time", None)
        times = each.pop("diff", 1)
        count += times
        total += times * hash(tuple(sorted(each.items())))
    return count, total
