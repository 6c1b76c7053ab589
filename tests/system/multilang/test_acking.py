"""Each outcome that a tuple tree can have."""

import os

import pytest

from probes import Bolt, Holder, Relay, ReliableSpout, Spout
from topologies import bolt, spout
from waiting import until


@pytest.fixture(params=["wire", pytest.param("native", marks=pytest.mark.heavy), "squall"])
def submit(submit, request):
    submit.library = "squall" if request.param == "squall" else "pystorm"
    submit.is_native = request.param != "wire"
    return submit


@pytest.fixture(params=[1, 2], ids=["one worker", "two workers"])
def workers(request):
    return {"topology.workers": request.param}


def test_ack_waits_for_the_whole_tree_and_fail_does_not(submit, workers):
    class Judge(Holder):
        def process(self, tup):
            if tup.values.value == "ack":
                self.ack(tup)
            elif tup.values.value == "fail":
                self.fail(tup)
                self.ack(tup)  # as pystorm's auto_ack does

    topology = submit(
        workers | {"test.values": ["hold", "fail", "ack"], "topology.message.timeout.secs": 600},
        spout=spout(),
        relay=bolt(Relay),
        judge=bolt(Judge, {"relay": "shuffle"}),
    )
    assert topology.failed(1) == ["fail"]
    assert topology.acked(1) == ["ack"]


def test_a_tree_times_out_and_a_late_ack_changes_nothing(submit, workers):
    class Late(Bolt):
        def process(self, tup):
            self.wait_for("ack")

    topology = submit(
        workers | {"topology.message.timeout.secs": 1}, spout=spout(), late=bolt(Late)
    )
    assert topology.failed(1) == [0]
    topology.open("ack")
    topology.drain()
    assert (topology.acked(), topology.failed()) == ([], [0])


def test_timeouts_can_be_turned_off(submit):
    class Patient(Holder):
        held, ticks = None, 0

        def process(self, tup):
            self.held = tup

        def process_tick(self, tup):
            self.ticks += self.held is not None
            if self.ticks == 3:
                self.ack(self.held)

    conf = {"topology.message.timeout.secs": 0.1, "topology.enable.message.timeouts": False}
    topology = submit(conf | {"topology.tick.tuple.freq.secs": 1}, spout=spout(), b=bolt(Patient))
    assert (topology.acked(1), topology.failed()) == ([0], [])


@pytest.mark.parametrize("verdict", ["ack", "fail"])
def test_a_tuple_with_many_anchors_decides_all_their_trees(submit, workers, verdict):
    class Join(Holder):
        def setup(self):
            self.held = []

        def process(self, tup):
            self.held.append(tup)
            if len(self.held) == 6:  # each of three roots, by two routes
                self.emit(["joined"], anchors=self.held)
                for each in self.held:
                    self.ack(each)

    class Last(Holder):
        def process(self, tup):
            self.note("got")
            self.wait_for("decide")
            getattr(self, self.storm_conf["test.verdict"])(tup)

    topology = submit(
        workers | {"test.count": 3, "test.verdict": verdict},
        spout=spout(),
        relay=bolt(Relay),
        join=bolt(Join, {"spout": "shuffle", "relay": "shuffle"}),
        last=bolt(Last, {"join": "shuffle"}),
    )
    until(lambda: topology.total("join", "acked") == 6)
    assert topology.acked() == topology.failed() == []
    topology.open("decide")
    assert sorted(topology.notes("spout", verdict, 3)) == [0, 1, 2]


def test_an_unanchored_tuple_is_not_waited_for(submit):
    class Loose(Relay):
        auto_anchor = False

    topology = submit(spout=spout(), loose=bolt(Loose), holder=bolt(Holder, {"loose": "shuffle"}))
    assert topology.acked(1) == [0]


def test_a_tuple_that_reaches_no_task_is_acked(submit):
    assert submit(spout=spout()).acked(1) == [0]


@pytest.mark.parametrize("key", ["topology.acker.executors", "topology.ackers"])
def test_without_ackers_every_tuple_is_acked_at_once(submit, key):
    conf = {key: 0, "test.count": 20, "topology.max.spout.pending": 1}
    assert submit(conf, spout=spout(), holder=bolt(Holder)).acked(20) == list(range(20))


def test_max_spout_pending_is_reached_and_never_passed(submit, workers):
    class Counting(Spout):
        open_ids = most = 0

        def send(self, value):
            self.open_ids += 1
            self.most = max(self.most, self.open_ids)
            super().send(value)

        def ack(self, tup_id):
            self.open_ids -= 1
            self.note("ack", self.most)

    class InTens(Holder):
        held = ()

        def process(self, tup):
            self.held += (tup,)
            if len(self.held) == 10:
                for each in self.held:
                    self.ack(each)
                self.held = ()

    conf = workers | {"topology.max.spout.pending": 10, "test.count": 1000}
    assert submit(conf, spout=spout(Counting), tens=bolt(InTens)).acked(1000)[-1] == 10


def test_a_restarted_spout_gets_no_stale_verdict(submit, workers):
    class Restarting(Spout):
        def next_tuple(self):
            if self.first_time("old"):
                self.emit(["old"], tup_id=1)
            elif not self.is_open("die"):
                return
            elif self.first_time("die"):
                os._exit(1)
            elif self.first_time("new"):
                self.emit(["new"], tup_id=1)
                self.emit(["last"], tup_id=2)

    class AckOld(Holder):
        def process(self, tup):
            super().process(tup)
            if tup.values.value == "old":
                self.old = tup
            elif tup.values.value == "last":
                self.ack(self.old)
                self.ack(tup)

    topology = submit(workers, spout=spout(Restarting), sink=bolt(AckOld))
    topology.notes("sink", "got", 1)
    topology.open("die")
    assert topology.acked(1) == [2]
    assert topology.failed() == []


@pytest.mark.parametrize("tasks", [1, 5])
def test_a_poison_tuple_takes_no_innocent_one_with_it(submit, workers, tasks):
    class Fragile(Bolt):
        def process(self, tup):
            if tup.values.value == 700:
                raise ValueError("poison")
            if tup.values.value == 900:
                os._exit(1)
            super().process(tup)

    topology = submit(
        workers | {"test.count": 3000},
        spout=spout(ReliableSpout),
        relay=bolt(Relay),
        fragile=bolt(Fragile, {"relay": "shuffle"}, par=tasks),
    )
    topology.acked(3000)  # pystorm acks a tuple itself when it gives up on it

    assert set(topology.notes("fragile", "got")) == set(range(3000)) - {700, 900}
    innocent = [each for each in topology.failed() if each not in (700, 900)]
    assert len(innocent) == len(set(innocent))
