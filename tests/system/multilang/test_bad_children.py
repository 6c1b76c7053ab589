"""Children that print, babble, die or hang cost only themselves."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from probes import BatchingBolt, Bolt, Holder, Relay, ReliableSpout, Spout
from topologies import bolt, spout
from waiting import is_running, until, until_gone

pytestmark = pytest.mark.usefixtures("on_each_path")
WIRE_ONLY = pytest.mark.parametrize("on_each_path", ["wire"], indirect=True)


@WIRE_ONLY
def test_stray_stdout_goes_to_the_log(submit):
    class Printing(Relay):
        def run(self):
            self.write(b"before the handshake\n")
            super().run()

        def process(self, tup):
            self.write(
                b'a line\n{"json": "log"}\n\xff\xfe\n' + b"unended {'n': %d}" % tup.values.value
            )
            super().process(tup)

    topology = submit(
        {"test.count": 100}, spout=spout(), noisy=bolt(Printing), sink=bolt(inputs={"noisy": "all"})
    )
    assert sorted(topology.acked(100)) == topology.notes("sink", "got") == list(range(100))
    topology.drain()
    log = topology.log("noisy")
    assert "stdout before the handshake\n" in log
    assert log.count("stdout a line\n") == log.count('stdout {"json": "log"}\n') == 100
    assert "stdout unended {'n': 99}\n" in log
    assert "ERROR" not in log


def test_any_amount_of_stderr_goes_to_the_log(submit):
    class Flooding(Bolt):
        def process(self, tup):
            sys.stderr.write(("x" * 999 + "\n") * 2000 + "y" * 1_000_000 + "\n")
            sys.stderr.flush()

    topology = submit({"test.count": 5}, spout=spout(), flood=bolt(Flooding))
    topology.acked(5)
    until(lambda: topology.log("flood").count("yyyyy") > 999_900)
    assert topology.log("flood").count("x" * 999) == 10_000


DEEP = "[" * 900 + "]" * 900
EMIT = '"command":"emit","need_task_ids":false,"anchors":["ID"]'


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("this is not JSON", "is not a JSON object"),
        ("{" + EMIT + ',"tuple":[unquoted]}', "is not a JSON object"),
        ("[1, 2]", "is not a JSON object"),
        ('{"tuple":[1]}', "has no command"),
        ("{" + EMIT + ',"tuple":"text"}', '"tuple" must be a list'),
        ("{" + EMIT + ',"tuple":[1],"stream":"nope"}', "stream [nope] is not among the declared"),
        ("{" + EMIT + ',"tuple":[1],"task":2}', "task 2 has no direct grouping"),
        ("{" + EMIT + ',"tuple":[]}', "lacks a field"),
        ("{" + EMIT + ',"tuple":["' + "x" * 2000 + '"]}', "topology.max.tuple.bytes is 1,000"),
        ("{" + EMIT + ',"tuple":["HUGE"]}', "is longer than 1,048,576 bytes"),
        ('{"command":"ack","id":["ID"]}', "id must be a string"),
        ('{"command":"emit","tuple":[1700000000,"HUGE"]}', "is longer than"),
        ('{"command":"emit","need_task_ids":false,"tuple":[1700000000,oops]}', "is not a JSON"),
        ("{" + EMIT + ',"tuple":[1]}\n{"command":"ack","id":"ID"}', "lacks its `end` line"),
        ("{" + EMIT + ',"tuple":[1],"task":"2"}', '"task" must be an integer'),
        ("{" + EMIT + ',"tuple":[1],"task":2.0}', '"task" must be an integer'),
        ("{" + EMIT + f',"tuple":{DEEP}}}', "nested too deeply"),
    ],
    ids=lambda text: text[-30:],
)
@WIRE_ONLY
def test_a_bad_message_fails_its_tuple_and_no_other(submit, message, cause):
    class Babbling(Bolt):
        def process(self, tup):
            if tup.values.value == 5:
                text = self.storm_conf["test.message"].replace("ID", tup.id)
                self.write(text.replace("HUGE", "x" * 3_000_000).encode() + b"\nend\n")

    topology = submit(
        {"test.count": 10, "test.message": message, "topology.max.tuple.bytes": 1000},
        spout=spout(),
        babble=bolt(Babbling),
        sink=bolt(inputs={"babble": ["value"]}, par=2),
    )
    assert topology.acked(9) == [0, 1, 2, 3, 4, 6, 7, 8, 9]
    assert topology.failed(1) == [5]
    assert topology.error("babble", cause).startswith("Bad message")
    assert len(topology.notes("babble", "start")) == 1


def test_an_emit_too_long_to_read_fails_the_whole_batch_that_it_is_anchored_to(submit):
    class Bulky(BatchingBolt):
        def process_batches(self):
            if len(self._batches[None]) == 200:
                super().process_batches()

        def process_batch(self, key, tups):
            self.emit(["x" * 3_000_000])

    conf = {"topology.max.tuple.bytes": 1000, "topology.tick.tuple.freq.secs": 0.1}
    topology = submit(conf | {"test.count": 200}, spout=spout(), bulky=bolt(Bulky))
    assert sorted(topology.failed(200)) == list(range(200))


@WIRE_ONLY
def test_deep_nesting_anywhere_harms_no_other_tuple(submit):
    class Deep(Spout):
        def send(self, value):
            deep = self.storm_conf["test.deep"]
            for fields in (
                '"metrics","params"',
                '"dance","x"',
                '"emit","task":1,"id"',
                '"log","msg"',
            ):
                self.write(f'{{"command":{fields}:{deep}}}\nend\n'.encode())
            super().send(value)

    topology = submit({"test.deep": DEEP}, spout=spout(Deep))
    assert topology.acked(1) == [0]
    until(lambda: "Metrics: (nested too deeply to show)" in topology.log())
    assert len(topology.notes("spout", "start")) == 1


def test_an_error_without_pystorms_extra_sync_does_not_stop_a_drain(submit):
    class Complaining(Bolt):
        def process(self, tup):
            self.send_message({"command": "error", "msg": "by hand"})

    topology = submit({"test.count": 3}, spout=spout(), complain=bolt(Complaining))
    topology.acked(3)
    topology.drain()
    assert len(topology.notes("complain", "start")) == 1


def test_a_poison_tuple_in_an_asynchronous_bolt_takes_no_innocent_one(submit):
    class Later(Holder):
        def process(self, tup):
            threading.Timer(0.02, self.finish, [tup]).start()

        def finish(self, tup):
            if tup.values.value == 5:
                os._exit(1)
            super().process(tup)
            self.ack(tup)

    topology = submit({"test.count": 30}, spout=spout(ReliableSpout), later=bolt(Later))
    topology.acked(30)
    assert set(topology.notes("later", "got")) == set(range(30)) - {5}


def test_what_a_crashed_child_started_ends_with_it(submit):
    class Untidy(Bolt):
        def process(self, tup):
            self.note("helper", subprocess.Popen(["sleep", "3600"], process_group=0).pid)
            os._exit(1)

    topology = submit(spout=spout(), untidy=bolt(Untidy))
    until_gone(*topology.notes("untidy", "helper", 1))


def test_a_spout_that_waits_for_ids_is_answered_and_failed_after_a_bad_emit(submit):
    class Mistaken(Spout):
        def send(self, value):
            self.note("ids", self.emit([value], tup_id=value, stream="nope", need_task_ids=True))

    topology = submit(spout=spout(Mistaken))
    assert (topology.failed(1), topology.notes("spout", "ids")) == ([0], [[]])
    assert topology.error("spout", "stream [nope]")


def test_slips_that_storm_lets_pass_fail_nothing(submit):
    class Sloppy(Bolt):
        def process(self, tup):
            self.send_message({"command": "dance"})
            self.ack("12345")
            self.send_message({"command": "sync"})
            self.emit(["no stream is declared"])

    topology = submit(spout=spout(), sloppy=bolt(Sloppy, streams={}))
    assert topology.acked(1) == [0]
    assert topology.error("sloppy", "Ignored an unknown command")


def test_a_child_that_exits_is_restarted_alone_and_its_tuples_fail_at_once(submit):
    class Dying(Holder):
        def process(self, tup):
            if tup.values.value == 2:
                sys.exit("out of cheese")

    topology = submit(
        {"test.count": 3, "topology.message.timeout.secs": 3600},
        spout=spout(),
        dying=bolt(Dying),
        bystander=bolt(),
    )
    assert sorted(topology.failed(3)) == [0, 1, 2]
    error = topology.error("dying", "exited with status 1")
    assert f"Command: {sys.executable} run_dying.py" in error
    assert error.endswith("End of stderr:\nout of cheese")
    topology.notes("dying", "start", 2)
    assert len(topology.notes("spout", "start")) == len(topology.notes("bystander", "start")) == 1


@WIRE_ONLY
def test_what_a_child_said_before_dying_counts(submit):
    class LastWords(Holder):
        def process(self, tup):
            self.ack(tup)
            os.kill(os.getpid(), signal.SIGSEGV)

    topology = submit(spout=spout(), last=bolt(LastWords))
    assert topology.error("last", "was killed by signal 11")
    assert (topology.acked(1), topology.failed()) == ([0], [])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("no-such-program", ""), "No such file or directory: 'no-such-program'"),
        ((sys.executable, "missing.py"), "can't open file"),
    ],
)
@WIRE_ONLY
def test_a_child_that_cannot_start_backs_off_and_holds_the_spout(submit, command, cause):
    topology = submit(spout=spout(), broken=bolt(command))
    assert cause in topology.error("broken", "Restarting it in 0.4 s")
    topology.notes("spout", "activate", 1)
    assert topology.total("spout", "emitted") == 0


def test_a_hung_bolt_is_restarted_and_the_tuple_is_named(submit):
    class Stuck(Bolt):
        def process(self, tup):
            if tup.values.value == "tar pit":
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                time.sleep(3600)

    topology = submit(
        {"test.values": ["tar pit"], "topology.message.timeout.secs": 3600},
        spout=spout(),
        stuck=bolt(Stuck, conf={"supervisor.worker.timeout.secs": 2}),
    )
    assert topology.failed(1) == ["tar pit"]
    assert topology.error("stuck", 'gave no answer to the tuple ["tar pit"] from [spout]')
    until_gone(topology.notes("stuck", "start", 2)[0])


def test_a_hung_spout_is_restarted(submit):
    class Stuck(Spout):
        def next_tuple(self):
            if self.first_time():
                time.sleep(3600)
            super().next_tuple()

    topology = submit(spout=spout(Stuck, conf={"supervisor.worker.timeout.secs": 2}))
    assert topology.acked(1) == [0]
    command = "`next_tuple`" if submit.is_native else '{"command":"next"'
    assert topology.error("spout", f"gave no answer to {command}")


@WIRE_ONLY
def test_a_child_that_never_shakes_hands_is_restarted(submit):
    topology = submit({"topology.subprocess.timeout.secs": 1}, spout=spout(("sleep", "3600")))
    assert topology.error("spout", "gave no answer to the handshake")


@pytest.mark.parametrize("acks", [True, False])
def test_a_slow_child_with_a_backlog_is_not_taken_for_hung(submit, acks):
    class Slowing(Bolt):
        def process(self, tup):
            self.auto_ack = self.storm_conf["test.acks"]
            if tup.values.value >= 3000:  # by now it is trusted with a long backlog
                time.sleep(0.4)
            super().process(tup)

    conf = {"supervisor.worker.timeout.secs": 2, "test.acks": acks}
    topology = submit({"test.count": 3012}, spout=spout(), slow=bolt(Slowing, conf=conf))
    assert topology.notes("slow", "got", 3012) == list(range(3012))
    assert topology.errors("slow") == []


class Stubborn(Bolt):
    def setup(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self.note("helper", subprocess.Popen(["sleep", "3600"]).pid)
        self.note("helper", subprocess.Popen(["sleep", "3600"], process_group=0).pid)

    def _exit(self, status_code):
        time.sleep(3600)


@pytest.mark.parametrize("how", ["kill -9 the worker", "kill the topology"])
def test_no_child_outlives_its_worker(submit, how):
    topology = submit(
        {"supervisor.worker.shutdown.sleep.secs": 0.2}, spout=spout(), b=bolt(Stubborn)
    )
    pids = [*topology.notes("b", "helper", 2), *topology.notes("b", "start")]
    worker = topology.worker_of("b")
    assert all(map(is_running, pids))
    if how == "kill the topology":
        topology.kill(0)
    else:
        worker.kill()
    until_gone(worker.pid, *pids)
