"""A tuple at the limit arrives, and one past it is reported and fails, in every dialect."""

import pytest

from probes import Bolt, Spout
from topologies import bolt, spout

LIMIT = 20 << 20
ROOM = LIMIT - len('[""]') - 10  # a root takes ten
PATIENT = {"topology.message.timeout.secs": 3600}


class Inflating(Bolt):
    exit_on_exception = False

    def process(self, tup):
        self.emit(["x" * tup.values.value])


class Measuring(Bolt):
    def process(self, tup):
        self.note("got", len(tup.values.value))


@pytest.mark.parametrize("library", ["pystorm", "squall"])
def test_between_workers_a_tuple_arrives_or_is_reported(submit, library):
    submit.library = library
    topology = submit(
        {"test.values": [ROOM + 1, ROOM, 1], "topology.workers": 3} | PATIENT,
        spout=spout(),
        inflate=bolt(Inflating),
        sink=bolt(Measuring, {"inflate": "shuffle"}),
    )
    assert (topology.acked(2), topology.failed(1)) == ([ROOM, 1], [ROOM + 1])
    assert topology.notes("sink", "got") == [ROOM, 1]
    assert len(set(topology.places().values())) == 3
    topology.error("inflate", "20,971,521 bytes, and topology.max.tuple.bytes is 20,971,520")


@pytest.mark.parametrize(
    ("library", "is_native"), [("pystorm", False), ("pystorm", True), ("squall", True)]
)
def test_a_spouts_oversize_tuple_is_reported_and_never_acked(submit, library, is_native):
    submit.is_native = is_native

    class Large(Spout):
        exit_on_exception = False

        def send(self, value):
            self.emit(["x" * value], tup_id=value)

    submit.library = library
    conf = {"test.values": [2000, 2_000_000, 1], "topology.max.tuple.bytes": 1000}
    topology = submit(conf, spout=spout(Large), sink=bolt(Measuring))
    assert topology.acked(1) == topology.notes("sink", "got") == [1]
    topology.error("spout", "takes 2,014 bytes, and topology.max.tuple.bytes is 1,000")
    topology.error("spout", "takes 2,000,014" if is_native else "is longer than")


@pytest.mark.heavy  # it takes gigabytes
def test_the_limit_can_be_raised_past_that_of_squalls_own_frames(submit):
    submit.library = "squall"
    topology = submit(
        {"test.values": [260 << 20], "topology.max.tuple.bytes": 300 << 20} | PATIENT,
        spout=spout(),
        inflate=bolt(Inflating),
        sink=bolt(Measuring, {"inflate": "shuffle"}),
    )
    assert topology.acked(1) == topology.notes("sink", "got") == [260 << 20]


def test_a_python_task_can_send_a_large_tuple_to_many_tasks(submit):
    submit.library = "squall"
    topology = submit(
        {"test.values": [ROOM]} | PATIENT,
        spout=spout(),
        inflate=bolt(Inflating),
        sink=bolt(("python3", "acker.py"), {"inflate": "all"}, par=13),
        files={"acker.py": ACKER},
    )
    assert topology.acked(1) == [ROOM]
    assert topology.errors("inflate") == []


# Thirteen of anything larger would be most of this file's time.
ACKER = r"""
import os, sys
for line in sys.stdin.buffer:
    if b"pidDir" in line[-1000:]:
        print('{"pid": %d}\nend' % os.getpid(), flush=True)
    elif line.startswith(b'{"id":"-1"'):
        print('{"command": "sync"}\nend', flush=True)
    elif line.startswith(b'{"id":'):
        print('{"command": "ack", "id": "%s"}\nend' % line[:40].split(b'"')[3].decode(), flush=True)
"""
