"""Time keyed state and windows on SQLite and PostgreSQL. Sizes are multiples of 20,000."""

from functools import partial
from typing import Any

from harness import sized
from harness.daemons import Daemons
from resources.report_folder import ReportFolder

# The expected sum of the results, by the number of records. Each key has twenty records.
WORKS = {
    "count": lambda size: size // 20 * sum(range(1, 21)),
    "count, de-duplicated": lambda size: size // 20 * sum(range(1, 21)),
    "tumbling by time": lambda size: size,
    "sliding by time": lambda size: size * 3,
    "session": lambda size: size,
    "tumbling by count": lambda size: size,
    "sliding by count": lambda size: size // 20 * (5 + 10 + 15 + 15),
}


def run(
    work: str, server: Any, daemons: Daemons, size: int, conf: dict[str, Any]
) -> tuple[float, int]:
    """Return the time from the first emit to the last result, and the checkpoints until then."""
    own = {
        "topology.state.url": server and server.create_database().url,
        "aggregate.record.id": "id" if "de-duplicated" in work else None,
        "benchmark.work": work,
        "benchmark.expected": (expected := WORKS[work](size)),
    }
    reports = sized.submit(daemons, "keyed.py", work, size, own | conf)
    total = daemons.wait_for("the last result", lambda: reports.read("total"), 600)
    sized.expect(total["total"], expected)
    return total["time"] - reports.read("began")["time"], reports.read("cuts").get("count", 0)


def seconds(work: str, server: Any, daemons: Daemons, size: int) -> float:
    """Return the time from the first emit to both the last result and the last record's commit."""
    until_result, _ = run(work, server, daemons, size, {})
    reports = ReportFolder(daemons.folder)
    commit = daemons.wait_for("the last commit", lambda: reports.read("committed"))
    return max(until_result, commit["time"] - reports.read("began")["time"])


def works_on(server: Any) -> dict[str, sized.Workload]:
    servers = {"SQLite": None, "PostgreSQL": server}
    return {f"{w}, {name}": partial(seconds, w, s) for w in WORKS for name, s in servers.items()}


if __name__ == "__main__":
    sized.main(__doc__, 40_000, works_on)
