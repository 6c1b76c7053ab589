"""A cluster of either system, to which Storm's own Java client submits."""

import json
import os
import subprocess
import sys
import tempfile
import uuid
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest
from streamparse.util import get_nimbus_client

import jars
from daemons import Cluster
from java_client import java
from squall.cluster.host.java.jvm import QUICK_START
from squall.cluster.host.java.storm_jars import numbers
from topologies import Running
from waiting import until

START_SECS = 180  # Storm's workers are slow to start on a busy machine.
_CONF = {
    "topology.message.timeout.secs": 300,
    # Otherwise Storm samples its counters, and reports them once a minute.
    "topology.stats.sample.rate": 1.0,
    "executor.metrics.frequency.secs": 1,
    # Otherwise Storm's idle tasks spin, and starve its daemons on a small machine.
    "topology.bolt.wait.strategy": "org.apache.storm.policy.WaitStrategyPark",
    "topology.bolt.wait.park.microsec": 50_000,
    "topology.spout.wait.strategy": "org.apache.storm.policy.WaitStrategyPark",
    "topology.spout.wait.park.microsec": 20_000,
    "topology.worker.gc.childopts": " ".join(QUICK_START),
}
_PATIENT_STORM = {
    "supervisor.worker.shutdown.sleep.secs": 15,
    "supervisor.worker.timeout.secs": 120,
    "supervisor.worker.start.timeout.secs": START_SECS,
    "nimbus.task.timeout.secs": 120,
    "nimbus.task.launch.secs": START_SECS,
}


def _storm_options(conf):
    """As Storm's command passes on its `-c` options."""
    return "-Dstorm.options=" + ",".join(quote(f"{k}={json.dumps(v)}") for k, v in conf.items())


def new_name():
    return f"t{uuid.uuid4().hex[:8]}"


class System:
    """It has as much of a `Cluster` as `Running` and `functions` need."""

    def __init__(self, folder, port, drpc_port, lib, logs):
        self.port, self.conf = port, {"drpc.port": drpc_port}
        self.lib = lib  # the folder of the client's jars
        self._folder = Path(tempfile.mkdtemp(prefix="client-", dir=folder))
        self._logs = logs

    @property
    def version(self):
        """That of Storm's jars, as numbers."""
        [jar] = self.lib.glob("storm-client-*.jar")
        return numbers(jar.stem.removeprefix("storm-client-"))

    def client(self):
        return closing(get_nimbus_client(host="127.0.0.1", port=self.port, timeout=60_000))

    call, squall, summary = Cluster.call, Cluster.squall, Cluster.summary

    def run_main(self, code, main, *arguments, conf=(), properties=(), uploads=()):
        """Run a jar's main class as Storm's command would, with `uploads` as its `--jars`."""
        command = java(self._folder, self.port, [self.lib], ":".join(map(str, [code, *uploads])))
        properties = {
            "storm.jar": code,
            "storm.dependency.jars": ",".join(map(str, uploads)),
            "test.python": sys.executable,
            **dict(properties),
        }
        command += [f"-D{key}={value}" for key, value in properties.items()]
        command += [_storm_options(_CONF | dict(conf)), main, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=START_SECS)

    @contextmanager
    def running(self, code, main, *arguments, name=None, conf=(), **options):
        """`main` takes the topology's name as its first argument."""
        name = name or new_name()
        folder = self._folder / name
        folder.mkdir()
        conf = {"test.folder": str(folder), **dict(conf)}
        result = self.run_main(code, main, name, *arguments, conf=conf, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        with self.owning(Running(self, name, folder)) as topology:
            yield topology

    @contextmanager
    def owning(self, topology):
        """Kills it afterwards, and prints the end of each of its logs."""
        try:
            yield topology
        finally:
            print(self.log(topology, 5000))
            if self.summary(topology.name):
                topology.kill(0)

    def log(self, topology, last=0):
        found = self._logs.glob(f"workers-artifacts/{topology.id}/*/*.log")
        paths = sorted(each for each in found if each.name != "gc.log")
        return "".join(f"{each}\n{each.read_text(errors='replace')[-last:]}" for each in paths)


def started(topology, *components):
    """Wait for longer than `Running` does, until each has noted its start."""
    until(lambda: all(topology.notes(each, "start") for each in components), START_SECS)
    return topology


def total(topology, component, metric):
    """Storm leaves out an executor's stats until it reports, and a window until it has a count."""
    try:
        return topology.total(component, metric)
    except (AttributeError, KeyError):
        return 0


@contextmanager
def squall(folder, ports, storm_home, java_home=None):
    with Cluster(folder, ports, slots=8) as cluster:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("STORM_HOME", str(storm_home))
            if java_home:
                patch.setenv("JAVA_HOME", str(java_home))
            cluster.start("dev")
        drpc_port, logs = cluster.conf["drpc.port"], folder / "state/logs"
        yield System(folder, cluster.port, drpc_port, storm_home / "lib-worker", logs)


@contextmanager
def storm(folder, space, lib):
    """It listens on every interface, so it runs in the network namespace `space`."""
    environment = os.environ | {
        "PYTHONPATH": str(jars.ROOT / "benchmarks"),
        "JAVA_TOOL_OPTIONS": " ".join([*QUICK_START, _storm_options(_PATIENT_STORM)]),
    }
    command = [sys.executable, "-P", Path(__file__).with_name("storm.py"), folder]
    with space.entered():
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe)
    with process:
        port, drpc_port = map(int, process.stdout.readline().split())
        yield System(folder, port, drpc_port, lib, folder / "logs")
