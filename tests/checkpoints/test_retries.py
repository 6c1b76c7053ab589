"""Which failures are retried, which become dead letters, and which hold the stream."""

import time

import pytest

from chains import Source, chain, rows
from squall import Bolt
from squall.checkpoints.retries import Retries, Verdict
from squall.checkpoints.tags import select
from squall.stream.batch import Batch

CONF = {"topology.checkpoints": True}


def run(*classes):
    return chain(Source, *classes, conf=CONF, raise_errors=False)


class Divides(Bolt):
    outputs = ["value"]

    def process(self, tup):
        1 / (tup.values.value % 100)
        self.emit(tup.values)


class DividesAll(Bolt):
    outputs = ["value"]

    def process_all(self, tups):
        [1 / (value % 100) for value in tups.column("value")]
        self.emit_all(tups.values)


def values_of(tuples):
    return sorted(value for (value,) in tuples)


def feed_at_once(cluster, values):
    (spout,) = cluster.instances("c0")
    spout.next_tuple = lambda: spout.emit_all(rows(values), values)
    cluster.next_tuple("c0")


@pytest.mark.parametrize(("bolt", "count"), [(Divides, 100_000), (DividesAll, 10_000)])
def test_one_bad_record_in_a_hundred_never_holds_the_stream(bolt, count):
    with run(bolt) as cluster:
        for start in range(0, count, 5000):
            feed_at_once(cluster, range(start, start + 5000))
        assert values_of(cluster.emitted("c1")) == [n for n in range(count) if n % 100]
        cluster.advance(5)
        assert values_of(cluster.dead_letters("c1")) == list(range(0, count, 100))
        assert not any("Every tuple fails" in each for each in cluster.errors("c1"))


def test_the_cost_of_failures_follows_their_number():
    class FailsOdd(Bolt):
        auto_ack = False

        def process(self, tup):
            self.fail(tup) if tup.values.value % 2 else self.ack(tup)

    def cost(count):
        with run(FailsOdd) as cluster:
            began_at = time.process_time()
            feed_at_once(cluster, range(count))
            cluster.advance(0.5)
            return time.process_time() - began_at

    assert cost(8000) < 3 * 8 * cost(1000)


def test_identical_bad_records_are_set_aside_together():
    with run(Divides) as cluster:
        cluster.feed("c0", *rows([0] * 200))
        cluster.advance(5)
        assert cluster.dead_letters("c1") == [(0,)] * 200


def test_a_record_has_its_own_tries_after_an_identical_one_has_used_up_its():
    class Recovers(Bolt):
        outputs = ["value"]

        def process(self, tup):
            1 / (self.runtime_context.clock() > 3)
            self.emit(tup.values)

    with run(Recovers) as cluster:
        cluster.feed("c0", [1])
        cluster.advance(1.9)
        cluster.feed("c0", [1])
        cluster.advance(5)
        assert (cluster.dead_letters("c1"), cluster.emitted("c1")) == ([(1,)], [(1,)])


@pytest.mark.parametrize("calls", [1, 3, 20])
def test_a_flapping_outage_sets_nothing_aside(calls):
    """The service answers a few calls every ten seconds."""
    answered = []

    class Remote(Bolt):
        outputs = ["value"]

        def process(self, tup):
            if answered.count(period := self.runtime_context.clock() // 10) == calls:
                raise ConnectionError
            answered.append(period)
            self.emit(tup.values)

    with run(Remote) as cluster:
        cluster.feed("c0", *rows(range(5 * calls + 10)))
        cluster.advance(45)
        assert cluster.dead_letters("c1") == []
        calls = None
        cluster.advance(5)
        assert values_of(cluster.emitted("c1")) == list(range(len(answered)))
        assert len(answered) == len(cluster.emitted("c0"))


@pytest.mark.parametrize(("verdict", "seconds"), [(Verdict.RAISED, 10), (Verdict.FAILED, 120)])
def test_an_outage_at_the_end_of_the_input_does_not_last_for_ever(verdict, seconds):
    payloads = [b"[%d]" % n for n in range(20)]
    retries, now = Retries(), 0.0
    retries.is_ending, due = True, [Batch(1, 2, "default", payloads, [()] * 20, [0] * 20)]
    while not retries.condemned:
        for batch in due:
            for index in range(batch.count):
                retries.on_failure([select(batch, [index])], verdict, "no", now)
        now += 0.5
        due = retries.take_due(now, is_idle=True)
    assert seconds <= now < 1.5 * seconds
