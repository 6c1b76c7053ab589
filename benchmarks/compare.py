"""Run Squall and other systems in turn on the same workloads, check results, and compare speed."""

import argparse
import os
import platform
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
from rich.console import Console
from rich.table import Table
from thriftpy2.thrift import TException

from harness import peers, summary
from harness.daemons import Daemons, RoundError
from harness.isolation import isolate
from harness.jars import jar
from harness.summary import Figures, Results
from harness.systems import SYSTEMS, System, prepare_squall_for_java, start_squall
from workloads import control, drpc, pauses, wide
from workloads.wordcount import WordCount

Round = Callable[[System, Daemons, float], Figures]
NOT_ISOLATED = (
    "Storm listens on every interface with no authentication, and `unshare --net` is not available "
    "here to contain it."
)
RATE = "sentences a second"
_PYTHON_API = "squall-tuples squall-batches squall-all-batches"


class Workload(NamedTuple):
    run: Round
    systems: str  # separated by spaces, with the system to compare against first


def works(cases: list[str]) -> dict[str, Workload]:
    return {
        "pystorm": Workload(WordCount(latency=True), "storm squall squall-wire"),
        "two-workers": Workload(WordCount(workers=2, kill=True), "storm squall squall-wire"),
        "storm.py": Workload(WordCount(), "storm-storm.py squall-storm.py squall-storm.py-wire"),
        "python": Workload(WordCount(), f"storm-java bytewax {_PYTHON_API}"),
        "java": Workload(WordCount(), "storm-java squall-java"),
        "java-spout": Workload(WordCount(), "storm-java-spout squall-java-spout"),
        "drpc": Workload(drpc.run_round, "storm-drpc storm-drpc-spinning squall"),
        "wide": Workload(wide.Wide(cases), "storm squall squall-wire squall-tuples"),
        "pauses": Workload(pauses.run_round, "squall squall-wire squall-tuples"),
        "control": Workload(control.run_round, "storm squall"),
    }


class Target(NamedTuple):
    """A goal for the ratio between one of Squall's figures and another system's."""

    what: str
    label: str
    ours: tuple[str, str]  # a workload and a system
    theirs: tuple[str, str]  # likewise; if it names several systems, the best one counts
    ratio: float | None  # below 1 if less is better; None means that the goal is under 2 s


def _same(what: str, label: str, work: str, ratio: float | None, peer: str = "storm") -> Target:
    return Target(what, label, (work, "squall"), (work, peer), ratio)


def _rate(what: str, work: str, library: str, path: str, ratio: float) -> Target:
    """`library` and `path` are suffixes of the systems' names."""
    return Target(what, RATE, (work, f"squall{library}{path}"), (work, f"storm{library}"), ratio)


def _of_java(what: str, label: str, work: str, ratio: float | None) -> Target:
    return Target(what, label, (work, f"squall-{work}"), (work, f"storm-{work}"), ratio)


_TUPLES, _BATCHES = ("python", "squall-tuples"), ("python", "squall-batches")
_DRPC = "storm-drpc storm-drpc-spinning"
TARGETS = [
    _rate("pystorm on the native path, 1 worker", "pystorm", "", "", 15),
    _rate("pystorm on the native path, 2 workers", "two-workers", "", "", 15),
    _rate("storm.py on the native path", "storm.py", "-storm.py", "", 15),
    _rate("pystorm on the wire, 1 worker", "pystorm", "", "-wire", 1.8),
    _rate("pystorm on the wire, 2 workers", "two-workers", "", "-wire", 1.8),
    _rate("storm.py on the wire", "storm.py", "-storm.py", "-wire", 1),
    Target("Python API, against pystorm on Storm", RATE, _TUPLES, ("pystorm", "storm"), 20),
    Target("Python API, against Bytewax", RATE, _TUPLES, ("python", "bytewax"), 1),
    Target("batch bolts, against Bytewax", RATE, _BATCHES, ("python", "bytewax"), 2),
    Target("batch bolts, against Java", RATE, _BATCHES, ("python", "storm-java"), 2),
    _same("pystorm at half Storm's rate", "p99 latency, ms", "pystorm", 0.5),
    _same("pystorm on the native path", "100 KB x10: tuples a second", "wide", 3),
    _same("DRPC", drpc.MEDIAN, "drpc", 0.5, _DRPC),
    _same("DRPC", drpc.RATE, "drpc", 3, _DRPC),
    _same("pystorm", "submit to first ack, s", "pystorm", 0.1),
    _same("pystorm, 2 workers", "kill -9 to acks, s", "two-workers", None),
    _same("pystorm, 1 worker", "daemons and workers, MB", "pystorm", 0.25),
    _of_java("Java", RATE, "java", 1),
    _of_java("a Java spout into pystorm", RATE, "java-spout", 10),
    _of_java("Java", "submit to first ack, s", "java", None),
    _of_java("Java", "daemons and workers, MB", "java", 0.5),
]


def against_targets(results: dict[str, Results]) -> Table:
    table = summary.new_table("targets", "peer", "Squall", "ratio", "target", "met")
    for what, label, (work, system), (their_work, systems), target in TARGETS:
        ours = summary.samples(results.get(work, {}), system, label)
        found = [summary.samples(results.get(their_work, {}), s, label) for s in systems.split()]
        if not ours or not any(found):
            continue
        more_is_better = target is not None and target >= 1
        theirs = (max if more_is_better else min)(filter(None, found), key=median)
        ratio = median(ours) / median(theirs)
        if target is None:
            wanted, is_met = "under 2 s", median(ours) < 2
        else:
            wanted, is_met = f"{target:g}", ratio >= target if more_is_better else ratio <= target
        cells = summary.spread(theirs), summary.spread(ours), f"{ratio:.2f}", wanted
        table.add_row(f"{what}: {label}", *cells, "yes" if is_met else "no")
    return table


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    for option, known in ("--works", works([])), ("--systems", SYSTEMS), ("--cases", wide.CASES):
        parser.add_argument(
            option,
            nargs="+",
            choices=list(known),
            default=list(known),
            metavar="NAME",
            help="which to run",
        )
    parser.add_argument("--rounds", type=int, default=3, help="rounds on each system")
    parser.add_argument("--seconds", type=float, default=8, help="length of a measurement")
    parser.add_argument(
        "--allow-exposed-storm",
        action="store_true",
        help="run Storm even if it cannot be kept off the network",
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    return arguments


def _prepare(systems: list[System], allow_exposed: bool) -> None:
    """Install the other systems before leaving the network, which cuts off the registries."""
    for system in systems:
        peers.packages(peers.BYTEWAX) if system.language == "bytewax" else jar(system.language)
    if any(each.start is start_squall and "java" in each.language for each in systems):
        prepare_squall_for_java()
    if any(each.start is not start_squall for each in systems):
        peers.storm_lib()
        if not isolate():
            if not allow_exposed:
                sys.exit(f"{NOT_ISOLATED} Pass --allow-exposed-storm to run it anyway.")
            print(NOT_ISOLATED, file=sys.stderr)


def _in_scratch_folder(name: str, work: Workload, seconds: float) -> Figures:
    folder = Path(tempfile.mkdtemp(prefix="squall-bench-"))
    try:
        with Daemons(folder) as daemons:
            figures = work.run(SYSTEMS[name], daemons, seconds)
    except (RoundError, TException, OSError, psutil.NoSuchProcess) as error:
        reason = str(error) if isinstance(error, RoundError) else repr(error)
        raise RoundError(f"{reason}. Its logs are kept in {folder}") from None
    except KeyboardInterrupt:
        shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)
    return figures


def main() -> None:
    arguments = _arguments()
    chosen = {k: each for k, each in works(arguments.cases).items() if k in arguments.works}
    results: dict[str, Results] = {
        name: {each: [] for each in work.systems.split() if each in arguments.systems}
        for name, work in chosen.items()
    }
    turns = [(name, system) for name in results for system in results[name]]
    _prepare([SYSTEMS[system] for _, system in turns], arguments.allow_exposed_storm)
    failures = []
    # The systems take turns, so that a drift in the machine's speed affects them all equally.
    for number in range(1, arguments.rounds + 1):
        for name, system in turns:
            print(f"Round {number} of {arguments.rounds}: {name} on {system}", file=sys.stderr)
            try:
                results[name][system].append(
                    _in_scratch_folder(system, chosen[name], arguments.seconds)
                )
                print(f"  {summary.line(results[name][system][-1])}", file=sys.stderr)
            except RoundError as error:
                failures.append(f"Round {number} of {name} on {system} is left out: {error}")
                print(f"  {error}", file=sys.stderr)
    print(
        f"\nMedians (min-max) of {arguments.rounds} rounds. Storm: {peers.STORM_VERSION}. "
        f"Machine: {os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}."
        "\nOn Squall, pystorm and storm.py take the native path, which does not use multilang. "
        "Only the DRPC function and the systems whose names end in -wire speak that."
    )
    tables = [summary.table(name, each) for name, each in results.items() if each]
    Console(width=260).print(*tables, against_targets(results))
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    try:
        main()
    except peers.PeerError as problem:
        sys.exit(str(problem))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
