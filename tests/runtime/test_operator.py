"""An operator that uses nothing but the interface gives the same results on both protocols."""

import queue
import threading
from contextlib import suppress

import pytest

from chains import Source, chain, rows
from squall import Bolt
from squall.multilang.batched.messages import BoltRequest, Setup
from squall.runtime.operator import Processor
from squall.runtime.python.batched.bolt import BoltTask
from squall.runtime.python.plain import PlainBolt, messages
from squall.runtime.python.task import PipeClosed
from squall.runtime.python.timers import Timers
from squall.stream.batch import Batch
from squall.stream.topology import Component, Input, Stream, Topology


class Sum(Processor):
    """Emits a total on a timer, and acks the inputs only then."""

    def open(self, context):
        self.context, self.held, self.total = context, [], 100

    def process(self, batch):
        self.total += sum(batch.column("value"))
        self.held += batch
        if len(self.held) == 3:
            self.context.set_timer(0, "full")

    def on_timer(self, key):
        self.context.log(20, f"timer {key}")
        self.context.emit([self.total], anchors=self.held)
        self.context.ack([each.id for each in self.held])


class Summing(Bolt):
    outputs = ["value"]
    process = None  # the operator calls no hook

    def create_operator(self):
        return Sum()


def test_on_the_batched_protocol():
    with chain(Source, Summing) as cluster:
        cluster.feed("c0", *rows([1, 2]))
        assert cluster.emitted("c1") == cluster.acked("c0") == []
        cluster.feed("c0", *rows([3]))
        assert cluster.logs("c1") == ["timer full"]
        assert cluster.emitted("c1") == [(106,)]
        assert sorted(cluster.acked("c0")) == [0, 1, 2]


def test_a_flush_from_another_thread_does_not_decode_the_batch_that_a_hook_is_reading():
    class Columns(Processor):
        takes_batches = True

        def open(self, context):
            self.context = context

        def process(self, batch):
            self.context.current = batch
            self.context.flush()
            self.seen = "values" in vars(batch), batch.column("value")

    spout = Component("spout", "spout", ("x",), {"default": Stream(("value",))})
    topology = Topology((spout, Component("bolt", "bolt", ("x",), {}, (Input("spout"),))))
    setup = Setup(2, topology, {1: "spout", 2: "bolt"}, 1000, True, 0.0)
    task = BoltTask(operator := Columns(), setup, lambda results: None)
    context = {"source->stream->fields": {"spout": {"default": ["value"]}}}
    task.start({"conf": {}, "context": context}, pytest.fail, pytest.fail)
    runs = {"roots": [()], "edges": [0], "runs": [2]}
    task.step(BoltRequest([Batch(1, 2, "default", packed=b"[1]\n[2]\n", packed_count=2, **runs)]))
    assert operator.seen == (False, [1, 2])


def test_on_plain_multilang():
    given, written = queue.Queue(), queue.Queue()
    task = PlainBolt(Sum(), iter(given.get, None), written.put)
    context = {"source->stream->fields": {"c0": {"default": ["value"]}}}
    task.start({"conf": {}, "context": context}, pytest.fail, pytest.fail)

    def serve():
        with suppress(PipeClosed):
            task.serve()

    (thread := threading.Thread(target=serve)).start()
    try:
        for n in 1, 2, 3:
            given.put({"id": f"t{n}", "comp": "c0", "stream": "default", "task": 1, "tuple": [n]})
        lines = b"".join(written.get(timeout=30) for _ in range(5)).splitlines(keepends=True)
    finally:
        given.put(None)
        thread.join()
    log, emit, *acks = messages(lines)
    assert log["msg"] == "timer full"
    assert (emit["tuple"], emit["anchors"]) == ([106], ["t1", "t2", "t3"])
    assert acks == [{"command": "ack", "id": f"t{n}"} for n in (1, 2, 3)]


def test_each_key_keeps_its_earliest_time_and_comes_once():
    timers = Timers()
    for key, at in ("a", 5), ("b", 3), ("a", 2), ("b", 4):
        timers.set(key, at)
    timers.set_periodic("pulse", 2.5, now=0)
    fired = []
    while (now := timers.due_at) < 6:
        fired += [(now, key) for key in timers.take_due(now)]
    assert fired == [(2, "a"), (2.5, "pulse"), (3, "b"), (5, "pulse")]
