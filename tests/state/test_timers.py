"""Timers and expiry of keyed state."""

import random
from collections import defaultdict

import pytest

from chains import chain
from squall import Grouping, Spout
from squall.state import AggregateBolt, StatefulBolt, TransactionalBolt
from squall.state.keyed import timers
from squall.state.store.scope import Rows
from squall.stream.errors import SquallError
from squall.testing import BoltTester

FIELDS = ["key", "time"]


class Quiet(StatefulBolt):
    """Emits a key's count ten seconds after its last input."""

    outputs = ["key", "count", "time"]

    def update(self, state, tup):
        state["n"] = state.get("n", 0) + 1
        self.set_key_timer(10)

    def process_key_timer(self, state, timer):
        self.emit([*timer.key, state.pop("n"), timer.time])


class EventQuiet(Quiet):
    time_field = "time"
    lag_secs = 2


def keyed(bolt, conf=None, **options):
    return BoltTester(bolt, FIELDS, conf, key=["key"], **options)


def reach(tester, time):
    """One record alone does not move the watermark."""
    tester.send(["other", time], ["other", time + 0.001])


def test_a_timer_by_the_clock_is_replaced_and_outlasts_a_restart():
    with keyed(Quiet) as tester:
        tester.send(["a", 0], ["b", 0])
        tester.advance(4)
        tester.send(["a", 0])
        tester.restart()
        tester.advance(5.9)
        assert tester.emitted() == []
        tester.advance(0.1)
        assert tester.emitted() == [("b", 1, 10)]
        tester.restart()
        tester.advance(100)
        assert tester.emitted() == [("b", 1, 10), ("a", 2, 14)]


def test_timers_in_event_time_wait_for_the_watermark_and_fire_in_order():
    with keyed(EventQuiet) as tester:
        tester.send(["a", 103], ["b", 101], ["c", 102], ["d", 104])
        tester.advance(1000)
        reach(tester, 112.9)
        assert tester.emitted() == []
        reach(tester, 115)
        assert tester.emitted() == [("b", 1, 111), ("c", 1, 112), ("a", 1, 113)]
        tester.send(["late", 5])
        assert tester.emitted()[3:] == [("late", 1, 15)]


def test_idle_secs_lets_the_clock_move_event_time():
    with keyed(type("Idle", (EventQuiet,), {"idle_secs": 3})) as tester:
        tester.send(["a", 100])
        tester.advance(11)
        assert tester.emitted() == []
        tester.advance(3)
        assert tester.emitted() == [("a", 1, 110)]


def test_names_cancelling_units_and_both_kinds_of_time():
    class Named(StatefulBolt):
        outputs = ["name", "time"]
        time_field, time_unit, lag_secs = "time", "ms", 0

        def update(self, state, tup):
            if tup.values.key == "a":
                self.set_key_timer(at=tup.values.time + 500, name="at")
                self.set_key_timer(at="1970-01-01T00:00:02", name="text")
                self.set_key_timer(7, name="clock", by_clock=True)
                self.set_key_timer(0.1, name="cancelled")
                self.cancel_key_timer("cancelled")

        def process_key_timer(self, state, timer):
            self.emit([timer.name, timer.time])

    with keyed(Named) as tester:
        tester.send(["a", 1000])
        reach(tester, 3000)
        tester.advance(7)
        assert tester.emitted() == [("at", 1500), ("text", 2000), ("clock", 7000)]


def test_an_input_without_a_time_is_set_aside():
    with keyed(EventQuiet) as tester:
        tester.send(["a", "soon"], ["a", 1], ["a", None], ["a"])
        reach(tester, 20)
        assert tester.dead_letters() == [("a", "soon"), ("a", None), ("a",)]
        assert tester.emitted() == [("a", 1, 11)]


@pytest.mark.parametrize("hook", ["update", "report", "store"])
def test_a_failed_input_takes_its_timers_back(hook):
    class Failing(EventQuiet):
        def update(self, state, tup):
            super().update(state, tup)
            if tup.values.time == 5:
                self.set_key_timer(1, name="extra")
                state["bad"] = object() if hook == "store" else None
                assert hook != "update"

        def report(self, state, tup):
            assert hook != "report" or tup.values.time != 5

    with keyed(Failing, raise_errors=False) as tester:
        tester.send(["a", 1], ["a", 2])
        tester.send(["a", 3], ["a", 5])
        tester.advance(10)
        reach(tester, 20)
        assert tester.dead_letters() == [("a", 5)]
        assert tester.emitted() == [("a", 3, 13)]


def test_a_timer_that_raises_leaves_a_dead_letter_and_the_state():
    class Failing(Quiet):
        def process_key_timer(self, state, timer):
            super().process_key_timer(state, timer)
            if timer == (("a",), "", 10):
                self.set_key_timer(1)
                raise ValueError("no")

    with keyed(Failing) as tester:
        tester.send(["a", 0], ["b", 0])
        tester.advance(20)
        assert tester.dead_letters() == [("a", "", 10)]
        assert "the timer of the key ['a']" in tester.cluster.errors("tested")[0]
        tester.send(["a", 0])
        tester.advance(10)
        assert tester.emitted() == [("b", 1, 10), ("a", 2, 30)]


class Expiring(StatefulBolt):
    outputs = ["key", "count"]
    expire_secs = 10

    def update(self, state, tup):
        state["n"] = state.get("n", 0) + 1

    def process_expired(self, state, timer):
        self.emit([*timer.key, state["n"]])


def test_a_key_expires_after_its_last_input_and_leaves_no_row():
    with keyed(Expiring) as tester:
        tester.send(["a", 0], ["b", 0])
        tester.advance(9)
        tester.send(["a", 0])
        tester.advance(9)
        tester.send(["b", 0])
        tester.advance(20)
        assert tester.emitted() == [("b", 1), ("a", 2), ("b", 1)]
        tester.restart()
        assert not any(tester.instance.runtime_context.operator.state.scan())


def test_a_longer_expiry_applies_to_stored_keys(monkeypatch):
    with keyed(Expiring) as tester:
        tester.send(["a", 0])
        monkeypatch.setattr(Expiring, "expire_secs", 30)
        tester.restart()
        tester.advance(29)
        assert tester.emitted() == []
        tester.advance(1)
        assert tester.emitted() == [("a", 1)]


def test_the_stock_aggregates_expire():
    conf = {"aggregate.key": "key", "aggregate.expire.secs": 5}
    with keyed(AggregateBolt, conf) as tester:
        for pause in 4, 4, 6, 0:
            tester.send(["a", 0])
            tester.advance(pause)
        assert [count for _, count in tester.emitted()] == [1, 2, 3, 1]


def test_a_checkpoint_and_a_restore_read_little_of_many_idle_keys(monkeypatch):
    monkeypatch.setattr(timers, "_PAGE_ROWS", 10)
    read = []
    for name in "get", "between":
        plain = getattr(Rows, name)
        monkeypatch.setattr(Rows, name, lambda *a, f=plain: read.extend(rows := f(*a)) or rows)
    with keyed(Expiring) as tester:
        tester.send(*[[n, 0] for n in range(1000)])
        read.clear()
        tester.restart()
        for _ in range(5):
            tester.send([0, 0])
        assert len(read) <= 12
        tester.advance(10)
        assert sorted(tester.emitted()) == [(0, 6), *[(n, 1) for n in range(1, 1000)]]


def test_process_timer_waits_for_the_restore():
    class Early(Quiet):
        def initialize(self, conf, context):
            self.set_timer(0)

        def process_timer(self):
            self.for_each_state(lambda key, state: self.emit([*key, state["n"], 0]))

    with keyed(Early) as tester:
        tester.send(["a", 0])
        tester.restart()
        assert tester.emitted() == [("a", 1, 0)] and not tester.cluster.errors("tested")


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        ({"update": lambda self, *_: self.set_key_timer()}, "either `secs` or `at`"),
        ({"update": lambda self, *_: self.set_key_timer(float("nan"))}, "nan seconds"),
        ({"update": lambda self, *_: self.set_key_timer(1, name=2)}, "name is text"),
        ({"report": lambda self, *_: self.set_key_timer(1)}, "Only `update`"),
        ({"process_key_timer": lambda self, *_: self.set_key_timer(0)}, "only set a later"),
        ({"process_key_timer": StatefulBolt.process_key_timer}, "must define"),
    ],
)
def test_a_wrong_timer_says_why(wrong, complaint):
    with keyed(type("Wrong", (Quiet,), wrong)) as tester:
        tester.send(["a", 0])
        tester.advance(10)
        assert complaint in tester.cluster.errors("tested")[0]


@pytest.mark.parametrize(
    "wrong", [{"expire_secs": 0}, {"lag_secs": -1}, {"time_unit": "h"}, {"time_field": "when"}]
)
def test_wrong_options_are_refused(wrong):
    with pytest.raises(SquallError, match=next(iter(wrong))):
        keyed(type("Wrong", (Quiet,), wrong))


class PerMinute(StatefulBolt):
    """Counts by minute, with one timer that moves on to the key's next minute."""

    outputs = ["key", "minute", "count"]
    time_field = "time"
    cached_keys = 6

    def update(self, state, tup):
        minute = tup.values.time // 60
        state[minute] = state.get(minute, 0) + 1
        self.set_key_timer(at=(min(state) + 1) * 60)

    def process_key_timer(self, state, timer):
        self.emit([*timer.key, minute := min(state), state.pop(minute)])
        if state:
            self.set_key_timer(at=(min(state) + 1) * 60)


def reading(records):
    class Records(Spout):
        outputs = FIELDS

        def restore(self, positions):
            self.next = positions.get("next", 0)

        def snapshot(self):
            return {"next": self.next}

        def next_tuple(self):
            for row in records[self.next : self.next + 20]:
                self.emit(row)
                self.next += 1

    return Records


def sink_into(written):
    class Table(TransactionalBolt):
        def abort(self):
            self.rows = []

        def process(self, tup):
            self.rows.append(tuple(tup.values))

        def prepare(self):
            rows, self.rows = self.rows, []
            return rows or None

        def commit(self, prepared, transaction):
            written[transaction.writer, transaction.number] = prepared

    return Table


@pytest.mark.parametrize("seed", range(3))
def test_timers_fire_once_through_crashes_and_new_task_counts(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(timers, "_PAGE_ROWS", 3)
    rng, written, expected = random.Random(seed), {}, defaultdict(int)
    records = [[rng.randrange(30), n + rng.randrange(5)] for n in range(600)]
    for key, time in records:
        expected[key, time // 60] += 1
    classes = reading([*records, ["end", 1000], ["end", 1001]]), PerMinute, sink_into(written)
    conf = {"topology.state.url": f"sqlite:///{tmp_path}/s", "topology.checkpoint.interval.secs": 2}
    for par, steps in (2, 15), (3, 15), (1, 5), (4, 0):
        with chain(*classes, par=par, grouping=Grouping.fields("key"), conf=conf) as cluster:
            for _ in range(steps):
                cluster.next_tuple("c0")
                cluster.advance(rng.random() * 2)
                if rng.random() < 0.2:
                    cluster.restart(rng.choice(["c0", "c1", "c2"]))
            if not steps:
                cluster.next_tuple("c0", times=40)
                cluster.advance(10)
    got = sorted(tuple(row) for rows in written.values() for row in rows)
    assert got == sorted((*pair, count) for pair, count in expected.items())


def test_at_the_end_a_timer_may_move_on_through_the_keys_inputs():
    with keyed(PerMinute) as tester:
        tester.send(["a", 200], ["a", 10], ["a", 70], ["b", 1], ["a", 11])
        tester.end_input()
        assert sorted(tester.emitted()) == [("a", 0, 2), ("a", 1, 1), ("a", 3, 1), ("b", 0, 1)]


@pytest.mark.parametrize("field", ["time", None])
def test_at_the_end_a_repeating_timer_stops_and_a_chain_of_names_goes_on(field):
    class Repeating(StatefulBolt):
        outputs = ["name", "time"]
        time_field = field

        def update(self, state, tup):
            self.set_key_timer(10, name="first")

        def process_key_timer(self, state, timer):
            self.emit([timer.name, timer.time])
            self.set_key_timer(10, name="again")

    with keyed(Repeating) as tester:
        tester.send(["a", 0])
        tester.end_input()
        assert tester.emitted() == [("first", 10), ("again", 20)]


@pytest.mark.parametrize("has_hook", [True, False])
def test_at_the_end_keys_expire_only_for_a_bolt_that_hears_of_it(has_hook):
    hooks = {} if has_hook else {"process_expired": StatefulBolt.process_expired}
    with keyed(type("Kept", (Expiring,), hooks)) as tester:
        tester.send(["a", 0])
        tester.end_input()
        kept = []
        tester.instance.for_each_state(lambda key, state: kept.append(key))
        assert (tester.emitted(), kept) == (([("a", 1)], []) if has_hook else ([], [("a",)]))


@pytest.mark.parametrize(("holds", "order"), [(True, ["a", "next"]), (False, ["next", "a"])])
def test_a_timer_holds_event_time_back_downstream_until_it_has_fired(holds, order):
    class Delays(StatefulBolt):
        outputs = FIELDS
        time_field, lag_secs = "time", 0

        def update(self, state, tup):
            if tup.values.key == "a":
                self.set_key_timer(100, holds_windows=holds)
            else:
                self.emit(tup.values)

        def process_key_timer(self, state, timer):
            self.emit([*timer.key, timer.time - 100])

    class Sorts(Delays):
        def update(self, state, tup):
            if tup.values.key != "other":
                self.set_key_timer(1)

    with chain(reading([]), Delays, Sorts, grouping=Grouping.fields("key")) as cluster:
        cluster.feed("c0", ["a", 10], ["next", 20])
        for time in 50, 200:
            cluster.feed("c0", ["other", time], ["other", time + 1])
        assert [key for key, _ in cluster.emitted("c2")] == order
