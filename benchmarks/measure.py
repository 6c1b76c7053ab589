"""One round: start a system, run the word count on it, measure it and check its result."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import psutil

import topology
from daemons import Daemons, RoundError
from jars import jar
from resources.board import CONF_KEY, Board, Report
from resources.corpus import word_counts
from systems import System

MAX_SPOUT_PENDING = 1000
SETTLE_SECONDS = 2
IDLE_SECONDS = 10


@dataclass(frozen=True)
class Figures:
    """What one round measured. The worker figures are sums over all workers."""

    sentences_per_second: float
    first_ack_seconds: float
    worker_megabytes: float
    worker_micros_per_sentence: float
    component_micros_per_sentence: float
    idle_worker_percent: float


class Usage(NamedTuple):
    """The cores that were kept busy over a window."""

    workers: float
    components: float


def run_round(system: System, daemons: Daemons, workers: int, seconds: float) -> Figures:
    try:
        run = _Run(daemons)
        submitted = run.submit(system, workers)
        first_ack = run.report("sentences", "the first ack", lambda r: r["acked"])["first_ack"]
        time.sleep(system.warm_up_seconds)
        run.find_processes(workers, in_worker=system.language == "java")

        before = run.fresh_report("sentences")
        loaded = run.usage(seconds)
        after = run.fresh_report("sentences")
        resident = sum(worker.memory_info().rss for worker in run.workers)
        rate = (after["acked"] - before["acked"]) / (after["time"] - before["time"])
        if not rate:
            raise RoundError(f"no sentence was acked in {seconds:g} s")

        run.drain_and_check()
        time.sleep(SETTLE_SECONDS)
        idle = run.usage(IDLE_SECONDS)
        run.fresh_report("sentences")  # Idling counts only if the spout is still being polled.
    except psutil.NoSuchProcess as error:
        raise RoundError(f"worker or component {error.pid} died") from error
    return Figures(
        sentences_per_second=rate,
        first_ack_seconds=first_ack - submitted,
        worker_megabytes=resident / 1e6,
        worker_micros_per_sentence=loaded.workers / rate * 1e6,
        component_micros_per_sentence=loaded.components / rate * 1e6,
        idle_worker_percent=idle.workers * 100,
    )


class _Run:
    """The steps of a round."""

    def __init__(self, daemons: Daemons) -> None:
        self.daemons = daemons
        self.board = Board(daemons.folder)
        self.components: set[psutil.Process] = set()
        self.workers: set[psutil.Process] = set()

    def submit(self, system: System, workers: int) -> float:
        """Start the system, submit to it once it is ready, and return when the upload began."""
        ports = system.start(self.daemons, workers)
        jar(language := system.language)  # compiled before the clock starts
        conf = {
            "topology.workers": workers,
            "topology.max.spout.pending": MAX_SPOUT_PENDING,
            **system.topology_conf,
            CONF_KEY: str(self.board.folder),
        }
        with topology.connect(self.daemons, ports.nimbus) as nimbus:
            began = time.monotonic()
            topology.submit(nimbus, "wordcount", topology.wordcount(language), conf, language)
        return began

    def report(self, component: str, what: str, accept: Callable[[Report], object]) -> Report:
        """Wait for an acceptable report from a component. A failed sentence ends the round."""

        def probe() -> Report | None:
            report = self.board.read(component)
            if report.get("failed"):
                raise RoundError(f"wrong result: {report['failed']} sentences failed")
            return report if report and accept(report) else None

        return self.daemons.wait_for(what, probe)

    def fresh_report(self, component: str) -> Report:
        now = time.monotonic()
        return self.report(component, f"a report from {component}", lambda r: r["time"] > now)

    def find_processes(self, workers: int, in_worker: bool) -> None:
        reports = [self.report(name, f"the pid of {name}", bool) for name in topology.COMPONENTS]
        self.components = {psutil.Process(report["pid"]) for report in reports}
        self.workers = {psutil.Process(component.ppid()) for component in self.components}
        if in_worker:
            self.workers, self.components = self.components, set()
        if len(self.workers) != workers:  # A worker without a component would go unmeasured.
            raise RoundError(f"the components run in {len(self.workers)} workers, not {workers}")

    def usage(self, seconds: float) -> Usage:
        began = time.monotonic()
        workers, components = _cpu_seconds(self.workers), _cpu_seconds(self.components)
        time.sleep(seconds)
        elapsed = time.monotonic() - began
        return Usage(
            workers=(_cpu_seconds(self.workers) - workers) / elapsed,
            components=(_cpu_seconds(self.components) - components) / elapsed,
        )

    def drain_and_check(self) -> None:
        """Stop the sentences, leaving the topology active, and compare the final counts."""
        self.board.pause()
        totals = self.report(
            "sentences", "the last ack", lambda r: r["paused"] and r["acked"] >= r["emitted"]
        )
        if totals["acked"] != totals["emitted"]:
            raise RoundError(f"wrong result: {totals['acked']} acks, {totals['emitted']} sentences")
        expected = word_counts(totals["emitted"])
        counted = Counter(self.fresh_report("count")["counts"])
        if counted != expected:
            missing, extra = (expected - counted).total(), (counted - expected).total()
            raise RoundError(f"wrong result: {missing} words missing and {extra} extra")


def _cpu_seconds(processes: set[psutil.Process]) -> float:
    return sum(times.user + times.system for times in (p.cpu_times() for p in processes))
