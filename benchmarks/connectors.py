"""Time the file spout, the JSON Lines bolt and the SQL bolt, at one and ten times the size."""

import json
import sqlite3
import zlib
from contextlib import closing
from functools import partial
from typing import Any

import sized
from daemons import Daemons, RoundError
from resources.report_folder import Report

TABLE = """CREATE TABLE t (
    id bigint PRIMARY KEY, time timestamp, page text, amount bigint CHECK (amount >= 0))"""


def run(daemons: Daemons, work: str, size: int, conf: dict[str, Any]) -> Report:
    report_folder = sized.submit(
        daemons, "connected.py", work, size, {"benchmark.bad.every": 0} | conf
    )
    report = daemons.wait_for("the last record", lambda: report_folder.read("end"), 600)
    return report | {"seconds": report["time"] - report["began"]}


def expect(found: object, expected: object) -> None:
    if found != expected:
        raise RoundError(f"wrong result: {found!r:.200}, not {expected!r:.200}")


def read_files(daemons: Daemons, size: int, per_file: int | None = None) -> float:
    lines = [f"{number:09} {'x' * 110}" for number in range(size)]
    for start in range(0, size, per_file or size):
        some = lines[start : start + (per_file or size)]
        (daemons.folder / f"{start}.log").write_text("\n".join(some) + "\n")
    report = run(daemons, "files", size, {"file.path": f"{daemons.folder}/*.log"})
    expect(report["sum"], sum(zlib.crc32(each.encode()) for each in lines))
    return report["seconds"]


def write_json(daemons: Daemons, size: int) -> float:
    folder = daemons.folder / "out"
    report = run(daemons, "json", size, {"jsonl.folder": str(folder)})
    lines = [line for each in folder.iterdir() for line in each.read_bytes().splitlines()]
    expect(sorted(json.loads(each)["amount"] for each in lines), list(range(size)))
    return report["seconds"]


def write_sql(
    daemons: Daemons, size: int, server: Any = None, key: str | None = None, bad_every: int = 0
) -> float:
    database, file = server and server.create_database(), daemons.folder / "t.sqlite"
    conf = {"sql.url": database.url if server else f"sqlite:///{file}", "sql.table": "t"}
    conf |= {"sql.setup": TABLE, "sql.key": key, "benchmark.bad.every": bad_every}
    report = run(daemons, "sql", size, conf)
    bad = range(0, size, bad_every) if bad_every else ()
    with closing(sqlite3.connect(file)) as connection:
        (totals,) = (database or connection).execute("SELECT count(*), sum(amount) FROM t")
    expected = len(bad), size - len(bad), sum(range(size)) - sum(bad)
    expect((report["failed"], *totals), expected)
    return report["seconds"]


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
    sized.main(__doc__, 30_000, works_on)
