"""Queues stay bounded and nothing deadlocks, whatever the order of events."""

import random
from collections import Counter, deque

import msgspec
import pytest

from squall.stream.batch import FULL_BYTES, Batch
from squall.stream.counters import new_counters
from squall.stream.exchange import Exchange
from squall.stream.layout import components_by_task, lay_out
from squall.stream.ledger import Ledger, Updates
from squall.stream.link import ENVELOPE_SLACK_BYTES, SILENCE_SECS, Envelope, Link
from squall.stream.router import Router
from squall.stream.topology import Component, Grouping, Input, Stream, Topology

LIMIT = 4
TUPLES = 60
STREAMS = {"default": Stream(("number", "laps", "padding"))}


def chain(cycle):
    def bolt(name, *sources):
        return Component(name, "bolt", ("x",), STREAMS, tuple(Input(each) for each in sources))

    return Topology(
        (
            Component("spout", "spout", ("x",), STREAMS),
            bolt("a", "spout", *(["b"] if cycle else [])),
            bolt("b", "a"),
            Component("sink", "bolt", ("x",), {}, (Input("b", grouping=Grouping.ALL),)),
        )
    )


class Network:
    """Workers with real exchanges, links and routers, whose tasks take one step at a time."""

    def __init__(self, seed, cycle=False, padding=0):
        self.random = random.Random(seed)
        self.cycle = cycle
        self.padding = "x" * padding
        topology = chain(cycle)
        counts = {"spout": 1, "a": 2, "b": 2, "sink": 1}
        self.components = components_by_task(lay_out(counts, counts))
        places = [0, 1, 2, 0, 1, 2]
        self.random.shuffle(places)
        self.places = dict(zip(self.components, places, strict=True))
        self.exchanges = [Exchange(topology, self.components, pytest.fail) for _ in range(3)]
        self.routers = {}
        for me, exchange in enumerate(self.exchanges):
            exchange.assign(self.places, me, 0)
        for task, name in self.components.items():
            self.routers[task] = Router(
                task, topology.component(name), 1 << 30, new_counters(), pytest.fail
            )
            self.routers[task].connect(topology, self.components, [])
            self.exchanges[self.places[task]].queues[task].limit = LIMIT
        self.wires = {(a, b): deque() for a in range(3) for b in range(3) if a != b}
        self.emitted = 0
        self.arrived = Counter()

    def work(self, task):
        exchange, router, name = (
            self.exchanges[self.places[task]],
            self.routers[task],
            self.components[task],
        )
        if any(exchange.queues[target].full for target in router.forward):
            return False
        if name == "spout" and self.emitted < TUPLES:
            router.emit(
                "default", [self.emitted, 0, self.padding], None, (self.emitted << 16 | task,)
            )
            self.emitted += 1
        elif exchange.queues[task].count:
            batch = exchange.queues[task].take(1, FULL_BYTES)
            number, laps, padding = msgspec.json.decode(batch.payloads[0])
            if name == "sink":
                self.arrived[number] += 1
            elif laps < 6:
                router.emit("default", [number, laps + 1, padding], None, batch.roots[0])
        else:
            return False
        exchange.deliver(router.flush())
        return True

    def send(self, a, b):
        envelope = len(self.wires[a, b]) < 2 and self.exchanges[a].links[b].poll(0)
        if envelope:
            self.wires[a, b].append(msgspec.msgpack.encode(envelope))
        return bool(envelope)

    def receive(self, a, b, loss):
        if not self.wires[a, b]:
            return False
        envelope = msgspec.msgpack.decode(self.wires[a, b].popleft(), type=Envelope)
        if self.random.random() >= loss:
            self.exchanges[b].receive(a, envelope, 0)
        return True

    def run(self, check, loss=0.0):
        """Until no step can be taken. Some steps are far likelier than others."""
        steps = [(self.work, task) for task in self.components]
        steps += [(self.send, *pair) for pair in self.wires]
        steps += [(self.receive, *pair, loss) for pair in self.wires]
        speeds = [self.random.choice([1, 30]) for _ in steps]
        while True:
            request = sorted(
                zip(map(self.random.expovariate, speeds), steps, strict=True), key=lambda e: e[0]
            )
            if not any(step(*arguments) for _, (step, *arguments) in request):
                return
            for exchange in self.exchanges:
                for queue in exchange.queues.values():
                    assert check(queue)


@pytest.mark.parametrize("seed", range(25))
def test_every_tuple_arrives_once_through_bounded_queues(seed):
    network = Network(seed)
    network.run(lambda queue: queue.count <= 3 * LIMIT)  # its own, and each peer's credit
    assert network.arrived == Counter(range(TUPLES))
    assert not any(exchange.queued for exchange in network.exchanges)


@pytest.mark.parametrize("seed", range(3))
def test_tuples_larger_than_any_window_pass_one_at_a_time(seed):
    network = Network(seed, padding=FULL_BYTES)
    network.emitted = TUPLES - 12
    network.run(lambda queue: queue.count <= 3)
    assert network.arrived == Counter(range(TUPLES - 12, TUPLES))


@pytest.mark.parametrize("seed", range(25))
def test_a_cycle_does_not_deadlock(seed):
    network = Network(seed, cycle=True)
    network.run(lambda queue: queue.count <= TUPLES)
    assert network.arrived == Counter(3 * list(range(TUPLES)))


@pytest.mark.parametrize("seed", range(25))
def test_lost_envelopes_stall_nothing_and_their_tuples_fail(seed):
    network = Network(seed)
    for loss in 0.05, 0.05, 0, 0, 0:
        network.run(lambda queue: queue.count <= TUPLES, loss)
        for exchange in network.exchanges:
            exchange.pulse(0)
    failed = {root >> 16 for exchange in network.exchanges for root in exchange.updates.fails}
    assert network.emitted == TUPLES
    assert set(network.arrived) | failed == set(range(TUPLES))
    assert max(network.arrived.values()) == 1


def test_a_silent_worker_fails_open_trees_once():
    network = Network(1)
    network.emitted = TUPLES
    network.run(lambda queue: True)
    exchange = network.exchanges[network.places[6]]
    ledger = exchange.ledgers[6] = Ledger(6)
    for name, now in (
        (b"early", SILENCE_SECS - 1),
        (b"late", SILENCE_SECS),
        (b"replay", 9 * SILENCE_SECS),
    ):
        ledger.open(ledger.new_root(name), 1, name, "default", 0)
        exchange.pulse(now)
    assert [(each.message_id, not each.failure) for each in ledger.verdicts] == [
        (b"early", False),
        (b"late", False),
    ]


def test_no_envelope_is_larger_than_its_receiver_takes():
    here, there = (Link({}, {}, Updates(), life, 0) for life in (1, 2))
    for _ in range(2):
        there.receive(here.poll(0), 0)
        here.receive(there.poll(0), 0)
        here.pulse(0), there.pulse(0)
    for _ in range(8000):
        batch = Batch(1, 2, "é" * 1000, [b"[]"], [()], [0], looped=True)
        batch.measure()
        here.looped.put(batch)
    envelope = here.poll(0)
    assert envelope.batches and len(msgspec.msgpack.encode(envelope)) < ENVELOPE_SLACK_BYTES
