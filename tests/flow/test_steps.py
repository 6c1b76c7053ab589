"""Each step's results, against values worked out by hand."""

import asyncio
from collections import Counter
from decimal import Decimal
from math import fsum

import pytest

from squall import Bolt, Spout
from squall.flow import Files, Flow, Session, Sliding, Tumbling, WindowResult
from squall.state.keyed.timed import TimedOperator
from squall.testing import FlowTester, collect


def first(pair):
    return pair[0]


def second(pair):
    return pair[1]


def timed(flow, records, **options):
    """Each record is a key, a value and a time."""
    return flow.read(records, time=lambda record: record[2], **options)


def test_steps_without_state():
    numbers = Flow().read(range(6))
    even, odd = numbers.split(lambda n: n % 2 == 0)
    result = (
        even.map(lambda n: n * 10)
        .merge(odd.flat_map(lambda n: (str(n) for _ in range(2))))
        .filter(lambda each: each not in (20, "3"))
        .map_batch(lambda batch: [(each, len(batch) <= 3) for each in batch], size=3)
    )
    assert Counter(collect(result)) == {(0, True): 1, (40, True): 1, ("1", True): 2, ("5", True): 2}


def test_any_function_may_be_async():
    running = Counter()

    async def double(n):
        running["now"] += 1
        running["most"] = max(running["most"], running["now"])
        await asyncio.sleep(0.001 * (n % 3))
        running["now"] -= 1
        return 2 * n

    async def twice(n):
        yield n
        yield n

    async def add(a, b):
        return a + b

    async def numbers():
        for n in range(20):
            yield n

    async def is_small(n):
        return n < 6

    doubled = Flow().read(numbers).map(double, concurrency=5)
    assert collect(doubled) == list(range(0, 40, 2))
    assert running["most"] == 5
    sums = doubled.filter(lambda n: is_small(n)).flat_map(twice).key_by(is_small).reduce(add)
    assert collect(sums) == [(True, n) for n in (0, 0, 2, 4, 8, 12)]


def test_running_aggregates():
    keyed = Flow().read([("a", 1), ("b", 5), ("a", 2)]).key_by(first)
    assert collect(keyed.count()) == [("a", 1), ("b", 1), ("a", 2)]
    assert collect(keyed.sum(second)) == [("a", 1), ("b", 5), ("a", 3)]
    assert collect(keyed.reduce(max)) == [("a", ("a", 1)), ("b", ("b", 5)), ("a", ("a", 2))]
    assert collect(keyed.distinct()) == [("a", 1), ("b", 5)]

    def note(seen, pair):
        seen.append(pair[1])
        return seen

    assert collect(keyed.fold([], note)) == [("a", [1]), ("b", [5]), ("a", [1, 2])]


RECORDS = [("a", 4, 1), ("a", 1, 8), ("b", 7, 9), ("a", 3, 2), ("a", 9, 12)]


@pytest.mark.parametrize(
    ("aggregate", "values"),
    [
        (lambda w: w.count(), [3, 1, 1]),
        (lambda w: w.sum(second), [8, 9, 7]),
        (lambda w: w.mean(second), [8 / 3, 9, 7]),
        (lambda w: w.min(second), [1, 9, 7]),
        (lambda w: w.max(by=second), [RECORDS[0], RECORDS[4], RECORDS[2]]),
        (lambda w: w.top(2, second), [[RECORDS[0], RECORDS[3]], [RECORDS[4]], [RECORDS[2]]]),
        (lambda w: w.reduce(min), [RECORDS[1], RECORDS[4], RECORDS[2]]),
        (lambda w: w.fold("", lambda text, r: text + str(r[1])), ["413", "9", "7"]),
        (lambda w: w.fold(set(), lambda s, r: s | {r[1]}, merge=set.union), [{1, 3, 4}, {9}, {7}]),
        (lambda w: w.collect(second), [[4, 3, 1], [9], [7]]),
    ],
)
def test_window_aggregates(aggregate, values):
    windows = timed(Flow(), RECORDS).key_by(first).window(Tumbling(secs=10))
    bounds = [("a", 0, 10), ("a", 10, 20), ("b", 0, 10)]
    expected = [WindowResult(*each, value) for each, value in zip(bounds, values, strict=True)]
    assert sorted(collect(aggregate(windows))) == expected


def test_shapes():
    keyed = timed(Flow(), RECORDS).filter(lambda r: r[0] == "a").key_by(first)

    def windows(shape):
        folded = keyed.window(shape).fold("", lambda text, r: text + str(r[1]))
        return [each[1:] for each in sorted(collect(folded))]

    assert windows(Session(gap_secs=5)) == [(1, 7, "43"), (8, 17, "19")]
    sliding = [(-5, 5, "43"), (0, 10, "431"), (5, 15, "19"), (10, 20, "9")]
    assert windows(Sliding(secs=10, every=5)) == sliding
    assert windows(Tumbling(count=3)) == [(0, 3, "413"), (3, 6, "9")]


@pytest.mark.parametrize("kind", [float, Decimal])
def test_numbers_add_up_alike_however_they_are_grouped(kind):
    values = list(map(kind, ["1e30", "0.1", "-1e30", "0.3", "1e-9"])) * 7
    flow = Flow()
    source = timed(flow, [])
    sums = source.key_by(first).window(Tumbling(secs=10)).sum(second)
    with FlowTester(flow, sums) as tester:
        for start in range(0, len(values), 3):
            tester.feed(source, [("a", each, 1) for each in values[start : start + 3]])
        tester.end_input()
        assert tester.results()[0].value == (
            fsum(values) if kind is float else Decimal("2.800000007")
        )


def test_windows_close_by_the_records_that_are_filtered_out_too_and_feed_later_windows():
    flow = Flow()
    source = timed(flow, [], lag_secs=1)
    counts = source.filter(second).key_by(first).window(Tumbling(secs=10)).count()
    totals = counts.key_by(lambda _: "all").window(Tumbling(secs=20)).sum(lambda r: r.value)
    with FlowTester(flow, counts, totals) as tester:
        tester.feed(source, [("a", 1, 3), ("b", 1, 4), ("a", 0, 12), ("a", 0, 13)])
        assert sorted(tester.results(counts)) == [("a", 0, 10, 1), ("b", 0, 10, 1)]
        tester.feed(source, [("a", 1, 19)])
        assert tester.results(totals) == []
        tester.feed(source, [("a", 0, 22), ("a", 0, 23)])
        assert tester.results(totals) == [("all", 0, 20, 3)]


def test_windows_without_event_time_go_by_the_clock():
    flow = Flow()
    words = flow.read(Files("/words.txt"))
    words.key_by(str).window(Tumbling(secs=10)).count().write(Files("/counts"))
    with FlowTester(flow) as tester:
        tester.feed("read-words", "aab")
        tester.advance(11)
        assert tester.results("write-counts") == [("a", 0, 10, 2), ("b", 0, 10, 1)]


def test_process_has_state_and_timers_in_both_kinds_of_time():
    def on_record(context, record):
        context.state.setdefault("seen", []).append(record[1])
        context.set_timer(10, name="event")
        context.set_timer(3, name="clock", by_clock=True)
        yield context.state["seen"]

    def on_timer(context, name):
        return [(context.key, name, context.time)]

    flow = Flow()
    source = timed(flow, [], lag_secs=0)
    results = source.key_by(lambda r: (r[0], 1)).process(on_record, on_timer=on_timer)
    with FlowTester(flow, results) as tester:
        tester.feed(source, [("a", "x", 100), ("a", "y", 102)])
        tester.advance(4)
        assert tester.results() == [["x"], ["x", "y"], (("a", 1), "clock", 102)]
        tester.feed(source, [("b", "z", 113), ("b", "z", 114)])
        assert tester.results()[5:] == [(("a", 1), "event", 112)]


def test_distinct_forgets_a_key():
    flow = Flow()
    source = flow.read([])
    with FlowTester(flow, source.key_by(str).distinct(expire_secs=5)) as tester:
        tester.feed(source, "aab")
        tester.advance(3)
        tester.feed(source, "a")
        tester.advance(3)
        tester.feed(source, "ab")
        assert tester.results() == ["a", "b", "b"]


def test_join():
    flow = Flow()
    clicks = timed(flow, [("a", "c1", 0), ("b", "c2", 1), ("a", "c3", 30)]).key_by(first)
    orders = timed(flow, [("a", "o1", 10), ("a", "o2", 20), ("b", "o3", 11.5)]).key_by(first)

    def pairs(how):
        joined = clicks.join(orders, within_secs=10, how=how, name=how)
        return {(left[1], right and right[1]) for left, right in collect(joined)}

    assert pairs("inner") == {("c1", "o1"), ("c3", "o2")}
    assert pairs("left") == {("c1", "o1"), ("c3", "o2"), ("c2", None)}


def test_lookup_waits_for_its_table_which_then_holds_no_window_back():
    flow = Flow()
    orders = timed(flow, [("a", 2, 1), ("z", 1, 2)], lag_secs=0)
    # The table takes several polls to read, and its key comes last.
    prices = flow.read([*(("other", n) for n in range(4500)), ("a", 5), ("a", 7)])
    costs = orders.key_by(first).lookup(prices.key_by(first))
    sums = (
        costs.key_by(bool).window(Tumbling(secs=10)).sum(lambda p: p[0][1] * p[1][1] if p[1] else 0)
    )
    with FlowTester(flow, costs, sums) as tester:
        tester.advance(1)
        assert sorted(tester.results(costs)) == [(("a", 2, 1), ("a", 7)), (("z", 1, 2), None)]
        tester.restart(prices)
        tester.feed(orders, [("a", 1, 11), ("a", 1, 12)])
        assert tester.results(sums) == [(True, 0, 10, 14)]


def test_a_tables_latest_record_counts_even_if_the_clock_goes_back(monkeypatch):
    flow = Flow()
    sales, prices = flow.read([]), flow.read([])
    with FlowTester(flow, sales.key_by(str).lookup(prices.key_by(first))) as tester:
        tester.feed(prices, [("a", 1)])
        monkeypatch.setattr(
            TimedOperator, "_now", lambda self, now=TimedOperator._now: now(self) - 9
        )
        tester.feed(prices, [("a", 2)])
        tester.feed(sales, ["a"])
        assert tester.results() == [("a", ("a", 2))]


def test_serve_answers_from_stored_state():
    flow = Flow(tasks=3)
    source = flow.read([(7, "x"), ("b", "y"), (7, "z")])
    source.key_by(first).count().serve("count", second)
    source.key_by(first).serve("last")
    with FlowTester(flow) as tester:
        tester.advance(1)
        tester.restart("serve-count")
        assert [tester.call("count", key) for key in ("7", "b", "c")] == [2, 1, None]
        assert tester.call("last", "7") == [7, "z"]


class Words(Spout):
    outputs = ["word", "time"]

    def next_tuple(self):
        for n, word in enumerate(vars(self).pop("words", ())):
            self.emit([word, n], tup_id=n)

    def initialize(self, conf, context):
        self.words = ["a", "b", "a"]


class Shout(Bolt):
    outputs = ["loud", "time"]

    def process(self, tup):
        self.emit([tup.values.word.upper(), tup.values.time])


def test_any_spout_and_bolt():
    flow = Flow()
    words = flow.read(Words)
    loud = words.through(Shout.spec(par=2), fields=["word", "time"], time=lambda r: r["time"])
    counts = loud.key_by(lambda r: r["loud"]).window(Tumbling(secs=10)).count()
    with FlowTester(flow, counts, real=[words]) as tester:
        tester.cluster.next_tuple("Words")
        tester.end_input()
        assert sorted(tester.results()) == [("A", 0, 10, 2), ("B", 0, 10, 1)]


def test_map_batch_on_arrow_tables():
    compute = pytest.importorskip("pyarrow.compute")
    records = [{"t": 1, "n": 2}, {"t": 2, "n": 3, "note": "x"}, {"t": 11, "n": 4}]
    result = (
        Flow()
        .read(records, time=lambda r: r["t"])
        .map_batch(lambda t: t.append_column("m", compute.multiply(t["n"], 10)), arrow=True)
        .map_batch(
            lambda t: t.filter(compute.is_null(t["note"])), arrow=True, time=lambda r: r["t"]
        )
        .key_by(bool)
        .window(Tumbling(secs=10))
        .sum(lambda r: r["m"])
    )
    assert [each.value for each in collect(result)] == [20, 40]


def test_numpy_numbers_neither_overflow_nor_round_in_a_sum():
    numpy = pytest.importorskip("numpy")
    for values, total in [
        (numpy.array([200, 200], numpy.uint8), 400),
        (numpy.array([2**24, 1], numpy.float32), 2**24 + 1),
        (numpy.array([True, True]), 2),
    ]:
        keyed = Flow().read([0, 1]).key_by(lambda _: "all")
        assert collect(keyed.sum(values.__getitem__))[-1] == ("all", total)
        (mean,) = collect(keyed.window(Tumbling(count=2)).mean(values.__getitem__))
        assert mean.value == total / 2
