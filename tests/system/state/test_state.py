"""Keyed state, on the test cluster and a real SQLite file."""

import math
from collections import Counter, defaultdict, deque
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squall import Bolt, Grouping, Spout, Topology
from squall.state import AggregateBolt, StatefulBolt, Store
from squall.state.store import codec
from squall.stream.errors import SquallError
from squall.testing import BoltTester, LocalCluster


class Count(StatefulBolt):
    outputs = ["word", "count"]

    def update(self, state, tup):
        state["n"] = state.get("n", 0) + 1
        if tup.values.id == "poison":
            raise ValueError("poisoned")

    def report(self, state, tup):
        self.emit([tup.values.word, state["n"]])


class ExactCount(Count):
    record_id = ["id"]


class Source(Spout):
    outputs = ["word", "id"]

    def next_tuple(self):
        pass


def counting(bolt=Count, conf=None, **options):
    return BoltTester(bolt, ["word", "id"], conf, key=["word"], **options)


def test_state_outlasts_a_restart():
    with counting() as tester:
        tester.send(["a", 1], ["b", 2], ["a", 3])
        tester.restart()
        tester.send(["a", 4])
        assert tester.emitted() == [("a", 1), ("b", 1), ("a", 2), ("a", 3)]
        assert len(tester.acked()) == 4


def test_a_duplicate_is_reported_and_not_counted():
    with counting(ExactCount) as tester:
        tester.send(["a", 1], ["a", 1], ["b", 1])
        tester.restart()
        tester.send(["a", 1], ["a", 2], ["a", 1])
        assert tester.emitted() == [("a", 1), ("a", 1), ("b", 1), ("a", 1), ("a", 2), ("a", 2)]
        assert len(tester.acked()) == 6


def test_each_stream_of_a_join_has_its_own_record_ids():
    class Join(Topology):
        orders, payments = Source.spec(), Source.spec()
        count = ExactCount.spec(inputs=dict.fromkeys([orders, payments], Grouping.fields("word")))

    with LocalCluster(Join) as cluster:
        for spout in ["orders", "payments"] * 2:
            cluster.feed(spout, ["a", 1])
        assert [count for _, count in cluster.emitted("count")] == [1, 2, 2, 2]


def test_ids_expire_by_running_time():
    class Brief(ExactCount):
        dedupe_secs = 10

    with counting(Brief) as tester:
        tester.send(["a", 1])
        tester.advance(9)
        tester.send(["b", 2])
        tester.send(["a", 1])
        tester.advance(4)
        tester.send(["b", 3])
        tester.send(["a", 1])
        assert [count for word, count in tester.emitted() if word == "a"] == [1, 1, 2]


@pytest.mark.parametrize("before", [2, 40])
@pytest.mark.parametrize("bolt", [Count, ExactCount])
def test_an_exception_takes_back_only_its_own_input(bolt, before):
    with counting(bolt) as tester:
        warm_up(tester)
        tester.send(*[["a", n] for n in range(before)], ["a", "poison"], ["a", 0], ["b", 0])
        tester.restart()
        tester.send(["a", "last"])
        assert tester.failed() == [("a", "poison")]
        assert tester.emitted()[-1] == ("a", before + (2 if bolt is Count else 1))
        assert "poisoned" in tester.cluster.errors("tested")[0]


@pytest.mark.parametrize(
    ("update", "complaint"),
    [
        (lambda self, state, tup: state.update(x=defaultdict(lambda: 0)), "whose factory is"),
        (lambda self, state, tup: state.update(x=state), "Cannot store"),
        (lambda self, state, tup: {"n": 1}, "not return another"),
        (lambda self, state, tup: self.emit(["a", 1]), "emit in `report`"),
    ],
)
def test_a_mistake_in_update_sets_the_input_aside_and_says_why(update, complaint):
    bolt = type(
        "Wrong", (StatefulBolt,), {"update": update, "record_id": "id", "outputs": ["a", "b"]}
    )
    with counting(bolt, raise_errors=False) as tester:
        tester.send(["a", 1])
        tester.send(["a", 1])  # no duplicate, as it has had no effect
        tester.advance(10)
        assert tester.dead_letters() == [("a", 1)] * 2
        assert complaint in tester.cluster.errors("tested")[0]


def warm_up(tester, *rest):
    """Until the bolt is given whole batches."""
    for number in range(10):
        tester.send(*[["warm", f"{number}-{each}", *rest] for each in range(20)])


def test_taking_back_an_input_is_exact_though_update_changes_its_inputs():
    class Gathering(StatefulBolt):
        outputs = ["items"]

        def update(self, state, tup):
            items = tup.values.order.pop("items")
            if "items" in state:
                state["items"] += items
            else:
                state["items"] = items
            assert tup.values.id != "poison"

        def report(self, state, tup):
            self.emit([state["items"]])

    with BoltTester(Gathering, ["word", "id", "order"], key=["word"]) as tester:
        warm_up(tester, {"items": []})
        tester.send(*[["a", n, {"items": [n]}] for n in (1, 2, "poison", 3, "poison", 4)])
        assert [each[1] for each in tester.failed()] == ["poison"] * 2
        assert tester.emitted()[-1] == ([1, 2, 3, 4],)


def test_only_the_input_that_makes_a_state_unfit_to_store_is_set_aside():
    class Spoiling(ExactCount):
        is_mended = False

        def update(self, state, tup):
            super().update(state, tup)
            if tup.values.id == "spoil" and not self.is_mended:
                state["extra"] = object()

    with counting(Spoiling, raise_errors=False) as tester:
        warm_up(tester)
        tester.send(["a", 1], ["a", 1], ["a", "spoil"], ["a", 2])
        assert tester.dead_letters() == [("a", "spoil")]
        tester.restart()
        tester.send(["a", 2], ["a", 3])
        tester.instance.is_mended = True
        tester.replay_dead_letters()
        assert tester.emitted()[-3:] == [("a", 2), ("a", 3), ("a", 4)]
        assert tester.dead_letters() == []


def test_an_inputs_values_keep_their_names_in_state():
    class Previous(Count):
        def update(self, state, tup):
            state["n"] = state["last"].id if state else None
            state["last"] = tup.values

    with counting(Previous) as tester:
        tester.send(["a", 1], ["a", 2])
        tester.restart()
        tester.send(["a", 3])
        assert tester.emitted() == [("a", None), ("a", 1), ("a", 2)]


async def asynchronous(self, *_):
    pass


@pytest.mark.parametrize(
    "wrong",
    [
        {"process_all": lambda self, tups: None},
        {"process_timer": asynchronous},
        {"auto_ack": True},
        {"update": asynchronous},
        {"process_tick": asynchronous},
    ],
)
def test_what_would_undo_the_commits_is_refused_where_it_is_written(wrong):
    with pytest.raises(SquallError, match=rf"test_state.py, line \d+: Wrong.*{next(iter(wrong))}"):
        type("Wrong", (Count,), wrong).spec(inputs={Source.spec(): Grouping.GLOBAL})


def test_a_store_beside_keyed_state_is_refused_at_the_start():
    class Both(Count):
        def initialize(self, conf, context):
            self.store = Store(self)

    with pytest.raises(SquallError, match="opens its state twice"):
        counting(Both)


@pytest.mark.parametrize("par", [2, 3, 4, 5])
def test_the_global_key_is_visited_by_the_task_that_updates_it(par):
    class Resetting(Count):
        def process_tick(self, tup):
            self.for_each_state(lambda key, state: state.clear())

    class Global(Topology):
        source = Source.spec()
        count = Resetting.spec(inputs={source: Grouping.GLOBAL}, par=par)

    with LocalCluster(Global, {"topology.tick.tuple.freq.secs": 5}) as cluster:
        cluster.feed("source", ["a", 1])
        cluster.advance(6)
        cluster.feed("source", ["a", 2])
        assert cluster.emitted("count") == [("a", 1), ("a", 1)]


def test_a_null_id_or_a_short_tuple_fails_alone():
    with counting(ExactCount) as tester:
        tester.send(["a", 1], ["a", None], ["a"], ["a", 2])
        assert tester.failed() == [("a", None), ("a",)]
        assert tester.emitted() == [("a", 1), ("a", 2)]


def test_keys_differ_as_they_do_for_a_grouping():
    keys = [1, 1.0, True, "1", None, math.nan, b"1", [1], {"a": 1, "b": 2}, "x" * 5000, 10**30]
    with counting() as tester:
        tester.send(*[[key, 0] for key in keys])
        tester.restart()
        tester.send([{"b": 2, "a": 1}, 0], ["x" * 5000, 0], [math.nan, 0], [10**30 + 1, 0])
        assert [count for _, count in tester.emitted()] == [1] * len(keys) + [2, 2, 2, 1]


def test_few_cached_keys_change_nothing():
    class Forgetful(Count):
        cached_keys = 4

    with counting(Forgetful) as tester:
        for _ in range(3):
            tester.send(*[[word, 0] for word in range(20)])
        assert tester.emitted()[-20:] == [(word, 3) for word in range(20)]
        assert len(tester.instance.runtime_context.operator._cache) <= 4


def test_a_tick_can_visit_and_expire_every_key():
    class Expiring(Count):
        def process_tick(self, tup):
            self.for_each_state(self.expire)

        def expire(self, key, state):
            if state["n"] < 2:
                self.emit([*key, "expired"])
                state.clear()

    with counting(Expiring, {"topology.tick.tuple.freq.secs": 5}) as tester:
        tester.send(["a", 1], ["a", 2], ["b", 3])
        tester.advance(10)
        tester.send(["a", 4], ["b", 5])
        assert tester.emitted()[3:] == [("b", "expired"), ("a", 3), ("b", 1)]


def test_a_visit_that_raises_holds_no_other_key_up():
    class Expiring(Count):
        def process_tick(self, tup):
            self.for_each_state(self.expire)

        def expire(self, key, state):
            self.emit([*key, "gone"])
            state.clear()
            assert key != ("b",)

    with counting(Expiring, {"topology.tick.tuple.freq.secs": 5}) as tester:
        tester.send(*[[word, 1] for word in "abc"])
        tester.advance(6)
        tester.send(*[[word, 2] for word in "abc"])
        assert tester.emitted()[3:] == [("a", "gone"), ("c", "gone"), ("a", 1), ("b", 2), ("c", 1)]
        assert 'The key was ["b"]' in tester.cluster.errors("tested")[0]


KEYS = st.one_of(st.text(), st.integers(), st.binary(), st.tuples(st.integers(), st.text()))
VALUES = st.recursive(
    st.one_of(
        KEYS,
        st.none(),
        st.booleans(),
        st.floats(allow_nan=False),
        st.sets(st.integers(0, 7)),
        st.sampled_from(["\ud800", -(10**40), Decimal("1.10"), Counter("aab"), deque([1], 3)]),
        st.sampled_from([date.max, datetime.min, datetime.fromtimestamp(0, UTC), timedelta(-1, 2)]),
    ),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@given(VALUES)
def test_a_stored_value_comes_back_as_it_was(value):
    assert repr(codec.unpack(codec.pack(value))) == repr(value)


def test_an_unkeyed_input_is_refused_where_it_is_written():
    with pytest.raises(SquallError, match=r"test_state.py, line \d+: .* grouped by fields"):
        Count.spec(inputs=[Source.spec()])


def test_a_test_never_touches_the_topologys_own_database():
    class Live(Topology):
        config = {"topology.state.url": "postgresql://127.0.0.1:1/live"}
        source = Source.spec()
        count = Count.spec(inputs={source: Grouping.fields("word")}, par=2)

    with LocalCluster(Live) as cluster:
        cluster.feed("source", ["a", 1])
        assert cluster.acked("source") == [0]


def aggregating(**options):
    class Sales(Source):
        outputs = ["shop", "id", "amount"]

    class Aggregating(Topology):
        source = Sales.spec()
        totals = AggregateBolt.spec(inputs={source: Grouping.fields("shop")}, par=2, **options)

    return LocalCluster(Aggregating)


def test_the_stock_aggregates():
    names = "count", "sum", "min", "max", "mean", "first", "last"
    compute = {"all": "COUNT(*)"} | {name: f" {name}( amount )" for name in names}
    with aggregating(key="shop", record_id="id", compute=compute) as cluster:
        cluster.feed("source", ["a", 1, None], ["a", 2, 4], ["a", 2, 4], ["a", 3, "9"])
        cluster.restart("totals")
        cluster.feed("source", ["a", 4, 1])
        assert cluster.emitted("totals") == [
            ("a", 1, 0, 0, None, None, None, None, None),
            *[("a", 2, 1, 4, 4, 4, 4, 4, 4)] * 2,
            ("a", 3, 2, 5, 1, 4, 2.5, 4, 1),
        ]
        cluster.advance(10)
        assert cluster.dead_letters("totals") == [("a", 3, "9")]


@pytest.mark.parametrize("first", [math.nan, {"cents": 1}])
def test_a_first_value_with_no_order_does_not_spoil_its_key(first):
    with aggregating(key="shop", compute={"low": "min(amount)"}) as cluster:
        cluster.feed("source", ["a", 1, first], ["a", 2, 4], ["a", 3, 3])
        assert cluster.emitted("totals") == [("a", 4), ("a", 3)]
        assert "neither less nor more" in cluster.errors("totals")[0]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, r"grouped by \['shop'\]"),
        ({"key": "shop", "record_id": "di"}, r"record_id names \['di'\]"),
        ({"key": "shop", "compute": {"x": "median(amount)"}}, "cannot hold 'median"),
        ({"key": "shop", "compute": {"x": "sum(price)"}}, r"compute names \['price'\]"),
        ({"key": "shop", "dedupe_secs": -1}, "aggregate.dedupe.secs cannot be -1"),
        ({"keys": "shop"}, "no option keys"),
    ],
)
def test_wrong_options_are_refused_before_anything_runs(options, complaint):
    with pytest.raises(SquallError, match=complaint):
        aggregating(**options)


def test_the_earliest_timer_wins_and_comes_once():
    class Timed(Bolt):
        outputs = ["at"]

        def process(self, tup):
            self.set_timer(tup.values.secs)

        def process_timer(self):
            self.emit([tester.cluster.now])

    with BoltTester(Timed, ["secs"]) as tester:
        tester.send([5], [2], [3])
        tester.advance(10)
        assert tester.emitted() == [(2,)]
