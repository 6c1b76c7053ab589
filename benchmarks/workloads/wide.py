"""Time other payloads, languages and topology shapes, each at one and ten times a base size."""

import time
from typing import Any, NamedTuple

from harness import topology
from harness.daemons import Daemons, RoundError
from harness.summary import Figures
from harness.systems import System
from resources.report_folder import CONF_KEY, ReportFolder
from workloads.wordcount import MAX_SPOUT_PENDING, Observer, is_settled


class Case(NamedTuple):
    """One topology to time, and the payload that goes through it."""

    tuples: int  # at the smaller size
    payload: str = "10 B"
    relays: tuple[str, ...] = ("relay.py",)
    checkers: int = 1
    conf: dict[str, Any] = {}
    rate: float = 0  # tuples a second; if set, the spout sleeps until each tuple is due


CASES = {
    "10 B": Case(5000),
    "1 KB": Case(4000, "1 KB"),
    "100 KB": Case(150, "100 KB"),
    "nested": Case(2000, "nested"),
    "non-ASCII": Case(4000, "non-ASCII"),
    "Node": Case(4000, relays=("relay.js",)),
    "Ruby": Case(3000, relays=("relay.rb",)),
    "chain of 10": Case(1000, relays=("relay.py",) * 9),
    "fan-out to 64": Case(3000, checkers=64),
    "no acking": Case(6000, conf={"topology.acker.executors": 0}),
    "slow spout": Case(30, rate=100),
}


class Wide:
    def __init__(self, cases: list[str]) -> None:
        self._cases = cases

    def __call__(self, system: System, daemons: Daemons, seconds: float) -> Figures:
        figures: Figures = {}
        with topology.connect(daemons, system.start(daemons, 2).nimbus) as nimbus:
            for number, name in enumerate(self._cases):
                case = CASES[name]
                if system.language == "pystorm" or case.relays[0].endswith(".py"):
                    figures |= _run(system, daemons, nimbus, f"wide{number}", name)
        return figures


def _run(system: System, daemons: Daemons, nimbus: Any, topology_name: str, name: str) -> Figures:
    case, report_folder = CASES[name], ReportFolder(daemons.folder / topology_name)
    report_folder.folder.mkdir()
    conf = {
        "topology.max.spout.pending": MAX_SPOUT_PENDING // (10 if case.payload == "100 KB" else 1),
        **{k: v for k, v in system.topology_conf.items() if k != "topology.max.spout.pending"},
        **case.conf,
        "benchmark.payload": case.payload,
        CONF_KEY: str(report_folder.folder),
    }
    report_folder.pause()
    chain = topology.chain(case.relays, case.checkers)
    topology.submit(nimbus, topology_name, chain, conf, system.language)
    observer = Observer(daemons, report_folder)
    observer.report("sentences", "the spout", bool)
    _arrivals(observer, case, 0)
    warm_at = time.monotonic() + system.warm_up_seconds * 0.4
    while time.monotonic() < warm_at:
        _arrivals(observer, case, observer.order(3 * case.tuples)["emitted"])
    figures = {}
    for times in 1, 10:
        report = observer.order(times * case.tuples, case.rate, sleeps=bool(case.rate))
        last = _arrivals(observer, case, report["emitted"])
        if case.rate:
            figures[f"{name} x{times}: median latency, ms"] = 1000 * report["median"]
        else:
            figures[f"{name} x{times}: tuples a second"] = (
                times * case.tuples / (last - report["began"])
            )
    topology.kill(nimbus, topology_name)
    return figures


def _arrivals(observer: Observer, case: Case, emitted: int) -> float:
    """Wait until all have been checked and acked, and return when the last one arrived."""

    def complete() -> list[dict[str, Any]] | None:
        reports = [
            observer.report_folder.read(each.stem)
            for each in observer.report_folder.folder.glob("check-*.json")
        ]
        is_all = len(reports) == case.checkers and sum(r["got"] for r in reports) >= emitted
        return reports if is_all else None

    reports = observer.daemons.wait_for("the last tuple", complete, 180)
    got, wrong = (sum(each[key] for each in reports) for key in ("got", "wrong"))
    if wrong or got != emitted:
        raise RoundError(f"wrong result: of {emitted} tuples, {got} came, {wrong} of them changed")
    if not case.conf:
        observer.report("sentences", "the last ack", is_settled)
    return float(max(each["last"] for each in reports))
