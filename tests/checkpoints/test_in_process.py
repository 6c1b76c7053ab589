"""Retries, dead letters and rollbacks, with the real agent and storage in one process."""

from collections import Counter

import pytest

from chains import Reliable, Source, chain, rows
from squall import BatchingBolt, Bolt, Grouping, Spout
from squall.state import StatefulBolt, TransactionalBolt

BY_VALUE = Grouping.fields("value")


def numbers(values):
    class Numbers(Spout):
        outputs = ["value"]

        def restore(self, positions):
            self.next = positions.get("next", 0)

        def snapshot(self):
            return {"next": self.next}

        def next_tuple(self):
            for _ in range(min(50, len(values) - self.next)):
                self.emit([values[self.next]])
                self.next += 1

    return Numbers


class Count(StatefulBolt):
    outputs = ["value", "count"]

    def update(self, state, tup):
        state["count"] = state.get("count", 0) + 1

    def report(self, state, tup):
        self.emit([tup.values.value, state["count"]])


def sink_into(written):
    markers = {}

    class Table(TransactionalBolt):
        def abort(self):
            self.rows = []

        def process(self, tup):
            self.rows.append(tuple(tup.values))

        def prepare(self):
            rows, self.rows = self.rows, []
            return rows or None

        def commit(self, prepared, transaction):
            if markers.get(transaction.writer, 0) < transaction.number:
                markers[transaction.writer] = transaction.number
                written.extend(prepared)

    return Table


def running_counts(values):
    return sorted((value, n + 1) for value, count in Counter(values).items() for n in range(count))


def run(*classes, **options):
    return chain(*classes, grouping=BY_VALUE, raise_errors=False, **options)


class EmitsThenRaises(Bolt):
    outputs = ["value"]

    def process(self, tup):
        self.emit([tup.values.value % 7])
        1 / (tup.values.value % 100)


class RoutesThenRaises(EmitsThenRaises):
    def emit(self, tup):
        super().emit(tup, need_task_ids=True)


class RaisesForAll(Bolt):
    outputs = ["value"]

    def process_all(self, tups):
        self.emit_all([[value % 7] for value in tups.column("value")])
        [1 / (value % 100) for value in tups.column("value")]


class RaisesForGroup(BatchingBolt):
    outputs = ["value"]

    def process_batch(self, key, tups):
        self.emit_all([[tup.values.value % 7] for tup in tups])
        [1 / (tup.values.value % 100) for tup in tups]


class AwaitsThenRaises(EmitsThenRaises):
    async def process(self, tup):
        super().process(tup)


@pytest.mark.parametrize(
    "bolt", [EmitsThenRaises, RoutesThenRaises, RaisesForAll, RaisesForGroup, AwaitsThenRaises]
)
def test_bad_records_are_set_aside_and_leave_no_trace(bolt):
    written = []
    with run(numbers(range(300)), bolt, Count, sink_into(written), par=2) as cluster:
        started = cluster.instances("c1")
        cluster.next_tuple("c0", times=6)
        cluster.advance(300)
        assert sorted(written) == running_counts(n % 7 for n in range(300) if n % 100)
        assert sorted(cluster.dead_letters("c1")) == [(0,), (100,), (200,)]
        assert cluster.instances("c1") == started


@pytest.mark.parametrize("crashing", ["c0", "c1", "c2", "c3"])
def test_each_record_counts_once_through_crashes(crashing):
    class Holds(BatchingBolt):
        outputs = ["value"]

        def process_batch(self, key, tups):
            self.emit_all([[tup.values.value % 7] for tup in tups])

    written, conf = [], {"topology.checkpoint.interval.secs": 3}
    with run(numbers(range(1000)), Holds, Count, sink_into(written), par=2, conf=conf) as cluster:
        for step in range(60):
            cluster.next_tuple("c0")
            cluster.advance(0.7)
            if step % 7 == 6:
                cluster.restart(crashing)
        cluster.advance(20)
        assert sorted(written) == running_counts(n % 7 for n in range(1000))


def test_a_spout_that_cannot_rewind_hears_ack_after_the_commit_and_fail_after_a_rollback():
    written, conf = [], {"topology.checkpoint.interval.secs": 5}
    with run(Reliable, Count, sink_into(written), conf=conf) as cluster:
        cluster.feed("c0", *rows("aab"))
        assert cluster.acked("c0") == written == []
        cluster.advance(5)
        assert cluster.acked("c0") == [0, 1, 2]
        cluster.feed("c0", *rows("ac"))
        cluster.restart("c1")
        assert cluster.failed("c0") == [3, 4]
        cluster.advance(10)
        assert cluster.acked("c0") == [0, 1, 2, 3, 4]
        assert sorted(written) == running_counts("aabac")


def test_an_outage_holds_the_stream_and_sets_nothing_aside():
    class Remote(Bolt):
        outputs = ["value"]

        def process(self, tup):
            if self.runtime_context.clock() < 600:
                raise ConnectionError("no route")
            self.emit(tup.values)

    written = []
    with run(Source, Remote, Count, sink_into(written)) as cluster:
        first = cluster.instances("c1")
        cluster.feed("c0", *rows(range(50)))
        cluster.advance(599)
        assert written == [] and cluster.instances("c1") != first
        assert any(
            "Every tuple fails" in each and "no route" in each for each in cluster.errors("c1")
        )
        cluster.advance(10)
        assert sorted(written) == running_counts(range(50))
        assert cluster.dead_letters("c1") == []


def test_a_stretch_of_bad_records_is_no_outage():
    values = [1, 2, *range(100, 10_100, 100), 3]
    written = []
    with run(numbers(values), EmitsThenRaises, Count, sink_into(written)) as cluster:
        for _ in range(30):
            cluster.next_tuple("c0")
            cluster.advance(1)
        assert sorted(written) == [(1, 1), (2, 1), (3, 1)]
        assert len(cluster.dead_letters("c1")) == 100


def test_an_explicit_fail_is_retried_for_minutes_while_others_go_on():
    class Later(Bolt):
        outputs = ["value"]
        auto_ack = False

        def process(self, tup):
            self.emit(tup.values)
            is_ready = self.runtime_context.clock() >= tup.values.value
            self.ack(tup) if is_ready else self.fail(tup)

    written = []
    with run(Source, Later, Count, sink_into(written)) as cluster:
        cluster.feed("c0", *rows([100, 10**6, 0]))
        assert written == [(0, 1)]
        cluster.advance(200)
        assert written == [(0, 1), (100, 1)]
        assert cluster.dead_letters("c1") == [(10**6,)]
