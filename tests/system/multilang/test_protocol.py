"""The multilang protocol, as a well-behaved child sees it."""

import json
import os
import time
from pathlib import Path

import pytest

from probes import BatchingBolt, Bolt, Spout
from topologies import bolt, spout
from waiting import until

pytestmark = pytest.mark.usefixtures("on_each_path")
WIRE_ONLY = pytest.mark.parametrize("on_each_path", ["wire"], indirect=True)


def test_the_handshake_gives_context_and_conf(submit):
    class Curious(Bolt):
        def setup(self):
            self.note("seen", [self.context, self.storm_conf, os.environ["GREETING"]])
            self.note("file", Path("data/words.txt").read_text())

    own = {"mine": None, "huge": 2**80, "shared": "topology's"}
    topology = submit(
        own | {"topology.environment": {"GREETING": "héllo"}},
        files={"data/words.txt": "from the jar"},
        spout=spout(streams={"default": ["a", "b"]}, conf={"test.count": 0}),
        middle=bolt(Curious, {"spout": ["b"]}, streams={"out": ["c"]}, conf={"shared": "own"}),
        sink=bolt(inputs={("middle", "out"): []}, par=2),
    )
    [(context, conf, greeting)] = topology.notes("middle", "seen", 1)
    assert context == {
        "componentid": "middle",
        "taskid": 1,
        "task->component": {"1": "middle", "2": "sink", "3": "sink", "4": "spout"},
        "streams": ["out"],
        "stream->outputfields": {"out": ["c"]},
        "stream->target->grouping": {"out": {"sink": {"type": "FIELDS", "fields": []}}},
        "source->stream->grouping": {"spout": {"default": {"type": "FIELDS", "fields": ["b"]}}},
        "source->stream->fields": {"spout": {"default": ["a", "b"]}},
    }
    expected = own | {"shared": "own", "storm.id": topology.id, "topology.name": topology.name}
    assert expected.items() <= conf.items()
    assert conf["topology.message.timeout.secs"] == 30
    assert greeting == "héllo"
    assert topology.notes("middle", "file", 1) == ["from the jar"]


def test_task_ids_come_back_in_order_to_those_who_ask(submit):
    class Asking(Spout):
        def send(self, value):
            self.note("ids", self.emit([value], tup_id=value, need_task_ids=True))

    class AskingBolt(Bolt):
        def process(self, tup):
            self.note("ids", [tup.values.value, *self.emit(tup.values, need_task_ids=True)])
            self.note("none", self.emit([0], stream="unheard", need_task_ids=True))

    topology = submit(
        {"test.count": 300, "topology.workers": 2},
        spout=spout(Asking),
        ask=bolt(AskingBolt, streams={"default": ["value"], "unheard": ["value"]}),
        sink=bolt(inputs={"ask": ["value"]}, par=3),
    )
    topology.acked(300)
    went = [[value, task] for task, got in topology.by_task("sink", "got").items() for value in got]
    assert topology.notes("ask", "ids") == sorted(went)
    assert topology.notes("spout", "ids") == [[1]] * 300
    assert topology.notes("ask", "none") == [[]] * 300


# As text, because pystorm's own JSON library would change or refuse some of them.
AWKWARD = [
    *["0", '""', "1.0", "-0.0", "0.30000000000000004", "1e+100", "true", "false"],
    *["9223372036854775808", "-9223372036854775809", str(2**128), "NaN", "-Infinity"],
    *[
        '"\\ud800"',
        '"h\\u00e9 \\ud83d\\ude00 %s"',
        '"x\\nend\\ny"',
        '{"\\udc00": [NaN, 1]}',
        "[[], {}]",
    ],
]


@pytest.mark.parametrize("workers", [1, 2])
@WIRE_ONLY
def test_values_and_spout_ids_arrive_as_they_were_sent(submit, workers):
    class Verbatim(Spout):
        def read_message(self):
            return json.loads("".join(iter(self.serializer.input_stream.readline, "end\n")))

        def send(self, text):
            emit = f'{{"command":"emit","need_task_ids":false,"id":{text},"tuple":[{text}]}}'
            self.write(f"{emit}\nend\n".encode())

    class Reader(Bolt):
        def read_message(self):
            return json.loads("".join(iter(self.serializer.input_stream.readline, "end\n")))

    topology = submit(
        {"topology.workers": workers, "test.values": AWKWARD},
        spout=spout(Verbatim),
        sink=bolt(Reader),
    )
    assert list(map(json.dumps, topology.acked(len(AWKWARD)))) == AWKWARD
    assert list(map(json.dumps, topology.notes("sink", "got"))) == AWKWARD


def test_tuples_of_16_mb_cross_workers(submit):
    class Huge(Spout):
        def send(self, value):
            self.emit([str(value) * (16 << 20)], tup_id=value)

    class Measure(Bolt):
        def process(self, tup):
            self.note("got", [len(tup.values.value), "".join(set(tup.values.value))])

    topology = submit(
        {"topology.workers": 2, "test.count": 3}, spout=spout(Huge), sink=bolt(Measure)
    )
    assert topology.acked(3) == [0, 1, 2]
    assert topology.notes("sink", "got") == [[16 << 20, digit] for digit in "012"]


def test_ticks_come_to_the_bolts_that_ask(submit):
    class Ticking(Bolt):
        def process_tick(self, tup):
            self.note("tick", [tup.component, tup.stream, tup.task, tup.values])
            self.emit(["anchored to a tick"])

    topology = submit(
        spout=spout(conf={"test.count": 0}),
        ticking=bolt(Ticking, conf={"topology.tick.tuple.freq.secs": 1}),
        plain=bolt(Ticking),
        sink=bolt(inputs={"ticking": "shuffle"}),
    )
    topology.notes("sink", "got", 2)
    assert topology.notes("ticking", "tick")[:2] == [["__system", "__tick", -1, [1]]] * 2
    assert topology.notes("plain", "tick") == []


def test_a_batching_bolt_may_hold_more_than_any_window(submit):
    class AllAtOnce(BatchingBolt):
        def process_batches(self):
            if len(self._batches[None]) == 20_000:
                super().process_batches()

    conf = {"test.count": 20_000, "topology.tick.tuple.freq.secs": 0.2}
    assert len(submit(conf, spout=spout(), batch=bolt(AllAtOnce)).acked(20_000)) == 20_000


def test_logs_errors_and_metrics(submit):
    class Talkative(Bolt):
        def process(self, tup):
            self.log("two\nlines", level="warn")
            self.report_metric("queue", {"depth": 7})
            self.raise_exception(ValueError(), tup)

    topology = submit(spout=spout(), talk=bolt(Talkative))
    assert topology.error("talk", "Shell Process Exception: Python ValueError raised")
    assert topology.acked(1) == [0]
    until(lambda: 'Metrics: {"queue":{"depth":7}}' in topology.log("talk"))
    assert "WARNING two\n" in topology.log("talk") and "WARNING lines\n" in topology.log("talk")
    assert len(topology.notes("talk", "start")) == 1


@pytest.mark.parametrize("debug", [True, False])
@WIRE_ONLY
def test_debug_logs_every_emit(submit, debug):
    topology = submit({"topology.debug": debug, "test.count": 50}, spout=spout(), sink=bolt())
    topology.acked(50)
    topology.drain()
    logged = [
        n for n in range(50) if f"Emitting on [default] to tasks [1]: [{n}]" in topology.log()
    ]
    assert logged == (list(range(50)) if debug else [])


@pytest.mark.parametrize(
    ("conf", "disguised", "pipelined"),
    [
        ({}, False, True),
        ({}, True, False),
        ({"topology.spout.pipelined": True}, True, True),
        ({"topology.spout.pipelined": False}, False, False),
    ],
)
@WIRE_ONLY
def test_only_known_spouts_get_commands_ahead(submit, conf, disguised, pipelined):
    class Watchful(Spout):
        def log(self, message, level=None):
            if not self.storm_conf["test.disguised"]:
                super().log(message, level)

        def read_message(self):
            while not getattr(self, "unread", None):
                data = b""
                while not data.endswith(b"\nend\n"):
                    data += os.read(0, 1 << 16) or os._exit(0)
                self.unread = data.split(b"\nend\n")[:-1]
                self.most = max(getattr(self, "most", 0), len(self.unread))
            return json.loads(self.unread.pop(0))

        def ack(self, tup_id):
            self.note("ack", self.most)

    conf = conf | {"test.count": 500, "test.disguised": disguised}
    assert (submit(conf, spout=spout(Watchful), sink=bolt()).acked(500)[-1] > 1) == pipelined


@pytest.mark.parametrize("asks_for_ids", [False, True])
def test_a_fast_spout_that_runs_dry_is_not_kept_sleeping(submit, asks_for_ids):
    class Dozing(Spout):
        naps = 0

        def next_tuple(self):
            for value in self.values:
                self.emit([value], tup_id=value, need_task_ids=self.storm_conf["test.asks"])
                return
            self.naps += 1
            time.sleep(0.2)

        def ack(self, tup_id):
            self.note("ack", [tup_id, self.naps])

    topology = submit({"test.count": 5000, "test.asks": asks_for_ids}, spout=spout(Dozing))
    acks = topology.acked(5000)
    assert [tup_id for tup_id, _ in acks] == list(range(5000))
    assert acks[-1][1] < 12
