"""Windows, on the test cluster and a real SQLite file."""

import time
from datetime import datetime

import pytest

from squall import Bolt, Grouping, Spout, Topology
from squall.runtime.context import TaskContext
from squall.state import Session, Sliding, Tumbling, WindowBolt, WindowedBolt
from squall.stream.errors import SquallError
from squall.testing import LocalCluster


class Source(Spout):
    outputs = ["key", "time", "id"]

    def next_tuple(self):
        pass


class Ids(WindowedBolt):
    outputs = ["key", "start", "end", "ids"]

    def process_window(self, window):
        self.emit([*window.key, window.start, window.end, [each.id for each in window.values]])


class Sink(Bolt):
    def process(self, tup):
        pass


def windowing(conf=None, par=1, late=True, **attributes):
    source = Source.spec()
    bolt = type("Tested", (Ids,), {"lag_secs": 0} | attributes)
    windows = bolt.spec(inputs={source: Grouping.fields("key")}, par=par)
    sink = Sink.spec(inputs=[windows, *([windows["late"]] if late else [])])
    specs = {"source": source, "windows": windows, "sink": sink}
    return LocalCluster(type("Windowing", (Topology,), specs), conf)


def send(cluster, *times, key="k"):
    for each in times:
        cluster.feed("source", [key, each, each])


def reach(cluster, time):
    """It takes two records to move event time."""
    send(cluster, time, time + 0.5, key="clock")


def reasons(cluster):
    return [each.reason for each in cluster._checkpoints.dead_letters()]


def results(cluster):
    return [each[1:] for each in cluster.emitted("windows") if each[0] != "clock"]


TENS = {"window": Tumbling(secs=10), "time_field": "time"}


def test_windows_that_pile_up_in_a_backlog_close_before_the_next_checkpoint_is_due(monkeypatch):
    monkeypatch.setattr("squall.state.windows.operator._MOST_CHANGED_WINDOWS", 20)
    with windowing({"topology.checkpoint.interval.secs": 3600}, **TENS) as cluster:
        send(cluster, *range(0, 190, 10))
        assert results(cluster) == []
        send(cluster, *range(190, 450, 10))
        assert results(cluster)[:18] == [(at, at + 10, [at]) for at in range(0, 180, 10)]


def test_event_time_windows_wait_for_the_watermark_and_pass_on_what_is_late():
    with windowing(**TENS, lag_secs=2) as cluster:
        send(cluster, 1, 11, 11.5, 9.5)
        assert results(cluster) == []
        send(cluster, 12, 13, 3)
        assert results(cluster) == [(0, 10, [1, 9.5])]
        assert cluster.emitted("windows", "late") == [(3, {"key": "k", "time": 3, "id": 3})]
        assert len(cluster.acked("source")) == 7


def test_a_late_tuple_that_nobody_takes_is_a_dead_letter_that_gives_the_lag():
    with windowing(**TENS, late=False, lag_secs=2) as cluster:
        reach(cluster, 25)
        send(cluster, 3)
        assert cluster.dead_letters("windows") == [("k", 3, 3)]
        assert "lag_secs above 15," in reasons(cluster)[0]


def test_a_tuple_joins_none_of_its_windows_if_one_has_closed():
    with windowing(window=Sliding(secs=20, every=10), time_field="time") as cluster:
        send(cluster, 5)
        reach(cluster, 10)
        send(cluster, 6)
        reach(cluster, 20)
        assert results(cluster) == [(-10, 10, [5]), (0, 20, [5])]
        assert [each[0] for each in cluster.emitted("windows", "late")] == [6]


def test_only_a_tuple_of_a_closed_session_is_late():
    with windowing(window=Session(gap_secs=10), time_field="time") as cluster:
        send(cluster, 1)
        reach(cluster, 15)
        cluster.restart("windows")
        send(cluster, 8, 12)  # both are behind the watermark
        reach(cluster, 40)
        assert results(cluster) == [(1, 11, [1]), (12, 22, [12])]
        assert [each[0] for each in cluster.emitted("windows", "late")] == [8]


def test_with_grace_a_revision_says_what_it_replaces():
    def process_window(self, window):
        self.emit([*window.key, window.start, window.end, [window.revision, window.replaces]])

    timing = {"window": Session(gap_secs=5), "time_field": "time", "grace_secs": 60}
    with windowing(**timing, process_window=process_window) as cluster:
        send(cluster, 2, 10)
        reach(cluster, 20)
        cluster.restart("windows")
        send(cluster, 6)
        reach(cluster, 80)
        send(cluster, 7)
        revised = (2, 15, [1, [[2, 7], [10, 15]]])
        assert results(cluster) == [(2, 7, [0, []]), (10, 15, [0, []]), revised]
        assert [each[0] for each in cluster.emitted("windows", "late")] == [7]


def test_the_stock_bolt_names_the_results_that_it_replaces():
    with listing(secs=10, time_field="time", select="id", lag_secs=0, grace_secs=60) as cluster:
        send(cluster, 1, 11, 12, 2)
        assert cluster.emitted("windows") == [(0, 10, [1]), (0, 10, [1, 2])]
        assert cluster.emitted("windows", "replaced") == [(0, 10)]


def test_a_duplicate_is_neither_counted_nor_late():
    with windowing(**TENS, record_id="id") as cluster:
        send(cluster, 1, 1, 2)
        reach(cluster, 10)
        send(cluster, 2)
        assert (results(cluster), cluster.emitted("windows", "late")) == ([(0, 10, [1, 2])], [])


@pytest.mark.parametrize(("idle_secs", "emitted"), [(None, []), (10, [(0, 60, [1, 30])])])
def test_the_clock_closes_a_window_only_with_idle_secs(idle_secs, emitted):
    with windowing(window=Tumbling(secs=60), time_field="time", idle_secs=idle_secs) as cluster:
        send(cluster, 1, 30)
        cluster.advance(29)
        assert results(cluster) == []
        cluster.advance(100)
        assert results(cluster) == emitted


def test_times_far_ahead_are_reported_once_a_minute():
    with windowing(window=Tumbling(secs=10), time_field="time") as cluster:
        for _ in range(3):
            send(cluster, time.time() + 7200)  # as local time is, east of Greenwich
            cluster.advance(31)
        first, _ = cluster.errors("windows")
        assert "over an hour in the future" in first
        assert "UTC" in first


def test_a_time_far_ahead_makes_nothing_late():
    with windowing(window=Tumbling(secs=10), time_field="time") as cluster:
        send(cluster, 1, time.time() + 86_400, time.time() + 86_401, 2, 11, 12)
        assert results(cluster) == [(0, 10, [1, 2])]


def test_times_as_people_write_them():
    good = ["1970-01-01T00:00:01Z", " 1970-01-01 01:00:02+01:00", datetime(1970, 1, 1, 0, 0, 3)]
    bad = ["noon", None, True, 1.7e12, float("nan")]
    with windowing(window=Tumbling(secs=10), time_field="time") as cluster:
        cluster.feed("source", *[["k", each, n] for n, each in enumerate([*bad, *good, 10, 11])])
        assert results(cluster) == [(0, 10, [5, 6, 7])]
        assert [each[2] for each in cluster.dead_letters("windows")] == [0, 1, 2, 3, 4]
        assert 'set time_unit to "ms"' in reasons(cluster)[3]


def test_milliseconds_as_text_are_not_taken_for_a_date():
    with windowing(window=Tumbling(secs=10), time_field="time") as cluster:
        send(cluster, "1701011012345", "19700101")  # the first is also 10 January 1701, 23:45
        assert [each[1] for each in cluster.dead_letters("windows")] == ["1701011012345"]


@pytest.mark.parametrize("par", [2, 3, 4, 5])
def test_global_windows_come_back_to_the_task_that_gets_the_tuples(par):
    with listing(count=3, select="id", par=par) as cluster:
        send(cluster, 1, 2)
        cluster.restart("windows")
        send(cluster, 3)
        assert cluster.emitted("windows") == [(0, 3, [1, 2, 3])]


def test_a_window_longer_than_the_message_timeout():
    with windowing(window=Sliding(secs=200, every=100)) as cluster:
        send(cluster, "a")
        cluster.advance(150)
        cluster.restart("windows")
        send(cluster, "b")
        cluster.advance(200)
        assert results(cluster) == [(-100, 100, ["a"]), (0, 200, ["a", "b"]), (100, 300, ["b"])]
        assert (cluster.acked("source"), cluster.failed("source")) == ([0, 1], [])


def test_a_session_in_processing_time():
    with windowing(window=Session(gap_secs=5)) as cluster:
        for each in "abc":
            send(cluster, each)
            cluster.advance(4)
        assert results(cluster) == []
        cluster.advance(1)
        assert results(cluster) == [(0, 13, ["a", "b", "c"])]


@pytest.mark.parametrize("conf", [{}, {"topology.acker.executors": 0}])
def test_counted_windows_slide_for_each_key(conf):
    with windowing(conf, window=Sliding(count=3, every=2)) as cluster:
        send(cluster, 1, 2, 3)
        send(cluster, 9, key="other")
        cluster.restart("windows")
        send(cluster, 4, 5, 6)
        assert results(cluster) == [(0, 2, [1, 2]), (1, 4, [2, 3, 4]), (3, 6, [4, 5, 6])]


def total(self, window):
    self.emit([*window.key, window.start, window.end, sum(each.id for each in window.values)])


def test_a_window_that_raises_sets_its_inputs_aside_and_names_the_odd_one():
    with windowing(**TENS, process_window=total, record_id="time") as cluster:
        rows = [("k", 1, 50), ("k", 2, "100"), ("k", 3, 25)]
        cluster.feed("source", *rows, ("other", 4, 7))
        reach(cluster, 10)
        assert results(cluster) == [(0, 10, 7)]
        assert cluster.dead_letters("windows") == rows
        for reason in reasons(cluster):
            first = reason.partition("\n")[0]
            assert 'The window ["k"] from 0 to 10' in first and "TypeError" in first
            assert "['k', 2, '100'] has id='100', where others have a number" in first
        cluster.restart("windows")
        cluster.feed("source", rows[0])  # it has never counted, so it is no duplicate
        assert [each[0] for each in cluster.emitted("windows", "late")] == [1]


def add_in_place(self, accumulator, tup):
    accumulator["count"] += 1
    accumulator["sum"] += tup.values.id
    return accumulator


def emit_accumulator(self, window):
    self.emit([*window.key, window.start, window.end, list(window.accumulator.values())])


FOLDING = {
    "initial": lambda self: {"count": 0, "sum": 0},
    "fold": add_in_place,
    "process_window": emit_accumulator,
}


def test_an_input_that_cannot_be_folded_is_set_aside_alone_and_leaves_no_trace():
    with windowing(**TENS, **FOLDING) as cluster:
        cluster.feed("source", ["k", 1, 50], ["k", 2, "100"], ["k", 3, 25], ["other", 4, None])
        cluster.restart("windows")
        send(cluster, 5)
        reach(cluster, 10)
        assert results(cluster) == [(0, 10, [3, 80])]
        assert cluster.dead_letters("windows") == [("k", 2, "100"), ("other", 4, None)]


def test_a_folded_window_that_raises_sets_its_accumulator_aside():
    with windowing(**TENS, **FOLDING | {"process_window": lambda *_: 1 / 0}) as cluster:
        send(cluster, 1, 2, 10, 11)
        assert cluster.dead_letters("windows") == [("k", 0, 10, ["{'count': 2, 'sum': 3}"])]


def test_a_session_cannot_fold_without_merge():
    with pytest.raises(SquallError, match="must also define merge"):
        windowing(window=Session(gap_secs=5), **FOLDING)


def test_a_bolt_can_begin_to_fold_but_not_stop_while_windows_are_open(tmp_path):
    conf = {"topology.state.url": f"sqlite:///{tmp_path}/state"}
    with windowing(conf, **TENS) as cluster:
        send(cluster, 1, 2)
    with windowing(conf, **TENS, **FOLDING) as cluster:
        send(cluster, 3)
        reach(cluster, 10)
        assert results(cluster) == [(0, 10, [3, 6])]
    with pytest.raises(SquallError, match="must still define fold"):
        windowing(conf, **TENS)


def test_a_new_shape_ends_the_old_windows(tmp_path):
    conf = {"topology.state.url": f"sqlite:///{tmp_path}/state"}
    with windowing(conf, window=Tumbling(secs=60), time_field="time") as cluster:
        send(cluster, 1)
    with windowing(conf, **TENS) as cluster:
        cluster.restart("windows")
        send(cluster, 2, 11, 12)
        assert results(cluster) == [(0, 60, [1]), (0, 10, [2])]


def test_a_closed_window_does_not_begin_again_on_another_task(tmp_path):
    conf = {"topology.state.url": f"sqlite:///{tmp_path}/state"}
    with windowing(conf, **TENS) as cluster:
        send(cluster, 1, 11, 12)
    with windowing(conf, par=3, **TENS) as cluster:
        send(cluster, 2, 13, 21, 22)
        assert results(cluster) == [(10, 20, [11, 12, 13])]


@pytest.mark.parametrize("restart_at", [None, 3, 4, 6])
@pytest.mark.parametrize("jump", [86_400, -86_400])
def test_a_wall_clock_that_is_wrong_for_a_moment_changes_nothing(monkeypatch, restart_at, jump):
    skew = [0]
    wall = property(lambda task: lambda: task.clock() + skew[0], lambda *_: None)
    monkeypatch.setattr(TaskContext, "wall_clock", wall, raising=False)
    with windowing(window=Tumbling(secs=10)) as cluster:
        for step in range(12):
            skew[0] = jump if 3 <= step < 6 else 0
            if step == restart_at:
                cluster.restart("windows")
            send(cluster, step)
            cluster.advance(2.5)
        assert results(cluster) == [
            (10 * n, 10 * n + 10, [*range(4 * n, 4 * n + 4)]) for n in range(3)
        ]


def test_a_wall_clock_that_stays_wrong_is_believed_and_so_is_its_correction(monkeypatch):
    skew = [0]
    wall = property(lambda task: lambda: task.clock() + skew[0], lambda *_: None)
    monkeypatch.setattr(TaskContext, "wall_clock", wall, raising=False)
    with windowing(window=Tumbling(secs=1000)) as cluster:
        for step in range(30):
            skew[0] = 86_400 if 1 <= step < 5 else 0
            send(cluster, step)
            cluster.advance(100)
        starts = [start for start, _, _ in results(cluster)]
        assert starts == [0, 86_000, 87_000, 1000, 2000]
        assert [each for _, _, ids in results(cluster) for each in ids] == list(range(30))


def test_a_long_firing_shows_signs_of_life(monkeypatch):
    def process_window(self, window):
        cluster.now += 0.6

    with windowing(**TENS, process_window=process_window) as cluster:
        cluster.feed("source", *[[key, 1, 0] for key in range(10)])
        (bolt,), reported = cluster.instances("windows"), []
        monkeypatch.setattr(bolt.runtime_context, "metric", lambda _, n: reported.append(n))
        reach(cluster, 10)
        assert {9, 7, 5, 3} <= set(reported)


def listing(**options):
    class Listing(Topology):
        source = Source.spec()
        windows = WindowBolt.spec(inputs={source: Grouping.GLOBAL}, **options)

    return LocalCluster(Listing)


@pytest.mark.parametrize(
    ("select", "items"),
    [
        (None, [{"key": "k", "time": 1500, "id": 1500}]),
        ("id", [1500]),
        (["key"], [{"key": "k"}]),
    ],
)
def test_the_stock_bolt_emits_lists(select, items):
    with listing(secs=0.5, time_field="time", time_unit="ms", select=select) as cluster:
        send(cluster, 1500, 7000, 7001)
        assert cluster.emitted("windows") == [(1.5, 2, items)]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "one of the options"),
        ({"secs": 1, "count": 1}, "one of the options"),
        ({"secs": 0}, "above 0"),
        ({"secs": 1, "every": 2}, "cannot exceed"),
        ({"count": 4, "every": 0.5}, "whole number"),
        ({"secs": 86_400, "every": 1}, "at most 10,000 times"),
        ({"count": 1, "time_field": "time"}, "takes no time_field"),
        ({"secs": 1, "time_field": "when"}, r"time_field names \['when'\]"),
    ],
)
def test_a_wrong_shape_is_refused_before_anything_runs(options, complaint):
    with pytest.raises(SquallError, match=complaint):
        listing(**options)
