"""Back pressure, cycles, lost workers and draining."""

import socket
import sys
import time
from pathlib import Path

import pytest

from probes import BatchingBolt, Bolt, Holder, Numbers, Relay, ReliableSpout, Spout, UntrackedSpout
from tools import require
from topologies import bolt, spout
from waiting import until, until_gone

pytestmark = pytest.mark.usefixtures("on_each_path")


class Gated(Bolt):
    def process(self, tup):
        self.wait_for("flow")
        super().process(tup)


class Clock(Bolt):
    """Lets a test wait while the worker runs, to see that something does not happen."""

    def process_tick(self, tup):
        self.note("tick")


def clock():
    return bolt(Clock, {}, conf={"topology.tick.tuple.freq.secs": 0.1})


def wait_ticks(topology, ticks):
    topology.notes("clock", "tick", len(topology.notes("clock", "tick")) + ticks)


@pytest.mark.parametrize("workers", [1, 3])
def test_back_pressure_reaches_the_spout_without_acking(submit, workers):
    topology = submit(
        {"topology.workers": workers, "test.count": 30_000},
        spout=spout(UntrackedSpout),
        relay=bolt(Relay),
        gated=bolt(Gated, {"relay": "shuffle"}),
        clock=clock(),
    )
    topology.notes("spout", "emit", 1)
    wait_ticks(topology, 15)
    assert len(topology.notes("spout", "emit")) < 200
    topology.open("flow")
    assert topology.notes("gated", "got", 30_000) == list(range(30_000))


def test_a_child_that_emits_without_end_is_held_back_and_not_taken_for_hung(submit):
    class Gushing(Spout):
        def send(self, value):
            for number in range(600):
                self.emit([number, "x" * 100_000])
                self.note("emit")

    topology = submit(
        spout=spout(
            Gushing, streams={"default": ["n", "pad"]}, conf={"supervisor.worker.timeout.secs": 1}
        ),
        gated=bolt(Gated),
        clock=clock(),
    )
    topology.notes("spout", "emit", 1)
    wait_ticks(topology, 30)
    assert len(topology.notes("spout", "emit")) < 150
    topology.open("flow")
    assert topology.notes("gated", "got", 600) == list(range(600))
    assert topology.errors("spout") == []


def test_a_slow_bolt_behind_a_fast_spout_causes_no_timeouts(submit):
    class Slow(Bolt):
        def process(self, tup):
            time.sleep(0.1)

    topology = submit(
        {"test.count": 10**9, "topology.message.timeout.secs": 5, "topology.workers": 2},
        spout=spout(),
        relay=bolt(Relay),
        slow=bolt(Slow, {"relay": "shuffle"}),
    )
    topology.acked(70)
    assert topology.failed() == []


def test_a_slow_asynchronous_bolt_holds_back_its_spout(submit):
    require("node")
    script = Path(__file__).parents[3] / "benchmarks/overload_files/queueing.js"
    topology = submit(
        {"test.count": 10**9},
        files={script.name: script.read_bytes()},
        spout=spout(UntrackedSpout),
        node=bolt(("node", script.name)),
    )
    until(lambda: topology.total("node", "acked") >= 20)
    assert len(topology.notes("spout", "emit")) < 1000


def test_overloaded_topologies_hold_back_only_themselves(submit):
    class Noisy(Bolt):
        def process(self, tup):
            print("x" * 10_000, file=sys.stderr)
            time.sleep(0.01)

    class Skewed(UntrackedSpout):
        def send(self, value):
            super().send(value if value % 10 == 0 else "hot")

    endless = {"test.count": 10**9}
    hot = submit(endless, spout=spout(Skewed), noisy=bolt(Noisy, {"spout": ["value"]}, par=2))
    hoarding = submit(
        endless | {"topology.message.timeout.secs": 1}, spout=spout(Numbers), holder=bolt(Holder)
    )
    hoarding.failed(100)
    until(lambda: "neither acked nor failed" in hoarding.log("holder"))
    submit(endless, spout=spout(), sink=bolt()).keeps_flowing()
    emitted = len(hot.notes("spout", "emit"))
    assert emitted - until(lambda: hot.total("noisy", "acked")) < 2000


@pytest.mark.parametrize("workers", [1, 2])
def test_a_cycle_runs_to_its_end(submit, workers):
    class Circle(Bolt):
        def process(self, tup):
            laps = 0 if tup.component == "spout" else tup.values.value
            if laps < 10:
                self.emit([laps + 1])

    topology = submit(
        {"test.count": 3000, "topology.workers": workers},
        spout=spout(),
        there=bolt(Circle, {"spout": "shuffle", "back": "shuffle"}),
        back=bolt(Relay, {"there": "shuffle"}),
    )
    assert (len(topology.acked(3000)), topology.failed()) == (3000, [])


def test_a_cycle_that_fills_up_fails_its_trees_and_says_so(submit):
    class Doubling(Bolt):
        def process(self, tup):
            for _ in range(8):
                self.emit(["x" * 100_000])

    topology = submit(
        {"topology.message.timeout.secs": 3600},
        spout=spout(),
        loop=bolt(Doubling, {"spout": "shuffle", "loop": "shuffle"}),
    )
    assert topology.failed(1) == [0]
    assert topology.error("loop", "The cycle from [loop] back to [loop] is full: dropped")


def test_a_killed_worker_is_restarted_and_its_tuples_fail_once_without_a_timeout(submit):
    topology = submit(
        {"topology.workers": 3, "test.count": 500, "topology.message.timeout.secs": 3600},
        spout=spout(ReliableSpout),
        relay=bolt(Relay),
        gated=bolt(Gated, {"relay": "shuffle"}),
    )
    until(lambda: topology.total("relay", "acked"))
    topology.worker_of("gated").kill()
    topology.failed(1)
    topology.open("flow")

    assert sorted(topology.acked(500)) == list(range(500))
    assert set(topology.notes("gated", "got")) == set(range(500))
    assert len(topology.failed()) == len(set(topology.failed()))
    assert topology.error("gated", "was killed by signal 9")
    assert len(topology.notes("relay", "start")) == 1


def test_peers_that_gave_up_on_a_paused_worker_leave_no_traceback(submit):
    topology = submit({"topology.workers": 2}, spout=spout(Numbers), sink=bolt())
    worker = topology.worker_of("sink")
    topology.keeps_flowing()
    worker.suspend()
    for _ in range(20):
        with socket.create_connection(("127.0.0.1", int(worker.cwd().rpartition("/")[2]))) as peer:
            peer.sendall(b"\0SP\0\0\x50\0\0")  # how an nng push socket begins
    worker.resume()
    topology.keeps_flowing()
    assert "Traceback" not in topology.log("worker")


def test_a_worker_that_keeps_dying_backs_off(submit):
    topology = submit(spout=spout())
    for life in 1, 2, 3:
        topology.notes("spout", "start", life)
        topology.worker_of("spout").kill()
    topology.error("spout", "Restarting it in 0.2 s.")
    assert topology.errors("spout")[-1].split("\n")[0].endswith("Restarting it.")


def test_a_hung_worker_is_restarted(submit):
    topology = submit({"supervisor.worker.timeout.secs": 3}, spout=spout())
    until(lambda: topology.total("spout", "acked"))
    worker = topology.worker_of("spout")
    worker.suspend()
    until_gone(worker.pid)
    assert topology.error("spout", "was silent for 3 s")
    assert topology.acked(2) == [0, 0]


def test_kill_drains_untracked_tuples_through_bolts_that_wait_for_ticks(submit):
    class Batch(BatchingBolt):
        def process_batch(self, key, tups):
            for tup in tups:
                self.emit(tup.values, anchors=[])

    class AckFirst(Holder):
        def process(self, tup):
            self.ack(tup)
            time.sleep(0.001)
            self.emit(tup.values)

    topology = submit(
        {"topology.workers": 3, "test.count": 10**9, "topology.tick.tuple.freq.secs": 0.3},
        spout=spout(UntrackedSpout),
        eager=bolt(AckFirst),
        batch=bolt(Batch, {"eager": "shuffle"}),
        sink=bolt(BatchingBolt, {"batch": "shuffle"}),
    )
    topology.notes("sink", "got", 1)
    topology.drain()
    assert topology.notes("sink", "got") == topology.notes("spout", "emit")
    assert topology.notes("spout", "deactivate") == [None]


def test_kill_delivers_every_ack(submit):
    topology = submit({"topology.workers": 2, "test.count": 10**9}, spout=spout(), sink=bolt())
    topology.acked(2000)
    topology.drain()
    assert topology.acked() == topology.notes("sink", "got")


def test_the_wait_bounds_a_kill_that_cannot_drain(submit):
    topology = submit({"topology.message.timeout.secs": 3600}, spout=spout(), holder=bolt(Holder))
    topology.notes("holder", "got", 1)
    topology.kill(3600)
    topology.notes("spout", "deactivate", 1)
    assert topology.info().status == "KILLED"
    topology.kill(1)
    topology.until_removed()
    until_gone(*topology.notes("holder", "start"))


def test_deactivate_stops_the_spouts_and_activate_resumes_them(submit):
    class Telling(Spout):
        emitted = 0

        def send(self, value):
            self.emitted += 1
            super().send(value)

        def deactivate(self):
            self.note("emitted", self.emitted)

    topology = submit(
        {"test.count": 10**9}, active=False, spout=spout(Telling), sink=bolt(), clock=clock()
    )
    topology.notes("spout", "start", 1)
    wait_ticks(topology, 3)
    assert (topology.info().status, topology.notes("sink", "got")) == ("INACTIVE", [])

    topology.cluster.call("activate", topology.name)
    topology.acked(100)
    topology.cluster.call("deactivate", topology.name)
    [stopped_at] = topology.notes("spout", "emitted", 1)  # Nimbus's counters are a second old
    topology.acked(stopped_at)
    wait_ticks(topology, 3)
    assert len(topology.acked()) == stopped_at

    topology.cluster.call("activate", topology.name)
    topology.acked(stopped_at + 100)
    assert len(topology.notes("spout", "activate")) == 2
