"""Workers take up new assignments at different moments, while trees are open."""

import random
from collections import Counter, defaultdict, deque

import msgspec
import pytest

from squall.stream.batch import FULL_BYTES
from squall.stream.counters import new_counters
from squall.stream.errors import InvalidTopologyError
from squall.stream.exchange import Exchange
from squall.stream.layout import Executor, components_by_task, lay_out, lay_out_again
from squall.stream.link import Envelope
from squall.stream.resizing import jvm_view, restarting
from squall.stream.router import Router
from squall.stream.topology import Component, Grouping, Input, Stream, Topology
from squall.stream.values import decode, stable_hash

STREAMS = {"default": Stream(("number",))}


def bolt(name, source, grouping=Grouping.SHUFFLE, **options):
    fields = ("number",) if grouping is Grouping.FIELDS else ()
    return Component(
        name, "bolt", ("x",), STREAMS, (Input(source, "default", grouping, fields),), **options
    )


SOURCE = Component("spout", "spout", ("x",), STREAMS)
TOPOLOGY = Topology((SOURCE, bolt("relay", "spout"), bolt("sink", "relay", Grouping.FIELDS)))
COUNTS = {"relay": 2, "sink": 2, "spout": 1}
SPOUT, HOME, TUPLES = 5, "a", 150


class Worker:
    def __init__(self, run, slot):
        self.run, self.slot, self.routers = run, slot, {}
        self.exchange = Exchange(TOPOLOGY, run.components, pytest.fail)
        self.follow()

    def follow(self):
        run = self.run
        self.epoch, self.components = run.epoch, run.components
        self.slots = random.Random(run.epoch).sample(run.slots, len(run.slots))
        workers = {task: self.slots.index(slot) for task, slot in run.places.items()}
        me = self.slots.index(self.slot)
        self.exchange.assign(workers, me, 0, self.epoch, self.slots, self.components)
        self.local = [task for task, slot in run.places.items() if slot == self.slot]
        self.routers = {task: self.routers.get(task) or self.router(task) for task in self.local}
        for task in self.local:
            self.exchange.queues[task].limit = 3

    def router(self, task):
        component = TOPOLOGY.component(self.components[task])
        router = Router(task, component, 1000, new_counters(), pytest.fail)
        router.connect(TOPOLOGY, self.components, self.local)
        return router

    def emit(self, task, values, roots):
        """Like a child, a task goes on routing by its old task ids for a while."""
        if self.run.random.random() < 0.2:
            self.routers[task] = self.router(task)
        _, edges = self.routers[task].emit("default", values, None, roots)
        self.exchange.deliver(self.exchange.retired.updated(self.routers[task].flush()))
        return edges

    def work(self):
        task = self.run.random.choice(self.local)
        if not (inbox := self.exchange.queues[task]).count:
            return
        batch = inbox.take(1, FULL_BYTES)
        values, name = decode(batch.payloads[0]), self.components[task]
        assert self.components[batch.source] == TOPOLOGY.component(name).inputs[0].component
        if name == "sink":
            sinks = [each for each, owner in self.components.items() if owner == name]
            assert task == sinks[stable_hash(values) % len(sinks)]
            self.run.got[values[0]] += 1
        edges = self.emit(task, values, batch.roots[0]) if name == "relay" else 0
        self.exchange.updates.ack(batch.roots, [batch.edges[0] ^ edges])

    def send(self):
        self.exchange.settle()
        for index, link in self.exchange.links.items():
            if envelope := link.poll(0):
                packet = self.epoch, msgspec.msgpack.encode(envelope)
                self.run.wires[self.slot, self.slots[index]].append(packet)

    def receive(self):
        sender = self.run.random.choice(self.run.used)
        if wire := self.run.wires[sender, self.slot]:
            epoch, data = wire.popleft()
            if sender in self.slots:
                envelope = msgspec.msgpack.decode(data, type=Envelope)
                self.exchange.receive(self.slots.index(sender), envelope, 0, epoch)


class Run:
    """No tree ever times out, so one that is lost unnoticed is never acked."""

    def __init__(self, seed):
        random.seed(seed)
        self.random, self.epoch, self.slots = random.Random(seed), 1, ["a", "b", "c", "d"]
        self.used = self.slots[:]
        self.executors, self.last_id = lay_out(COUNTS, COUNTS), 0
        self.components = components_by_task(self.executors)
        self.places = {1: "b", 2: "c", 3: "d", 4: "b", SPOUT: HOME}
        self.wires, self.got, self.acked, self.failed = defaultdict(deque), Counter(), set(), 0
        self.workers = {slot: Worker(self, slot) for slot in self.slots}
        self.ledger, self.unsent = self.workers[HOME].exchange.open_ledger(SPOUT), [*range(TUPLES)]

    def reassign(self, removes_worker):
        counts = Counter(self.components.values())
        counts[self.random.choice(["relay", "sink"])] = self.random.randint(2, 5)
        self.executors, self.last_id = lay_out_again(self.executors, self.last_id, counts, counts)
        self.components, self.epoch = components_by_task(self.executors), self.epoch + 1
        if removes_worker and len(self.slots) > 2:
            del self.workers[self.slots.pop()]
        tasks = self.random.sample(
            sorted(self.components.keys() - {SPOUT}), len(self.components) - 1
        )
        others = self.slots[1:]
        self.places = {task: others[at % len(others)] for at, task in enumerate(tasks)}
        self.places[SPOUT] = HOME

    def poll_spout(self):
        for verdict in self.ledger.take():
            self.failed += bool(verdict.failure)
            (self.unsent.append if verdict.failure else self.acked.add)(verdict.message_id)
        if self.unsent and self.ledger.pending < 20:
            root = self.ledger.new_root(number := self.unsent.pop())
            edges = self.workers[HOME].emit(SPOUT, [number], (root,))
            self.ledger.open(root, edges, number, "default", 0)

    def finish(self, removes_workers):
        for _ in range(200_000):
            worker = self.random.choice(list(self.workers.values()))
            self.random.choice([worker.work, worker.send, *[worker.receive] * 4, self.poll_spout])()
            if worker.epoch != self.epoch and self.random.random() < 0.02:
                worker.follow()
            if self.epoch < 15 and self.random.random() < 0.003:
                self.reassign(removes_workers and self.random.random() < 0.3)
            if len(self.acked) == TUPLES:
                return
        pytest.fail(f"{self.ledger.pending} trees are stuck")


@pytest.mark.parametrize("seed", range(15))
def test_moves_and_new_task_counts_fail_no_tree_and_repeat_no_tuple(seed):
    run = Run(seed)
    run.finish(removes_workers=False)
    assert (run.failed, run.got) == (0, Counter(range(TUPLES)))
    assert run.epoch > 5


@pytest.mark.parametrize("seed", range(15))
def test_the_trees_that_were_at_a_removed_worker_fail(seed):
    run = Run(seed)
    run.finish(removes_workers=True)
    assert run.got.keys() == set(range(TUPLES))


@pytest.mark.parametrize(
    ("grouping", "copies", "is_failed"),
    [
        (Grouping.ALL, [1, 1, 1], False),
        (Grouping.GLOBAL, [1, 0, 0], False),
        (Grouping.DIRECT, [0] * 3, True),
    ],
)
def test_a_queued_tuple_follows_its_grouping_to_the_new_tasks(grouping, copies, is_failed):
    topology = Topology((SOURCE, bolt("sink", "spout", grouping)))
    before, after = (
        {1: "sink", 2: "sink", 3: "spout"},
        {3: "spout", **dict.fromkeys((4, 5, 6), "sink")},
    )
    exchange, router = (
        Exchange(topology, before, print),
        Router(3, SOURCE, 99, new_counters(), print),
    )
    exchange.assign(dict.fromkeys(before, 0), 0, 0)
    router.connect(topology, before, before)
    ledger = exchange.open_ledger(3)
    root, direct = ledger.new_root(0), 2 if grouping is Grouping.DIRECT else None
    ledger.open(root, router.emit("default", [7], direct, (root,))[1], 0, "default", 0)
    exchange.deliver(router.flush())

    exchange.assign(dict.fromkeys(after, 0), 0, 0, components=after)

    assert [exchange.queues[task].count for task in (4, 5, 6)] == copies
    for batch in (each for task in (4, 5, 6) for each in exchange.queues[task].batches):
        exchange.updates.ack(batch.roots, batch.edges)
    exchange.settle()
    assert [bool(each.failure) for each in ledger.take()] == [is_failed]


def test_a_resized_component_takes_the_next_free_ids_and_others_keep_theirs():
    before = Executor(1, 2, "a"), Executor(3, 3, "b"), Executor(8, 9, "c")
    tasks, executors = {"a": 3, "b": 1, "c": 2}, {"a": 2, "b": 1, "c": 1}
    kept = before[1:]
    assert lay_out_again(before, 0, tasks, executors) == (
        (*kept, Executor(10, 11, "a"), Executor(12, 12, "a")),
        12,
    )
    wrapped = (kept[0], Executor(4, 5, "a"), Executor(6, 6, "a"), kept[1])
    assert lay_out_again(before, 65_533, tasks, executors) == (wrapped, 6)
    with pytest.raises(InvalidTopologyError, match="No 65,530 task ids in a row"):
        lay_out_again(before, 0, tasks | {"a": 65_530}, executors)


def test_who_else_restarts():
    topology = Topology(
        (
            SOURCE,
            bolt("java", "spout", in_jvm=True),
            bolt("near", "java"),
            bolt("far", "near"),
            bolt("picked", "far", Grouping.DIRECT),
        )
    )
    assert restarting(topology, ["far"], set()) == {"far"}
    assert restarting(topology, ["near"], set()) == {"near", "java"}
    assert restarting(topology, ["picked"], set()) == {"picked", "far"}
    assert restarting(topology, ["far"], {"far", "picked"}) == {"far", "picked"}
    tasks = {1: "spout", 2: "java", 3: "near", 4: "far"}
    assert jvm_view(topology, tasks, [2, 4]) == {
        1: ("spout", False),
        2: ("java", True),
        3: ("near", False),
    }
    assert jvm_view(topology, tasks, [1, 3, 4]) == {}
