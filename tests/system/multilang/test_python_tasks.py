"""Python tasks as processes, in both dialects, and beside pystorm's."""

import os
import signal
import sys
import threading
import time

import pytest

import topologies
from probes import BatchingBolt, Bolt, Holder, Numbers, Relay, ReliableSpout, Spout, UntrackedSpout
from topologies import bolt, spout
from waiting import until, until_gone


@pytest.fixture
def submit(submit):
    submit.library = "squall"
    return submit


@pytest.fixture(params=["squall", "squall-plain"])
def either(submit, request):
    submit.library = request.param
    return submit


def test_hooks_anchors_and_task_ids(either):
    class Chatty(Relay):
        def process(self, tup):
            print("printed", tup.values.value)
            os.write(1, b"raw\nend\n")
            self.logger.warning("logged \udcff")
            self.report_metric("seen", tup.values.value)
            self.note("tasks", self.emit(tup.values, need_task_ids=True))

    class Judge(BatchingBolt):
        def process_batch(self, key, tups):
            for tup in tups:
                if tup.values.value == 1 and self.first_time():
                    self.fail(tup)

    topology = either(
        {"test.count": 3, "topology.tick.tuple.freq.secs": 0.1},
        spout=spout(ReliableSpout),
        relay=bolt(Chatty),
        judge=bolt(Judge, {"relay": "shuffle"}),
    )
    assert sorted(topology.acked(3)) == [0, 1, 2] and topology.failed() == [1]
    assert topology.notes("relay", "tasks") == [[1]] * 4
    for text in "printed 2", "raw", r"WARNING relay: logged \udcff", 'Metrics: {"seen":1}':
        until(lambda text=text: text in topology.log("relay"))
    assert topology.errors("relay") == []
    topology.drain()
    assert topology.notes("spout", "deactivate")


def test_an_emit_does_not_wait_for_its_hook_and_threads_may_emit_and_ack(either):
    class Stuck(Spout):
        def send(self, value):
            super().send(value)
            self.wait_for("return")

    class Threaded(Holder):
        def process(self, tup):
            def later():
                self.wait_for("emit")
                for _ in range(500):
                    self.emit(tup.values, anchors=[tup])

            def all_done():
                threads = [threading.Thread(target=later) for _ in range(4)]
                for method in threading.Thread.start, threading.Thread.join:
                    list(map(method, threads))
                self.ack(tup)

            super().process(tup)
            threading.Thread(target=all_done).start()

    topology = either(spout=spout(Stuck), relay=bolt(Threaded), sink=bolt(Bolt, {"relay": "all"}))
    topology.notes("relay", "got", 1)
    topology.open("emit")
    topology.open("return")
    assert topology.acked(1) == [0]
    assert len(topology.notes("sink", "got")) == 2000


def test_asynchronous_calls_overlap(either):
    class Together(Bolt):
        async def process(self, tup):
            import asyncio

            self.barrier = getattr(self, "barrier", None) or asyncio.Barrier(20)
            await self.barrier.wait()

    assert len(either({"test.count": 40}, spout=spout(), sink=bolt(Together)).acked(40)) == 40


def test_an_exception_restarts_the_task_and_loses_no_untracked_tuple(submit):
    class Fragile(Bolt):
        def process(self, tup):
            super().process(tup)
            1 / (tup.values.value - 2000)

    topology = submit({"test.count": 4000}, spout=spout(UntrackedSpout), sink=bolt(Fragile))
    assert topology.notes("sink", "got", 4000) == list(range(4000))
    assert "The input was [2000] from [spout]" in topology.error("sink", "Traceback")
    assert "ZeroDivisionError" in topology.error("sink", "exited with status 1")


def test_an_exit_in_a_hook_does_not_wait_for_other_threads(either):
    class Leaving(Bolt):
        def process(self, tup):
            if self.first_time():
                threading.Thread(target=time.sleep, args=[600]).start()
                sys.exit(7)

    topology = either(spout=spout(ReliableSpout), sink=bolt(Leaving))
    assert topology.acked(1) == topology.failed() == [0]
    topology.error("sink", "exited with status 7")


def test_a_forked_process_can_log_but_not_emit(either):
    class Forking(Relay):
        def process(self, tup):
            if not (pid := os.fork()):
                try:
                    self.logger.info("forked " + "x" * 100_000)
                    self.emit(tup.values)
                except RuntimeError as error:
                    self.log(error)
                os._exit(0)
            super().process(tup)
            os.waitpid(pid, 0)

    topology = either(spout=spout(), relay=bolt(Forking), sink=bolt(Bolt, {"relay": "all"}))
    assert topology.acked(1) == topology.notes("sink", "got") == [0]
    until(lambda: "not one that it forks" in topology.log("relay"))
    assert "forked xxx" in topology.log("relay") and topology.errors("relay") == []


def test_work_on_a_tick_counts_as_busy(submit, cluster):
    class Slow(BatchingBolt):
        def process_batch(self, key, tups):
            time.sleep(1)

    def busy_secs():
        page = cluster.call("getTopologyPageInfo", topology.id, ":all-time", False)
        return page.id_to_bolt_agg_stats["sink"].specific_stats.bolt.capacity * (
            time.monotonic() - began
        )

    began = time.monotonic()
    topology = submit({"topology.tick.tuple.freq.secs": 0.1}, spout=spout(), sink=bolt(Slow))
    topology.acked(1)
    until(lambda: busy_secs() >= 0.9, 10)


def test_a_killed_task_fails_what_it_held(submit):
    conf = {"topology.message.timeout.secs": 600, "topology.workers": 2}
    topology = submit(
        conf, spout=spout(Numbers), relay=bolt(Relay), sink=bolt(Bolt, {"relay": "all"})
    )
    topology.keeps_flowing()
    os.kill(topology.notes("relay", "start")[-1], signal.SIGKILL)
    topology.keeps_flowing()
    topology.lost_nothing()


def test_a_hung_task_is_named_with_its_tuple_and_a_slow_one_is_left_alone(submit):
    class Slowing(Bolt):
        def process(self, tup):
            if tup.values.value > 1000:
                time.sleep(600 if tup.values.value == 1012 and self.first_time() else 0.25)

    topology = submit(
        {"test.count": 1013},
        spout=spout(),
        sink=bolt(Slowing, conf={"topology.subprocess.timeout.secs": 2}),
    )
    assert "no answer to the tuple [1012] from [spout]" in topology.error("sink", "was killed")
    assert topology.failed(1) == [1012]
    until(lambda: topology.total("sink", "acked") == 1012)


@pytest.mark.parametrize("workers", [1, 3])
def test_python_and_shell_components_mix(submit, workers, monkeypatch):
    class Typed(Spout):
        def send(self, value):
            from datetime import datetime

            large = "x" * (3_000_000 if value == 0 else 0)
            self.emit([[value % 10, b"\xff", datetime(2027, 1, 2), 10**30, large]], tup_id=value)

    class Shell(Relay):
        def process(self, tup):
            self.note("types", tup.values.value[1:4])
            self.emit([tup.values.value[0]])

    class Python(Relay):
        def process(self, tup):
            self.note("types", repr(tup.values.value[1:4]))
            self.emit([tup.values.value[0]])

    script = topologies.Part.script
    to_pystorm = "import pystorm\nRelay = type('Relay', (Probe, pystorm.Bolt), {})\nclass Shell"
    monkeypatch.setattr(
        topologies.Part, "script", lambda part: script(part).replace("class Shell", to_pystorm)
    )
    topology = submit(
        {"test.count": 200, "topology.workers": workers},
        spout=spout(Typed),
        shell=bolt(Shell),
        python=bolt(Python),
        sink=bolt(Bolt, {"shell": ["value"], "python": ["value"]}, par=3),
    )
    assert len(topology.acked(200)) == 200
    assert topology.notes("shell", "types")[0] == ["/w==", "2027-01-02T00:00:00", 10**30]
    assert topology.notes("python", "types")[0] == (
        f"[b'\\xff', datetime.datetime(2027, 1, 2, 0, 0), {10**30}]"
    )
    keys = [set(each) for each in topology.by_task("sink", "got").values()]
    assert len(keys) > 1 and sum(map(len, keys)) == 10  # both dialects hash alike


@pytest.mark.parametrize("library", ["pystorm", "squall", "squall-plain"])
def test_exit_hooks_and_buffered_files_get_time_at_a_clean_stop(submit, library):
    class Tidy(Bolt):
        def setup(self):
            import atexit

            self.file = (self.folder / "buffered").open("w")
            self.file.write("kept")
            atexit.register(self.at_exit)

        def at_exit(self):
            time.sleep(1)
            self.file.close()

    submit.library = library
    topology = submit(spout=spout(), tidy=bolt(Tidy))
    topology.acked(1)
    (pid,) = topology.notes("tidy", "start")
    topology.kill(0)
    until_gone(pid)
    assert (topology.folder / "buffered").read_text() == "kept"


def test_the_close_hook_may_take_longer_than_an_exit(submit):
    class Slow(Bolt):
        def close(self):
            time.sleep(1.5)
            self.note("closed")

    conf = {"supervisor.worker.shutdown.sleep.secs": 0.3}
    topology = submit(conf, spout=spout(), slow=bolt(Slow))
    topology.acked(1)
    topology.drain()
    assert topology.notes("slow", "closed", 1) == [None]
