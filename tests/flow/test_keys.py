"""Which keys are the same does not depend on the number of tasks."""

from collections import Counter
from enum import IntEnum
from typing import NamedTuple

import pytest

from squall.flow import Flow, Tumbling
from squall.testing import collect


class Level(IntEnum):
    LOW = 1


class Pair(NamedTuple):
    name: str
    value: object


# Each list has the spellings of one key, with its normal form first.
SAME = [
    *[[1, 1.0], [True], [Level.LOW], [0, -0.0], [False], [("a",)]],
    *[[("a", 1), ("a", 1.0)], [("a", True)], [("a", (0,))], [("a", (False,))]],
    *[[Pair("a", 1), Pair("a", 1.0)], [Pair("a", True)]],
]


def count_until_timer(context, _):
    context.state["n"] = context.state.get("n", 0) + 1
    context.set_timer(10)


@pytest.mark.parametrize("tasks", [1, 3])
@pytest.mark.parametrize("step", ["count", "window", "process"])
def test_equal_numbers_are_one_key_and_true_is_another(step, tasks):
    records = [(key, same[0]) for same in SAME for key in reversed(same)] * 2
    keyed = Flow(tasks=tasks).read(records, time=lambda _: 0).key_by(lambda record: record[0])
    if step == "count":
        normal = {repr(key): first for key, first in records}
        counts = [(normal[repr(key)], n) for key, n in collect(keyed.count())]
    elif step == "window":
        counts = [(e.key, e.value) for e in collect(keyed.window(Tumbling(secs=5)).count())]
    else:
        counts = collect(
            keyed.process(count_until_timer, on_timer=lambda c, _: [(c.key, c.state["n"])])
        )
    assert {repr(key): n for key, n in counts} == Counter(repr(first) for _, first in records)
