"""Time the longest pause in acks around a crash, a rebalance, a new task count and a restart."""

import argparse
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import count, pairwise
from pathlib import Path
from statistics import median

import psutil

from harness.daemons import Daemons
from harness.systems import SQUALL, is_listening, start_squall

HERE = Path(__file__).absolute().parent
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


def measure(daemons: Daemons, rounds: int, has_state: bool) -> dict[str, list[float]]:
    port = start_squall(daemons, slots=5).nimbus
    daemons.wait_for("Nimbus's port", lambda: is_listening(port))
    acks = daemons.folder / "acks"
    acks.touch()

    def squall(*arguments: str | Path) -> None:
        command = [SQUALL, *arguments, "-c", f"nimbus.thrift.port={port}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def rebalance(*options: str) -> Callable[[], None]:
        return lambda: squall("rebalance", "timed", *options)

    def times() -> list[float]:
        return sorted(map(float, acks.read_text().split("\n")[:-1]))

    def pause(disturb: Callable[[], None]) -> float:
        began = time.monotonic()
        disturb()
        time.sleep(SETTLE_SECONDS)
        ended = time.monotonic()
        daemons.wait_for("acks to flow again", lambda: times()[-1] > ended)
        return max(after - before for before, after in pairwise(times()) if after > began)

    victims = count()
    without_state = {
        "kill -9 of one of 2 workers": lambda: kill_a_worker(next(victims)),
        "rebalance from 2 workers to 5": rebalance(*WIDEN),
        "rebalance from 5 workers to 2": rebalance(*NARROW),
        "from 4 tasks to 6": rebalance("--tasks", "green-bolt=6"),
        "from 6 tasks to 4": rebalance("--tasks", "green-bolt=4"),
        "restart": lambda: squall("restart", "timed"),
    }
    with_state = {
        "with state: no disturbance": lambda: None,
        "with state: from 2 tasks to 4": rebalance("--tasks", "count=4"),
        "with state: from 4 tasks to 2": rebalance("--tasks", "count=2"),
    }
    file = HERE / ("recovery_files/counted.py" if has_state else "recovery.yaml")
    squall("submit", file, "--name", "timed", "-c", f"benchmark.acks={acks}")
    daemons.wait_for("the first ack", times)
    time.sleep(SETTLE_SECONDS)
    pauses: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        for what, disturb in (with_state if has_state else without_state).items():
            pauses[what].append(pause(disturb))
    return pauses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    pauses: dict[str, list[float]] = {}
    for has_state in False, True:
        with (
            tempfile.TemporaryDirectory(prefix="squall-bench-") as folder,
            Daemons(Path(folder)) as daemons,
        ):
            pauses |= measure(daemons, rounds, has_state)
    print("Longest pause in acks, in seconds: median (min-max)")
    for what, seconds in pauses.items():
        print(f"{what:32}{median(seconds):.2f} ({min(seconds):.2f}-{max(seconds):.2f})")


if __name__ == "__main__":
    main()
