"""A ReliableSpout outlasts an outage."""

from chains import Reliable, chain, rows
from squall import Bolt


def failing_until(end, attempts):
    class Flaky(Bolt):
        auto_ack = False

        def process(self, tup):
            now = self.runtime_context.clock()
            attempts.append(round(now, 6))
            self.fail(tup) if now < end else self.ack(tup)

    return Flaky


def test_nothing_is_lost_in_an_outage():
    with chain(Reliable, failing_until(1, [])) as cluster:
        cluster.feed("c0", *rows(range(1000)))
        cluster.advance(2)
        assert sorted(cluster.acked("c0")) == list(range(1000))


def test_the_pauses_double_up_to_half_a_minute_and_an_error_names_the_tuple():
    attempts = []
    with chain(Reliable, failing_until(100, attempts)) as cluster:
        cluster.feed("c0", ["a"])
        cluster.advance(200)
        assert attempts == [0, 0, 0.1, 0.3, 0.7, 1.5, 3.1, 6.3, 12.7, 25.5, 51.1, 81.1, 111.1]
        assert cluster.errors("c0") == ["Tuple 0 keeps failing, and is kept: ['a']"]


def test_max_fails_drops_a_tuple_with_an_error():
    class Impatient(Reliable):
        max_fails = 2

    attempts = []
    with chain(Impatient, failing_until(100, attempts)) as cluster:
        cluster.feed("c0", ["a"])
        cluster.advance(10)
        assert len(attempts) == 3
        assert cluster.errors("c0") == ["Dropped tuple 0 after 2 replays: ['a']"]


def test_it_reads_no_more_while_many_tuples_wait(monkeypatch):
    monkeypatch.setattr("squall.sdk.reliable._MAX_WAITING", 5)

    class Endless(Reliable):
        read = 0

        def next_tuple(self):
            self.read += 1
            self.emit([self.read], self.read)

    with chain(Endless, failing_until(1, [])) as cluster:
        cluster.next_tuple("c0", times=20)
        assert cluster.instances("c0")[0].read == 5
        cluster.advance(2)
        cluster.next_tuple("c0")
        assert sorted(cluster.acked("c0")) == [1, 2, 3, 4, 5, 6]
