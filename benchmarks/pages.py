"""Time the UI on large clusters: a real Nimbus and UI, and a simulated supervisor's reports."""

import asyncio
import json
import tempfile
import time
from collections import defaultdict
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from statistics import median
from zipfile import ZipFile

import psutil

from harness.daemons import LOOPBACK, Daemons, free_ports
from harness.systems import SQUALL, is_listening
from squall.checkpoints.messages import Progress, Split, SplitProgress
from squall.cluster.host.background import running
from squall.cluster.protocol.messages import Desired, Report, SupervisorHello
from squall.cluster.protocol.uplink import FromNimbus, Uplink
from squall.cluster.settings.keys import ClusterSettings, Conf, parse
from squall.cluster.store.factory import open_store
from squall.cluster.store.records import Deployment
from squall.stream.counters import Counters, count_acks, new_counters
from squall.stream.topology import Component, Input, Stream, Topology
from squall.thrift.client import open_nimbus, upload
from squall.thrift.topology import to_thrift

CLUSTERS = (
    (1, 10, 1, 1, 0),
    (100, 10, 1, 1, 0),
    (100, 10, 1, 1, 100),
    (1, 10, 100, 20, 0),
    # Topologies, components a topology, tasks a component, and workers and splits a topology.
)
WARM_UP_SECONDS = 15
ROUNDS = 9


def submit(
    port: int, folder: Path, topologies: int, components: int, tasks: int, workers: int
) -> str:
    """Submit topologies that are chains of components, and return the first one's id."""
    streams = {"default": Stream(("value",))}
    chain = [Component("c0", "spout", ("true",), streams, (), tasks)] + [
        Component(f"c{n}", "bolt", ("true",), streams, (Input(f"c{n - 1}"),), tasks)
        for n in range(1, components)
    ]
    with ZipFile(folder / "code.zip", "w") as archive:
        archive.writestr("resources/empty", "")
    conf, topology = json.dumps({"topology.workers": workers}), to_thrift(Topology(tuple(chain)))
    with open_nimbus([(LOOPBACK, port)]) as nimbus, (folder / "code.zip").open("rb") as code:
        location = upload(nimbus, code)
        for number in range(topologies):
            nimbus.submitTopology(f"t{number}", location, conf, topology)
        return nimbus.getTopologySummaryByName("t0").id


def work_for_a_second(counters: Counters, component: str) -> Counters:
    source = "" if component == "c0" else f"c{int(component[1:]) - 1}"
    for metric in "emitted", "transferred":
        counters[metric, "", "default"] += 120
    for step in range(12):
        count_acks(counters, source, "default", 10, 0.001 * 1.5**step)
    if source:
        counters["executed", source, "default"] += 120
        counters["execute_secs", source, "default"] += 0.3
    return counters


def progress_of(splits: int) -> Progress | None:
    listed = [SplitProgress("c0", Split(f"clicks/{n}", lag=n), 10**15, []) for n in range(splits)]
    return Progress(attempt=1, splits=listed, split_count=splits) if splits else None


async def supervise(conf: Conf, slots: int, progress: Progress | None) -> None:
    deployments: list[Deployment] = []

    def on_message(message: FromNimbus) -> None:
        if isinstance(message, Desired):
            deployments[:] = message.deployments

    hello = SupervisorHello("simulated", LOOPBACK, tuple(range(1, slots + 1)), time.time())
    counters: dict[tuple[str, int], Counters] = defaultdict(new_counters)
    async with open_store(parse(ClusterSettings, conf)) as (store, changed):
        uplink = Uplink(store, changed, hello, on_message)
        async with running(uplink.run()):
            for number in count():
                for each in deployments:
                    for worker in each.assignment.workers:
                        own = {
                            task: work_for_a_second(counters[each.id, task], executor.component)
                            for executor in worker.executors
                            for task in executor.tasks
                        }
                        report = Report(
                            topology_id=each.id,
                            epoch=each.assignment.epoch,
                            slot=worker.slot,
                            started_at=hello.started_at,
                            number=number,
                            counters=own,
                            ready=frozenset(own),
                            checkpoints=progress,
                        )
                        uplink.report(report)
                await asyncio.sleep(1)


def millis(port: int, path: str) -> float:
    times, connection = [], HTTPConnection(LOOPBACK, port)
    for _ in range(ROUNDS):
        began = time.perf_counter()
        connection.request("GET", path)
        reply = connection.getresponse()
        body = reply.read()
        times.append(time.perf_counter() - began)
        assert reply.status == 200 and b"not running" not in body, body
    connection.close()
    return 1000 * median(times)


async def measure(daemons: Daemons, shape: tuple[int, int, int, int, int]) -> str:
    topologies, components, tasks, workers, splits = shape
    nimbus_port, ui_port = free_ports(2)
    conf = {
        "storm.local.dir": str(daemons.folder),
        "nimbus.thrift.port": nimbus_port,
        "ui.port": ui_port,
    }
    options = [word for key, value in conf.items() for word in ("-c", f"{key}={value}")]
    for name, port in ("nimbus", nimbus_port), ("ui", ui_port):
        daemons.start(name, [SQUALL, name, *options])
        daemons.wait_for(name, lambda port=port: is_listening(port))
    [nimbus] = [each for each in psutil.Process().children() if "nimbus" in each.cmdline()]
    async with running(supervise(conf, topologies * workers, progress_of(splits))):
        first = await asyncio.to_thread(submit, nimbus_port, daemons.folder, *shape[:4])
        await asyncio.sleep(WARM_UP_SECONDS / 3)
        load = await asyncio.to_thread(nimbus.cpu_percent, 2 * WARM_UP_SECONDS / 3)
        paths = [
            "/",
            f"/topology.html?id={first}",
            f"/component.html?topology_id={first}&id=c1",
            f"/api/v1/topology/{first}",
            "/metrics",
        ]
        times = [await asyncio.to_thread(millis, ui_port, path) for path in paths]
    cells = "".join(f"{each:11.0f}" for each in [*times, load])
    return f"{topologies:10}{topologies * components * tasks:11,}{topologies * splits:11,}{cells}"


def main() -> None:
    print(f"Median of {ROUNDS} requests, in ms; and Nimbus's CPU between requests, in %")
    names = "executors", "splits", "cluster", "topology", "component", "REST", "metrics", "Nimbus"
    print("topologies" + "".join(f"{each:>11}" for each in names))
    for shape in CLUSTERS:
        with tempfile.TemporaryDirectory() as folder, Daemons(Path(folder)) as daemons:
            print(asyncio.run(measure(daemons, shape)), flush=True)


if __name__ == "__main__":
    main()
