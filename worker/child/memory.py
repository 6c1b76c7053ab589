"""The memory that a child takes, with all that it has started.

It is measured, because the kernel's limits do not serve: Node and Go reserve far more address
space than they use, and a control group needs privileges.
"""

import os
import signal
from collections import defaultdict
from contextlib import suppress

from squall.cluster.platform import Process, own_bytes, processes


class ProcessTable:
    """This host's processes, at one moment."""

    def __init__(self) -> None:
        self._children: defaultdict[int, list[Process]] = defaultdict(list)
        self._groups: defaultdict[int, list[Process]] = defaultdict(list)
        for process in processes():
            self._children[process.parent].append(process)
            self._groups[process.group].append(process)

    def _family(self, leader: int) -> set[Process]:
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
        used = sum(map(own_bytes, family))
        return used if used > limit else None

    def kill(self, leader: int) -> None:
        for process in self._family(leader):
            with suppress(OSError):
                os.kill(process.pid, signal.SIGKILL)
