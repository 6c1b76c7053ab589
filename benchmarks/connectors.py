"""Time the file spout, the JSON Lines bolt and the SQL bolt, at one and ten times the size.

Each runs with checkpoints. A sink's time ends when a reader can see all of its output.
"""

import json
import sqlite3
import time
import zlib
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from harness import sized
from harness.daemons import Daemons
from harness.sized import expect
from resources.report_folder import ReportFolder

TABLE = """CREATE TABLE t (
    id bigint PRIMARY KEY, time timestamp, page text, amount bigint CHECK (amount >= 0))"""


def submit(daemons: Daemons, work: str, size: int, conf: dict[str, Any]) -> ReportFolder:
    own = {"benchmark.bad.every": 0, "topology.state.url": f"sqlite:///{daemons.folder}/state"}
    return sized.submit(daemons, "connected.py", work, size, own | conf)


def seconds_until(daemons: Daemons, reports: ReportFolder, is_written: Callable[[], bool]) -> float:
    """The output is not looked at before the last commit, because that would slow the sink."""
    daemons.wait_for("the last commit", lambda: reports.read("committed"), 600)
    daemons.wait_for("the last output", is_written)
    return time.monotonic() - reports.read("began")["time"]


def read_files(daemons: Daemons, size: int, per_file: int | None = None) -> float:
    lines = [f"{number:09} {'x' * 110}" for number in range(size)]
    for start in range(0, size, per_file or size):
        some = lines[start : start + (per_file or size)]
        (daemons.folder / f"{start}.log").write_text("\n".join(some) + "\n")
    reports = submit(daemons, "files", size, {"file.path": f"{daemons.folder}/*.log"})
    report = daemons.wait_for("the last line", lambda: reports.read("lines"), 600)
    expect(report["sum"], sum(zlib.crc32(each.encode()) for each in lines))
    return report["time"] - reports.read("began")["time"]


def write_json(daemons: Daemons, size: int) -> float:
    """Every commit finishes a file, so that the last lines do not wait for the file to roll."""
    folder = daemons.folder / "out"
    reports = submit(daemons, "json", size, {"jsonl.folder": str(folder), "jsonl.roll.bytes": 1})

    def written() -> bytes:
        return b"".join(each.read_bytes() for each in folder.glob("[!._]*.jsonl"))

    seconds = seconds_until(daemons, reports, lambda: written().count(b"\n") >= size)
    expect(sorted(json.loads(each)["amount"] for each in written().splitlines()), list(range(size)))
    return seconds


def write_sql(
    daemons: Daemons, size: int, server: Any = None, key: str | None = None, bad_every: int = 0
) -> float:
    database, file = server and server.create_database(), daemons.folder / "t.sqlite"
    conf = {"sql.url": database.url if server else f"sqlite:///{file}", "sql.table": "t"}
    conf |= {"sql.setup": TABLE, "sql.key": key, "benchmark.bad.every": bad_every}
    reports = submit(daemons, "sql", size, conf)
    bad = range(0, size, bad_every) if bad_every else ()

    def totals() -> tuple[int, int]:
        with closing(sqlite3.connect(file)) as connection:
            (row,) = (database or connection).execute("SELECT count(*), sum(amount) FROM t")
        return row

    def dead_letters() -> int:
        with closing(sqlite3.connect(daemons.folder / "state")) as connection:
            return connection.execute("SELECT count(*) FROM squall_dead_letters").fetchone()[0]

    seconds = seconds_until(daemons, reports, lambda: totals()[0] >= size - len(bad))
    daemons.wait_for("the dead letters", lambda: dead_letters() >= len(bad))
    expect((dead_letters(), *totals()), (len(bad), size - len(bad), sum(range(size)) - sum(bad)))
    return seconds


def works_on(server: Any) -> dict[str, sized.Workload]:
    return {
        "FileSpout, one file": read_files,
        "FileSpout, 100 lines a file": partial(read_files, per_file=100),
        "JsonLinesBolt, local": write_json,
        "SqlBolt, SQLite, insert": write_sql,
        "SqlBolt, PostgreSQL, insert": partial(write_sql, server=server),
        "SqlBolt, PostgreSQL, upsert": partial(write_sql, server=server, key="id"),
        "SqlBolt, PostgreSQL, 1 row in 1,000 bad": partial(
            write_sql, server=server, bad_every=1000
        ),
    }


if __name__ == "__main__":
    sized.main(__doc__, 100_000, works_on)
