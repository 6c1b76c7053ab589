"""Windows, on the test cluster and a real SQLite file."""

import sqlite3
import time
from collections import defaultdict
from contextlib import closing
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from squall import Bolt, Grouping, Spout, Topology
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
    refusals = 0
    auto_ack = False

    def process(self, tup):
        self.refusals -= 1
        if self.refusals >= 0:
            self.fail(tup)
        elif self.refusals > -1000:
            self.ack(tup)


def windowing(conf=None, par=1, senders=1, late=True, **attributes):
    source = Source.spec(par=senders)
    bolt = type("Tested", (Ids,), attributes)
    windows = bolt.spec(inputs={source: Grouping.fields("key")}, par=par)
    sink = Sink.spec(inputs=[windows, *([windows["late"]] if late else [])])
    specs = {"source": source, "windows": windows, "sink": sink}
    return LocalCluster(type("Windowing", (Topology,), specs), conf)


def send(cluster, *times, key="k"):
    for each in times:
        cluster.feed("source", [key, each, each])


def results(cluster):
    return [each[1:] for each in cluster.emitted("windows")]


def test_event_time_windows_wait_for_the_watermark_and_pass_on_what_is_late():
    with windowing(window=Tumbling(secs=10), time_field="time", lag_secs=2) as cluster:
        send(cluster, 1, 11, 9.5)
        assert results(cluster) == []
        send(cluster, 12, 3)
        assert results(cluster) == [(0, 10, [1, 9.5])]
        assert cluster.emitted("windows", "late") == [(3, {"key": "k", "time": 3, "id": 3})]
        assert len(cluster.acked("source")) == 5


def test_late_tuples_that_nobody_takes_are_reported():
    with windowing(window=Tumbling(secs=10), time_field="time", late=False) as cluster:
        send(cluster, 20)
        cluster.advance(61)
        send(cluster, 3)
        assert "Dropped 1 late tuples" in cluster.errors("windows")[0]


def test_a_replay_is_not_dropped_for_want_of_a_record_id():
    with windowing(window=Tumbling(secs=10), time_field="time", late=False) as cluster:
        send(cluster, 1, 12)
        cluster.advance(31)  # until a tuple that was lost on its way has timed out
        send(cluster, 2)
        assert results(cluster)[0] == (0, 10, [1])
        cluster.advance(1)
        assert (0, 10, [1, 2]) in results(cluster)


def test_a_replay_within_the_grace_completes_its_window():
    with windowing(window=Tumbling(secs=10), time_field="time", record_id="id") as cluster:
        send(cluster, 1, 12)
        cluster.restart("windows")
        send(cluster, 1, 2, 3, 13)
        cluster.advance(2)  # one revision for both
        assert results(cluster) == [(0, 10, [1]), (0, 10, [1, 2, 3])]
        cluster.advance(61)
        send(cluster, 4)
        assert [each[0] for each in cluster.emitted("windows", "late")] == [4]


def test_a_pause_emits_the_last_window_and_makes_nothing_late():
    with windowing(window=Tumbling(secs=60), time_field="time") as cluster:
        send(cluster, 1, 30)
        cluster.advance(29)
        assert results(cluster) == []
        cluster.advance(600)
        send(cluster, 31, 61)
        cluster.advance(1)
        assert results(cluster) == [(0, 60, [1, 30]), (0, 60, [1, 30, 31])]


def test_a_silent_sender_holds_windows_back_only_for_a_while():
    with windowing(window=Tumbling(secs=10), time_field="time", senders=2) as cluster:
        send(cluster, 1, 12)
        cluster.advance(9)
        send(cluster, 13)
        assert results(cluster) == []
        cluster.advance(2)
        send(cluster, 14)
        assert results(cluster) == [(0, 10, [1])]


@pytest.mark.parametrize("idle_secs", [10, 120])
def test_after_a_pause_the_first_sender_to_go_on_makes_no_other_late(idle_secs):
    timing = {"time_field": "time", "idle_secs": idle_secs}
    with windowing(window=Tumbling(secs=10), senders=2, **timing) as cluster:
        cluster.advance(130)
        send(cluster, 1, 25)
        other = cluster.instances("source")[1]
        other.next_tuple = lambda: other.emit(["k", 2, 2], tup_id="other")
        cluster.next_tuple("source")
        cluster.advance(idle_secs + 1)
        assert cluster.emitted("windows", "late") == []
        assert (0, 10, [1, 2]) in results(cluster)


def test_a_sender_that_stays_silent_is_given_up_though_tuples_are_rare():
    with windowing(window=Tumbling(secs=10), time_field="time", senders=2) as cluster:
        for each in range(100, 108):
            send(cluster, each)
            cluster.advance(70)
        send(cluster, 1)
        assert [each[0] for each in cluster.emitted("windows", "late")] == [1]


def test_a_sender_with_only_times_far_ahead_holds_no_window_back():
    with windowing(window=Tumbling(secs=10), time_field="time", senders=2) as cluster:
        other = cluster.instances("source")[1]
        other.next_tuple = lambda: other.emit(["k", time.time() + 7200, 0])
        for each in 1, 11, 12, 13:
            cluster.advance(5)
            cluster.next_tuple("source")
            send(cluster, each)
        assert results(cluster) == [(0, 10, [1])]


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
        send(cluster, 1, time.time() + 86_400, 2, 11)
        assert results(cluster) == [(0, 10, [1, 2])]


def test_times_as_people_write_them():
    good = ["1970-01-01T00:00:01Z", " 1970-01-01 01:00:02+01:00", datetime(1970, 1, 1, 0, 0, 3)]
    bad = ["noon", None, True, 1.7e12, float("nan")]
    with windowing(window=Tumbling(secs=10), time_field="time") as cluster:
        cluster.feed("source", *[["k", each, n] for n, each in enumerate([*bad, *good, 10])])
        assert results(cluster) == [(0, 10, [5, 6, 7])]
        assert cluster.failed("source") == [0, 1, 2, 3, 4]
        assert 'set time_unit to "ms"' in cluster.errors("windows")[3]


def test_milliseconds_as_text_are_not_taken_for_a_date():
    with windowing(window=Tumbling(secs=10), time_field="time") as cluster:
        send(cluster, "1701011012345", "19700101")  # the first is also 10 January 1701, 23:45
        assert cluster.failed("source") == [0]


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


def test_a_window_is_emitted_until_it_is_acked():
    with windowing(window=Tumbling(count=1)) as cluster:
        (sink,) = cluster.instances("sink")
        sink.refusals = 2
        send(cluster, 1)
        cluster.advance(60)
        assert results(cluster) == [(0, 1, [1])] * 3
        sink.refusals = -2000  # it now holds what it gets
        send(cluster, 2)
        cluster.advance(32)
        cluster.restart("windows")
        assert results(cluster)[3:] == [(1, 2, [2])] * 3


def test_a_window_that_raises_is_kept_and_holds_no_other_up():
    def process_window(self, window):
        assert window.key != ("bad",) or cluster.now > 5
        Ids.process_window(self, window)

    with windowing(window=Tumbling(count=1), process_window=process_window) as cluster:
        send(cluster, 1, key="bad")
        send(cluster, 2)
        cluster.advance(10)
        assert results(cluster) == [(0, 1, [2]), (0, 1, [1])]
        assert 'The window was ["bad"] from 0' in cluster.errors("windows")[0]


def test_a_new_shape_ends_the_old_windows(tmp_path):
    conf = {"topology.state.url": f"sqlite:///{tmp_path}/state"}
    with windowing(conf, window=Tumbling(secs=60), time_field="time") as cluster:
        send(cluster, 1)
    with windowing(conf, window=Tumbling(secs=5), time_field="time") as cluster:
        cluster.advance(5)  # an update that is taken back before it has had input
        assert results(cluster) == []
    with windowing(conf, window=Tumbling(secs=10), time_field="time") as cluster:
        send(cluster, 2, 11)
        assert results(cluster) == [(0, 60, [1]), (0, 10, [2])]


def test_a_forgotten_window_does_not_begin_again_on_another_task(tmp_path):
    conf = {"topology.state.url": f"sqlite:///{tmp_path}/state"}
    with windowing(conf, window=Tumbling(secs=10), time_field="time") as cluster:
        send(cluster, 1, 11)
    with windowing(conf, par=3, window=Tumbling(secs=10), time_field="time") as cluster:
        send(cluster, 2, 12, 21)
        assert results(cluster) == [(10, 20, [11, 12])]


def expected_windows(shape, records):
    by_key, found = defaultdict(list), {}
    for key, at, number in records:
        by_key[key].append((at, number))
    size, slide = shape.size // 10**6, shape.slide // 10**6
    for key, timed in by_key.items():
        times = sorted(at for at, _ in timed)
        if slide:
            bounds = [(start, start + size) for start in range(-20 * slide, 60, slide)]
        else:
            starts = [t for t in times if not any(t - size < other < t for other in times)]
            ends = [t + size for t in times if not any(t < other < t + size for other in times)]
            bounds = zip(sorted(set(starts)), sorted(set(ends)), strict=True)
        for start, end in bounds:
            if ids := sorted(number for at, number in timed if start <= at < end):
                found[key, start, end] = ids
    return found


@settings(max_examples=25)
@given(
    st.sampled_from([Tumbling(secs=7), Sliding(secs=10, every=4), Session(gap_secs=5)]),
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 50)), min_size=1, max_size=25),
    st.randoms(use_true_random=False),
)
def test_windows_are_exact_under_disorder_replays_restarts_and_rescaling(
    tmp_path_factory, shape, timed, random
):
    path = tmp_path_factory.mktemp("windows") / "state"
    records = [(key, at, number) for number, (key, at) in enumerate(timed)]
    sent = records + random.choices(records, k=5)
    random.shuffle(sent)
    cut, last = random.randrange(len(sent)), {}
    attributes = {"window": shape, "time_field": "time", "record_id": "id"}
    for part in sent[:cut], sent[cut:]:
        conf = {"topology.state.url": f"sqlite:///{path}"}
        with windowing(conf, par=random.randint(1, 3), **attributes) as cluster:
            for record in part:
                cluster.instances("sink")[0].refusals = random.randrange(2)
                cluster.feed("source", record)
                if random.random() < 0.1:
                    cluster.restart("windows")
            if part == sent[cut:]:
                cluster.feed("source", *[[key, 1000, -1] for key in "abc"])
                cluster.advance(70)
            for key, start, end, ids in cluster.emitted("windows"):
                if not shape.slide:  # a session replaces those that it has swallowed
                    last = {k: v for k, v in last.items() if k[0] != key or not start <= k[1] < end}
                last |= {} if ids == [-1] else {(key, start, end): sorted(ids)}
    assert last == expected_windows(shape, records)
    with closing(sqlite3.connect(path)) as database:  # the rest has been forgotten
        assert database.execute("SELECT min(at) FROM squall_chunks").fetchone() == (1000 * 10**6,)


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
        send(cluster, 1500, 2000)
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
