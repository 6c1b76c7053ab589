"""What the comparisons with Storm share: their options, and rounds on each system in turn."""

import argparse
import os
import platform
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from thriftpy2.thrift import TException

import peers
import summary
from daemons import STOP_SIGNALS, Daemons, RoundError
from isolation import isolate
from systems import System, start_squall

# Runs one round, and returns figures with an attribute for each row of the table.
Round = Callable[[System, Daemons], object]

NOT_ISOLATED = (
    "Storm listens on every interface with no authentication, and `unshare --net` is not available "
    "here to contain it."
)


def parser(description: str, systems: dict[str, System], seconds: float) -> argparse.ArgumentParser:
    def choice(text: str) -> list[System]:
        names = text.split(",")
        if not set(names) <= systems.keys():
            raise argparse.ArgumentTypeError(
                f"takes a comma-separated choice of {', '.join(systems)}"
            )
        return [system for name, system in systems.items() if name in names]

    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    options.add_argument("--systems", type=choice, default=",".join(systems), help="what to run")
    options.add_argument("--rounds", type=int, default=3, help="rounds on each system")
    options.add_argument("--seconds", type=float, default=seconds, help="length of a measurement")
    options.add_argument(
        "--allow-exposed-storm",
        action="store_true",
        help="run Storm even if it cannot be kept off the network",
    )
    return options


def run(arguments: argparse.Namespace, title: str, rows: summary.Rows, one_round: Round) -> None:
    """Run the rounds that `arguments` ask for and print their table, or exit with the reason."""
    if arguments.rounds < 1 or arguments.seconds <= 0:
        sys.exit("--rounds and --seconds must be positive")
    for number in STOP_SIGNALS:  # However the run is ended, it unwinds and stops its daemons.
        signal.signal(number, signal.default_int_handler)
    try:
        if any(system.start is not start_squall for system in arguments.systems):
            _prepare_storm(arguments.allow_exposed_storm)
        results = _alternate(arguments.systems, arguments.rounds, rows, one_round)
    except peers.PeerError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    print(
        f"\n{title} "
        f"Storm: {peers.STORM_VERSION}. Rounds: {arguments.rounds} of {arguments.seconds:g} s. "
        f"Machine: {os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}."
    )
    Console(width=200).print(summary.table(rows, results))


def _prepare_storm(allow_exposed: bool) -> None:
    peers.storm_lib()  # First, while Maven can still reach its repository.
    if not isolate():
        if not allow_exposed:
            sys.exit(f"{NOT_ISOLATED} Pass --allow-exposed-storm to run it anyway.")
        print(NOT_ISOLATED, file=sys.stderr)


def _alternate(
    systems: list[System], rounds: int, rows: summary.Rows, one_round: Round
) -> dict[str, list[object]]:
    results: dict[str, list[object]] = {system.name: [] for system in systems}
    # Alternating makes a drift in the machine's speed fall on both systems alike.
    for number in range(1, rounds + 1):
        for system in systems:
            print(f"Round {number} of {rounds}: {system.name}", file=sys.stderr)
            figures = _in_scratch_folder(system, one_round)
            print(f"  {summary.line(rows, figures)}", file=sys.stderr)
            results[system.name].append(figures)
    return results


def _in_scratch_folder(system: System, one_round: Round) -> object:
    folder = Path(tempfile.mkdtemp(prefix="squall-bench-"))
    try:
        with Daemons(folder) as daemons:
            figures = one_round(system, daemons)
    except (RoundError, TException, OSError) as error:
        reason = str(error) if isinstance(error, RoundError) else repr(error)
        sys.exit(f"{system.name}: {reason}. Its logs are kept in {folder}")
    except KeyboardInterrupt:
        shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)
    return figures
