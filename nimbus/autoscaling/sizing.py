"""Works out how many tasks each bolt needs for one interval's load.

A bolt's *work* is the time for which its tasks were busy, which leaves out waiting for input and
for room downstream. The work grows with the rate of the spouts that feed it. So one pass over the
graph sizes every bolt, also those that a bottleneck keeps idle for now, as in DS2 (OSDI 2018).

A spout's *demand* is the factor by which its rate should change. A reported backlog gives that
exactly. Without one, a saturated bolt only shows that the demand is higher, and it is guessed.
The demand is then cut to what the weakest bolt downstream could ever take, so that no tasks are
added which would only wait for that bolt.
"""

from collections.abc import Mapping, Set
from enum import StrEnum
from math import ceil, inf
from typing import NamedTuple

from squall.nimbus.autoscaling.limits import Limits
from squall.nimbus.autoscaling.load import BoltLoad, Load, SpoutLoad
from squall.stream.groupings import SHUFFLES
from squall.stream.skew import is_skewed, mean_of_others
from squall.stream.topology import Grouping, Topology

_GUESS = 2.5  # with the room that the target leaves, two guesses cover a tenfold rise
_SATURATED, _NEARLY_SATURATED, _HELD_BACK = 0.95, 0.8, 0.5
# Shares of a bolt's work: on a CPU or waiting for one, and waiting for one.
_CPU_BOUND, _CPU_WAIT = 0.7, 0.25


class Cause(StrEnum):
    """These are stored with each decision."""

    BUSY = "busy"
    BACKLOG = "backlog"
    SATURATED = "saturated"  # the demand was guessed
    IDLE = "idle"
    LIMIT = "limit"
    STATE = "state"
    HOT_KEY = "hot key"
    FULL_HOST = "full host"
    BOTTLENECK = "bottleneck"  # which is another bolt
    NO_GAIN = "no gain"
    UNDONE = "undone"


class Why(NamedTuple):
    cause: Cause
    text: str


class Need(NamedTuple):
    tasks: int  # that would bring it to its target load
    in_use: int  # that its present work would need, which is more while it clears a backlog
    is_overloaded: bool
    why: Why
    obstacle: Why | None = None  # why it can have no more tasks than `most`
    most: int = 0


class _Demand(NamedTuple):
    factor: float
    why: Why | None = None


def size(
    topology: Topology,
    load: Load,
    limits: Mapping[str, Limits],
    catch_up_secs: float,
    blocked: Mapping[str, Why],
    fixed: Set[str] = frozenset(),
) -> dict[str, Need]:
    """The `blocked` and `fixed` bolts can get no more tasks. A backlog is to clear in that time."""
    bolts = {name: each for name, each in load.bolts.items() if name in limits}
    obstacles = {n: _obstacle(e, limits[n]) or blocked.get(n) for n, e in bolts.items()}
    most = {
        name: len(each.busy) if obstacles[name] or name in fixed else limits[name].most
        for name, each in bolts.items()
    }
    wanted, possible = {}, {}
    weakest: dict[str, str] = {}  # for each bolt, the one that limits its spout
    for name, spout in load.spouts.items():
        below = {each: bolts[each] for each in sorted(topology.downstream(name) & bolts.keys())}
        demand = wanted[name] = _demand(name, spout, below, limits, catch_up_secs)
        rooms = [(most[each] / _work(own), each) for each, own in below.items() if any(own.busy)]
        room, bolt = min(rooms, default=(inf, ""))
        possible[name] = demand._replace(factor=min(demand.factor, max(1.0, room)))
        weakest |= dict.fromkeys(below if room < demand.factor else (), bolt)
    wanted, possible = _spread(topology, load, wanted), _spread(topology, load, possible)
    needs = {}
    for name, bolt_load in bolts.items():
        own, count = limits[name], len(bolt_load.busy)
        need = _need(bolt_load, own, possible[name])
        obstacle = obstacles[name] or Why(Cause.LIMIT, f"It may have at most {own.most} tasks.")
        unbounded = _need(bolt_load, own, wanted[name])
        if unbounded.is_overloaded and not need.is_overloaded and weakest.get(name, name) != name:
            text = f"More tasks would only wait for [{weakest[name]}], which takes no more."
            needs[name] = need._replace(
                is_overloaded=True, obstacle=Why(Cause.BOTTLENECK, text), most=count
            )
        else:
            needs[name] = need._replace(obstacle=obstacle, most=most[name])
    return needs


def _demand(
    name: str,
    spout: SpoutLoad,
    below: Mapping[str, BoltLoad],
    limits: Mapping[str, Limits],
    catch_up_secs: float,
) -> _Demand:
    busy, busiest = max(((max(each.busy), n) for n, each in below.items()), default=(0.0, ""))
    if busy < _NEARLY_SATURATED:  # then no bolt is the cause of any backlog
        return _Demand(1.0)
    if not spout.rate and spout.backlog:  # it has waited throughout, as for a slow checkpoint
        text = f"[{busiest}] holds [{name}] back, which has a backlog of {spout.backlog:,.0f}."
        return _Demand(_GUESS, Why(Cause.BACKLOG, text))
    if spout.rate and spout.backlog is not None:
        arriving = max(0.0, spout.rate + spout.growth)
        # To clear a backlog, the tasks may work all of the time.
        clearing = (arriving + spout.backlog / catch_up_secs) * limits[busiest].overload
        text = (
            f"{arriving:,.0f} records a second come to [{name}], which reads {spout.rate:,.0f} "
            f"and has a backlog of {spout.backlog:,.0f}."
        )
        return _Demand(max(arriving, clearing) / spout.rate, Why(Cause.BACKLOG, text))
    if spout.backlog is None and (busy >= _SATURATED or spout.blocked >= _HELD_BACK):
        text = f"[{busiest}] holds [{name}] back, which does not say how much is waiting."
        return _Demand(_GUESS, Why(Cause.SATURATED, text))
    return _Demand(1.0)


def _spread(topology: Topology, load: Load, spouts: Mapping[str, _Demand]) -> dict[str, _Demand]:
    """Each bolt's demand is that of its inputs, weighted by their rates."""
    found = dict(spouts)
    for name in reversed(topology.downstream_first()):
        if bolt := load.bolts.get(name):
            # An edge that closes a cycle grows with the rest, so it is left out.
            known = [
                (r, found[e.component]) for e, r in bolt.inputs.items() if e.component in found
            ]
            rate = sum(each for each, _ in known)
            factor = sum(r * each.factor for r, each in known) / rate if rate else 1.0
            largest = max(known, key=lambda each: each[0] * each[1].factor, default=None)
            found[name] = _Demand(factor, largest[1].why if largest else None)
    return found


def _share_by(bolt: BoltLoad, *groupings: Grouping) -> float:
    own = sum(rate for each, rate in bolt.inputs.items() if each.grouping in groupings)
    return own / bolt.rate if bolt.rate else 0.0


def _is_keyed(bolt: BoltLoad) -> bool:
    return bool(bolt.rate) and _share_by(bolt, *SHUFFLES) < 0.5


def _work(bolt: BoltLoad) -> float:
    """In tasks. A shuffle evens the work out, but with keys the busiest task sets the pace."""
    return max(bolt.busy) * len(bolt.busy) if _is_keyed(bolt) else sum(bolt.busy)


def _has_hot_key(bolt: BoltLoad) -> bool:
    return _is_keyed(bolt) and is_skewed(bolt.busy)


def full_host(bolt: BoltLoad) -> Why | None:
    work = sum(bolt.busy)
    if (
        not work
        or bolt.waiting < _CPU_WAIT * work
        or bolt.running + bolt.waiting < _CPU_BOUND * work
    ):
        return None
    share = min(1.0, bolt.waiting / work)
    text = f"Its tasks wait for a CPU for {share:.0%} of their work, so their hosts are full."
    return Why(Cause.FULL_HOST, text)


def _obstacle(bolt: BoltLoad, limits: Limits) -> Why | None:
    if _share_by(bolt, Grouping.ALL, Grouping.GLOBAL) > 0.5:
        return Why(Cause.HOT_KEY, "Its grouping does not divide the tuples among its tasks.")
    if _has_hot_key(bolt):
        others = mean_of_others(bolt.busy)
        text = f"The others work {others:.0%} of the time, so a hot key is the cause."
        return Why(Cause.HOT_KEY, text)
    if limits.state_at_risk:
        return full_host(bolt) or Why(Cause.STATE, limits.state_at_risk)
    return full_host(bolt)


def _need(bolt: BoltLoad, limits: Limits, demand: _Demand) -> Need:
    count, work = len(bolt.busy), _work(bolt) * demand.factor
    tasks = work / limits.target
    if _has_hot_key(bolt):  # the hot key's work stays in one task, and only the rest is divided
        others = mean_of_others(bolt.busy)
        hot = (max(bolt.busy) - others) * demand.factor
        room = limits.target - hot
        tasks = min(tasks, others * count * demand.factor / room) if room > 0 else tasks
    subject = "Its busiest task works" if _is_keyed(bolt) and count > 1 else "It works"
    text = (
        f"{subject} {_work(bolt) / count:.0%} of the time, and the target is {limits.target:.0%}."
    )
    why = Why(Cause.BUSY, text)
    if demand.why and demand.factor > 1:
        why = Why(demand.why.cause, f"{demand.why.text} {text}")
    in_use = _work(bolt) / limits.target if demand.factor < 1 else tasks
    return Need(_whole(tasks), _whole(in_use), work / count > limits.overload, why)


def _whole(tasks: float) -> int:
    return max(1, ceil(tasks - 1e-9))
