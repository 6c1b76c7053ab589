"""How a bolt learns that it has seen every tuple of a DRPC request.

Every task on the way from PrepareRequest to such a bolt counts, for each request, the tuples that
it sends to each task. When it has finished a request it reports those counts downstream. A task has
finished when all reports are in, and it has acked as many tuples as they add up to. So after any
failure or loss a request never finishes, and cannot give a partial answer.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from squall.stream.errors import InvalidTopologyError
from squall.stream.stock import PREPARE_REQUEST
from squall.stream.topology import Topology

REPORT_STREAM = "__coord"  # request, count
FINISH_STREAM = "__finish"  # request


class Part(NamedTuple):
    """What one component does in coordination."""

    sources: frozenset[str]  # whose tuples it counts
    reports: int  # that it waits for
    targets: tuple[int, ...]  # the tasks that it reports to


def coordinated(topology: Topology, gathering: Collection[str]) -> set[str]:
    """Each PrepareRequest that leads to a `gathering` bolt, and the bolts from one to the other."""
    below = {each.id: topology.downstream(each.id) for each in topology.components if gathering}
    origins = [each.id for each in topology.components if each.stock == PREPARE_REQUEST]
    members: set[str] = set()
    for bolt in gathering:
        own = [origin for origin in origins if bolt in below[origin]]
        if len(own) != 1:
            raise InvalidTopologyError(
                f"[{bolt}] sets topology.drpc.gather, so it must be a bolt downstream of exactly "
                "one PrepareRequest"
            )
        members |= {bolt, *own, *(each for each in below[own[0]] if bolt in below[each])}
    looped = {target for _, target in topology.loops()}
    for component in map(topology.component, sorted(members.difference(origins))):
        if component.stock or component.in_jvm or component.id in looped:
            raise InvalidTopologyError(
                f"{component} leads to a bolt that sets topology.drpc.gather, so it must be a "
                "shell bolt that is in no cycle"
            )
    return members


def part_of(
    component: str, topology: Topology, members: Collection[str], tasks: Mapping[int, str]
) -> Part | None:
    if component not in members:
        return None
    sources = {each.component for each in topology.component(component).inputs}.intersection(
        members
    )
    sizes = Counter(tasks.values())
    # Just one of PrepareRequest's tasks knows of a request. Every task of another bolt does.
    reports = sum(1 if topology.component(each).stock else sizes[each] for each in sources)
    fed = {bolt.id for bolt, _ in topology.subscribers(component) if bolt.id in members}
    return Part(frozenset(sources), reports, tuple(t for t, name in tasks.items() if name in fed))


@dataclass
class Progress:
    """How far one task has got with one request."""

    since: float
    reports: list[str] = field(default_factory=list)  # their ids, as held inputs
    expected: int = 0
    acked: int = 0
    sent: Counter[int] = field(default_factory=Counter)

    def is_finished(self, part: Part) -> bool:
        return len(self.reports) == part.reports and self.acked == self.expected
