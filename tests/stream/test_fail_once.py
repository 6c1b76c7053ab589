"""A lost worker fails a tuple once, whichever of its peers notices first."""

import random
from collections import Counter, deque
from itertools import pairwise, permutations

import msgspec
import pytest

from squall.stream.batch import FULL_BYTES
from squall.stream.counters import new_counters
from squall.stream.exchange import Exchange
from squall.stream.link import SILENCE_SECS, Envelope
from squall.stream.router import Router
from squall.stream.topology import Component, Input, Stream, Topology

# Each has one task, and a worker of the same number.
NAMES = {1: "spout", 2: "first", 3: "second", 4: "sink"}
SPOUT, SINK = 1, 4
STREAMS = {"default": Stream(("number",))}
BOLTS = [Component(b, "bolt", ("x",), STREAMS, (Input(a),)) for a, b in pairwise(NAMES.values())]
TOPOLOGY = Topology((Component("spout", "spout", ("x",), STREAMS), *BOLTS))
NUMBERS = range(5)


class Chain:
    """The spout replays at once. The sink holds its tuples until it is told to ack."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0
        self.workers, self.routers = {}, {}
        self.wires = {pair: deque() for pair in permutations(NAMES, 2)}
        self.cut = set()  # wires that deliver nothing for now
        self.acking = False
        self.acked, self.failed = Counter(), Counter()
        for task in NAMES:
            self.start(task)
        self.ledger = self.workers[SPOUT].open_ledger(SPOUT)

    def start(self, task):
        self.workers[task] = Exchange(TOPOLOGY, NAMES, pytest.fail)
        self.workers[task].assign({each: each for each in NAMES}, task, self.now)
        self.workers[task].queues[task].limit = 100
        component = TOPOLOGY.component(NAMES[task])
        self.routers[task] = Router(task, component, 1000, new_counters(), pytest.fail)
        self.routers[task].connect(TOPOLOGY, NAMES, [task])

    def emit_all(self, numbers=NUMBERS):
        for number in numbers:
            root = self.ledger.new_root(number)
            _, edges = self.routers[SPOUT].emit("default", [number], None, (root,))
            self.ledger.open(root, edges, number, "default", self.now)
        self.workers[SPOUT].deliver(self.routers[SPOUT].flush())

    def work(self, task):
        worker, router = self.workers[task], self.routers[task]
        worker.settle()
        if task == SPOUT and self.ledger.verdicts:
            verdict = self.ledger.verdicts.popleft()
            (self.failed if verdict.failure else self.acked)[verdict.message_id] += 1
            self.emit_all([verdict.message_id] if verdict.failure else [])
        elif worker.queues[task].count and (task != SINK or self.acking):
            batch = worker.queues[task].take(1, FULL_BYTES)
            _, edges = router.emit("default", [0], None, batch.roots[0])
            worker.updates.ack(batch.roots, [batch.edges[0] ^ edges])
            worker.deliver(router.flush())
        else:
            return False
        return True

    def send(self, a, b):
        self.workers[a].settle()
        if envelope := self.workers[a].links[b].poll(self.now):
            self.wires[a, b].append(msgspec.msgpack.encode(envelope))
        return bool(envelope)

    def receive(self, a, b):
        if (a, b) in self.cut or not self.wires[a, b]:
            return False
        envelope = msgspec.msgpack.decode(self.wires[a, b].popleft(), type=Envelope)
        self.workers[b].receive(a, envelope, self.now)
        return True

    def run(self):
        steps = [(self.work, task) for task in NAMES]
        steps += [(step, *pair) for pair in self.wires for step in (self.send, self.receive)]
        while any(step(*rest) for step, *rest in self.random.sample(steps, len(steps))):
            pass

    def wait(self, seconds):
        for _ in range(int(seconds)):
            self.now += 1
            for task in self.random.sample(list(NAMES), len(NAMES)):
                self.workers[task].pulse(self.now)
                self.run()

    def heal_and_finish(self):
        """One wire at a time, so that each worker learns at a moment of its own."""
        for wire in self.random.sample(sorted(self.cut), len(self.cut)):
            self.cut.remove(wire)
            self.run()
        self.acking = True
        self.wait(2)
        assert self.acked == Counter(NUMBERS)


def wires_of(worker):
    return {pair for pair in permutations(NAMES, 2) if worker in pair}


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("silent_secs", [0, 3 * SILENCE_SECS])
@pytest.mark.parametrize("victim", [3, SINK])
def test_a_worker_that_restarts_fails_each_open_tuple_once(seed, silent_secs, victim):
    chain = Chain(seed)
    chain.emit_all()
    chain.run()
    chain.cut = wires_of(victim)
    chain.wait(silent_secs)
    chain.start(victim)
    for wire in chain.cut:
        chain.wires[wire].clear()
    chain.heal_and_finish()
    assert chain.failed == Counter(NUMBERS)


@pytest.mark.parametrize("seed", range(20))
def test_a_partition_fails_each_open_tuple_once(seed):
    chain = Chain(seed)
    chain.emit_all()
    chain.run()
    chain.cut = wires_of(SINK)
    chain.wait(3 * SILENCE_SECS)
    chain.heal_and_finish()
    assert chain.failed == Counter(NUMBERS)


def test_a_worker_that_dies_before_the_spouts_has_heard_of_it_still_fails_its_tuples():
    chain = Chain(0)
    chain.cut = {(SINK, SPOUT)}
    chain.emit_all()
    chain.run()
    chain.start(SINK)
    chain.wires[SINK, SPOUT].clear()
    chain.heal_and_finish()
    assert chain.failed == Counter(NUMBERS)


def test_a_silence_that_only_one_peer_hears_breaks_no_other_link():
    chain = Chain(0)
    chain.emit_all()
    chain.run()
    chain.cut = {(SINK, 2), (2, SINK)}
    chain.wait(3 * SILENCE_SECS)
    chain.heal_and_finish()
    assert not chain.failed


def test_an_envelope_of_an_ended_conversation_does_not_end_the_next():
    chain = Chain(0)
    chain.run()
    chain.cut = wires_of(SINK)
    chain.wait(SILENCE_SECS + 1)
    straggler = chain.wires[SINK, SPOUT].popleft()
    chain.cut = set()
    chain.wait(1)
    chain.emit_all()
    chain.wires[SINK, SPOUT].append(straggler)
    chain.heal_and_finish()
    assert not chain.failed


@pytest.mark.parametrize("seed", range(5))
def test_acks_wait_for_a_conversation_in_which_their_loss_would_be_noticed(seed):
    chain = Chain(seed)
    chain.cut, chain.acking = {(SINK, SPOUT)}, True
    chain.emit_all()
    chain.wait(3 * SILENCE_SECS)
    chain.wires[SINK, SPOUT].clear()
    chain.heal_and_finish()
    assert not chain.failed


@pytest.mark.parametrize("seed", range(5))
def test_a_worker_that_the_spouts_cannot_hear_fails_its_tuples_when_others_lose_it(seed):
    chain = Chain(seed)
    chain.cut = {(SINK, SPOUT)}
    chain.emit_all()
    chain.wait(2)
    chain.cut = wires_of(SINK)
    chain.wait(2 * SILENCE_SECS)
    chain.start(SINK)
    for wire in chain.cut:
        chain.wires[wire].clear()
    chain.heal_and_finish()
    assert chain.failed == Counter(NUMBERS)
