"""Call a pystorm DRPC function on Squall and on Apache Storm in turn, and compare them."""

from dataclasses import dataclass
from statistics import median, quantiles

import comparison
import topology
from callers import call
from daemons import Daemons, RoundError
from systems import DRPC_SYSTEMS, System, is_listening

CALLERS = 16
FIRST_ANSWER_SECONDS = 90
SETTLE_SECONDS = 2

ROWS = {
    "median_millis": ("1 caller: median, ms", ".2f"),
    "p99_millis": ("1 caller: 99th percentile, ms", ".2f"),
    "requests_per_second": (f"{CALLERS} callers: requests/s", ",.0f"),
}


@dataclass(frozen=True)
class Figures:
    median_millis: float
    p99_millis: float
    requests_per_second: float


def run_round(system: System, daemons: Daemons, seconds: float) -> Figures:
    ports = system.start(daemons, 1)
    with topology.connect(daemons, ports.nimbus) as nimbus:
        daemons.wait_for("the DRPC port", lambda: is_listening(ports.drpc))
        conf = system.topology_conf | {"topology.workers": 1}
        topology.submit(nimbus, topology.FUNCTION, topology.exclaim(), conf)
    call(ports.drpc, 1, 0, patience=FIRST_ANSWER_SECONDS)  # Held until the worker is up.

    call(ports.drpc, CALLERS, system.warm_up_seconds)
    loaded = call(ports.drpc, CALLERS, seconds)
    call(ports.drpc, 1, SETTLE_SECONDS)  # The JIT has yet to see the paths that wait.
    millis = [latency * 1000 for latency in call(ports.drpc, 1, seconds).latencies]
    if len(millis) < 2:
        raise RoundError(f"too few answers in {seconds:g} s for a percentile")
    return Figures(
        median_millis=median(millis),
        p99_millis=quantiles(millis, n=100, method="inclusive")[-1],
        requests_per_second=len(loaded.latencies) / loaded.elapsed,
    )


def main() -> None:
    arguments = comparison.parser(__doc__, DRPC_SYSTEMS, seconds=10).parse_args()
    comparison.run(
        arguments,
        "DRPC through one pystorm bolt, all answers correct. Workers: 1.",
        ROWS,
        lambda system, daemons: run_round(system, daemons, arguments.seconds),
    )


if __name__ == "__main__":
    main()
