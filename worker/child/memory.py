"""The memory that a child takes, with all that it has started.

It is measured, because the kernel's limits do not serve: Node and Go reserve far more address
space than they use, and a control group needs privileges.
"""

import os
import re
import signal
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PAGE_BYTES = os.sysconf("SC_PAGESIZE")
# Not mapped files, which the kernel can take back. A shared page is divided among its users.
_OWN_KB = re.compile(rb"^Pss_(?:Anon|Shmem): +(\d+)", re.MULTILINE)


class _Process(NamedTuple):
    pid: int
    group: int
    resident: int  # bytes


class ProcessTable:
    """This host's processes, at one moment."""

    def __init__(self) -> None:
        self._children: defaultdict[int, list[_Process]] = defaultdict(list)
        self._groups: defaultdict[int, list[_Process]] = defaultdict(list)
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, IndexError):  # it has gone
                fields = (path / "stat").read_bytes().rpartition(b")")[2].split()
                process = _Process(int(path.name), int(fields[2]), int(fields[21]) * _PAGE_BYTES)
                self._children[int(fields[1])].append(process)
                self._groups[process.group].append(process)

    def _family(self, leader: int) -> set[_Process]:
        """Its group, which keeps orphans, and their descendants, which may have left it."""
        family, new = set(), set(self._groups[leader])
        while new:
            family |= new
            new = {child for each in new for child in self._children[each.pid]} - family
        return family

    def excess(self, leader: int, limit: int) -> int | None:
        """The bytes that its family takes, if they are more than `limit`."""
        family = self._family(leader)
        if sum(each.resident for each in family) <= limit:  # spares a walk through page tables
            return None
        used = sum(map(_own_bytes, family))
        return used if used > limit else None

    def kill(self, leader: int) -> None:
        for process in self._family(leader):
            with suppress(OSError):
                os.kill(process.pid, signal.SIGKILL)


def _own_bytes(process: _Process) -> int:
    try:
        sizes = _OWN_KB.findall(Path(f"/proc/{process.pid}/smaps_rollup").read_bytes())
    except PermissionError:
        return process.resident
    except OSError:
        return 0
    return sum(map(int, sizes)) << 10
