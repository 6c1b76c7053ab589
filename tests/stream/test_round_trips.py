"""Windows follow the round trip, and queues stay within the message timeout.

A spout, a relay and a sink run on the real sessions, links and Python tasks, in simulated time.
"""

import json
from collections import deque
from itertools import permutations
from random import Random
from unittest.mock import Mock

import pytest
from msgspec.msgpack import decode, encode

from squall import Bolt, Spout
from squall.cluster.net.frames import Frames, frame
from squall.cluster.settings.keys import TopologySettings
from squall.multilang.batched.bolt import BatchedBoltSession
from squall.multilang.batched.messages import Request
from squall.multilang.batched.session import setup_for
from squall.multilang.batched.spout import BatchedSpoutSession
from squall.multilang.shell.framing import END
from squall.multilang.shell.handshake import handshake
from squall.multilang.task import Task
from squall.runtime.python.batched import batched_task
from squall.stream.counters import new_counters
from squall.stream.exchange import Exchange
from squall.stream.link import Envelope
from squall.stream.pace import queues_in_a_row
from squall.stream.router import Router
from squall.stream.topology import Component, Input, Stream, Topology

STREAMS = {"default": Stream(("number",))}
SPOUT = Component("spout", "spout", ("x",), STREAMS)
RELAY = Component("relay", "bolt", ("x",), STREAMS, (Input("spout"),))
SINK = Component("sink", "bolt", ("x",), {}, (Input("relay"),))
TOPOLOGY = Topology((SPOUT, RELAY, SINK))
NAMES = {1: "spout", 2: "relay", 3: "sink"}
PLACES = {1: 0, 2: 1, 3: 0}  # so both hops cross between the workers
STEP, FLUSH_SECS = 0.01, 0.01
PERIOD, RUNNING = 0.5, 0.1


class Schedule:
    """When a process runs: always, or for `RUNNING` seconds of each period."""

    def __init__(self, random=None, is_regular=True):
        self._starts = None
        if random:
            phase, spread = random.uniform(0, PERIOD), 0 if is_regular else PERIOD - RUNNING
            self._starts = deque(n * PERIOD + phase + random.uniform(0, spread) for n in range(200))

    def next_run(self, time):
        while self._starts and self._starts[0] + RUNNING <= time:
            self._starts.popleft()
        return max(time, self._starts[0]) if self._starts else time


class Numbers(Spout):
    outputs, rate, cost = ["number"], 2000, 30e-6

    def initialize(self, conf, context):
        self.emitted_at, self.latencies, self.failed = [], [], 0

    def next_tuple(self):
        if len(self.emitted_at) < self.rate * self.child.now:
            self.emit([0], tup_id=len(self.emitted_at))
            self.emitted_at.append(self.child.now)
            self.child.work(self.cost if len(self.emitted_at) % 500 else 0.005)  # as to read a file

    def ack(self, tup_id):
        self.latencies.append(self.child.now - self.emitted_at[tup_id])

    def fail(self, tup_id):
        self.failed += 1


class Flood(Numbers):
    rate = 10**9


class Relay(Bolt):
    outputs = ["number"]

    def process(self, tup):
        self.child.work(30e-6)
        self.emit(tup.values)


def sink(cost=30e-6):
    return type("Sink", (Bolt,), {"process": lambda self, tup: self.child.work(cost)})


def batch_sink(call_cost, cost):
    def process_all(self, tups):
        self.child.work(call_cost + cost * len(tups))

    return type("BatchSink", (Bolt,), {"process_all": process_all})


class Child:
    """A task's process. Its clock runs ahead while it works, and its output bears that time."""

    def __init__(self, task, kind, schedule):
        self.now = self._flushed_at = 0.0
        self.output, self._schedule, self._requests = deque(), schedule, deque()
        self._frames, setup = Frames(Request), setup_for(task, TOPOLOGY)
        session = BatchedSpoutSession if issubclass(kind, Spout) else BatchedBoltSession
        self.session, self.component = session(task, setup, 0.0), kind()
        self.component.child = self
        self._task = batched_task(self.component.create_operator(), setup, self._write)
        self._task.clock = lambda: self.now
        self._task.set_routing(self._read()[1])
        opening = handshake(TOPOLOGY, NAMES, task.id, {}, "").removesuffix(END)
        self._task.start(json.loads(opening), pytest.fail, pytest.fail)
        self._task.announce()

    def _read(self):
        data, self.session.outgoing[:] = b"".join(self.session.outgoing), []
        return self._frames.feed(data)

    def _write(self, results):
        self._flushed_at = self.now
        self.output.append((self.now, frame(results)))

    def work(self, seconds):
        self.now = self._schedule.next_run(self.now + seconds)
        if self.now - self._flushed_at > FLUSH_SECS:
            self._task.flush()

    def run(self, now):
        self._requests += self._read()
        while self._requests and self.now < now + STEP:
            self.now = self._flushed_at = self._schedule.next_run(max(self.now, now))
            self._task.step(self._requests.popleft())


class Worker:
    def __init__(self, me, schedule):
        self.exchange, self.schedule = Exchange(TOPOLOGY, NAMES, pytest.fail), schedule
        self.exchange.assign(PLACES, me, 0.0)
        self.me, self.children, self.pulse_at = me, [], 1.0

    def start(self, number, kind, settings, schedule):
        counters, component = new_counters(), TOPOLOGY.component(NAMES[number])
        router = Router(number, component, 1000, counters, pytest.fail)
        router.connect(TOPOLOGY, NAMES, [number])
        task = Task(number, NAMES, settings, self.exchange, router, counters, Mock())
        task.active = task.flowing = True
        self.children.insert(0, Child(task, kind, schedule))  # downstream first
        return self.children[0].component

    def turn(self, now, incoming):
        while incoming and incoming[0][0] <= now:
            self.exchange.receive(1 - self.me, decode(incoming.popleft()[1], type=Envelope), now)
        for child in self.children:
            while child.output and child.output[0][0] <= now:
                child.session.receive(child.output.popleft()[1], now)
        if now >= self.pulse_at:
            self.pulse_at = now // 1 + 1
            for each in self.exchange, *(child.session for child in self.children):
                each.pulse(now)
        self.exchange.settle()
        for child in self.children:
            child.session.pump(now, writable=True)
        return iter(lambda: self.exchange.links[1 - self.me].poll(now), None)


class Chain:
    def __init__(self, spout, last, schedule=lambda name: Schedule(), latency=0.0, timeout=30):
        self._workers = [Worker(me, schedule(f"worker {me}")) for me in (0, 1)]
        self._wires = {pair: deque() for pair in permutations((0, 1))}
        self._latency, self._now = latency, 0.0
        settings = TopologySettings(message_timeout=timeout)
        self.spout, *_ = [
            self._workers[PLACES[number]].start(number, kind, settings, schedule(NAMES[number]))
            for number, kind in zip(NAMES, [spout, Relay, last], strict=True)
        ]

    def run(self, seconds):
        """Return the acks a second."""
        before = len(self.spout.latencies)
        for _ in range(round(seconds / STEP)):
            now = self._now = self._now + STEP
            for me, worker in enumerate(self._workers):
                if worker.schedule.next_run(now) == now:
                    sent = worker.turn(now, self._wires[1 - me, me])
                    self._wires[me, 1 - me] += [(now + self._latency, encode(e)) for e in sent]
                for child in worker.children:
                    child.run(now)
        return (len(self.spout.latencies) - before) / seconds


@pytest.mark.parametrize("is_regular", [True, False], ids=["regular", "irregular"])
@pytest.mark.parametrize("seed", range(2))
def test_a_chain_keeps_up_while_each_process_is_paused_by_itself(seed, is_regular):
    random = Random(seed)
    chain = Chain(Numbers, sink(), lambda name: Schedule(random, is_regular))
    chain.run(40)  # from a cold start, and with the last few seconds' tuples still on their way
    assert len(chain.spout.latencies) > 0.8 * 40 * Numbers.rate and not chain.spout.failed


@pytest.mark.parametrize("paused", [*NAMES.values(), "worker 0", "worker 1"])
def test_a_chain_keeps_up_while_one_process_is_paused(paused):
    chain = Chain(Numbers, sink(), lambda name: Schedule(name == paused and Random(0)))
    assert chain.run(12) > 0.8 * Numbers.rate


def test_credit_covers_a_distant_worker():
    chain = Chain(Flood, sink(0.001), latency=0.3)
    chain.run(15)
    assert chain.run(5) > 900


@pytest.mark.parametrize(
    ("last", "rate"), [(sink(0.01), 100), (sink(0.2), 5), (batch_sink(0, 0.01), 100)]
)
def test_a_slow_bolt_with_short_round_trips_has_short_queues(last, rate):
    chain = Chain(Flood, last)
    assert chain.run(30) > 0.9 * rate
    assert max(chain.spout.latencies) < 10


@pytest.mark.parametrize(("timeout", "cost"), [(30, 0.002), (30, 0.1), (15, 0.002)])
def test_a_slow_bolt_with_long_round_trips_has_queues_within_the_timeout(timeout, cost):
    random = Random(1)
    chain = Chain(Flood, sink(cost), lambda name: Schedule(random, False), timeout=timeout)
    assert chain.run(70) > 0.7 * RUNNING / PERIOD / cost
    assert not chain.spout.failed


def test_a_quick_bolt_queues_no_more_of_a_burst_than_the_slow_one_behind_it_can_finish():
    chain = Chain(type("Light", (Numbers,), {"rate": 40}), sink(0.02))
    chain.run(15)
    chain.spout.rate = 10**9
    assert chain.run(20) > 45 and max(chain.spout.latencies) < 6


def test_a_bolt_with_a_high_cost_for_each_call_gets_large_batches():
    chain = Chain(Numbers, batch_sink(0.2, 0))
    chain.run(10)
    assert chain.run(5) > 0.9 * Numbers.rate


@pytest.mark.parametrize(
    ("workers", "queues"), [((0, 0, 0, 0), 6), ((0, 1, 1, 0), 10), ((0, 0, 1, 2), 12)]
)
def test_each_worker_that_sends_to_a_bolt_adds_two_queues(workers, queues):
    names = dict(enumerate(["spout", "relay", "relay", "sink"]))
    assert queues_in_a_row(TOPOLOGY, names, dict(enumerate(workers))) == queues
