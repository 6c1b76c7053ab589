"""A bolt's session, with a clock that the test moves."""

import json
from collections import deque
from itertools import pairwise, takewhile
from unittest.mock import Mock

import pytest

from squall.cluster.net.frames import frame
from squall.cluster.settings.keys import TopologySettings
from squall.multilang.batched.bolt import BatchedBoltSession
from squall.multilang.batched.messages import Results
from squall.multilang.batched.session import setup_for
from squall.multilang.java.tasks import JavaBoltSession
from squall.multilang.shell.bolt import ShellBoltSession
from squall.multilang.task import Task
from squall.stream.counters import new_counters
from squall.stream.exchange import Exchange
from squall.stream.router import Router
from squall.stream.topology import Component, Input, Stream, Topology

SPOUT = Component("spout", "spout", ("x",), {"default": Stream(("n",))})
BOLT = Component("bolt", "bolt", ("x",), inputs=(Input("spout"),))
TASKS = {1: "bolt", 2: "spout"}
TIMEOUT = 30


class Bench:
    """Plays a child that always has tuples waiting."""

    def __init__(self, roots=(), **settings):
        self.roots, settings = roots, TopologySettings(**settings)
        topology = Topology((SPOUT, BOLT))
        self.exchange = Exchange(topology, TASKS, pytest.fail)
        self.source, own = (
            Router(n, c, 999, new_counters(), pytest.fail) for n, c in [(2, SPOUT), (1, BOLT)]
        )
        self.source.connect(topology, TASKS, TASKS)
        task = Task(1, TASKS, settings, self.exchange, own, new_counters(), Mock())
        self.now, self.unread = 0.0, []
        self.session = ShellBoltSession(task, b"", self.now)
        self.say({"pid": 1})

    def say(self, message):
        self.session.receive(json.dumps(message).encode() + b"\nend\n", self.now)

    def pump(self):
        while not self.exchange.queues[1].full:
            for _ in range(100):
                self.source.emit("default", [0], None, self.roots)
            self.exchange.deliver(self.source.flush())
        self.session.pump(self.now, True)
        self.unread += b"".join(self.session.outgoing).split(b"\nend\n")[:-1]
        self.session.outgoing.clear()

    def read(self):
        if len(self.unread) < 100:
            self.pump()
        while not self.unread:
            self.now = self.session.wake_at
            self.pump()
        return json.loads(self.unread.pop(0))

    def work(self, tuples, seconds, acks):
        for _ in range(tuples):
            while (message := self.read())["stream"] == "__heartbeat":
                self.say({"command": "sync"})
            self.now += seconds
            assert self.session.hang(self.now) is None
            if acks:
                self.say({"command": "ack", "id": message["id"]})


def test_a_bolt_that_stops_acking_and_slows_down_is_not_taken_for_hung():
    bench = Bench()
    bench.work(5000, 1e-6, acks=True)
    bench.work(3000, 0.4, acks=False)


def test_a_bolt_that_acks_late_may_turn_very_slow():
    bench = Bench()
    bench.work(5000, 1e-6, acks=False)
    bench.work(3000, TIMEOUT - 1, acks=False)


@pytest.mark.parametrize(("held", "timeouts"), [(0, 1), (100, 8), (950, 8), (1200, 8)])
def test_a_hang_is_noticed_within_a_bound(held, timeouts):
    bench = Bench()
    bench.work(5000, 1e-6, acks=True)
    bench.work(held, 1e-6, acks=False)
    assert "gave no answer to the tuple [0]" in bench.session.hang(
        bench.now + timeouts * TIMEOUT + 1
    )


def test_untracked_input_that_is_never_acked_is_forgotten():
    bench = Bench()
    bench.work(110_000, 1e-6, acks=False)
    bench.session.pulse(bench.now)
    assert len(bench.session._held) == 100_000
    bench.session.pulse(bench.now + TIMEOUT + 1)
    assert len(bench.session._held) < 3000


def test_a_pystorm_bolt_that_has_raised_gets_nothing_until_it_proves_alive():
    bench = Bench()
    bench.session.is_pystorm = True
    bench.work(5000, 1e-6, acks=False)
    bench.session.pulse(bench.now)
    for framed in [*bench.unread, *b"".join(bench.session.outgoing).split(b"\nend\n")]:
        if b"__heartbeat" in framed:  # it has caught up, and then its batching thread raises
            bench.say({"command": "sync"})
    bench.unread.clear()
    bench.session.outgoing.clear()
    bench.say({"command": "error", "msg": "Python ValueError raised"})
    bench.say({"command": "sync"})
    assert (bench.read()["stream"], bench.unread) == ("__heartbeat", [])
    bench.say({"command": "sync"})
    assert bench.read()["stream"] == "default"


def test_tuple_ids_do_not_recur_from_run_to_run():
    """node-storm's `oncebolt` drops a tuple whose id it has ever seen."""
    benches = [Bench() for _ in range(200)]
    firsts = sorted(bench.session._backlog.sent for bench in benches)
    assert sorted(b - a for a, b in pairwise(firsts))[10] > 10**9 and firsts[-1] < 2**53


class Eager(Bench):
    """Reads all that it is sent, which is about 100 tuples a second, into `waiting`."""

    STEP = 0.1

    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, max_backlog=10, **settings)
        self.waiting, self.latencies, self.steps = deque(), [], 0

    def run(self, seconds, choose):
        """`choose` says how many to ack in a step. Return the tuples read in a second."""
        read = 0
        for _ in range(round(seconds / self.STEP)):
            self.steps += 1
            self.now += self.STEP
            if self.every(1):
                self.session.pulse(self.now)
            before = len(self.waiting)
            while len(self.waiting) < before + 10 and self.take():
                pass
            read += len(self.waiting) - before
            for _ in range(min(choose(self), len(self.waiting))):
                tuple_id, since = self.waiting.popleft()
                self.latencies.append(self.now - since)
                self.say({"command": "ack", "id": tuple_id})
        return read / seconds

    def take(self):
        self.pump()
        messages, self.unread = list(map(json.loads, self.unread)), []
        for message in messages:
            if message["stream"] == "__heartbeat":
                self.say({"command": "sync"})
            else:
                self.waiting.append((message["id"], self.now))
        return messages

    def every(self, seconds):
        return self.steps % round(seconds / self.STEP) == 0

    def older_than(self, seconds):
        return sum(1 for _ in takewhile(lambda each: each[1] < self.now - seconds, self.waiting))


@pytest.mark.parametrize("roots", [(), (2,)])
@pytest.mark.parametrize("seconds", [0.1, 0.5])
def test_a_slow_asynchronous_bolt_is_kept_busy_and_gets_no_more_than_it_finishes_in_time(
    roots, seconds
):
    bolt = Eager(roots)
    assert bolt.run(90, lambda b: b.every(seconds)) < 1.5 / seconds
    assert len(bolt.latencies) >= 89 / seconds and max(bolt.latencies) < TIMEOUT


def test_an_asynchronous_bolt_that_has_fallen_behind_the_timeout_is_let_catch_up():
    bolt = Eager((2,))
    bolt.run(18, lambda _: 0)
    assert len(bolt.waiting) > 1000
    assert bolt.run(70, lambda _: 1) < 1
    bolt.run(170, lambda _: 1)
    assert bolt.waiting and max(bolt.latencies[-100:]) < TIMEOUT * 0.9


def one_in_twenty(bolt):
    for _ in range(bolt.older_than(0.1) - 1):
        bolt.waiting.popleft()
    return bolt.older_than(0.1) and bolt.every(0.2)


@pytest.mark.parametrize(
    "choose",
    [
        pytest.param(lambda b: 0, id="never"),
        pytest.param(lambda b: b.every(1) * 10**6, id="each second"),
        pytest.param(lambda b: b.every(20) * 10**6, id="each 20 seconds"),
        pytest.param(lambda b: b.every(45) * 10**6, id="after the timeout"),
        pytest.param(lambda b: (len(b.waiting) >= 1000) * 1000, id="a full batch"),
        pytest.param(lambda b: b.older_than(1), id="a second later"),
        pytest.param(lambda b: b.older_than(20), id="20 seconds later"),
        pytest.param(lambda b: b.every(5) and b.older_than(20), id="a sliding window"),
    ],
)
def test_a_bolt_that_holds_its_inputs_by_choice_gets_them_at_full_speed(choose):
    bolt = Eager()
    bolt.run(60, choose)
    assert bolt.run(45, choose) > 80


def test_inputs_that_a_bolt_has_passed_over_do_not_count_against_it():
    bolt = Eager()
    bolt.run(30, one_in_twenty)
    assert bolt.run(30, one_in_twenty) > 80


def test_a_limit_on_pending_tuples_takes_the_place_of_that_bound():
    assert Eager((2,), max_pending=10**6).run(5, lambda _: 1) > 80
    assert Eager((), max_pending=10**6).run(5, lambda _: 1) < 30


def test_acks_that_come_while_the_worker_gathers_count_when_it_has_done():
    bench = Bench(roots=(2,))
    bench.work(3000, 1e-6, acks=True)
    session, task = bench.session, bench.session.task
    while bench.read()["stream"] != "__heartbeat":
        pass
    task.is_coalescing = True
    before = task.counters["acked", "spout", "default"]
    for _ in range(3):
        bench.say({"command": "ack", "id": json.loads(bench.unread.pop(0))["id"]})
    assert session.is_at_work and task.counters["acked", "spout", "default"] == before
    session.catch_up(bench.now)
    assert task.counters["acked", "spout", "default"] == before + 3


@pytest.mark.parametrize(("roots", "acks"), [((2,), 0), ((), 1)], ids=["tracked", "has acked"])
def test_a_bolt_that_finishes_nothing_is_bounded_and_reported(roots, acks, monkeypatch):
    monkeypatch.setattr("squall.multilang.shell.allowance.MAX_UNFINISHED", 500)
    bolt = Eager(roots)
    bolt.run(0.2, lambda _: acks)
    bolt.run(20, lambda _: 0)
    assert 490 <= len(bolt.waiting) <= 510
    ((text,), _), *later = bolt.session.task.journal.error.call_args_list
    assert "is finishing none" in text and not later
    bolt.run(1, lambda _: 10**6)
    assert bolt.run(5, lambda _: 10**6) > 80


@pytest.mark.parametrize(
    ("kind", "by_child", "expected"),
    [
        (BatchedBoltSession, 0.0002, 0.005),
        (JavaBoltSession, 0.0002, 0.005),
        (JavaBoltSession, 3, 3),
    ],
)
def test_a_batched_bolts_ack_takes_at_least_as_long_as_its_work(kind, by_child, expected):
    bench = Bench()
    task, stream = bench.session.task, ("spout", "default")
    session = kind(task, setup_for(task, Topology((SPOUT, BOLT))), 0.0)
    session.receive(frame(Results(answered=1)), 0.0)
    bench.source.emit("default", [0], None, ())
    bench.exchange.deliver(bench.source.flush())
    session.pump(1.0, True)
    counters = {("acked", *stream): 1, ("ack_secs", *stream): by_child}
    done = {"answered": 1, "consumed": 1, "unfinished": {0: 0}}
    if kind is JavaBoltSession:  # which counts its acks later
        session.receive(frame(Results(**done)), 1.005)
        session.receive(frame(Results(counters=counters)), 4.0)
    else:
        session.receive(frame(Results(**done, counters=counters)), 1.005)
    assert task.counters["execute_secs", *stream] == pytest.approx(0.005)
    assert task.counters["ack_secs", *stream] == pytest.approx(expected)
    assert sum(n for key, n in task.counters.items() if key[0] == "acked_within") == 1
