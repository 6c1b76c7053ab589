"""Three hosts, three ZooKeeper nodes, and a host for the exact pipeline's servers.

This process needs PID and mount namespaces of its own.
"""

import os
import shutil
import signal
import socket
from contextlib import ExitStack, suppress
from itertools import count
from typing import NamedTuple

import psutil

from daemons import Daemon, as_options
from disks import SmallDisk
from faults.exact.servers import Servers, is_postgres
from network import Network
from zookeeper import ZooKeeper

HOSTS = "192.0.2.1", "192.0.2.2", "192.0.2.3"
KEEPERS = "192.0.2.11", "192.0.2.12", "192.0.2.13"
DAEMONS = "nimbus", "supervisor"
CLIENT, THRIFT_PORT = "192.0.2.20", 6627
JVM_MARK = "-Dtest.version="  # an option that each topology gives its JVMs
CONF = {
    "storm.zookeeper.servers": KEEPERS,
    "storm.zookeeper.session.timeout": 4000,
    "storm.zookeeper.connection.timeout": 3000,
    "squall.trusted.networks": ["192.0.2.0/24"],
    "supervisor.slots.ports": [6700, 6701, 6702],
    "nimbus.supervisor.timeout.secs": 5,
    "supervisor.worker.timeout.secs": 4,
}


class Sighting(NamedTuple):
    kind: str  # worker, storage, proxy, child, JVM or stranger
    host: str | None
    name: str  # a worker's port, a child's script or class, or a JVM's version
    process: psutil.Process

    @property
    def is_exact(self):
        """Whether it belongs to the exact pipeline, in whose code a worker's children run."""
        with suppress(psutil.Error):
            return any("/exact-" in e.cwd() for e in [self.process, *self.process.children()])
        return False


def census(hosts):
    """Every process that the suite has not started itself."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            ours = process.pid in (1, os.getpid()) or process.ppid() == os.getpid()
            if not (ours or is_postgres(process)) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(_sighting(process, hosts))
    return found


def _sighting(process, hosts):
    words, cwd = process.cmdline(), process.cwd()
    host = next((h.address for h in hosts if cwd.startswith(f"{h.disk.path}/")), None)
    if "squall.worker" in words:
        return Sighting("worker", host, cwd.rpartition("/")[2], process)
    if "squall.supervisor.proxy" in words:
        return Sighting("proxy", host, "", process)
    if "squall.state.checkpoints" in words:
        return Sighting("storage", host, "", process)
    if "squall.runtime.python" in words:
        return Sighting("child", host, words[-1], process)
    if versions := [each.removeprefix(JVM_MARK) for each in words if each.startswith(JVM_MARK)]:
        return Sighting("JVM", host, versions[0], process)
    is_child = len(words) == 2 and words[1].endswith(".py")
    return Sighting("child" if is_child else "stranger", host, " ".join(words[1:]), process)


class Host:
    """Its state and logs are on a small disk of its own."""

    def __init__(self, address, space, folder):
        self.address = address
        self.space = space
        self.disk = SmallDisk(folder / address)
        self.daemons = {}
        self._runs = count()

    def start(self, name):
        options = as_options(CONF | {"storm.local.dir": str(self.disk.path / "state")})
        log = self.disk.path.with_name(f"{self.address}-{name}-{next(self._runs):03}.log")
        with self.space.entered():
            self.daemons[name] = Daemon([name, *options], log, start_new_session=True)

    def kill(self):
        for daemon in self.daemons.values():
            daemon.stop(signal.SIGKILL)
        while found := [each for each in census([self]) if each.host]:
            for each in found:
                with suppress(psutil.NoSuchProcess):
                    each.process.kill()


class Testbed(ExitStack):
    """Whatever it leaves running ends with the PID namespace."""

    def __init__(self, folder, storm_lib, with_kafka):
        super().__init__()
        assert os.getppid() == 1, "it would take other programs' processes for orphans"
        self.network = self.enter_context(Network())
        self.spaces = {each: self.network.add_host(each) for each in (*HOSTS, *KEEPERS, CLIENT)}
        self.enter_context(self.spaces[CLIENT].entered())
        self.keepers = {
            each: ZooKeeper(folder / each, 2181, storm_lib, each, KEEPERS) for each in KEEPERS
        }
        self.hosts = {each: Host(each, self.spaces[each], folder) for each in HOSTS}
        self._folder = folder
        self.callback(self._save_logs)
        for address in KEEPERS:
            self.start_keeper(address)
        for host in self.hosts.values():
            for name in DAEMONS:
                host.start(name)
        self.servers = self.enter_context(Servers(self.network, folder, with_kafka))

    def start_keeper(self, address):
        with self.spaces[address].entered():
            self.keepers[address].launch(start_new_session=True)

    def keeper_serves(self, address):
        with suppress(OSError), socket.create_connection((address, 2181), 2) as connection:
            connection.sendall(b"srvr")
            return b"Mode: " in connection.makefile("rb").read()
        return False

    def census(self):
        return census(self.hosts.values())

    def halt(self):
        """So that the notes stand still while they are read."""
        for host in self.hosts.values():
            host.kill()

    def _save_logs(self):
        for host in self.hosts.values():
            with suppress(OSError):
                logs = host.disk.path / "state/logs/workers-artifacts"
                shutil.copytree(logs, self._folder / f"{host.address}-workers")
