"""Nimbus and the command line: uploads, info calls and start-up, at one and ten times the size."""

import io
import random
import subprocess
import time
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from harness import peers, topology
from harness.daemons import Daemons, RoundError, environment
from harness.jars import classes
from harness.summary import Figures
from harness.systems import SQUALL, STORM_FILES, System, start_squall

WARM_UP_CALLS, CALLS, COMMANDS = 300, 100, 5


def run_round(system: System, daemons: Daemons, seconds: float) -> Figures:
    """The cluster has no slots, so no worker starts and only Nimbus is measured."""
    port = system.start(daemons, 0).nimbus
    command = _list_command(system, daemons.folder, port)
    figures: Figures = {}
    with topology.connect(daemons, port, slots=False) as nimbus:
        submitted = 0
        for count in 10, 100:
            for number in range(submitted, count):
                topology.submit(nimbus, f"t{number}", topology.wordcount("pystorm"), {})
            submitted = count
            summaries = nimbus.getClusterInfo().topologies
            if len(summaries) != count:
                raise RoundError(f"wrong result: {len(summaries)} topologies, not {count}")
            calls = {
                "getClusterInfo": nimbus.getClusterInfo,
                "getTopologyInfo": partial(nimbus.getTopologyInfo, summaries[0].id),
            }
            for name, call in calls.items():
                _millis(call, WARM_UP_CALLS)
                figures[f"{name}, {count} topologies, ms"] = _millis(call, CALLS)
            listing = partial(_list, command, f"t{count - 1}")
            figures[f"list command, {count} topologies, ms"] = _millis(listing, COMMANDS)
        for megabytes in 20, 20, 200:  # the first upload is a warm-up
            figures[f"upload and submit {megabytes} MB, s"] = _upload(nimbus, megabytes)
    return figures


def _millis(action: Callable[[], object], times: int) -> float:
    def once() -> float:
        began = time.perf_counter()
        action()
        return 1000 * (time.perf_counter() - began)

    return median(once() for _ in range(times))


def _list_command(system: System, folder: Path, port: int) -> list[str | Path]:
    if system.start is start_squall:
        return [SQUALL, "list", "-c", f"nimbus.thrift.port={port}"]
    for name, content in classes(STORM_FILES / "ListTopologies.java").items():
        (folder / name).write_bytes(content)
    path, conf = f"{folder}:{peers.storm_lib()}/*", folder / "storm.yaml"
    return ["java", "-client", f"-Dstorm.conf.file={conf}", "-cp", path, "ListTopologies"]


def _list(command: list[str | Path], expected: str) -> None:
    listing = subprocess.run(command, capture_output=True, text=True, env=environment()).stdout
    if expected not in listing:
        raise RoundError(f"wrong result: {command[0]} does not list {expected}")


def _upload(nimbus: Any, megabytes: int) -> float:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number in range(megabytes):
            archive.writestr(f"resources/{number}.bin", random.randbytes(1_000_000))
    name, began = f"large{time.monotonic_ns()}", time.perf_counter()
    topology.submit_archive(nimbus, name, topology.wordcount("pystorm"), {}, buffer.getvalue())
    return time.perf_counter() - began
