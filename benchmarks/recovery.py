"""Time the longest pause in acks around a killed worker, a rebalance and a restart."""

import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

from harness.daemons import Daemons
from harness.systems import SQUALL, is_listening, start_squall

ROUNDS = 5
SETTLE_SECONDS = 3.0
WIDEN = "-n", "5", "-e", "blue-spout=3", "-e", "yellow-bolt=10"
NARROW = "-n", "2", "-e", "blue-spout=2", "-e", "yellow-bolt=6"


def kill_a_worker(round_number: int) -> None:
    processes = psutil.Process().children(recursive=True)
    workers = [
        each
        for each in processes
        if "squall.worker" in (each.as_dict(["cmdline"])["cmdline"] or [])
    ]
    sorted(workers, key=psutil.Process.cwd)[round_number % len(workers)].kill()


def measure(daemons: Daemons) -> dict[str, list[float]]:
    port = start_squall(daemons, slots=5).nimbus
    daemons.wait_for("Nimbus's port", lambda: is_listening(port))
    acks = daemons.folder / "acks"
    acks.touch()

    def squall(*arguments: str | Path) -> None:
        command = [SQUALL, *arguments, "-c", f"nimbus.thrift.port={port}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def times() -> list[float]:
        return sorted(map(float, acks.read_text().split("\n")[:-1]))

    def pause(disturb: Callable[[], None]) -> float:
        began = time.monotonic()
        disturb()
        time.sleep(SETTLE_SECONDS)
        ended = time.monotonic()
        daemons.wait_for("acks to flow again", lambda: times()[-1] > ended)
        return max(after - before for before, after in pairwise(times()) if after > began)

    squall("submit", Path(__file__).with_suffix(".yaml").absolute(), "-c", f"benchmark.acks={acks}")
    daemons.wait_for("the first ack", times)
    time.sleep(SETTLE_SECONDS)
    pauses: dict[str, list[float]] = defaultdict(list)
    for number in range(ROUNDS):
        for what, disturb in {
            "kill -9 of one of 2 workers": lambda number=number: kill_a_worker(number),
            "rebalance from 2 workers to 5": lambda: squall("rebalance", "textbook", *WIDEN),
            "rebalance from 5 workers to 2": lambda: squall("rebalance", "textbook", *NARROW),
            "restart": lambda: squall("restart", "textbook"),
        }.items():
            pauses[what].append(pause(disturb))
    return pauses


def main() -> None:
    with (
        tempfile.TemporaryDirectory(prefix="squall-bench-") as folder,
        Daemons(Path(folder)) as daemons,
    ):
        pauses = measure(daemons)
    print("Longest pause in acks, in seconds: median (min-max)")
    for what, seconds in pauses.items():
        print(f"{what:32}{median(seconds):.2f} ({min(seconds):.2f}-{max(seconds):.2f})")


if __name__ == "__main__":
    main()
