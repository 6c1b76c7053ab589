"""How to start each system, and the settings and warm-up that it gets."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import peers
from harness.daemons import LOOPBACK, Daemons, RoundError, free_ports
from harness.jars import Language
from resources.corpus import SENTENCES
from squall.cluster.host.java.storm_jars import fetched_home

SQUALL = Path(sys.executable).with_name("squall")
STORM_FILES = Path(__file__).resolve().parents[1] / "storm"
# Storm's jars contain a copy of ZooKeeper, so it needs no separate install.
ZOOKEEPER = "org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServerMain"


class Ports(NamedTuple):
    nimbus: int
    drpc: int


@dataclass(frozen=True)
class System:
    """A system under test, with its tuning and the language of its components."""

    start: Callable[[Daemons, int], Ports]  # Takes the number of slots.
    warm_up_seconds: float
    topology_conf: dict[str, object]
    language: Language = "pystorm"


def _cluster_conf(
    folder: Path, ports: Ports, invocations: int, slots: list[int]
) -> dict[str, object]:
    return {
        "nimbus.thrift.port": ports.nimbus,
        "drpc.port": ports.drpc,
        "drpc.invocations.port": invocations,
        "supervisor.slots.ports": slots,
        "storm.local.dir": str(folder / "local"),
        "storm.log.dir": str(folder / "logs"),
    }


def start_squall(daemons: Daemons, slots: int) -> Ports:
    if not SQUALL.exists():
        raise RoundError(f"Squall is not installed: there is no {SQUALL}")
    nimbus_port, drpc_port, invocations_port, http_port, *slot_ports = free_ports(4 + slots)
    ports = Ports(nimbus_port, drpc_port)
    conf = _cluster_conf(daemons.folder, ports, invocations_port, slot_ports)
    command: list[str | Path] = [SQUALL, "dev"]
    for key, value in (conf | {"drpc.http.port": http_port}).items():
        command += ["-c", f"{key}={value}"]
    daemons.start("squall", command)
    return ports


def prepare_squall_for_java() -> None:
    """Do what the operator of a host does once, so that no round pays for it."""
    os.environ.pop("STORM_HOME", None)
    fetch = [SQUALL, "java", "fetch", peers.STORM_VERSION]
    subprocess.run(fetch, check=True, stdout=subprocess.DEVNULL)
    os.environ["STORM_HOME"] = str(fetched_home(peers.STORM_VERSION))  # and no other version


def start_storm(daemons: Daemons, slots: int, *, drpc: bool = False) -> Ports:
    home, lib = daemons.folder, peers.storm_lib()
    for name in ("lib", "lib-worker"):  # The supervisor builds class paths from both.
        (home / name).symlink_to(lib)
    zookeeper_port, supervisor_port, *others = free_ports(5 + slots)
    nimbus_port, drpc_port, invocations_port, *slot_ports = others
    ports = Ports(nimbus_port, drpc_port)
    conf = _cluster_conf(home, ports, invocations_port, slot_ports) | {
        "storm.zookeeper.servers": [LOOPBACK],
        "storm.zookeeper.port": zookeeper_port,
        "storm.local.hostname": LOOPBACK,
        "nimbus.seeds": [LOOPBACK],
        "drpc.servers": [LOOPBACK],
        "supervisor.thrift.port": supervisor_port,
        "storm.log4j2.conf.dir": str(STORM_FILES),
        # Nimbus schedules on this timer. Its default of 10 s would be most of the first ack's wait.
        "nimbus.monitor.freq.secs": 1,
    }
    conf_file = home / "storm.yaml"
    conf_file.write_text(json.dumps(conf))  # JSON is YAML.
    java = [
        peers.require("java"),
        f"-Dstorm.home={home}",
        f"-Dstorm.log.dir={conf['storm.log.dir']}",
        f"-Dstorm.conf.file={conf_file}",
        "-Dzookeeper.admin.enableServer=false",
        "-cp",
        str(lib / "*"),
    ]
    if drpc:
        daemons.start("drpc", [*java, STORM_FILES / "DrpcServer.java"])
    daemons.start("zookeeper", [*java, ZOOKEEPER, str(zookeeper_port), home / "zookeeper"])
    daemons.wait_for("ZooKeeper's port", lambda: is_listening(zookeeper_port))
    daemons.start("nimbus", [*java, "org.apache.storm.daemon.nimbus.Nimbus"])
    daemons.wait_for("Nimbus's port", lambda: is_listening(nimbus_port))
    daemons.start("supervisor", [*java, "org.apache.storm.daemon.supervisor.Supervisor"])
    return ports


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


# topology.producer.batch.size keeps its default, because at 100 tuples failed with shell bolts.
_STORM_CONF: dict[str, object] = {"topology.shellbolt.max.pending": 1000}
# Waiting bolts sleep instead of spinning, which leaves the cores to the components.
_NO_SPINNING = {"topology.bolt.wait.progressive.level2.count": 0}
# DRPCSpout polls its server, by default with a sleep of 1 ms after each poll that finds nothing.
_QUICK_POLLS = {
    "topology.spout.wait.strategy": "org.apache.storm.policy.WaitStrategyPark",
    "topology.spout.wait.park.microsec": 100,
}
_JIT_SECONDS = 35
_TUNED = _STORM_CONF | _NO_SPINNING
_MANY_PENDING: dict[str, object] = {
    "topology.max.spout.pending": 5000
}  # keeps fast components busy
_JAVA_SPOUT: dict[str, object] = {"benchmark.sentences": SENTENCES}
_JAVA_BATCHES: dict[str, object] = {
    "topology.producer.batch.size": 500,
    # Room for every pending sentence's words and acks. Storm does not flush a batch whose tuples
    # have waited for a full queue, so the last of them would time out once the spout pauses.
    "topology.executor.receive.buffer.size": 131_072,
}
_JAVA_ON_STORM = _JAVA_SPOUT | _MANY_PENDING | _JAVA_BATCHES | _NO_SPINNING
# By default pystorm and storm.py take the native path. This shows what other languages get.
_WIRE: dict[str, object] = {"topology.multilang.native": False}
_with_drpc = partial(start_storm, drpc=True)
SYSTEMS = {
    "squall": System(start_squall, 3, {}),
    "squall-storm.py": System(start_squall, 3, {}, "storm.py"),
    "squall-wire": System(start_squall, 3, _WIRE),
    "squall-storm.py-wire": System(start_squall, 3, _WIRE, "storm.py"),
    "squall-tuples": System(start_squall, 3, _MANY_PENDING, "squall"),
    "squall-batches": System(start_squall, 3, _MANY_PENDING, "batch"),
    "squall-all-batches": System(start_squall, 3, _MANY_PENDING, "all-batch"),
    "squall-java": System(start_squall, _JIT_SECONDS, _JAVA_SPOUT | _MANY_PENDING, "java"),
    "squall-java-spout": System(start_squall, _JIT_SECONDS, _JAVA_SPOUT, "java-spout"),
    "storm": System(start_storm, _JIT_SECONDS, _TUNED),
    "storm-storm.py": System(start_storm, _JIT_SECONDS, _TUNED, "storm.py"),
    "storm-java": System(start_storm, _JIT_SECONDS, _JAVA_ON_STORM, "java"),
    "storm-java-spout": System(start_storm, _JIT_SECONDS, _TUNED | _JAVA_SPOUT, "java-spout"),
    # No one tuning is best for both DRPC's rate and its latency.
    "storm-drpc": System(_with_drpc, _JIT_SECONDS, _TUNED | _QUICK_POLLS),
    "storm-drpc-spinning": System(_with_drpc, _JIT_SECONDS, _STORM_CONF | _QUICK_POLLS),
    "bytewax": System(start_squall, 3, {}, "bytewax"),  # `start` is never called
}
