"""Overload topologies in many ways at once, and fail unless memory, descriptors and disk stay flat.

A healthy topology runs beside them, and must keep its pace.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from harness import flatness
from harness.daemons import LOOPBACK, Daemons, RoundError, free_ports
from harness.systems import SQUALL
from squall.thrift.client import open_nimbus

SAMPLE_SECONDS = 10.0
DAEMONS = "nimbus", "supervisor", "drpc", "ui"
HEALTHY = "healthy"
LEAST_HEALTHY_RATE = 2.5  # acks a second between any two samples; its spout offers 5
FIELDS = ["key", "padding"]
FLUX = "org.apache.storm.flux.wrappers"


@dataclass(frozen=True)
class Scenario:
    """A spout and a bolt from overload_files/, and how they are connected."""

    spout: str
    bolt: str
    tasks: int = 1  # of the bolt
    loops: bool = False
    may_fail: bool = False
    libraries: tuple[str, ...] = ("pystorm", "squall")  # one for each protocol


SCENARIOS = {
    HEALTHY: Scenario("Gentle", "Slow", libraries=("pystorm",)),
    "fast-spout": Scenario("Fast", "Slow"),
    "fast-spout-untracked": Scenario("Untracked", "Slow"),
    "never-acks": Scenario("Fast", "NeverAcks", may_fail=True),
    "async-node": Scenario("Fast", "queueing.js", libraries=("pystorm",)),
    "async-node-untracked": Scenario("Untracked", "queueing.js", libraries=("pystorm",)),
    "async-python": Scenario("Fast", "Awaiting", libraries=("squall",)),
    "cycle": Scenario("Fast", "Multiplying", tasks=2, loops=True, may_fail=True),
    "log-flood": Scenario("Fast", "Noisy"),
    "hot-key": Scenario("Skewed", "Slow", tasks=3),
}


class Counts(NamedTuple):
    time: float
    executed: int
    acked: int
    failed: int


def flux(name: str, scenario: Scenario, library: str) -> dict[str, object]:
    """Build a Flux topology with two workers and otherwise default settings."""

    def component(role: str, code: str) -> dict[str, object]:
        is_node = code.endswith(".js")
        command = ["node", code] if is_node else [sys.executable, "overloaded.py", library, code]
        kind = f"{FLUX}.{role}s.FluxShell{role.title()}"
        return {"id": role, "className": kind, "constructorArgs": [command, FIELDS]}

    grouping = {"type": "FIELDS", "args": ["key"]}
    sources = ["spout", "bolt"] if scenario.loops else ["spout"]
    return {
        "name": name,
        "config": {"topology.workers": 2, "topology.multilang.native": False},
        "spouts": [component("spout", scenario.spout)],
        "bolts": [component("bolt", scenario.bolt) | {"parallelism": scenario.tasks}],
        "streams": [{"from": each, "to": "bolt", "grouping": grouping} for each in sources],
    }


class Cluster:
    """One host's daemons, each in a process of its own, and the topologies on them."""

    def __init__(self, daemons: Daemons, slots: int) -> None:
        self._folder = daemons.folder
        self._state = daemons.folder / "state"
        keys = "nimbus.thrift", "drpc", "drpc.invocations", "drpc.http", "ui"
        ports = free_ports(len(keys) + slots)
        self._port = ports[0]
        conf = {f"{key}.port": port for key, port in zip(keys, ports, strict=False)}
        conf |= {"supervisor.slots.ports": ports[len(keys) :], "storm.local.dir": str(self._state)}
        self._config = daemons.folder / "storm.yaml"
        self._config.write_text(json.dumps(conf))
        for name in DAEMONS:
            daemons.start(name, [SQUALL, name, "--config", self._config])
            log = daemons.folder / f"{name}.out"
            daemons.wait_for(f"{name} to be ready", lambda log=log: "Ready" in log.read_text())
        with open_nimbus([(LOOPBACK, self._port)]) as nimbus:
            daemons.wait_for("the slots", lambda: nimbus.getClusterInfo().supervisors)
        shutil.copytree(Path(__file__).with_name("overload_files"), self._folder / "resources")

    def submit(self, name: str, scenario: Scenario, library: str) -> None:
        path = self._folder / f"{name}.yaml"
        path.write_text(json.dumps(flux(name, scenario, library)))
        command = [SQUALL, "submit", path, "--config", self._config]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def sample(self) -> tuple[flatness.Sample, dict[str, Counts]]:
        everyone = set(psutil.Process().children(recursive=True))
        workers = {Path(p.cwd()).name: p for p in everyone if "squall.worker" in p.cmdline()}
        logs = self._state / "logs" / "workers-artifacts"
        sample, counts = flatness.of_folder("daemons", self._state, besides=logs), {}
        with open_nimbus([(LOOPBACK, self._port)]) as nimbus:
            for summary in nimbus.getClusterInfo().topologies:
                executors = nimbus.getTopologyInfo(summary.id).executors
                counts[summary.name] = _counts([each.stats for each in executors if each.stats])
                own = {workers[str(each.port)] for each in executors if str(each.port) in workers}
                own |= {child for worker in own for child in worker.children(recursive=True)}
                everyone -= own
                sample |= flatness.of_processes(summary.name, own)
                sample |= flatness.of_folder(summary.name, logs / summary.id)
        return sample | flatness.of_processes("daemons", everyone), counts


def _counts(stats: list) -> Counts:
    def total(role: str, counter: str) -> int:
        own = filter(None, (getattr(each.specific, role) for each in stats))
        return sum(sum(getattr(each, counter)[":all-time"].values()) for each in own)

    spouts = total("spout", "acked"), total("spout", "failed")
    return Counts(time.monotonic(), total("bolt", "executed"), *spouts)


def stalls(name: str, scenario: Scenario, counts: list[Counts]) -> list[str]:
    """Report a topology that has stopped or is failing, whose memory would also stay flat."""
    problems = []
    if counts[-1].executed == counts[len(counts) * 9 // 10 - 1].executed:
        problems.append(f"{name}: its bolt has stopped")
    if counts[-1].failed and not scenario.may_fail:
        problems.append(f"{name}: {counts[-1].failed:,} tuples failed")
    if scenario is SCENARIOS[HEALTHY]:
        rate = min((b.acked - a.acked) / (b.time - a.time) for a, b in pairwise(counts))
        print(f"The healthy topology's lowest rate: {rate:.1f} acks a second")
        problems += [f"{name}: it fell to {rate:.1f} acks a second"] * (rate < LEAST_HEALTHY_RATE)
    return problems


def run(daemons: Daemons, chosen: list[str], minutes: float) -> list[str]:
    """Print the figures, and return the problems."""
    runs = {
        f"{name}-{library}": (SCENARIOS[name], library)
        for name in dict.fromkeys([HEALTHY, *chosen])
        for library in SCENARIOS[name].libraries
    }
    cluster = Cluster(daemons, slots=2 * len(runs))
    for name, (scenario, library) in runs.items():
        cluster.submit(name, scenario, library)
    daemons.wait_for(
        "every bolt to work", lambda: all(c.executed for c in cluster.sample()[1].values())
    )
    samples, counts, ends_at = [], [], time.monotonic() + 60 * minutes
    while time.monotonic() < ends_at:
        time.sleep(SAMPLE_SECONDS)
        sample, counted = cluster.sample()
        samples.append(sample)
        counts.append(counted)
    peaks = flatness.peaks(samples)
    print_table(peaks, counts[-1])
    problems = flatness.growths(peaks)
    if {each.keys() == samples[0].keys() for each in samples} != {True}:
        problems.append("A process has started or ended during the run")
    for name, (scenario, _) in runs.items():
        problems += stalls(name, scenario, [each[name] for each in counts])
    return problems


def print_table(peaks: dict[flatness.Gauge, flatness.Peaks], counts: dict[str, Counts]) -> None:
    totals = flatness.totals(peaks)
    print(
        "| | executed | failed | memory, MB | descriptors | disk, MB |\n|---|---|---|---|---|---|"
    )
    for group in ["daemons", *counts]:
        done = [f"{n:,}" for n in counts[group][1::2]] if group in counts else ["", ""]
        both = ["{:.0f}, {:.0f}".format(*totals[group, each]) for each in flatness.SLACK]
        print("|", " | ".join([group, *done, *both]), "|")
    gauge = max(
        (each for each in peaks if each.quantity == "memory"), key=lambda g: _rise(peaks[g])
    )
    print(f"Most growth of memory: {_rise(peaks[gauge]):.1f} MB, in {gauge.group}, {gauge.owner}")


def _rise(peaks: flatness.Peaks) -> float:
    return peaks.late - peaks.early


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    options = parser.parse_args()
    if options.minutes < 1:
        parser.error("--minutes must be at least 1, to give enough samples")
    try:
        with (
            tempfile.TemporaryDirectory(prefix="squall-overload-") as folder,
            Daemons(Path(folder)) as daemons,
        ):
            problems = run(daemons, options.only, options.minutes)
    except RoundError as error:
        problems = [str(error)]
    if problems:
        sys.exit("\n".join(problems))
    print("Memory, descriptors and disk have stayed flat.")


if __name__ == "__main__":
    main()
