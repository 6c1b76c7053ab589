"""How to start each system, and the settings and warm-up that it gets."""

import json
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import peers
from daemons import LOOPBACK, Daemons, RoundError, free_ports

SQUALL = Path(sys.executable).with_name("squall")
STORM_LOG_CONF = Path(__file__).resolve().with_name("storm")
# The copy inside Storm's own jars, which spares a separate install.
ZOOKEEPER = "org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServerMain"


@dataclass(frozen=True)
class System:
    name: str
    start: Callable[[Daemons, int], int]  # Takes the number of slots, returns Nimbus's port.
    warm_up_seconds: float
    topology_conf: dict[str, object]


def _cluster_conf(folder: Path, nimbus_port: int, slot_ports: list[int]) -> dict[str, object]:
    return {
        "nimbus.thrift.port": nimbus_port,
        "supervisor.slots.ports": slot_ports,
        "storm.local.dir": str(folder / "local"),
        "storm.log.dir": str(folder / "logs"),
    }


def start_squall(daemons: Daemons, slots: int) -> int:
    if not SQUALL.exists():
        raise RoundError(f"Squall is not installed: there is no {SQUALL}")
    nimbus_port, *slot_ports = free_ports(1 + slots)
    command: list[str | Path] = [SQUALL, "dev"]
    for key, value in _cluster_conf(daemons.folder, nimbus_port, slot_ports).items():
        command += ["-c", f"{key}={value}"]
    daemons.start("squall", command)
    return nimbus_port


def _start_storm(daemons: Daemons, slots: int) -> int:
    home, lib = daemons.folder, peers.storm_lib()
    for name in ("lib", "lib-worker"):  # The supervisor builds class paths from both.
        (home / name).symlink_to(lib)
    zookeeper_port, supervisor_port, nimbus_port, *slot_ports = free_ports(3 + slots)
    conf = _cluster_conf(home, nimbus_port, slot_ports) | {
        "storm.zookeeper.servers": [LOOPBACK],
        "storm.zookeeper.port": zookeeper_port,
        "storm.local.hostname": LOOPBACK,
        "nimbus.seeds": [LOOPBACK],
        "supervisor.thrift.port": supervisor_port,
        "storm.log4j2.conf.dir": str(STORM_LOG_CONF),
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
    daemons.start("zookeeper", [*java, ZOOKEEPER, str(zookeeper_port), home / "zookeeper"])
    daemons.wait_for("ZooKeeper's port", lambda: is_listening(zookeeper_port))
    daemons.start("nimbus", [*java, "org.apache.storm.daemon.nimbus.Nimbus"])
    daemons.wait_for("Nimbus's port", lambda: is_listening(nimbus_port))
    daemons.start("supervisor", [*java, "org.apache.storm.daemon.supervisor.Supervisor"])
    return nimbus_port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


# No topology.producer.batch.size: at 100, sentences failed with these shell bolts.
_STORM_CONF: dict[str, object] = {"topology.shellbolt.max.pending": 1000}
# Waiting bolts sleep instead of spinning, which leaves the cores to the components.
_NO_SPINNING = {"topology.bolt.wait.progressive.level2.count": 0}
_JIT_SECONDS = 35

SYSTEMS = {
    "squall": System("Squall", start_squall, warm_up_seconds=5, topology_conf={}),
    "storm": System("Storm", _start_storm, _JIT_SECONDS, _STORM_CONF),
    "storm-tuned": System("Storm, tuned", _start_storm, _JIT_SECONDS, _STORM_CONF | _NO_SPINNING),
}
