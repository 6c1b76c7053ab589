"""Time keyed state and windows on SQLite and PostgreSQL, at one and ten times the size."""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from daemons import Daemons, RoundError, free_ports
from jars import RESOURCES
from resources.board import CONF_KEY, Board
from systems import SQUALL, is_listening, start_squall

SUPPORT = Path(__file__).parents[1] / "tests" / "support"
# What the results must add up to, for so many records. Each key has twenty.
WORKS = {
    "count": lambda size: size // 20 * 210 + 1,
    "count, de-duplicated": lambda size: size // 20 * 210 + 1,
    "tumbling": lambda size: size,
    "sliding": lambda size: size * 3,
    "session": lambda size: size,
}


def rate(daemons: Daemons, work: str, size: int, url: str | None) -> float:
    """Records a second, from the first emit until the last ack and the last result."""
    port = start_squall(daemons, slots=1).nimbus
    daemons.wait_for("Nimbus's port", lambda: is_listening(port))
    conf = {
        "nimbus.thrift.port": port,
        "topology.state.url": url,
        "aggregate.record.id": "id" if "de-duplicated" in work else None,
        "benchmark.work": work,
        "benchmark.size": size,
        "benchmark.expected": (expected := WORKS[work](size)),
        CONF_KEY: str(daemons.folder),
    }
    options = [word for key, value in conf.items() for word in ("-c", f"{key}={json.dumps(value)}")]
    command = [SQUALL, "submit", RESOURCES / "keyed.py", *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"WORK": work})
    board = Board(daemons.folder)
    records = daemons.wait_for("the last ack", lambda: board.read("records"), 600)
    if "failed" in records:
        raise RoundError(f"record {records['failed']} failed")
    total = daemons.wait_for("the last result", lambda: board.read("total"))
    if total["total"] != expected:
        raise RoundError(f"wrong result: {total['total']}, not {expected}")
    return size / (max(records["time"], total["time"]) - records["began"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=40_000, help="a multiple of 20,000 records")
    parser.add_argument("--works", default="", help="only those whose name starts like this")
    arguments = parser.parse_args()
    sys.path.append(str(SUPPORT))
    sizes = arguments.size, 10 * arguments.size
    print(f"{'records a second':34}", *(f"{size:>10,}" for size in sizes))
    with runpy.run_path(str(SUPPORT / "postgres.py"))["Postgres"](*free_ports(1), True) as server:
        server.start()
        works = [each for each in WORKS if each.startswith(arguments.works)]
        for work, store in product(works, ["SQLite", "PostgreSQL"]):
            rates = []
            for size in sizes:
                url = server.create_database().url if store == "PostgreSQL" else None
                with tempfile.TemporaryDirectory() as folder, Daemons(Path(folder)) as daemons:
                    rates.append(rate(daemons, work, size, url))
            print(f"{f'{work}, {store}':34}", *(f"{each:10,.0f}" for each in rates), flush=True)


if __name__ == "__main__":
    main()
