"""A key's records, timers and expiry take turns by event time, however fast the records come."""

import random
from collections import defaultdict
from operator import itemgetter

import pytest

from squall.flow import Flow, Tumbling
from squall.testing import FlowTester, collect

QUIET_SECS, EXPIRE_SECS = 10, 25


def on_record(context, record):
    context.state["n"] = context.state.get("n", 0) + 1
    if record[2] == "bad":
        raise ValueError("bad")
    if record[2] == "stop":
        context.cancel_timer()
    else:
        context.set_timer(QUIET_SECS)
    yield context.key, context.time, "record", context.state["n"]


def on_timer(context, name):
    yield context.key, context.time, "timer", context.state["n"]


def one_by_one(records):
    """What those two functions give, on a clock that stops at every record and timer."""
    found, by_key = [], defaultdict(list)
    for key, time, kind in records:
        by_key[key] += [] if kind == "bad" else [(time, kind)]
    for key, own in by_key.items():
        count, last, timer = 0, 0, None
        for time, kind in [*own, (10**9, "end")]:
            if timer is not None and timer < time:
                found.append((key, timer, "timer", count))
            count = 1 if time > last + EXPIRE_SECS else count + 1
            last, timer = time, None if kind == "stop" else time + QUIET_SECS
            found += [] if kind == "end" else [(key, time, "record", count)]
    return found


@pytest.mark.parametrize("seed", range(4))
def test_results_do_not_depend_on_how_many_records_come_at_once(seed):
    rng = random.Random(seed)
    kinds = ["go"] * 8 + ["stop", "bad"]
    records = [(rng.choice("aaaabbc"), 2 * n, rng.choice(kinds)) for n in range(300)]
    flow = Flow(tasks=2)
    source = flow.read([], time=lambda record: record[1], lag_secs=3)
    keyed = source.key_by(lambda record: record[0])
    results = keyed.process(on_record, on_timer=on_timer, expire_secs=EXPIRE_SECS)
    counts = results.key_by(len).window(Tumbling(secs=7)).count()
    with FlowTester(flow, results, counts, raise_errors=False) as tester:
        step = [300, 100, 17, 5][seed]
        for start in range(0, len(records), step):
            tester.feed(source, records[start : start + step])
            if rng.random() < 0.2:
                tester.restart(results)
        tester.end_input()
        assert sorted(tester.results(results)) == sorted(wanted := one_by_one(records))
        assert sum(each.value for each in tester.results(counts)) == len(wanted)
        letters = sorted(tuple(each.record) for each in tester.dead_letters())
    assert letters == sorted(each for each in records if each[2] == "bad")


def test_distinct_forgets_a_key_in_a_backlog_too():
    source = Flow().read([0, 5, 100, 101, 10**9], time=float)
    assert collect(source.key_by(lambda _: "a").distinct(expire_secs=60)) == [0, 100, 10**9]


def test_a_record_is_released_if_the_timer_that_it_waits_for_is_cancelled():
    source = Flow().read([("a", 0, "go"), ("a", 12, "stop"), ("a", 9, "stop")], time=lambda r: r[1])
    results = source.key_by(lambda r: r[0]).process(on_record, on_timer=on_timer)
    assert [each[1:] for each in collect(results)] == [
        (time, "record", count) for time, count in [(0, 1), (9, 2), (12, 3)]
    ]


def test_a_timer_repeats_up_to_the_last_record():
    def start(context, time):
        if not context.state.setdefault("times", []):
            context.set_timer(10)
        context.state["times"].append(time)

    def report(context, name):
        context.set_timer(10)
        yield context.time, len(context.state["times"])

    keyed = Flow().read([0, 15, 41], time=float).key_by(lambda _: "a")
    reports = [(10, 1), (20, 2), (30, 2), (40, 2), (50, 3)]
    assert collect(keyed.process(start, on_timer=report)) == reports


@pytest.mark.parametrize("change", ["no timers", "no event time"])
def test_an_update_releases_the_records_that_wait_for_what_it_removes(change, tmp_path):
    def start(time, function, **options):
        source = (flow := Flow(tasks=2)).read([], time=time, name="in")
        results = source.key_by(lambda record: record[0]).process(function, name="p", **options)
        conf = {"topology.state.url": f"sqlite:///{tmp_path}/s", "topology.state.namespace": "n"}
        return FlowTester(flow, results, conf=conf)

    def count(context, record):
        context.state["n"] += 1
        yield record[1], context.state["n"]

    key = "long" * 100
    records = [(key, 0, "go"), (key, 12, "go"), (key, 11, "go")]
    with start(itemgetter(1), on_record, on_timer=on_timer) as tester:
        tester.feed("in", records)
        assert len(tester.results()) == 1
    options = {} if change == "no timers" else {"expire_secs": 5}
    with start(None if options else itemgetter(1), count, **options) as tester:
        tester.feed("in", [*records, (key, 13, "go")])
        assert tester.results() == [(11, 2), (12, 3), (13, 4)]
