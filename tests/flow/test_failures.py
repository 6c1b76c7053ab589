"""Mistakes, exceptions, dead letters, names and counts."""

import inspect
import threading

import pytest

from squall.flow import Files, Flow, Kafka, Session, Sql, Tumbling
from squall.flow.tasks.bundles import Bundle
from squall.stream.errors import InvalidTopologyError
from squall.testing import FlowTester, collect
from waiting import until


def here(offset=0):
    return f"test_failures.py, line {inspect.currentframe().f_back.f_lineno + offset}"


def keyed(flow):
    return flow.read([], time=float).key_by(str)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda f: f.read("orders.csv"), r"read\(Files\('orders.csv'\)\)"),
        (lambda f: f.read({1}), "another order in each process"),
        (lambda f: f.read([], lag_secs=-1), "lag_secs must be"),
        (lambda f: f.read([], time="ts"), r'such as lambda record: record\["ts"\]'),
        (lambda f: f.read([]).map(lambda a, b: a), r"a function of a record, .* takes \(a, b\)"),
        (lambda f: f.read([]).map(str, tasks=2), "map has no option tasks"),
        (lambda f: f.read([]).map(str, name="a b"), "a step's name has"),
        (lambda f: f.read([]).merge(Flow().read([])), "another Flow"),
        (lambda f: f.read([]).write(Files("/out"), task=2), "write has no option task"),
        (lambda f: f.read([]).write("/out"), "write takes Files"),
        (lambda f: f.read([]).write(Kafka("h:1", "a b")), "cannot be a topic"),
        (lambda f: f.read(Kafka("h:1", "t", strat="latest")), "there is no option strat"),
        (lambda f: keyed(f).window(60), "window takes a shape"),
        (lambda f: keyed(f).fold(list, max), "fold starts from a value"),
        (lambda f: keyed(f).join(f.read([]), within_secs=1), "needs a key too"),
        (
            lambda f: keyed(f).join(f.read([]).key_by(str), within_secs=1),
            "the read at .* have none",
        ),
        (lambda f: [(k := keyed(f)).count(), k.count()], "Give the newer one a name"),
        (lambda f: [f.read(Sql(f"sqlite:///{e}", "t")) for e in "ab"], "Give the newer one a name"),
        (lambda f: [f.read([], name="a"), f.read([], name="a")], "is called a too"),
    ],
)
def test_a_mistake_names_its_line(make, message):
    flow = Flow()
    line = f"^test_failures.py, line {make.__code__.co_firstlineno}: "
    with pytest.raises(InvalidTopologyError, match=f"{line}.*{message}"):
        make(flow)
        FlowTester(flow, real=list(flow.graph().names.values()))


def test_a_keyed_step_without_a_key_says_what_is_missing():
    with pytest.raises(AttributeError, match=r"no step count. Add .key_by\(...\) before it"):
        Flow().read([]).count()


def test_an_exception_names_the_step_the_line_and_the_record():
    stream = Flow().read([1, 0]).map(lambda n: 1 / n, name="invert")
    line = here(-1)
    with pytest.raises(ZeroDivisionError) as raised:
        collect(stream)
    assert raised.value.__notes__ == [f"The step [invert] at {line} has failed for the record 0."]


@pytest.mark.parametrize("is_fused", [True, False])
def test_each_step_sets_its_bad_records_aside_and_takes_them_again(is_fused):
    broken = True

    def unless(bad, value):
        if broken and value == bad:
            raise StopIteration if bad == 2 else ValueError(f"not {bad}")
        return value

    def change_then_fail(record):
        record["calls"] += 1
        return {**record, "n": unless(2, record["n"])}

    def change_all(records):
        for each in records:
            each["calls"] += 1
        return [each for each in records if unless(5, each["n"])]

    def remember(context, record):
        context.state["seen"] = context.state.get("seen", 0) + 1
        return [(unless(7, record["n"]), record["calls"], context.state["seen"])]

    flow = Flow(tasks=2)
    stream = flow.read([{"n": n, "calls": 0} for n in range(1, 11)], name="numbers")
    stream = stream if is_fused else stream.shuffle(tasks=1)
    rows = (
        stream.filter(lambda r: unless(1, r["n"]), name="check")
        .map(change_then_fail)
        .flat_map(lambda r: (r for _ in [0] if unless(3, r["n"])), name="spread")
        .map_batch(change_all)
        .key_by(lambda r: unless(6, r["n"]) and "all")
        .process(remember, name="remember")
    )
    sums = rows.key_by(len).fold([0], lambda s, r: [s[0] + unless(8, r[0])], name="total")
    with FlowTester(flow, rows, sums, raise_errors=False) as tester:
        tester.advance(1)
        assert tester.results(rows) == [(4, 2, 1), (8, 2, 2), (9, 2, 3), (10, 2, 4)]
        assert tester.results(sums)[-1] == (3, [23])
        letters = tester.dead_letters()
        assert sorted((e.record["n"], e.step) for e in letters if e.step != "total") == [
            *[(1, "check"), (2, "change_then_fail"), (3, "spread"), (5, "change_all")],
            *[(6, "remember"), (7, "remember")],
        ]
        assert all(f"[{each.step}] at test_failures.py, line " in each.reason for each in letters)
        broken = False
        tester.replay_dead_letters()
        assert tester.dead_letters() == []
        assert sorted(e[:2] for e in tester.results(rows)) == [(n, 2) for n in range(1, 11)]
        assert tester.results(sums)[-1] == (3, [55])


@pytest.mark.parametrize("shape", [Tumbling(secs=10), Session(gap_secs=8)])
def test_a_window_goes_on_without_a_bad_or_late_record(shape):
    flow = Flow()
    source = flow.read([], time=lambda r: r[0], lag_secs=0, name="source")
    windows = source.key_by(lambda r: r[1]).window(shape)
    results = [
        windows.sum(lambda r: r[2], name="sum"),
        windows.max(lambda r: r[2], name="max"),
        windows.fold(0, lambda total, r: total + r[2], name="fold"),
    ]
    with FlowTester(flow, *results, raise_errors=False) as tester:
        tester.feed(source, [(1, "a", 5), (1, "a", "6"), (2, "a", 7), ("soon", "a", 1), (2, [], 1)])
        tester.feed(source, [(30, "b", 0), (31, "b", 0)])
        tester.feed(source, [(3, "a", 100), (32, "b", 0)])
        assert [tester.results(each)[0].value for each in results] == [12, 7, 12]
        letters = tester.dead_letters()
    assert [each.record for each in letters if each.step == "source"] == [["soon", "a", 1]]
    for name in "sum", "max", "fold":
        own = [each for each in letters if each.step == name]
        assert [each.record for each in own if "It is late" in each.reason] == [[3, "a", 100]]
        assert [each.record for each in own if "unhashable" in each.reason] == [[2, [], 1]]
        assert sum("'6'" in each.reason for each in own) == 1 and len(own) == 3


def test_a_record_that_cannot_cross_an_exchange_is_set_aside_alone():
    flow = Flow(tasks=2)
    stream = (
        flow.read([1, 2, 3]).map(lambda n: n if n != 2 else print).key_by(bool).distinct(name="d")
    )
    with FlowTester(flow, stream, raise_errors=False) as tester:
        tester.end_input()
        assert tester.results() == [1]
        (letter,) = tester.dead_letters()
    assert letter.step == "d" and "builtin_function_or_method" in letter.reason


def test_a_bundle_that_was_split_for_other_tasks_reaches_no_wrong_key():
    flow = Flow(tasks=2)
    counts = flow.read([], name="words").key_by(str).count(name="count")
    with FlowTester(flow, counts, raise_errors=False) as tester:
        stale = Bundle(list("abcdef"), tasks=1).encode()
        tester.cluster.feed("words", ["", "a", stale], stream="to-count")
        assert tester.results() == [] and len(tester.dead_letters()) == 6
        tester.replay_dead_letters()
        tester.feed("words", "abcdef")
        assert sorted(tester.results()) == [(word, n) for word in "abcdef" for n in (1, 2)]


@pytest.mark.parametrize("takes_start", [False, True])
def test_a_generator_goes_on_from_its_last_checkpoint(takes_start):
    starts, may_go_on = [], threading.Event()

    def numbers(start):
        starts.append(start)
        for n in range(start, 6):
            if n == 3:
                may_go_on.wait()
            yield n

    flow = Flow()
    source = flow.read(numbers if takes_start else lambda: numbers(0))
    with FlowTester(flow, source, real=[source]) as tester:
        until(lambda: tester.advance(0) or tester.results() == [0, 1, 2])
        tester.restart(source)
        may_go_on.set()
        until(lambda: tester.advance(0) or len(tester.results()) >= 6)
        assert (tester.results(), starts) == (list(range(6)), [0, 3 * takes_start])


@pytest.mark.parametrize("is_batch", [False, True])
def test_a_network_error_is_tried_again(is_batch):
    failures, given = [ConnectionResetError()], []

    def fetch(n):
        given.append(n)
        if (is_batch or n == 2) and failures:
            raise RuntimeError("the client's own error") from failures.pop()
        return n

    stream = Flow().read([1, 2, 3])
    assert collect(stream.map_batch(fetch) if is_batch else stream.map(fetch)) == [1, 2, 3]
    assert given == ([[1, 2, 3]] * 2 if is_batch else [1, 2, 3, 2])


def test_fused_steps_have_their_own_taps():
    flow = Flow()
    flow.read([1, 2, 3], name="numbers").filter(lambda n: n > 1).map(str)
    with FlowTester(flow) as tester:
        tester.end_input()
        shown = [tester.cluster.emitted("numbers", step) for step in ("numbers", "filter", "str")]
    assert shown == [[(1,), (2,), (3,)], [(2,), (3,)], [("2",), ("3",)]]


def test_an_edit_elsewhere_changes_no_name_of_state():
    def names(is_edited):
        flow = Flow()
        if is_edited:
            flow.read(Files("/data/refunds/*.csv")).key_by(lambda r: r["shop"]).count()
        orders = flow.read(Files("/data/orders/*.csv"), time=lambda r: r["ts"])
        if is_edited:
            orders.key_by(lambda r: r["user"]).count()
            orders = orders.filter(bool).merge(flow.read([], time=float))
        by_shop = orders.key_by(lambda r: r["shop"])
        sums = [by_shop.window(Tumbling(secs=n)).sum(lambda r: r["cents"]) for n in (60, 600)]
        return [flow.graph().names[each.step] for each in [by_shop.count(), *sums]]

    # Stored state is found by these names, so no release or version of Python may change them.
    assert names(False) == names(True) == ["count-20fc3", "sum-4dd8c", "sum-ff831"]


@pytest.mark.parametrize(
    ("steps", "results"),
    [("add mended", [1]), ("double add broken", []), ("double add mended", None)],
)
def test_a_letter_finds_its_step_after_an_update_has_renumbered_it(steps, results, tmp_path):
    functions = {
        "add": lambda n: n + 1,
        "double": lambda n: n * 2,
        "broken": lambda n: n // (n - 1),
        "mended": lambda n: abs(n),
    }

    def run(names):
        flow = Flow()
        stream = flow.read([], name="numbers")
        for name in names.split():
            stream = stream.map(functions[name])
        conf = {"topology.state.url": f"sqlite:///{tmp_path}/state"}
        return FlowTester(flow, stream, conf=conf, raise_errors=False)

    with run("add broken") as tester:
        tester.feed("numbers", [0])
        assert [each.step for each in tester.dead_letters()] == ["map-2"]
    with run(steps) as tester:
        tester.replay_dead_letters()
        assert tester.results() == (results or [])
        reasons = [each.reason for each in tester.dead_letters()]
    said = 'Give name="map-2"' if results is None else "The step [map-3] at"
    assert [said in each for each in reasons] == ([] if results else [True])
