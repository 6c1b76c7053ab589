"""Which guarantee a topology has."""

import json

import pytest

from squall.checkpoints.guarantee import guarantee_of
from squall.checkpoints.plan import ROLE_KEY
from squall.stream.stock import DRPC_SPOUT, RETURN_RESULTS
from squall.stream.topology import Component, Input, Topology


def part(id_, role="", *sources, **more):
    kind, inputs = "bolt" if sources else "spout", tuple(map(Input, sources))
    return Component(id_, kind, ("run",), {}, inputs, 1, json.dumps({ROLE_KEY: role}), **more)


EXACT = part("in", "source"), part("map", "", "in"), part("out", "sink", "map")
CYCLE = part("a", "", "in", "b"), part("b", "state", "a")
DRPC = part("ask", stock=DRPC_SPOUT), part("answer", "", "ask")
SERVED = part("ask", stock=DRPC_SPOUT), part("reply", "", "table", stock=RETURN_RESULTS)


@pytest.mark.parametrize(
    ("more", "untracked", "level", "named"),
    [
        ((), [], "exactly once", []),
        ((), ["in"], "exactly once", []),  # a spout that rewinds needs no tracking
        (CYCLE, [], "exactly once", []),
        (DRPC, [], "exactly once", []),
        ((*SERVED, part("table", "state", "in", "ask")), [], "exactly once", []),
        ((*SERVED, part("table", "", "in", "ask")), [], "at least once", ["effects of [table]"]),
        ((part("count", "state", "in"),), [], "exactly once", []),
        ((part("fast", "eager", "in"),), [], "at least once", ["[fast], which are eager"]),
        ((part("mail", "", "map"),), [], "at least once", ["side effects of [mail]"]),
        ((part("old"),), [], "at least once", ["[old] cannot rewind"]),
        ((part("old"), part("b", "", "old")), ["old"], "at most once", ["off for [old]", "[b]"]),
    ],
)
def test_the_weakest_part_decides(more, untracked, level, named):
    found = guarantee_of(Topology((*EXACT, *more)), True, untracked)
    assert found.level == level
    assert all(text in each for text, each in zip(named, found.weakened_by, strict=True))


def test_without_checkpoints_it_is_storms():
    assert guarantee_of(Topology(EXACT), False).level == "at least once"
    assert guarantee_of(Topology(EXACT), False, ["in"]).level == "at most once"
