"""How often the effect of a record can be seen, for a given topology."""

from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import NamedTuple

from squall.checkpoints.plan import Role, declaration_of
from squall.stream.stock import DRPC_SPOUT, JOIN_RESULT, RETURN_RESULTS
from squall.stream.topology import Topology


class Level(StrEnum):
    AT_MOST_ONCE = "at most once"
    AT_LEAST_ONCE = "at least once"
    EXACTLY_ONCE = "exactly once"


class Guarantee(NamedTuple):
    """The level of the topology's weakest part, and a sentence for each thing that weakens it."""

    level: Level
    weakened_by: list[str]


def guarantee_of(
    topology: Topology, is_checkpointed: bool, untracked: Collection[str] = ()
) -> Guarantee:
    """`untracked` names the components whose conf turns tracking off."""
    found = [each for each in _weaknesses(topology, is_checkpointed, untracked) if each[1]]
    return Guarantee(
        min([each[0] for each in found], key=list(Level).index, default=Level.EXACTLY_ONCE),
        [text.format(", ".join(f"[{id_}]" for id_ in sorted(ids))) for _, ids, text in found],
    )


def _weaknesses(
    topology: Topology, is_checkpointed: bool, untracked: Collection[str]
) -> Iterator[tuple[Level, set[str], str]]:
    """Each kind of weakness, with the components that have it."""
    roles = {each.id: declaration_of(each).role for each in topology.components}
    spouts = {each.id for each in topology.components if each.role == "spout"}
    rewinding = {each for each in spouts if is_checkpointed and roles[each] is Role.SOURCE}
    lossy = (spouts - rewinding).intersection(untracked)
    yield Level.AT_MOST_ONCE, lossy, "Tracking is off for {}, so a crash can lose records."
    if not is_checkpointed:
        yield Level.AT_LEAST_ONCE, spouts - lossy, "It has no checkpoints, as on Storm."
        return
    # A DRPC request has a caller who hears of its failure, and is no part of the guarantee.
    sources = {each for each in spouts if topology.component(each).stock != DRPC_SPOUT}
    yield (
        Level.AT_LEAST_ONCE,
        sources - rewinding - lossy,
        "{} cannot rewind, so a restart of the spout can repeat records, and a crash can lose "
        "those that have no id.",
    )
    replying = {c.id for c in topology.components if c.stock in (JOIN_RESULT, RETURN_RESULTS)}
    bolts = {bolt for each in sources for bolt in topology.downstream(each)} - replying
    yield (
        Level.AT_LEAST_ONCE,
        {each for each in bolts if roles[each] is Role.EAGER},
        "A crash can repeat the writes of {}, which are eager.",
    )
    senders = {each.component for bolt in bolts for each in topology.component(bolt).inputs}
    yield (
        Level.AT_LEAST_ONCE,
        {each for each in bolts - senders if roles[each] is Role.NONE},
        "A crash can repeat the side effects of {}, which only a transactional sink avoids.",
    )
