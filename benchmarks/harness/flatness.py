"""Sample memory, descriptors and disk, and judge whether they have stayed flat."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

MB = 1 << 20
WARM_UP = 0.2  # the share of the run that is ignored, while queues and logs fill
# A late peak may exceed the early peak by SLACK, or by SHARE of it if that is more.
SLACK = {"memory": 2.0, "descriptors": 2.0, "disk": 1.0}
SHARE = 0.05


class Gauge(NamedTuple):
    group: str  # a topology, or the daemons
    quantity: str
    owner: str  # a process, or a folder


Sample = dict[Gauge, float]


class Peaks(NamedTuple):
    """A gauge's highest value in each half of the run, after the warm-up.

    Peaks are compared instead of last values, because disk use drops whenever a log rotates.
    """

    early: float
    late: float


def of_processes(group: str, processes: Iterable[psutil.Process]) -> Sample:
    sample = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            owner = f"pid {process.pid} ({' '.join(process.cmdline()[1:4])})"
            sample[Gauge(group, "memory", owner)] = process.memory_info().rss / MB
            sample[Gauge(group, "descriptors", owner)] = process.num_fds()
    return sample


def of_folder(group: str, folder: Path, besides: Path | None = None) -> Sample:
    size = 0
    for path in folder.rglob("*"):
        if not (besides and path.is_relative_to(besides)):
            with suppress(FileNotFoundError):
                size += path.lstat().st_size
    return {Gauge(group, "disk", folder.name): size / MB}


def peaks(samples: Sequence[Sample]) -> dict[Gauge, Peaks]:
    """A process that existed in only one half has a peak of 0 in the other."""
    judged = samples[round(len(samples) * WARM_UP) :]
    halves = judged[: len(judged) // 2], judged[len(judged) // 2 :]
    return {
        gauge: Peaks(*(max(sample.get(gauge, 0) for sample in half) for half in halves))
        for gauge in sorted(set().union(*judged))
    }


def growths(found: dict[Gauge, Peaks]) -> list[str]:
    return [
        f"{gauge.group}: the {gauge.quantity} of {gauge.owner} grew from {early:.1f} to {late:.1f}"
        for gauge, (early, late) in found.items()
        if late - early > max(SLACK[gauge.quantity], SHARE * early)
    ]


def totals(found: dict[Gauge, Peaks]) -> dict[tuple[str, str], Peaks]:
    """Sum the peaks by group and quantity."""
    sums: dict[tuple[str, str], Peaks] = defaultdict(lambda: Peaks(0, 0))
    for (group, quantity, _), (early, late) in found.items():
        before = sums[group, quantity]
        sums[group, quantity] = Peaks(before.early + early, before.late + late)
    return sums
