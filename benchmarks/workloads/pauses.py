"""A two-worker chain whose processes are each paused for most of the time, as under CPU limits."""

import signal
import time
from collections.abc import Collection
from random import Random

import psutil

from harness import topology
from harness.daemons import Daemons
from harness.summary import Figures
from harness.systems import System
from resources.report_folder import CONF_KEY, ReportFolder
from workloads.wordcount import Observer

OFFERED = 2000  # tuples a second
PERIOD_SECONDS, RUNNING_SECONDS = 0.5, 0.1
WARM_UP_SECONDS = 3
# Tuples that are still on their way at the end count as lost, so a measurement must be long.
LENGTHS = 4
REGULAR, IRREGULAR = "regular pauses: % acked", "irregular pauses: % acked"


def run_round(system: System, daemons: Daemons, seconds: float) -> Figures:
    report_folder = ReportFolder(daemons.folder)
    report_folder.pause()
    conf = {
        **{k: v for k, v in system.topology_conf.items() if k != "topology.max.spout.pending"},
        "topology.workers": 2,
        "benchmark.payload": "10 B",
        CONF_KEY: str(daemons.folder),
    }
    with topology.connect(daemons, system.start(daemons, 2).nimbus) as nimbus:
        topology.submit(nimbus, "paused", topology.chain(("relay.py",), 1), conf, system.language)
    observer = Observer(daemons, report_folder)
    observer.report("sentences", "the spout", bool)
    observer.order(OFFERED * WARM_UP_SECONDS, OFFERED)
    processes = _workers_and_components()
    figures = {}
    for label, spread in (REGULAR, 0.0), (IRREGULAR, PERIOD_SECONDS - RUNNING_SECONDS):
        before, offered = observer.next_report("sentences")["acked"], OFFERED * LENGTHS * seconds
        report_folder.publish("order", tuples=int(offered), rate=OFFERED, sleeps=False)
        _pause(processes, LENGTHS * seconds, spread)
        figures[label] = 100 * (report_folder.read("sentences")["acked"] - before) / offered
        total = before + int(offered)
        observer.report("sentences", "the last ack", lambda r, total=total: r["acked"] == total)
    return figures


def _workers_and_components() -> set[psutil.Process]:
    """Only descendants of this process, which has started them all."""
    scripts = {"payloads.py", "relay.py", "check.py"}
    ours = psutil.Process().children(recursive=True)
    components = {
        each for each in ours if scripts & set(each.as_dict(["cmdline"])["cmdline"] or [])
    }
    return components | {each for each in ours if each.pid in {c.ppid() for c in components}}


def _pause(processes: Collection[psutil.Process], seconds: float, spread: float) -> None:
    """Let each run once in every period, at a phase of its own plus up to `spread`."""
    random, began = Random(), time.monotonic()
    events: list[tuple[float, signal.Signals, psutil.Process]] = []
    for process in processes:
        phase = random.uniform(0, PERIOD_SECONDS)
        events.append((0.0, signal.SIGSTOP, process))
        for period in range(int(seconds / PERIOD_SECONDS)):
            start = phase + period * PERIOD_SECONDS + random.uniform(0, spread)
            events.append((start, signal.SIGCONT, process))
            events.append((start + RUNNING_SECONDS, signal.SIGSTOP, process))
    try:
        for at, number, process in sorted(events, key=lambda event: event[0]):
            if at < seconds:
                time.sleep(max(0.0, began + at - time.monotonic()))
                process.send_signal(number)
    finally:
        for process in processes:
            process.resume()
