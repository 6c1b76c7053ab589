"""The CPU and memory that a supervisor offers: the host's, or less if a control group says so."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from squall.cluster.platform import usable_cores
from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.settings.resources import CPU, MEMORY, Resources, normalized


def capacity(settings: ClusterSettings, root: Path = Path("/")) -> Resources:
    """`root` is the folder that holds /proc and /sys."""
    memory = min([psutil.virtual_memory().total, *_memory_limits(root)])
    found = {CPU: 100.0 * min([usable_cores(), *_cpu_limits(root)]), MEMORY: float(memory >> 20)}
    given = {CPU: settings.cpu_capacity, MEMORY: settings.memory_capacity}
    return (
        found
        | {name: amount for name, amount in given.items() if amount is not None}
        | normalized(settings.named_capacity or {})
    )


def _cpu_limits(root: Path) -> Iterator[float]:
    """In cores. A group without a limit has the quota `max`, or -1 in version 1."""
    for quota, period in [
        *_read(root, "", "cpu.max"),
        *_read(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]:
        if quota.isdecimal():
            yield int(quota) / int(period)


def _memory_limits(root: Path) -> Iterator[int]:
    for [limit] in [
        *_read(root, "", "memory.max"),
        *_read(root, "memory", "memory.limit_in_bytes"),
    ]:
        if limit.isdecimal():
            yield int(limit)


def _read(root: Path, controller: str, *names: str) -> Iterator[list[str]]:
    """The words of these files, for this process's group and each group above it.

    `controller` is empty for version 2 of control groups. A container may see only its own group,
    as the topmost folder, so a missing folder is passed over.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = PurePosixPath(path.lstrip("/"))
            for group in [own, *own.parents] if controller in controllers.split(",") else ():
                folder = root / "sys/fs/cgroup" / controller / group
                with suppress(OSError):
                    yield [word for name in names for word in (folder / name).read_text().split()]
