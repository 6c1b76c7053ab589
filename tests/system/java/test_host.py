"""Java tasks in the JVM of a worker, alone and beside other languages."""

import signal
import subprocess
import time
import uuid
from collections import Counter
from pathlib import Path

import psutil
import pytest
from streamparse.thrift import storm_thrift as thrift

import jars
import probes
from daemons import as_options
from probes import Bolt
from squall.cluster.host.java.compiler import compiled
from squall.cluster.host.java.jvm import QUICK_START
from squall.cluster.host.java.storm_jars import find_storm
from squall.projects.java.client import SOURCES as CLIENT_SOURCES
from squall.runtime.java import SOURCES
from topologies import Running, Stock, bolt, spout, zipped
from waiting import until

PROBES = Path(__file__).with_name("host_probes")
SPOUT, BOLT = Stock("Probes$Spout"), Stock("Probes$Bolt")
HEAP = "topology.component.resources.onheap.memory.mb"
KEYS = [-5, 7, 2**40, -(2**40), "a/b", 'é"\n🌀', "", True, 0.1, 1e16, 1e-7, 0.00001, 25.0, ["x", 1]]


class Slow(Bolt):
    def process(self, tup):
        time.sleep(0.01)
        super().process(tup)


class FirstIsSlow(Bolt):
    def process(self, tup):
        time.sleep(0.02 if self.task_id == 2 else 0)
        super().process(tup)


class Columns(Bolt):
    def process_all(self, tups):
        for value in tups.column("value"):
            self.note("got", value)


@pytest.fixture(scope="module")
def storm():
    jars.storm_home()
    return find_storm(jars.peers.STORM_VERSION)


@pytest.fixture
def java(submit, storm):
    """Submits with the probes on the class path."""
    classes = compiled(PROBES, storm)
    options = [*QUICK_START, "-Dtest.property=%TOPOLOGY-ID%"]
    base = {"topology.classpath": str(classes), "topology.worker.childopts": options}
    return lambda conf=(), **parts: submit(base | dict(conf), **parts)


@pytest.fixture
def serialized(cluster, storm, tmp_path):
    """Submits a kind of topology of Submit.java, through Storm's client."""
    classes, jar = compiled(PROBES, storm), tmp_path / "probes.jar"
    jar.write_bytes(zipped({each.name: each.read_bytes() for each in classes.iterdir()}))
    name = f"java{uuid.uuid4().hex[:8]}"

    def submit(kind, conf):
        conf = {"test.folder": str(tmp_path), "topology.worker.childopts": QUICK_START, **conf}
        said = cluster.squall("jar", jar, "Submit", kind, name, *as_options(conf))
        assert not said.returncode, said.stdout + said.stderr
        return Running(cluster, name, tmp_path)

    yield submit
    if cluster.summary(name):
        topology = Running(cluster, name, tmp_path)
        print(topology.log()[-20_000:])
        topology.kill(0)


def jvm_of(topology, component):
    return psutil.Process(topology.notes(component, "start", 1)[-1])


def task_of_each(topology, component):
    """The tasks that have got each value."""
    tasks = {}
    for task, values in topology.by_task(component, "got").items():
        for value in values:
            tasks.setdefault(repr(value), set()).add(task)
    return tasks


def profile(topology, action):
    host, port = next(iter(topology.places().values()))
    request = thrift.ProfileRequest(thrift.NodeInfo(host, {port}), action)
    topology.cluster.call("setWorkerProfiler", topology.id, request)


def test_the_java_that_squall_ships_has_no_warnings(storm, tmp_path):
    # The three that are left out are about Storm's jars, and about compiling for Java 8.
    options = "--release", "8", "-proc:none", "-Xlint:all,-classfile,-path,-options", "-Werror"
    javac = [storm.jvm.home / "bin/javac", *(f"-J{each}" for each in QUICK_START), *options]
    sources = [*SOURCES.glob("*.java"), CLIENT_SOURCES / "Redirected.java"]
    subprocess.run([*javac, "-cp", storm.class_path[0], "-d", tmp_path, *sources], check=True)


def test_a_java_topology_is_run_watched_and_drained(java, cluster):
    topology = java(
        {"test.count": 300},
        spout=spout(SPOUT),
        Relay=bolt(BOLT, par=2, conf={"topology.tick.tuple.freq.secs": 1}),
        sink=bolt(BOLT, {"Relay": ["value"]}, par=2, conf={HEAP: 300.5}),
    )
    topology.open("fail")
    assert sorted(topology.acked(300)) == list(range(300))
    assert len(topology.failed()) == 1
    # Storm's acker takes the id 3, and its hash of a small Long key is 31 more than the key.
    assert sorted(topology.places()) == [1, 2, 4, 5, 6]
    assert task_of_each(topology, "sink") == {repr(n): {4 + (31 + n) % 2} for n in range(300)}
    assert len({*topology.notes("sink", "start"), *topology.notes("spout", "start")}) == 1
    assert topology.notes("sink", "property") == [topology.id] * 2
    assert topology.notes("Relay", "tick", 1)[0] == 1
    until(lambda: topology.total("sink", "executed") == topology.total("Relay", "emitted") == 301)
    until(lambda: topology.total("spout", "acked") == 300)
    errors = topology.errors("Relay") + topology.errors("sink")
    assert len(errors) == 1 and "failing one\n\tat Probes$Bolt.execute" in errors[0]
    assert "stdout printed by sink" in topology.log("sink")
    assert "WARNING com.example.Probe: logged by sink" in topology.log("sink")
    assert "by Relay" not in topology.log("sink") and "quiet tick" not in topology.log()
    assert not cluster.squall("set_log_level", topology.name, "-l", "com.example=DEBUG").returncode
    until(lambda: "DEBUG com.example.Probe: a quiet tick" in topology.log("Relay"))
    profile(topology, thrift.ProfileAction.JSTACK_DUMP)
    until(lambda: '"sink-task-4"' in topology.log("jvm"))
    profile(topology, thrift.ProfileAction.JMAP_DUMP)
    until(lambda: "Wrote the heap to" in topology.log("jvm"))
    until(lambda: '"answer":42' in topology.log("sink"))
    credentials = thrift.Credentials({"token": "hunter2hunter2"})
    cluster.call("uploadNewCredentials", topology.name, credentials)
    until(lambda: "a token of 14: *****" in topology.log("sink"))
    jvm = jvm_of(topology, "spout")
    assert f"-Xmx{3 * 128 + 601}m" in jvm.cmdline()
    topology.drain()
    assert topology.notes("spout", "end", 2) == ["deactivate", "close"]
    assert topology.notes("sink", "end", 2) == ["cleanup"] * 2
    until(lambda: not jvm.is_running())
    assert "ERROR" not in topology.log("jvm")


def test_languages_mix_across_workers_and_equal_keys_meet(java):
    both = {"spout": ["value"], "other": ["value"]}
    topology = java(
        {"topology.workers": 2, "test.values": KEYS},
        spout=spout(SPOUT),
        other=spout(),
        java=bolt(BOLT, both, par=5),
        shell=bolt(probes.Bolt, both, par=3),
        typed=bolt(BOLT, {"spout": "all"}, par=2),
    )
    topology.acked(len(KEYS))
    topology.notes("other", "ack", len(KEYS))
    for component in "java", "shell":
        tasks = task_of_each(topology, component)
        assert {key: len(each) for key, each in tasks.items()} == dict.fromkeys(map(repr, KEYS), 1)
    assert len(set(topology.notes("typed", "start"))) == 2
    assert Counter(topology.notes("typed", "type"))["Long"] == 2 * 4  # JSON would make two Integers
    topology.drain()


def test_a_jvm_that_dies_or_hangs_is_restarted_alone(java):
    topology = java(
        {
            "topology.workers": 2,
            "topology.message.timeout.secs": 600,
            "supervisor.worker.timeout.secs": 4,
        },
        spout=spout(probes.Numbers),
        relay=bolt(BOLT, conf={"test.millis": 3}),
        sink=bolt(inputs={"relay": "shuffle"}),
    )
    topology.keeps_flowing()
    topology.open("throw")
    error = topology.error("relay", "threw an exception. Restarting the JVM")
    assert "IllegalStateException: cannot bear" in error and "at Probes$Bolt.execute" in error
    topology.keeps_flowing()
    jvm_of(topology, "relay").send_signal(signal.SIGSTOP)
    topology.error("relay", "The JVM gave no sign of life")
    topology.keeps_flowing()
    topology.lost_nothing()  # long before any timeout
    assert topology.notes("relay", "temporary") == [1, 1, 1]
    assert len(topology.notes("spout", "start")) == len(topology.notes("sink", "start")) == 1
    jvm = jvm_of(topology, "relay")
    jvm.parent().kill()
    until(lambda: not jvm.is_running() or jvm.status() == psutil.STATUS_ZOMBIE)


def test_a_checkpointed_topology_sets_aside_what_a_java_bolt_throws_at(java, cluster):
    topology = java(
        {"topology.checkpoints": True, "test.count": 50},
        spout=spout(SPOUT),
        relay=bolt(BOLT, conf={"test.poison": "7"}),
        sink=bolt(BOLT, {"relay": "shuffle"}),
    )
    assert sorted(topology.acked(50)) == list(range(50))
    topology.error("relay", "Set 1 tuple(s) aside")
    assert sorted(topology.notes("sink", "got")) == [n for n in range(50) if n != 7]
    assert set(topology.notes("sink", "type")) == {"Long"}
    assert len(topology.notes("relay", "start")) == 1
    assert "cannot bear 7" in cluster.squall("dead-letters", topology.name).stdout
    topology.drain()


@pytest.mark.heavy
def test_a_jvm_that_exits_or_runs_out_of_memory_says_why(java):
    topology = java(
        {"worker.heap.memory.mb": 64, "topology.message.timeout.secs": 600},
        spout=spout(probes.Numbers),
        sink=bolt(BOLT),
    )
    topology.keeps_flowing()
    topology.open("exit")
    assert "last words" in topology.error("sink", "The JVM exited with status 11")
    topology.keeps_flowing()
    topology.open("fill")
    topology.error("sink", "OutOfMemoryError")
    topology.keeps_flowing()
    topology.lost_nothing()


@pytest.mark.heavy
def test_reporters_get_metrics_and_a_consumer_gets_those_that_it_asks_for(java, tmp_path):
    consumer = {"class": "Probes$Consumer", "expandMapType": True, "blacklist": ["large"]}
    reporter = {
        "class": "org.apache.storm.metrics2.reporters.CsvStormReporter",
        "csv.log.dir": str(tmp_path),
        "report.period": 1,
    }
    topology = java(
        {
            "topology.metrics.consumer.register": [consumer],
            "topology.metrics.reporters": [reporter],
            "topology.enable.v2.metrics.tick": True,
            "topology.v2.metrics.tick.interval.seconds": 1,
        },
        spout=spout(SPOUT),
        sink=bolt(BOLT),
    )
    until(lambda: topology.log("jvm").count("consumed sizes.small=1") > 1)
    assert "large" not in topology.log("jvm")
    for point in "answer=42", "call.count=1", "call.p999=3.0", "call.stddev=0.0", "call.m1_rate=":
        assert f"consumed {point}" in topology.log("jvm")
    until(lambda: any(",42" in each.read_text() for each in tmp_path.glob("*answer*.csv")))


@pytest.mark.heavy
def test_a_shell_bolt_speaks_through_the_users_own_serializer(java):
    topology = java(
        {"test.count": 2},
        spout=spout(SPOUT),
        sink=bolt(conf={"topology.multilang.serializer": "Probes$AsText"}),
    )
    assert topology.acked(2) == [0, 1]
    assert topology.notes("sink", "got") == ["text of [0]", "text of [1]"]


@pytest.mark.heavy
def test_a_drpc_caller_is_told_the_exception_of_a_java_bolt(java, cluster):
    function = uuid.uuid4().hex
    topology = java(
        spout=spout(Stock("org.apache.storm.drpc.DRPCSpout", function), streams={}),
        sink=bolt(BOLT, conf={"test.poison": "it"}),
    )
    topology.notes("sink", "start", 1)
    port = f"drpc.port={cluster.conf['drpc.port']}"
    said = cluster.squall("drpc-client", "-f", function, "it", "-c", port)
    assert "bolt [sink]: java.lang.IllegalStateException: cannot bear it" in said.stderr


@pytest.mark.heavy
def test_a_shuffle_from_java_gives_fewer_turns_to_a_task_that_lags(java):
    topology = java(
        {"test.count": 10**9, "topology.max.spout.pending": 200},
        spout=spout(SPOUT),
        sink=bolt(FirstIsSlow, par=2),
    )

    def is_uneven():
        slow, quick = sorted(map(len, topology.by_task("sink", "got").values()))
        return quick > 2 * slow + 500

    topology.notes("sink", "got", 50)
    until(is_uneven)


@pytest.mark.heavy
def test_a_long_execute_lives_only_while_it_resets_the_timeout(java):
    topology = java(
        {
            "test.count": 1,
            "topology.workers": 2,
            "topology.message.timeout.secs": 3,
            "topology.subprocess.timeout.secs": 3,
        },
        spout=spout(SPOUT),
        sink=bolt(BOLT, conf={"test.renewals": 24}),
    )
    assert (topology.acked(1), topology.failed(), topology.errors("sink")) == ([0], [], [])
    topology.open("hang")
    jvm_of(topology, "spout").kill()
    assert "Probes$Bolt.execute" in topology.error("sink", "was in `execute` of one tuple")


@pytest.mark.heavy
@pytest.mark.parametrize("sink", [BOLT, Slow], ids=["java", "shell"])
def test_back_pressure_reaches_the_spout_and_a_drain_loses_nothing(java, sink):
    topology = java(
        {"test.count": 10**9, "test.untracked": True},
        spout=spout(SPOUT),
        relay=bolt(BOLT),
        sink=bolt(sink, {"relay": "shuffle"}, conf={"test.millis": 10}),
    )
    got = len(topology.notes("sink", "got", 400))
    assert len(topology.notes("spout", "emit")) < got + 600
    topology.drain()
    assert topology.notes("sink", "got") == topology.notes("spout", "emit")


@pytest.mark.heavy
def test_a_rebalance_moves_java_tasks_and_a_tap_shows_their_tuples(java, cluster):
    topology = java(
        spout=spout(probes.Numbers),
        relay=bolt(BOLT, par=2),
        sink=bolt(BOLT, {"relay": "shuffle"}, par=2),
    )
    topology.keeps_flowing()
    assert "00]" in cluster.squall("tap", topology.name, "relay", "--count", 3).stdout
    for workers in 3, 1:
        assert not cluster.squall("rebalance", topology.name, "-n", workers).returncode
        topology.settled(workers)
        topology.keeps_flowing()
    topology.lost_nothing()
    assert topology.errors("relay") == topology.errors("sink") == []


@pytest.mark.heavy
def test_a_new_task_count_restarts_the_jvm_only_for_its_own_tasks_and_neighbours(java, cluster):
    topology = java(
        {"topology.workers": 2},
        spout=spout(probes.Numbers),
        java=bolt(BOLT),
        near=bolt(probes.Relay, {"java": ["value"]}),
        sink=bolt(inputs={"near": "shuffle"}),
    )
    for count, java_starts in ("sink=2", 1), ("near=2", 2), ("java=2", 4):
        topology.keeps_flowing()
        assert not cluster.squall("rebalance", topology.name, "--tasks", count).returncode
        assert len(topology.notes("java", "start")) == java_starts
    topology.keeps_flowing()
    topology.lost_nothing()
    assert (topology.failed(), len(topology.notes("sink", "start"))) == ([], 1 + 2)


@pytest.mark.heavy
def test_a_slow_java_bolt_is_autoscaled(java, cluster):
    slow = {"test.millis": 20, "topology.autoscale.max.tasks": 3}
    topology = java(
        {"topology.autoscale.interval.secs": 2},
        spout=spout(probes.Numbers),
        java=bolt(BOLT, conf=slow),
        sink=bolt(inputs={"java": "shuffle"}),
    )
    until(lambda: "java: stay at 3 (limit)" in cluster.squall("scaling", topology.name).stdout, 90)
    topology.lost_nothing()
    assert (topology.failed(), len(topology.notes("sink", "start"))) == ([], 1)


@pytest.mark.heavy
def test_a_drain_waits_for_the_checkpoint_of_a_stateful_bolt(serialized, cluster):
    topology = serialized("stateful", {"test.count": 10**9, "topology.workers": 2})
    topology.acked(200)
    refused = cluster.squall("rebalance", topology.name, "--tasks", "state=3")
    assert "is a Java stateful bolt" in refused.stderr
    topology.drain()
    assert sorted(topology.acked()) == topology.notes("spout", "emit")
    assert topology.failed() == []


@pytest.mark.heavy
def test_trident_has_a_zookeeper_for_as_long_as_it_needs_one(serialized, cluster):
    def zookeepers():
        children = psutil.Process(cluster.daemons[0].process.pid).children()
        return [each for each in children if "squall.host.ZooKeeper" in each.cmdline()]

    def count(word):
        port = f"drpc.port={cluster.conf['drpc.port']}"
        return cluster.squall("drpc-client", "-f", topology.name, word, "-c", port).stdout

    topology = serialized("trident", {"topology.workers": 2})
    until(lambda: '[["a",3]]' in count("a"), 90)
    assert '[["b",1]]' in count("b")
    [server] = zookeepers()
    assert {each.laddr.ip.removeprefix("::ffff:") for each in server.net_connections()} == {
        "127.0.0.1"
    }
    topology.drain()
    until(lambda: not server.is_running())


@pytest.mark.heavy
def test_a_tuple_that_is_too_large_fails_and_the_jvm_goes_on(java):
    topology = java(
        {"test.values": ["x" * 2000, "small"], "topology.max.tuple.bytes": 1000},
        spout=spout(SPOUT),
        relay=bolt(BOLT),
        sink=bolt(inputs={"relay": "shuffle"}),
    )
    topology.error("relay", "topology.max.tuple.bytes is 1,000")
    assert (topology.acked(1), topology.failed(1)[0]) == (["small"], "x" * 2000)
    assert len(topology.notes("relay", "start")) == 1


@pytest.mark.heavy
def test_a_python_bolt_reads_the_right_column_of_tuples_that_are_too_short(java, submit):
    submit.library = "squall"
    topology = java(
        {"test.count": 500},
        spout=spout(SPOUT, streams={"default": ["value", "missing"]}),
        sink=bolt(Columns),
    )
    topology.acked(500)
    assert topology.notes("sink", "got") == list(range(500))
