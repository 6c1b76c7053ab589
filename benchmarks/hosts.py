"""Measure control traffic and checkpoints on a growing cluster of network namespaces. Needs root.

Each host has a supervisor and one worker of a topology in which every host sends to every other.
Nimbus and ZooKeeper share one more namespace, and PostgreSQL has another. Traffic is what the
namespaces' interfaces count, so it includes TCP's headers and acknowledgements.
"""

import argparse
import json
import logging
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil
from rich.console import Console

from harness import peers, sized
from harness.daemons import LOOPBACK, Daemons, RoundError
from harness.jars import RESOURCES
from harness.summary import Figures, line, new_table, number
from harness.systems import SQUALL, is_listening
from resources.report_folder import CONF_KEY, ReportFolder
from squall.checkpoints.messages import Progress
from squall.cluster.protocol.questions import AskJob, JobState
from squall.state.store import codec, tables
from squall.state.store.database import connect
from squall.thrift.client import open_nimbus
from squall.ui.client import Nimbus

SUBNET = "192.0.2"  # reserved for examples, and nothing is routed out of the namespaces
MASTER, DATABASE, FIRST_HOST = f"{SUBNET}.1", f"{SUBNET}.2", 11
NIMBUS_PORT = 6627
KEYS = 1000
TRICKLE = 20  # records a second: enough that a checkpoint is always due, and too few to cost much
SETTLE_SECS = 2


class Usage(NamedTuple):
    """Totals since the start, or the difference of two. Traffic is in both directions."""

    seconds: float
    nimbus_bytes: float
    database_bytes: float
    worker_bytes: float  # between the hosts
    worker_packets: float
    nimbus_cpu: float
    hosts_cpu: float

    def beyond(self, other: "Usage", times: float = 1) -> "Usage":
        return Usage(*(own - times * each for own, each in zip(self, other, strict=True)))


def _traffic(namespace: Any) -> tuple[int, ...]:
    """The bytes and packets that it has received, and those that it has sent."""
    counts = Path(f"/proc/{namespace.pid}/net/dev").read_text().partition("eth0:")[2].split()
    return tuple(int(counts[index]) for index in (0, 1, 8, 9))


def _cpu_seconds(pid: int) -> float:
    """Of a process and its descendants."""
    root = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:4]) for each in [root, *root.children(recursive=True)])


def _options(conf: dict[str, object]) -> list[str]:
    return [word for key, value in conf.items() for word in ("-c", f"{key}={json.dumps(value)}")]


class Cluster:
    """Once it has started, and until `stack` is closed, this process is in Nimbus's namespace."""

    def __init__(self, stack: ExitStack) -> None:
        lib = peers.storm_lib()
        folder = stack.enter_context(sized.new_round()).folder
        self._network = stack.enter_context(sized.support("network").Network())
        self._master, self.database = map(self._network.add_host, (MASTER, DATABASE))
        self._hosts: dict[int, Any] = {}  # by their supervisors' pids
        with self.database.entered():
            self.postgres = sized.support("postgres").Postgres(5432, True, DATABASE)
            stack.enter_context(self.postgres).start()
        stack.enter_context(self._master.entered())
        zookeeper = sized.support("zookeeper").ZooKeeper(folder / "zookeeper", 2181, lib, MASTER)
        stack.enter_context(zookeeper).start()
        self.daemons = stack.enter_context(Daemons(folder))
        self._nimbus_pid = self._start("nimbus", MASTER)
        self.daemons.wait_for("Nimbus's port", lambda: is_listening(NIMBUS_PORT))

    def _start(self, command: str, address: str) -> int:
        conf: dict[str, object] = {
            "storm.zookeeper.servers": [MASTER],
            "squall.trusted.networks": [f"{SUBNET}.0/24"],
            "supervisor.slots.ports": [6700],
            "storm.local.dir": str(self.daemons.folder / address),
        }
        return self.daemons.start(address, [SQUALL, command, *_options(conf)])

    @contextmanager
    def client(self) -> Iterator[Nimbus]:
        with open_nimbus([(LOOPBACK, NIMBUS_PORT)]) as thrift:
            yield Nimbus(thrift)

    def squall(self, *arguments: str | Path) -> None:
        variables = os.environ | {"HOSTS": str(len(self._hosts))}
        command = [SQUALL, *arguments, *_options({"nimbus.seeds": [LOOPBACK]})]
        result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
        if result.returncode:
            raise RoundError(f"squall {arguments[0]} has failed: {result.stderr}")

    def grow_to(self, count: int) -> None:
        while len(self._hosts) < count:
            address = f"{SUBNET}.{FIRST_HOST + len(self._hosts)}"
            with (host := self._network.add_host(address)).entered():
                self._hosts[self._start("supervisor", address)] = host
        with self.client() as nimbus:
            self.daemons.wait_for(
                "the supervisors", lambda: len(nimbus.thrift.getClusterInfo().supervisors) == count
            )

    def usage(self) -> Usage:
        """What the hosts send, and neither server receives, goes to another host."""
        master, database = _traffic(self._master), _traffic(self.database)
        hosts = list(map(_traffic, self._hosts.values()))
        return Usage(
            time.monotonic(),
            master[0] + master[2],
            database[0] + database[2],
            sum(each[2] for each in hosts) - master[0] - database[0],
            sum(each[3] for each in hosts) - master[1] - database[1],
            _cpu_seconds(self._nimbus_pid),
            sum(map(_cpu_seconds, self._hosts)),
        )


class Count:
    """A topology with a worker on every host, and the pace of its records."""

    def __init__(self, cluster: Cluster, nimbus: Nimbus, hosts: int) -> None:
        self._cluster, self._nimbus, self.name = cluster, nimbus, f"count{hosts}"
        self._wait_for = cluster.daemons.wait_for
        (folder := cluster.daemons.folder / self.name).mkdir()
        self._reports = ReportFolder(folder)
        self._reports.publish("pace", first=0, rate=0)
        with cluster.database.entered():
            self._url = cluster.postgres.create_database().url
        conf = {"topology.workers": hosts, "topology.state.url": self._url}
        conf |= {CONF_KEY: str(folder), "benchmark.keys": KEYS}
        cluster.squall(
            "submit", RESOURCES / "on_each_host.py", "--name", self.name, *_options(conf)
        )
        self._id = nimbus.topology(self.name).id
        self._wait_for("the first checkpoint", lambda: self.progress().checkpoint)
        tasks = [task for each in nimbus.topology(self.name).components for task in each.tasks]
        sized.expect(len({task.slot.host for task in tasks}), hosts)

    def progress(self) -> Progress:
        return self._nimbus.ask(AskJob(self._id), JobState).progress or Progress()

    def set_rate(self, rate: int) -> int:
        """Return the number of records so far, with a margin for those that fall due meanwhile."""
        pace = self._reports.read("pace")
        first = pace["first"] + int((time.monotonic() + 0.5 - pace["time"]) * pace["rate"])
        self._reports.publish("pace", first=first, rate=rate)
        return int(first)

    def _next_cut(self) -> int:
        before = self._reports.read("cuts")
        self._wait_for("a checkpoint", lambda: self._reports.read("cuts") != before)
        return int(self._reports.read("cuts")["count"])

    def watch(self, rate: int, seconds: float) -> tuple[Usage, int, float]:
        """The usage of a whole number of checkpoints, that number, and their median seconds."""
        self.set_rate(rate)
        time.sleep(SETTLE_SECS)
        first, before = self._next_cut(), self._cluster.usage()
        attempt, times = self.progress().attempt, {}
        while time.monotonic() < before.seconds + seconds:
            time.sleep(0.5)
            progress = self.progress()
            times[progress.checkpoint] = progress.checkpoint_secs
        last, after = self._next_cut(), self._cluster.usage()
        if self.progress().attempt != attempt:
            raise RoundError("the topology has gone back to a checkpoint")
        return after.beyond(before), last - first, median(times.values())

    def stop_and_check(self) -> None:
        records = self.set_rate(0)
        expected = {b"[%d]" % key: len(range(key, records, KEYS)) for key in range(KEYS)}
        query = "SELECT name, value FROM squall_state WHERE scope = ?"
        with self._cluster.database.entered(), closing(connect(self._url)) as database:

            def counts() -> dict[bytes, int]:
                rows = database.run(query, tables.scope_of(self.name, "count"))
                return {bytes(key): codec.unpack(value)["count"] for key, value in rows}

            with suppress(RoundError):
                self._wait_for("the counts", lambda: counts() == expected, 30)
            sized.expect(counts(), expected)
        self._cluster.squall("kill", self.name)
        self._wait_for("its removal", lambda: not self._nimbus.cluster().topologies)


def measure(cluster: Cluster, nimbus: Nimbus, hosts: int, rate: int, seconds: float) -> Figures:
    began = time.monotonic()
    count = Count(cluster, nimbus, hosts)
    figures = {"from the submit to the first commit, s": time.monotonic() - began}

    time.sleep(SETTLE_SECS)
    before = cluster.usage()
    time.sleep(seconds)
    idle = cluster.usage().beyond(before)
    figures |= {
        "idle: Nimbus and ZooKeeper, kB/s": idle.nimbus_bytes / idle.seconds / 1000,
        "idle: between workers, kB/s": idle.worker_bytes / idle.seconds / 1000,
        "idle: Nimbus, % of a core": 100 * idle.nimbus_cpu / idle.seconds,
        "idle: each host, % of a core": 100 * idle.hosts_cpu / idle.seconds / hosts,
    }

    used, checkpoints, taken = count.watch(TRICKLE, seconds)
    extra = used.beyond(idle, used.seconds / idle.seconds)
    figures |= {
        "a checkpoint: between workers, kB": extra.worker_bytes / checkpoints / 1000,
        "a checkpoint: between workers, packets": extra.worker_packets / checkpoints,
        "a checkpoint: PostgreSQL, kB": extra.database_bytes / checkpoints / 1000,
        "a checkpoint: time, ms": 1000 * taken,
    }

    used, checkpoints, taken = count.watch(rate, seconds)
    figures |= {
        "loaded: Nimbus and ZooKeeper, kB/s": used.nimbus_bytes / used.seconds / 1000,
        "loaded: all hosts, % of a core": 100 * used.hosts_cpu / used.seconds,
        "loaded: checkpoints a second": checkpoints / used.seconds,
        "loaded: a checkpoint's time, ms": 1000 * taken,
    }

    began, address = time.monotonic(), f"{SUBNET}.{FIRST_HOST}"
    cluster.squall("drain", address)
    figures["loaded: squall drain, s"] = time.monotonic() - began
    sized.expect(nimbus.topology(count.name).workers, hosts - 1)
    count.stop_and_check()
    cluster.squall("undrain", address)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, nargs="+", default=[2, 5, 10, 20])
    parser.add_argument("--rate", type=int, default=2000, help="records/s in all, when loaded")
    parser.add_argument("--seconds", type=float, default=10, help="of each measurement")
    arguments = parser.parse_args()
    logging.getLogger("kazoo").setLevel(logging.ERROR)  # it warns while ZooKeeper starts
    results: dict[int, Figures] = {}
    with ExitStack() as stack:
        cluster = Cluster(stack)
        for hosts in sorted(arguments.hosts):
            cluster.grow_to(hosts)
            with cluster.client() as nimbus:
                results[hosts] = measure(cluster, nimbus, hosts, arguments.rate, arguments.seconds)
            print(f"{hosts} hosts: {line(results[hosts])}", flush=True)
    table = new_table("hosts", *map(str, results))
    for label in results[hosts]:
        table.add_row(label, *(number(each[label]) for each in results.values()))
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
