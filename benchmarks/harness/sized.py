"""The harness for benchmarks that time one topology at a given size and at ten times that size."""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.daemons import Daemons, RoundError, free_ports
from harness.jars import RESOURCES
from harness.systems import SQUALL, is_listening, start_squall
from resources.report_folder import CONF_KEY, ReportFolder

SUPPORT = Path(__file__).parents[2] / "tests" / "support"
Workload = Callable[[Daemons, int], float]  # takes a number of records, and returns seconds


def submit(
    daemons: Daemons, script: str, work: str, size: int, conf: dict[str, Any]
) -> ReportFolder:
    port = start_squall(daemons, slots=conf.get("topology.workers", 1)).nimbus
    daemons.wait_for("Nimbus's port", lambda: is_listening(port))
    own = {"nimbus.thrift.port": port, "benchmark.size": size, CONF_KEY: str(daemons.folder)}
    options = [word for k, v in (conf | own).items() for word in ("-c", f"{k}={json.dumps(v)}")]
    command = [SQUALL, "submit", RESOURCES / script, *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"WORK": work})
    return ReportFolder(daemons.folder)


def expect(found: object, expected: object) -> None:
    if found != expected:
        raise RoundError(f"wrong result: {found!r:.200}, not {expected!r:.200}")


def support(name: str) -> ModuleType:
    """One of the tests' helper modules."""
    sys.path.append(str(SUPPORT))
    return importlib.import_module(name)


@contextmanager
def postgres() -> Iterator[Any]:
    """The tests' PostgreSQL server, which here syncs to disk."""
    kind = support("postgres").Postgres
    # This outer `Daemons` starts nothing itself. It ensures that a signal stops the database too.
    with Daemons(Path()), kind(*free_ports(1), True) as server:
        server.start()
        yield server


@contextmanager
def new_round() -> Iterator[Daemons]:
    with tempfile.TemporaryDirectory() as folder, Daemons(Path(folder)) as daemons:
        yield daemons


def main(description: str, size: int, works_on: Callable[[Any], dict[str, Workload]]) -> None:
    """`works_on` takes a PostgreSQL server, and returns the workloads by name."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", type=int, default=size, help="records")
    parser.add_argument("--works", default="", help="only workloads with this prefix")
    arguments = parser.parse_args()
    sizes = arguments.size, 10 * arguments.size
    print(f"{'records a second':42}", *(f"{each:>10,}" for each in sizes))
    with postgres() as server:
        for name, work in works_on(server).items():
            if name.startswith(arguments.works):
                print(f"{name:42}", *(f"{_rate(work, each):10,.0f}" for each in sizes), flush=True)


def _rate(work: Workload, size: int) -> float:
    with new_round() as daemons:
        return size / work(daemons, size)
