"""Kafka to Kafka on a real cluster, through crashes of workers and of the broker."""

import re
from collections import Counter
from pathlib import Path
from string import Template

import psutil
import pytest

from daemons import Daemon, as_options
from kafka_pipelines import results, running_counts
from projects import write
from topologies import Running
from waiting import until
from web import Web

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]
COUNT_BOLTS = Path(__file__).with_name("count_bolts") / "topology.py"


@pytest.fixture
def start(own_cluster, broker, name, tmp_path):
    """The topology reads the topic `name`, and writes to `name`-out."""
    own_cluster.start("dev")
    broker.create(name, 4), broker.create(f"{name}-out", 2)

    def start(file=COUNT_BOLTS, conf=(), flags=()):
        own = {"bootstrap.servers": broker.address, "topics": name, "topic": f"{name}-out"}
        conf = {f"kafka.{k}": v for k, v in own.items()} | {"kafka.group.id": name, **dict(conf)}
        result = own_cluster.squall("submit", file, "--name", name, *flags, *as_options(conf))
        assert result.returncode == 0, result.stdout + result.stderr
        started.append(Running(own_cluster, name, tmp_path))
        return started[0]

    started = []
    yield start
    print(*(each.log()[-20_000:] for each in started))


class Clicks:
    def __init__(self, broker, name):
        self._broker, self._name = broker, name
        self.sent = Counter()

    def send(self, number):
        keys = [b"user-%d" % (each * each % 211) for each in range(number)]
        self._broker.write(self._name, [(key, "click") for key in keys])
        self.sent.update(keys)

    def written(self):
        return len(self._broker.read(f"{self._name}-out"))

    def are_done(self):
        return sum(self._broker.committed(self._name, self._name)) == self.sent.total()

    def midway(self, number):
        """Send that many, and as many again once a count has come out."""
        before = self.written()
        self.send(number)
        until(lambda: self.written() > before, 120)
        self.send(number)

    def are_counted_exactly(self):
        until(lambda: self.are_done() and self.written() >= self.sent.total(), 240)
        assert results(self._broker, self._name) == running_counts(self.sent)


def workers(cluster):
    found = psutil.Process(cluster.daemons[0].process.pid).children(recursive=True)
    return [each for each in found if each.is_running() and "squall.worker" in _command(each)]


def _command(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


# The tasks then use the test's own packages.
OWN_PACKAGES = {"topology.python.requirements": None}


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_each_count_is_written_once_when_workers_are_killed(
    start, own_cluster, broker, name, request, store
):
    conf = dict(OWN_PACKAGES)
    if store == "postgres":
        conf["topology.state.url"] = request.getfixturevalue("database").url
    start(conf=conf)
    clicks = Clicks(broker, name)
    for victims in slice(1), slice(1, 2), slice(2):
        clicks.midway(4000)
        running = until(lambda: len(found := workers(own_cluster)) == 2 and found)
        for worker in running[victims]:
            for process in [worker, *worker.children()]:
                process.kill()
    clicks.are_counted_exactly()


def test_the_count_outlasts_its_broker_and_a_change_of_tasks(start, own_cluster, broker, name):
    topology, clicks = start(), Clicks(broker, name)
    clicks.midway(4000)
    broker.kill()
    try:
        topology.error("clicks", "Kafka:")
    finally:
        broker.start()
    clicks.midway(4000)
    result = own_cluster.squall("rebalance", name, "--tasks", "clicks=3", "--tasks", "count=3")
    assert result.returncode == 0, result.stderr
    until(lambda: f"Reading ['{name}/0', '{name}/3']" in topology.log("clicks"), 120)
    clicks.midway(2000)
    clicks.are_counted_exactly()


SLOW_FLOW = """
import time

from squall.flow import Flow, Kafka

def slowly(pair):
    time.sleep(0.002)
    return pair

defaults = {"kafka.bootstrap.servers": "localhost:9092", "kafka.topics": "in", "kafka.topic": "out"}
flow = Flow(tasks=1, config=defaults)
counts = flow.read(Kafka(fields=["key"])).key_by(lambda key: key).count(name="count").map(slowly)
counts.write(Kafka(key=lambda pair: pair[0], value=lambda pair: pair[1]))
"""


def test_a_flow_is_autoscaled_for_its_lag(start, own_cluster, broker, name, tmp_path):
    clicks = Clicks(broker, name)
    clicks.send(30_000)
    write(tmp_path / "slow", {"topology.py": SLOW_FLOW})
    scaling = {"topology.autoscale.max.tasks": 4, "topology.autoscale.interval.secs": 3}
    start(tmp_path / "slow/topology.py", OWN_PACKAGES | scaling)
    clicks.are_counted_exactly()
    print(shown := own_cluster.squall("scaling", name).stdout)
    assert re.search(r"count: go from 1 to \d \(backlog\)", shown)


def test_lag_shows_while_it_is_inactive_and_a_drain_commits(start, own_cluster, broker, name):
    # A member of a group would be put out of it for so short a pause.
    impatient = {"max.poll.interval.ms": 1, "session.timeout.ms": 1}
    topology = start(conf={"kafka.properties": impatient, **OWN_PACKAGES}, flags=["--inactive"])
    clicks, web = Clicks(broker, name), Web(own_cluster)
    clicks.send(100)
    until(lambda: sum(web.metrics("squall_component_metric", name="kafka.lag")) == 100)
    reply = web.api(f"topology/{topology.id}/lag")
    assert reply.keys() == {"clicks"} and reply["clicks"]["spoutType"] == "KAFKA"
    assert reply["clicks"]["spoutLagResult"][name] == {
        str(number): {"consumerCommittedOffset": 0, "logHeadOffset": end, "lag": end}
        for number, end in enumerate(broker.ends(name))
    }
    own_cluster.call("activate", name)
    clicks.are_counted_exactly()
    until(lambda: web.metrics("squall_component_metric", name="kafka.lag") == [0, 0])
    topology.drain()

    start(conf={"kafka.commit.secs": 3600, **OWN_PACKAGES})
    clicks.midway(10_000)
    Running(own_cluster, name, None).drain()
    assert sum(broker.committed(name, name)) == clicks.written() > 100


def test_a_job_ends_with_each_count_written_and_the_group_told(broker, name, tmp_path):
    broker.create(name, 3), broker.create(f"{name}-out", 2)
    clicks = Clicks(broker, name)
    clicks.send(5000)
    own = {"bootstrap.servers": broker.address, "topics": name, "topic": f"{name}-out"}
    conf = {f"kafka.{key}": value for key, value in (own | {"group.id": name}).items()}
    conf |= {"topology.state.url": f"sqlite:///{tmp_path}/state.db", **OWN_PACKAGES}
    job = Daemon(["run", COUNT_BOLTS, "--until-done", *as_options(conf)], tmp_path / "log")
    try:
        assert job.process.wait(120) == 0, (tmp_path / "log").read_text()
    finally:
        job.stop()
    assert clicks.are_done()
    assert results(broker, name) == running_counts(clicks.sent)


def test_a_flux_file_for_storm_runs_over_tls_with_a_password(start, broker, name, tmp_path):
    values = {"servers": broker.secure, "topic": name, "certificate": broker.certificate}
    text = Template(Path(__file__).with_name("storm.yaml").read_text()).safe_substitute(values)
    file = write(tmp_path / "code", {"storm.yaml": text}) / "storm.yaml"
    records = [(b"k", b"%d" % number) for number in range(10)] + [(b"k", b"\xff")]
    broker.write(name, records)
    start(file)
    until(lambda: sum(broker.committed("flux", name)) == len(records), 90)
    assert [(each.key(), each.value()) for each in broker.read(f"{name}-out")] == records


def test_a_trial_run_leaves_the_live_group_alone(broker, name, tmp_path):
    broker.create(name, 1), broker.create(f"{name}-out", 1)
    clicks = Clicks(broker, name)
    clicks.send(10)
    own = {"bootstrap.servers": broker.address, "topics": name, "topic": f"{name}-out"}
    options = as_options({f"kafka.{key}": value for key, value in own.items()})
    for runs in 1, 2:  # so the first has committed nothing that the second goes by
        trial = Daemon(["run", COUNT_BOLTS, *options], tmp_path / "log")
        try:
            until(lambda runs=runs: clicks.written() == 10 * runs, 120)
        finally:
            assert trial.stop() == 0
