"""Time keyed state and windows on SQLite and PostgreSQL. Sizes are multiples of 20,000."""

from functools import partial
from typing import Any

import sized
from daemons import Daemons, RoundError

# The expected sum of the results, by the number of records. Each key has twenty records.
WORKS = {
    "count": lambda size: size // 20 * 210 + 1,
    "count, de-duplicated": lambda size: size // 20 * 210 + 1,
    "tumbling": lambda size: size,
    "sliding": lambda size: size * 3,
    "session": lambda size: size,
}


def seconds(work: str, server: Any, daemons: Daemons, size: int) -> float:
    """Return the time from the first emit until both the last ack and the last result have come."""
    conf = {
        "topology.state.url": server and server.create_database().url,
        "aggregate.record.id": "id" if "de-duplicated" in work else None,
        "benchmark.work": work,
        "benchmark.expected": (expected := WORKS[work](size)),
    }
    report_folder = sized.submit(daemons, "keyed.py", work, size, conf)
    records = daemons.wait_for("the last ack", lambda: report_folder.read("records"), 600)
    if "failed" in records:
        raise RoundError(f"record {records['failed']} failed")
    total = daemons.wait_for("the last result", lambda: report_folder.read("total"))
    if total["total"] != expected:
        raise RoundError(f"wrong result: {total['total']}, not {expected}")
    return float(max(records["time"], total["time"]) - records["began"])


def works_on(server: Any) -> dict[str, sized.Workload]:
    servers = {"SQLite": None, "PostgreSQL": server}
    return {f"{w}, {name}": partial(seconds, w, s) for w in WORKS for name, s in servers.items()}


if __name__ == "__main__":
    sized.main(__doc__, 40_000, works_on)
