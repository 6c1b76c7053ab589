"""Time flows against Pathway, Bytewax and Storm, and check every result.

Revenue and the NEXMark queries are jobs from files to files, timed as whole processes with their
start-up. The word count runs without end, and its rate is taken after a warm-up. Only the flows
take checkpoints. kafka.py has the flow from Kafka to Kafka.
"""

import argparse
import compileall
import os
import platform
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import psutil
from rich.console import Console
from rich.table import Table
from thriftpy2.thrift import TException

import squall
from harness import peers, summary
from harness.daemons import LOOPBACK, Daemons, RoundError, free_ports
from harness.isolation import isolate
from harness.jars import RESOURCES, jar
from harness.memory import PeakMemory
from harness.records import CORES, Record, digest, read
from harness.summary import Figures, Results
from harness.systems import SYSTEMS
from resources.report_folder import Report, ReportFolder
from workloads import nexmark, revenue
from workloads.wordcount import Observer, WordCount

FILES = Path(__file__).resolve().with_name("flows_files")
BYTEWAX = f"{peers.BYTEWAX} msgspec"
ORDERS, EVENTS, WORD_COUNT_SECONDS = 1_000_000, 1_000_000, 3
SECONDS, RATE = "seconds", "sentences a second"
WARM_UP_SECONDS = 3
Command = list[str | Path]


def flow(work: str) -> list[Command]:
    return [[sys.executable, FILES / "on_flow.py", work]]


def _peer(requirement: str, *variables: str) -> Command:
    path = f"PYTHONPATH={peers.packages(requirement)}:{FILES}"
    return ["env", path, *variables, sys.executable, "-S", "-B"]


def pathway(work: str) -> list[Command]:
    return [[*_peer(peers.PATHWAY, f"PATHWAY_THREADS={CORES}"), FILES / "on_pathway.py", work]]


def bytewax(processes: int, work: str) -> list[Command]:
    run = [*_peer(BYTEWAX), "-m", "bytewax.run", f"on_bytewax:job({work!r})"]
    if processes == 1:
        return [run]
    addresses = ";".join(f"{LOOPBACK}:{port}" for port in free_ports(processes))
    return [[*run, "-i", str(number), "-a", addresses] for number in range(processes)]


JOB_SYSTEMS: dict[str, Callable[[str], list[Command]]] = {
    "flow": flow,
    "pathway": pathway,
    "bytewax": partial(bytewax, 1),
    "bytewax-cluster": partial(bytewax, CORES),
}
WORKS = {
    "revenue": ["flow", "pathway"],
    "wordcount": ["flow", "bytewax", "storm-java"],
    **{name: list(JOB_SYSTEMS) for name in nexmark.QUERIES},
    **{name: ["flow", "pathway"] for name in ("q4", "q5", "q6")},  # see on_bytewax.py
}


class Job(NamedTuple):
    generate: Callable[[Path, int], None]
    records: int
    expected: Callable[[Path], Iterable[Record]]


JOBS = {"revenue": Job(revenue.generate, ORDERS, revenue.expected)} | {
    name: Job(nexmark.generate, EVENTS, query) for name, query in nexmark.QUERIES.items()
}


@cache
def input_of(generate: Callable[[Path, int], None], records: int, scratch: Path) -> Path:
    generate(folder := scratch / generate.__module__, records)
    return folder


@cache
def right_digest(job: Job, data: Path) -> tuple[int, int]:
    return digest(job.expected(data))


def _cpu_secs() -> float:
    """Of the child processes that have ended, with their own children."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def time_job(work: str, system: str, daemons: Daemons, scale: float) -> Figures:
    job, out = JOBS[work], daemons.folder / "out"
    data = input_of(job.generate, int(job.records * scale), daemons.folder.parent)
    (daemons.folder / "data").symlink_to(data)
    out.mkdir()
    commands = JOB_SYSTEMS[system](work)
    began = time.monotonic()
    for number, command in enumerate(commands):
        daemons.start(f"{system}-{number}", command)
    daemons.wait_for_exit(300 * max(1, scale))
    figures = {SECONDS: time.monotonic() - began}
    found, right = digest(read(out)), right_digest(job, data)
    if found != right:
        raise RoundError(f"wrong result: its {found[0]:,} records are not the right {right[0]:,}")
    return figures


class FlowReports(ReportFolder):
    """Adds up the reports of the flow's counting tasks. A sentence is done once it is counted."""

    def read(self, component: str) -> Report:
        counts = Counter[str]()
        for path in self.folder.glob("count-*.json"):
            counts.update(super().read(path.stem)["counts"])
        totals = {"time": time.monotonic(), "counts": counts, "acked": counts.total() // 10}
        return {"paused": False} | super().read("sentences") | totals


def count_words(system: str, daemons: Daemons, scale: float) -> Figures:
    seconds = WORD_COUNT_SECONDS * max(scale, 0.2)
    if system != "flow":
        return {RATE: WordCount()(SYSTEMS[system], daemons, seconds)[RATE]}
    observer = Observer(daemons, FlowReports(daemons.folder))
    script = FILES / "word_count.py"
    daemons.start("flow", ["env", f"PYTHONPATH={RESOURCES}", sys.executable, script])
    observer.report("sentences", "the first count", lambda report: report["acked"])
    time.sleep(WARM_UP_SECONDS)
    rate = observer.rate(seconds)
    observer.check_counts()
    return {RATE: rate}


def run_round(work: str, system: str, scratch: Path, scale: float) -> Figures:
    folder = Path(tempfile.mkdtemp(prefix=f"{work}-{system}-", dir=scratch))
    measure = partial(time_job, work) if work in JOBS else count_words
    cpu = _cpu_secs()
    try:
        with Daemons(folder) as daemons, PeakMemory() as memory:
            figures = measure(system, daemons, scale)
    except (RoundError, TException, OSError, psutil.Error) as error:
        raise RoundError(f"{error}. Its logs are kept in {folder}") from None
    shutil.rmtree(folder)
    if work in JOBS:
        figures["CPU seconds"] = _cpu_secs() - cpu
    return figures | {"peak MB": memory.megabytes}


def speedups(results: Results) -> dict[str, float]:
    """How many times as fast as each rival the flow is. Bytewax counts in its faster form."""
    speeds = defaultdict[str, float](float)
    for system, rounds in results.items():
        if own := [each.get(RATE) or 1 / each[SECONDS] for each in rounds]:
            rival = system.removesuffix("-cluster")
            speeds[rival] = max(speeds[rival], median(own))
    ours = speeds.pop("flow", None)
    return {rival: ours / speed for rival, speed in speeds.items() if ours}


def against_rivals(results: dict[str, Results]) -> Table:
    rivals = "pathway", "bytewax", "storm-java"
    table = summary.new_table("the flow's speed over that of", *rivals)
    rows = {work: speedups(each) for work, each in results.items()}
    queries = [each for work, each in rows.items() if work in nexmark.QUERIES]
    rows["NEXMark, geometric mean"] = {
        rival: geometric_mean(own)
        for rival in rivals
        if (own := [each[rival] for each in queries if rival in each])
    }
    for work, row in rows.items():
        if row:
            table.add_row(work, *(f"{row[each]:.2f}" if each in row else "" for each in rivals))
    return table


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, known in ("--works", list(WORKS)), ("--systems", [*JOB_SYSTEMS, "storm-java"]):
        parser.add_argument(option, nargs="+", choices=known, default=known, help="by default, all")
    parser.add_argument("--rounds", type=int, default=1, help="rounds on each system (1)")
    parser.add_argument(
        "--scale",
        type=float,
        default=1,
        help=f"multiplies the {ORDERS:,} orders, the {EVENTS:,} events of NEXMark, and the "
        f"{WORD_COUNT_SECONDS} seconds of the word count",
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.scale < 0.01:
        parser.error("at least one round, at a scale of at least 0.01, is needed")
    return arguments


def _prepare(systems: set[str]) -> None:
    """Install the other systems before leaving the network, which cuts off the registries."""
    for package in Path(squall.__file__).parent.glob("*/"):
        compileall.compile_dir(package, quiet=1)  # as their installer does for the others
    if systems & {"bytewax", "bytewax-cluster"}:
        peers.packages(peers.BYTEWAX), peers.packages(BYTEWAX)
    if "pathway" in systems:
        peers.packages(peers.PATHWAY)
    if "storm-java" in systems:
        jar("java"), peers.storm_lib()
    if systems - {"flow"} and not isolate():
        sys.exit("The other systems run only without a network, which needs `unshare --net`.")


def main() -> None:
    arguments = _arguments()
    results: dict[str, Results] = {
        work: {each: [] for each in WORKS[work] if each in arguments.systems}
        for work in arguments.works
    }
    turns = [(work, system) for work in results for system in results[work]]
    _prepare({system for _, system in turns})
    scratch, failures = Path(tempfile.mkdtemp(prefix="squall-bench-")), []
    try:
        for work, system in turns * arguments.rounds:
            try:
                results[work][system].append(run_round(work, system, scratch, arguments.scale))
                outcome = summary.line(results[work][system][-1])
            except RoundError as error:
                outcome = str(error)
                failures.append(f"A round of {work} on {system} is left out: {error}")
            print(f"{work} on {system}: {outcome}", file=sys.stderr)
    finally:
        if not failures:
            shutil.rmtree(scratch)
    print(
        f"\nMedians (min-max) of {arguments.rounds} rounds, at scale {arguments.scale:g}. "
        f"Machine: {os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}."
    )
    tables = [summary.table(work, each) for work, each in results.items() if each]
    Console(width=260).print(*tables, against_rivals(results))
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    try:
        main()
    except peers.PeerError as problem:
        sys.exit(str(problem))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
