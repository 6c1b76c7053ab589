"""One round of the word count: start a system, measure it, and check its result."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil

from harness import peers, topology
from harness.daemons import Daemons, RoundError
from harness.jars import RESOURCES, jar
from harness.summary import Figures
from harness.systems import System, start_squall
from resources.corpus import word_counts
from resources.report_folder import CONF_KEY, Report, ReportFolder

MAX_SPOUT_PENDING = 1000
SETTLE_SECONDS = 2
IDLE_SECONDS = 4
RECOVERY_SECONDS = 180


class Observer:
    """Reads the components' reports, and controls the spout."""

    def __init__(self, daemons: Daemons, report_folder: ReportFolder) -> None:
        self.daemons, self.report_folder = daemons, report_folder

    def report(self, component: str, what: str, accept: Callable[[Report], object]) -> Report:
        """Wait for an acceptable report from a component. A failed tuple ends the round."""

        def probe() -> Report | None:
            report = self.report_folder.read(component)
            if report.get("failed"):
                raise RoundError(f"wrong result: {report['failed']} tuples failed")
            return report if report and accept(report) else None

        return self.daemons.wait_for(what, probe, 180)

    def next_report(self, component: str) -> Report:
        now = time.monotonic()
        return self.report(component, f"a report from {component}", lambda r: r["time"] > now)

    def pause(self) -> Report:
        self.report_folder.pause()
        return self.report("sentences", "the last ack", lambda r: r["paused"] and is_settled(r))

    def order(self, tuples: int, rate: float = 0, sleeps: bool = False) -> Report:
        """Have a paused spout emit that many more. Return its report once it has."""
        total = self.report_folder.read("sentences")["emitted"] + tuples
        self.report_folder.publish("order", tuples=tuples, rate=rate, sleeps=sleeps)
        return self.report(
            "sentences",
            f"{tuples:,} tuples",
            lambda r: r["emitted"] == total and (not rate or r["median"]),
        )

    def rate(self, seconds: float) -> float:
        before = self.next_report("sentences")
        time.sleep(seconds)
        after = self.next_report("sentences")
        if after["acked"] == before["acked"]:
            raise RoundError(f"no sentence was acked in {seconds:g} s")
        return float((after["acked"] - before["acked"]) / (after["time"] - before["time"]))

    def check_counts(self) -> None:
        totals = self.pause()
        if totals["acked"] != totals["emitted"]:
            raise RoundError(f"wrong result: {totals['acked']} acks, {totals['emitted']} sentences")
        expected = word_counts(totals["emitted"])
        counted = Counter(self.next_report("count")["counts"])
        if counted != expected:
            missing, extra = (expected - counted).total(), (counted - expected).total()
            raise RoundError(f"wrong result: {missing} words missing and {extra} extra")


def is_settled(report: Report) -> bool:
    return bool(report["acked"] >= report["emitted"])


class WordCount:
    """The word count workload. Calling it runs one round on one system."""

    def __init__(self, workers: int = 1, latency: bool = False, kill: bool = False) -> None:
        """With `latency`, also measure latency, at half the rate of the first system to run."""
        self._workers, self._latency, self._kill = workers, latency, kill
        self._half_rate = 0.0

    def __call__(self, system: System, daemons: Daemons, seconds: float) -> Figures:
        observer = Observer(daemons, ReportFolder(daemons.folder))
        if system.language == "bytewax":
            return _on_bytewax(observer, system, seconds)
        submitted = self._submit(system, daemons)
        first_ack = observer.report("sentences", "the first ack", lambda r: r["acked"])["first_ack"]
        time.sleep(system.warm_up_seconds)
        components, workers = self._processes(observer, on_squall=system.start is start_squall)
        with _cores(workers) as in_workers, _cores(components) as in_components:
            rate = observer.rate(seconds)
        ours = set(psutil.Process().children(recursive=True)) - components
        figures = {
            "sentences a second": rate,
            "submit to first ack, s": first_ack - submitted,
            "daemons and workers, MB": sum(each.memory_info().rss for each in ours) / 1e6,
            "workers' CPU a sentence, µs": in_workers[0] / rate * 1e6,
            "components' CPU a sentence, µs": in_components[0] / rate * 1e6,
        }
        observer.pause()
        if self._latency:
            half = self._half_rate = self._half_rate or rate / 2
            observer.order(int(half * SETTLE_SECONDS), half)
            figures["p99 latency, ms"] = 1000 * observer.order(int(half * seconds), half)["p99"]
        observer.check_counts()
        if self._latency:
            time.sleep(SETTLE_SECONDS)
            with _cores(workers) as idle:
                time.sleep(IDLE_SECONDS)
            observer.next_report("sentences")  # Idling counts only if the spout is still polled.
            figures["idle worker, % of a core"] = 100 * idle[0]
        if self._kill:
            figures["kill -9 to acks, s"] = _recovery(observer, workers)
        return figures

    def _submit(self, system: System, daemons: Daemons) -> float:
        """Start the system, submit to it once it is ready, and return when the upload began."""
        ports = system.start(daemons, self._workers)
        jar(language := system.language)  # compiled before the clock starts
        conf = {
            "topology.workers": self._workers,
            "topology.max.spout.pending": MAX_SPOUT_PENDING,
            **system.topology_conf,
            CONF_KEY: str(daemons.folder),
        }
        with topology.connect(daemons, ports.nimbus) as nimbus:
            began = time.monotonic()
            topology.submit(nimbus, "wordcount", topology.wordcount(language), conf, language)
        return began

    def _processes(
        self, observer: Observer, on_squall: bool
    ) -> tuple[set[psutil.Process], set[psutil.Process]]:
        """The components' own processes, and the workers with their JVMs."""
        reports = [
            observer.report(name, f"the pid of {name}", bool) for name in topology.COMPONENTS
        ]
        processes = {psutil.Process(report["pid"]) for report in reports}
        jvms = {each for each in processes if each.name() == "java"}
        # Storm's worker is the JVM. Squall's is the JVM's parent.
        workers = {
            each if each in jvms and not on_squall else psutil.Process(each.ppid())
            for each in processes
        }
        if len(workers) != self._workers:  # A worker without a component would go unmeasured.
            raise RoundError(f"the components run in {len(workers)} workers, not {self._workers}")
        return processes - jvms, workers | jvms


def _recovery(observer: Observer, workers: set[psutil.Process]) -> float:
    """Kill the worker that has no spout, and time how long 2,000 further acks take."""
    observer.report_folder.resume()
    observer.rate(SETTLE_SECONDS)
    spout_worker = psutil.Process(observer.report_folder.read("sentences")["pid"]).ppid()
    next(each for each in workers if each.pid != spout_worker).kill()
    killed = time.monotonic()
    enough = observer.report_folder.read("sentences")["acked"] + 2 * MAX_SPOUT_PENDING

    def is_flowing() -> bool:  # Sentences fail here, as they should.
        observer.daemons.reap_orphans()
        return bool(observer.report_folder.read("sentences")["acked"] >= enough)

    observer.daemons.wait_for("acks to flow again", is_flowing, RECOVERY_SECONDS)
    return time.monotonic() - killed


def _on_bytewax(observer: Observer, system: System, seconds: float) -> Figures:
    path = f"PYTHONPATH={peers.packages(peers.BYTEWAX)}:{RESOURCES}:{RESOURCES.with_name('rivals')}"
    command = ["env", path, sys.executable, "-B", "-m", "bytewax.run", "bytewax_count"]
    observer.daemons.start("bytewax", command)
    observer.report("sentences", "the first count", lambda r: r["acked"])
    time.sleep(system.warm_up_seconds)
    rate = observer.rate(seconds)
    observer.check_counts()
    return {"sentences a second": rate}


@contextmanager
def _cores(processes: set[psutil.Process]) -> Iterator[list[float]]:
    """After the block, the list holds the mean number of cores that the processes kept busy."""

    def used() -> float:
        return sum(times.user + times.system for times in (p.cpu_times() for p in processes))

    result: list[float] = []
    began, before = time.monotonic(), used()
    yield result
    result.append((used() - before) / (time.monotonic() - began))
