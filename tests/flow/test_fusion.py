"""Records keep their types, and no result depends on which steps run in one task."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from operator import itemgetter
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

from squall.flow import Flow, Tumbling
from squall.flow.tasks.copies import can_change
from squall.flow.tasks.keys import hash_of, stored_key
from squall.state.store import codec
from squall.testing import FlowTester, collect


class Point(NamedTuple):
    x: int
    y: tuple


class Color(Enum):
    RED = "red"


@dataclass(frozen=True, slots=True)
class Frozen:
    point: Point


@dataclass
class Order:
    note = "of the class"
    cents: int
    tags: set = field(default_factory=set)

    def __post_init__(self):
        self.cents *= 100
        self.note = "made"


class Model(pydantic.BaseModel):
    day: date


class Fast(msgspec.Struct):
    pair: tuple

    def __post_init__(self):
        self.pair *= 2


VALUES = [
    *[(1, (2, [3])), (), Point(1, (2,)), Frozen(Point(1, ())), Order(2, {"a"}), Color.RED],
    *[Model(day=date(2020, 1, 2)), Fast((1, 2)), {1: b"x"}, Decimal("1.50"), 2**70, None],
    datetime(2020, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1),
]


@pytest.mark.parametrize("records", [VALUES, *([each, each] for each in VALUES)], ids=repr)
def test_records_cross_an_exchange_and_state_as_they_are(records):
    windows = Flow().read(records).shuffle().key_by(lambda _: 0).window(Tumbling(count=100))
    (result,) = collect(windows.collect())
    assert repr(result.value) == repr(records)
    assert all(each.note == "made" for each in result.value if isinstance(each, Order))


def test_keys_come_back_as_they_were_and_equal_keys_are_one():
    noon = datetime(2020, 1, 1, 12, tzinfo=UTC)
    keys = [
        (1, "a"),
        Point(1, ()),
        Color.RED,
        noon,
        b"x",
        None,
        2.5,
        "é\ud800",
        2**70,
        Decimal("0.1"),
    ]
    equal = [2, 2.0, Decimal("2.00"), noon.astimezone(datetime.now().astimezone().tzinfo)]
    windows = Flow(tasks=3).read(keys + equal).key_by(lambda key: key).window(Tumbling(count=9))
    counts = {repr(each.key): each.value for each in collect(windows.count())}
    assert [hash_of(e) for e in keys] == [codec.hash_of(stored_key(e)) for e in keys]
    assert counts == {repr(each): 1 for each in keys} | {"2": 3, repr(noon): 2}


def test_a_branch_does_not_see_what_another_changes():
    def change(record):
        record["n"] += 1
        return record

    flow = Flow()
    source = flow.read([{"n": 0}])
    branches = source.map(change), source.filter(bool).map(change), source
    with FlowTester(flow, *branches) as tester:
        tester.end_input()
        assert [tester.results(each) for each in branches] == [[{"n": 1}], [{"n": 1}], [{"n": 0}]]


def bump(record):
    record["n"] += 1
    return record


def bump_within(record):
    bump(record["within"])
    return record["within"]


def bump_all(records):
    return list(map(bump, records))


@pytest.mark.parametrize("is_fused", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        lambda stream: stream.map(bump),
        lambda stream: stream.map(lambda r: bump(r)),
        lambda stream: stream.map(lambda r: r.update(n=r["n"] + 1) or r),
        lambda stream: stream.map(lambda r: {"within": r}).map(bump_within),
        lambda stream: stream.map_batch(bump_all),
    ],
)
def test_a_record_that_is_shared_is_changed_once_for_each_use(change, is_fused):
    table = {"a": {"n": 0}}
    stream = Flow().read(["a", "a"]).flat_map(lambda key: [table[key]] * 2)
    assert collect(change(stream if is_fused else stream.shuffle())) == [{"n": 1}] * 4
    assert table == {"a": {"n": 0}}


def test_a_generator_may_change_what_it_has_yielded():
    def count_on(record):
        for _ in range(2):
            yield bump(record)

    def remember(context, record):
        for _ in range(2):
            context.state["n"] = context.state.get("n", 0) + 1
            yield context.state

    wanted = [{"n": 1}, {"n": 2}]
    assert collect(Flow().read(lambda: count_on({"n": 0}))) == wanted
    assert collect(Flow().read([{"n": 0}]).flat_map(count_on)) == wanted
    assert collect(Flow().read([{"n": 0}]).flat_map(lambda r: count_on(r))) == wanted
    assert collect(Flow().read([0]).key_by(str).process(remember)) == wanted


def test_a_branch_does_not_see_what_a_key_or_a_filter_takes_out():
    flow = Flow()
    source = flow.read([{"a": 1, "b": 2}])
    branches = source.key_by(lambda r: r.pop("a")).distinct(), source.filter(lambda r: r.pop("b"))
    with FlowTester(flow, *branches, source) as tester:
        tester.end_input()
        found = [tester.results(each) for each in (*branches, source)]
    assert found == [[{"b": 2}], [{"a": 1}], [{"a": 1, "b": 2}]]


def test_a_function_that_only_reads_is_spared_the_copy():
    reading = [
        *(str, itemgetter(0), lambda r: r | {"n": r["n"] * 2}, lambda r: r.key <= 1),
        *(lambda r: int(r.get("n", "").strip()), lambda r: [len(each) for each in r]),
    ]
    assert not any(map(can_change, reading))
    assert all(map(can_change, [bump, lambda r, f=bump: f(r), lambda r: [e.pop() for e in r]]))


@pytest.mark.parametrize("texts", [["", ""], ["a\0b", "c"], ["\0"], ["é", "\ud800", ""]])
def test_any_text_crosses_an_exchange_as_its_own_key(texts):
    flow = Flow(tasks=1)
    latest = flow.read(texts).key_by(lambda text: text).reduce(lambda _, text: text)
    assert collect(latest) == [(each, each) for each in texts]
