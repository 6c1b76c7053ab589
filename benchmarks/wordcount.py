"""Run an acked pystorm word count on Squall and on Apache Storm in turn, and compare them."""

import argparse
import os
import platform
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from rich.console import Console

import peers
import summary
from daemons import STOP_SIGNALS, RoundError
from isolation import isolate
from measure import Figures, run_round
from systems import SYSTEMS, System
from topology import COMPONENTS

NOT_ISOLATED = (
    "Storm listens on every interface with no authentication, and `unshare --net` is not available "
    "here to contain it."
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--systems", default=",".join(SYSTEMS), help="what to run")
    parser.add_argument("--rounds", type=int, default=3, help="rounds on each system")
    parser.add_argument("--seconds", type=float, default=20, help="measured time in a round")
    parser.add_argument(
        "--workers",
        type=int,
        default=1,
        choices=range(1, len(COMPONENTS) + 1),
        help="worker processes, at most one for each component",
    )
    parser.add_argument(
        "--allow-exposed-storm",
        action="store_true",
        help="run Storm even if it cannot be kept off the network",
    )
    arguments = parser.parse_args()
    names = arguments.systems.split(",")
    if not set(names) <= SYSTEMS.keys():
        parser.error(f"--systems takes a comma-separated choice of {', '.join(SYSTEMS)}")
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    arguments.systems = [name for name in SYSTEMS if name in names]
    return arguments


def prepare_storm(allow_exposed: bool) -> None:
    peers.storm_lib()  # First, while Maven can still reach its repository.
    if not isolate():
        if not allow_exposed:
            sys.exit(f"{NOT_ISOLATED} Pass --allow-exposed-storm to run it anyway.")
        print(NOT_ISOLATED, file=sys.stderr)


def run_in_scratch_folder(system: System, workers: int, seconds: float) -> Figures:
    folder = Path(tempfile.mkdtemp(prefix="squall-bench-"))
    try:
        figures = run_round(system, folder, workers, seconds)
    except RoundError as error:
        sys.exit(f"{system.name}: {error}. Its logs are kept in {folder}")
    except KeyboardInterrupt:
        shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)
    return figures


def main() -> None:
    arguments = parse_arguments()
    for number in STOP_SIGNALS:  # However the run is ended, it unwinds and stops its daemons.
        signal.signal(number, signal.default_int_handler)
    if arguments.systems != ["squall"]:
        prepare_storm(arguments.allow_exposed_storm)

    systems = [SYSTEMS[name] for name in arguments.systems]
    results: dict[str, list[Figures]] = {system.name: [] for system in systems}
    # Alternating makes a drift in the machine's speed fall on both systems alike.
    for number in range(1, arguments.rounds + 1):
        for system in systems:
            print(f"Round {number} of {arguments.rounds}: {system.name}", file=sys.stderr)
            figures = run_in_scratch_folder(system, arguments.workers, arguments.seconds)
            print(f"  {summary.line(figures)}", file=sys.stderr)
            results[system.name].append(figures)

    print(
        f"\nAcked word count, all counts correct. Workers: {arguments.workers}. "
        f"Storm: {peers.STORM_VERSION}. Rounds: {arguments.rounds} of {arguments.seconds:g} s. "
        f"Machine: {os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}."
    )
    Console(width=140).print(summary.table(results))


if __name__ == "__main__":
    try:
        main()
    except peers.PeerError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
