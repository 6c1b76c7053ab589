"""Works out which components should share workers, from the traffic between them.

Components are joined into groups, along the busiest streams first. A group is spread evenly over as
few workers as hold it, and if those are n, then one in n of the tuples inside it stays in its
worker. Two groups are joined if more tuples then stay in their worker. The two ends of a
local-or-shuffle grouping are always joined, because a task with no sender beside it might get
nothing.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

from squall.stream.topology import Grouping, Topology

Traffic = Mapping[tuple[str, str], float]  # tuples, by the components that send and receive them

_MOST_ESTIMATED = 1e12  # a long chain of broadcasts would overflow


@dataclass(eq=False)
class _Group:
    members: list[str]
    load: float
    inside: float = 0.0  # the traffic between its members


def _estimate(topology: Topology, order: list[str], sizes: Mapping[str, int]) -> Traffic:
    """As if each spout sent the same, and each bolt one tuple for each that it got."""
    components = {each.id: each for each in topology.components}
    sent: dict[str, float] = {}
    traffic: dict[tuple[str, str], float] = defaultdict(float)
    for name in order:
        received = 0.0
        for each in components[name].inputs:
            copies = sizes.get(name, 0) if each.grouping is Grouping.ALL else 1
            tuples = sent.get(each.component, 1.0) * copies
            traffic[each.component, name] += tuples
            received += tuples
        sent[name] = min(received, _MOST_ESTIMATED) or 1.0
    return traffic


def groups_of(
    topology: Topology, sizes: Mapping[str, int], loads: Mapping[str, float], measured: Traffic
) -> list[list[str]]:
    """The groups, each in the order of the stream.

    `sizes` has each component's executors, and `loads` how many workers those would fill.
    """
    order = topology.downstream_first()[::-1]
    estimate = _estimate(topology, order, sizes)
    # The estimate counts for at most one tuple, so it decides only where nothing was measured.
    most = max(estimate.values(), default=0.0) or 1.0
    traffic = {
        edge: measured.get(edge, 0.0) + tuples / most
        for edge, tuples in estimate.items()
        if edge[0] in sizes and edge[1] in sizes
    }
    neighbours: dict[str, list[tuple[str, float]]] = defaultdict(list)
    for (sender, receiver), tuples in traffic.items():
        neighbours[sender].append((receiver, tuples))
        neighbours[receiver].append((sender, tuples))
    local = {
        (each.component, bolt.id)
        for bolt in topology.components
        for each in bolt.inputs
        if each.grouping is Grouping.LOCAL_OR_SHUFFLE
    }

    def staying(inside: float, load: float) -> float:
        return inside / ceil(round(load, 6))

    group_of = {name: _Group([name], loads[name]) for name in order if name in sizes}
    for edge in sorted(traffic, key=lambda edge: (edge not in local, -traffic[edge])):
        small, large = sorted((group_of[name] for name in edge), key=lambda g: len(g.members))
        if small is large:
            continue
        edges = (each for name in small.members for each in neighbours[name])
        inside = small.inside + large.inside + sum(n for to, n in edges if group_of[to] is large)
        load = small.load + large.load
        apart = staying(small.inside, small.load) + staying(large.inside, large.load)
        if edge in local or staying(inside, load) > apart:
            large.members += small.members
            large.load, large.inside = load, inside
            group_of.update(dict.fromkeys(small.members, large))
    groups: dict[_Group, list[str]] = defaultdict(list)
    for name, group in group_of.items():
        groups[group].append(name)
    return list(groups.values())
