"""What the settings and the topology's shape allow the autoscaler to do with each bolt."""

from dataclasses import dataclass

from squall.checkpoints.plan import declaration_of
from squall.cluster.settings.conf import layered, restarting_in
from squall.cluster.settings.keys import TopologySettings, parse
from squall.cluster.store.records import Program
from squall.nimbus.submission import MOST_TASKS
from squall.stream.groupings import SHUFFLES
from squall.stream.topology import Component, Topology

_TO_ALLOW = "To allow that, set topology.autoscale.regroup for it."


@dataclass(frozen=True)
class Limits:
    is_automatic: bool  # otherwise advice is only shown
    least: int
    most: int
    target: float
    down_delay: float
    state_at_risk: str | None = None  # why its number of tasks must not change

    @property
    def overload(self) -> float:
        """The load above which it needs more tasks. The gap to the target prevents flapping."""
        return (1 + self.target) / 2


def limits_of(program: Program) -> dict[str, Limits]:
    """For each bolt that has processes or threads of its own."""
    found = {}
    for each in program.topology.components:
        if each.role == "bolt" and not each.stock:
            own = parse(TopologySettings, layered(program.json_conf, each.json_conf))
            most = min(own.autoscale_max or MOST_TASKS, own.max_tasks or MOST_TASKS)
            found[each.id] = Limits(
                own.autoscale_max is not None,
                min(own.autoscale_min, most),
                most,
                own.autoscale_target,
                own.autoscale_down_delay,
                _state_at_risk(each, program.topology, own),
            )
    return found


def _state_at_risk(bolt: Component, topology: Topology, own: TopologySettings) -> str | None:
    """A bolt that gets ticks, or cares which task gets a tuple, is presumed to keep state."""
    if bolt.stores_by_task:
        return "It is a Java stateful bolt, whose state is stored under its task ids."
    if own.autoscale_regroups:
        return None
    may_remember = own.tick_secs or any(each.grouping not in SHUFFLES for each in bolt.inputs)
    if may_remember and not declaration_of(bolt).role:
        return f"Its tasks may keep state in their memory, which a change would lose. {_TO_ALLOW}"
    if others := sorted(restarting_in(topology, [bolt.id]) - {bolt.id}):
        return f"A change would also restart [{others[0]}], and lose its memory. {_TO_ALLOW}"
    return None
