"""A bolt's session, with a clock that the test moves."""

import json
from itertools import pairwise
from unittest.mock import Mock

import pytest

from squall.cluster.settings import TopologySettings
from squall.multilang.bolt import BoltSession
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

    def __init__(self):
        topology = Topology((SPOUT, BOLT))
        self.exchange = Exchange(topology, TASKS, pytest.fail)
        self.source, own = (
            Router(n, c, 999, new_counters(), pytest.fail) for n, c in [(2, SPOUT), (1, BOLT)]
        )
        self.source.connect(topology, TASKS, TASKS)
        task = Task(1, TASKS, TopologySettings(), self.exchange, own, new_counters(), Mock())
        self.now, self.unread = 0.0, []
        self.session = BoltSession(task, b"", self.now)
        self.say({"pid": 1})

    def say(self, message):
        self.session.receive(json.dumps(message).encode() + b"\nend\n", self.now)

    def read(self):
        if len(self.unread) < 100:
            while not self.exchange.queues[1].full:
                for _ in range(100):
                    self.source.emit("default", [0], None, ())
                self.exchange.deliver(self.source.flush())
            self.session.pump(self.now, True)
            self.unread += b"".join(self.session.outgoing).split(b"\nend\n")[:-1]
            self.session.outgoing.clear()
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
    for frame in [*bench.unread, *b"".join(bench.session.outgoing).split(b"\nend\n")]:
        if b"__heartbeat" in frame:  # it has caught up, and then its batching thread raises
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
