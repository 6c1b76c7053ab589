"""One round of calls to a pystorm DRPC function."""

from statistics import median, quantiles

from harness import topology
from harness.daemons import Daemons, RoundError
from harness.summary import Figures
from harness.systems import System, is_listening
from workloads.callers import call

CALLERS = 16
FIRST_ANSWER_SECONDS = 90
SETTLE_SECONDS = 2

MEDIAN, RATE = "1 caller: median, ms", f"{CALLERS} callers: requests a second"


def run_round(system: System, daemons: Daemons, seconds: float) -> Figures:
    ports = system.start(daemons, 1)
    with topology.connect(daemons, ports.nimbus) as nimbus:
        daemons.wait_for("the DRPC port", lambda: is_listening(ports.drpc))
        conf = system.topology_conf | {"topology.workers": 1}
        topology.submit(nimbus, topology.FUNCTION, topology.exclaim(), conf)
    call(ports.drpc, 1, 0, timeout=FIRST_ANSWER_SECONDS)  # Returns once the worker is up.

    call(ports.drpc, CALLERS, system.warm_up_seconds)
    loaded = call(ports.drpc, CALLERS, seconds)
    call(ports.drpc, 1, SETTLE_SECONDS)  # Warms up the JIT for the code paths of light load.
    millis = [latency * 1000 for latency in call(ports.drpc, 1, seconds).latencies]
    if len(millis) < 2:
        raise RoundError(f"too few answers in {seconds:g} s for a percentile")
    return {
        MEDIAN: median(millis),
        "1 caller: p99, ms": quantiles(millis, n=100, method="inclusive")[-1],
        RATE: len(loaded.latencies) / loaded.elapsed,
    }
