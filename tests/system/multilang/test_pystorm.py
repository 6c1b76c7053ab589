"""pystorm's other kinds of component, and its MessagePack serializer."""

import json
import time
from collections import Counter

import pystorm
import pytest

from probes import Bolt, Probe, Relay, ReliableSpout, Spout
from topologies import bolt, spout

PYLEUS = {"topology.multilang.serializer": "com.yelp.pyleus.serializer.MessagePackSerializer"}
NATIVE = """
import squall

class Relay(squall.Bolt):
    def process(self, tup):
        assert type(tup.values[0][0]) is bytes
        self.emit(tup.values)
"""


def packed(part, name):
    """The part as streamparse runs it with `"serializer": "msgpack"`, and the file for that."""
    module = part.script().removesuffix(f"{part.code.__name__}().run()\n")
    part.code = "streamparse_run", f"-s msgpack packed_{name}.{part.code.__name__}"
    return {f"packed_{name}.py": module}


class Batching(Probe, pystorm.BatchingBolt):
    ticks_between_batches = 0

    def group_key(self, tup):
        return tup.values.value % 3

    def process_batch(self, key, tups):
        if key == 1 and self.first_time():
            raise ValueError("the database is down")
        self.emit([[tup.values.value for tup in tups]])


class Tickless(Probe, pystorm.TicklessBatchingBolt):
    secs_between_batches = 0.05

    def group_key(self, tup):
        return tup.values.value % 3

    def process_batch(self, key, tups):
        if key == 1 and self.first_time():
            raise ValueError("the database is down")
        self.emit([[tup.values.value for tup in tups]])


@pytest.mark.parametrize(("kind", "serializer"), [(Batching, "msgpack"), (Tickless, "json")])
def test_a_reliable_spout_replays_the_batch_that_a_bolt_died_of(submit, kind, serializer):
    ticks = {"topology.tick.tuple.freq.secs": 0.05} if kind is Batching else {}
    parts = {"spout": spout(ReliableSpout), "batch": bolt(kind, conf=ticks)}
    files = {}
    if serializer == "msgpack":
        files = packed(parts["spout"], "spout") | packed(parts["batch"], "batch")
    conf = {"test.count": 300, "topology.message.timeout.secs": 6}
    topology = submit(conf, files=files, sink=bolt(inputs={"batch": "shuffle"}), **parts)
    assert sorted(topology.acked(300)) == list(range(300))
    batches = topology.notes("sink", "got")
    assert {value for batch in batches for value in batch} == set(range(300))
    assert all(len({value % 3 for value in batch}) == 1 for batch in batches)
    assert set(Counter(topology.failed()).values()) == {1}
    assert topology.error("batch", "ValueError: the database is down")
    topology.drain()


def test_a_reliable_spout_gives_up_after_its_own_limit(submit):
    class Refusing(Bolt):
        exit_on_exception = False

        def process(self, tup):
            super().process(tup)
            assert tup.values.value != 1

    topology = submit({"test.count": 3}, spout=spout(ReliableSpout), refuse=bolt(Refusing))
    assert sorted(topology.acked(3)) == [0, 1, 2]
    assert Counter(topology.notes("refuse", "got")) == {0: 1, 1: 4, 2: 1}
    assert len(topology.notes("refuse", "start")) == 1


def test_binary_values_stay_binary_between_msgpack_and_python_components(submit):
    class Binary(Spout):
        def send(self, value):
            print("printed é", flush=True)
            ids = self.emit([[b"\xff\x00", float("nan"), "é" * value]], b"\xfe", need_task_ids=True)
            self.note("ids", ids)

        def ack(self, tup_id):
            self.note("ack", repr(tup_id))

    class Show(Bolt):
        def __init__(self):
            super().__init__(serializer="msgpack")

        def process(self, tup):
            *first, text = tup.values.value
            self.note("got", [repr(first), len(text)])

    class Plain(Bolt):
        def read_message(self):  # pystorm's JSON library may refuse NaN
            return json.loads("".join(iter(self.serializer.input_stream.readline, "end\n")))

        def process(self, tup):
            self.note("got", repr(tup.values.value[:2]))

    parts = {"spout": spout(Binary), "relay": bolt(Relay)}
    files = packed(parts["spout"], "spout") | packed(parts["relay"], "relay")
    topology = submit(
        {"test.values": [1, 1_000_000], "topology.workers": 2},
        files=files | {"native.py": NATIVE},
        native=bolt(("squall-component", "native:Relay"), {"relay": "shuffle"}, conf=PYLEUS),
        show=bolt(Show, {"native": "shuffle"}, conf=PYLEUS),
        plain=bolt(Plain, {"relay": "shuffle"}),
        **parts,
    )
    assert topology.acked(2) == [repr(b"\xfe")] * 2
    assert topology.notes("show", "got") == [[r"[b'\xff\x00', nan]", n] for n in (1, 1_000_000)]
    assert topology.notes("plain", "got") == ["['/wA=', nan]"] * 2
    assert topology.notes("spout", "ids") == [list(topology.by_task("relay", "start"))] * 2
    topology.drain()
    assert topology.log("spout").count("stdout printed é\n") == 2
    assert "ERROR" not in topology.log()


def test_a_msgpack_spout_that_runs_dry_is_not_kept_sleeping(submit):
    class Dozing(Spout):
        naps = 0

        def next_tuple(self):
            for value in self.values:
                return self.send(value)
            self.naps += 1
            time.sleep(0.2)

        def ack(self, tup_id):
            self.note("ack", [tup_id, self.naps])

    submit.is_native, part = False, spout(Dozing)
    acks = submit({"test.count": 5000}, files=packed(part, "spout"), spout=part).acked(5000)
    assert [tup_id for tup_id, _ in acks] == list(range(5000))
    assert acks[-1][1] < 12


def test_a_child_that_writes_broken_msgpack_is_restarted(submit):
    class Broken(Bolt):
        def process(self, tup):
            if self.first_time():
                self.write(b"\x82\xa7command\xc1")

    submit.is_native, part = False, bolt(Broken)
    topology = submit(files=packed(part, "broken"), spout=spout(ReliableSpout), broken=part)
    assert topology.error("broken", "wrote a MessagePack message that is unreadable")
    assert (topology.acked(1), topology.failed()) == ([0], [0])
