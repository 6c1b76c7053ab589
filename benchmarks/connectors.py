"""Time the file spout, the JSON Lines bolt and the SQL bolt, at one and ten times the size."""

import argparse
import json
import os
import runpy
import sqlite3
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from daemons import Daemons, RoundError, free_ports
from jars import RESOURCES
from resources.board import CONF_KEY, Board, Report
from systems import SQUALL, is_listening, start_squall

SUPPORT = Path(__file__).parents[1] / "tests" / "support"
TABLE = """CREATE TABLE t (
    id bigint PRIMARY KEY, time timestamp, page text, amount bigint CHECK (amount >= 0))"""


def run(daemons: Daemons, work: str, size: int, conf: dict[str, Any]) -> Report:
    port = start_squall(daemons, slots=1).nimbus
    daemons.wait_for("Nimbus's port", lambda: is_listening(port))
    conf = {"benchmark.bad.every": 0, **conf, "nimbus.thrift.port": port, "benchmark.size": size}
    conf[CONF_KEY] = str(daemons.folder)
    options = [word for key, value in conf.items() for word in ("-c", f"{key}={json.dumps(value)}")]
    command = [SQUALL, "submit", RESOURCES / "connected.py", *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"WORK": work})
    return daemons.wait_for("the last record", lambda: Board(daemons.folder).read("end"), 600)


def expect(found: object, expected: object) -> None:
    if found != expected:
        raise RoundError(f"wrong result: {found!r:.200}, not {expected!r:.200}")


def read_files(daemons: Daemons, size: int, per_file: int | None = None) -> Report:
    lines = [f"{number:09} {'x' * 110}" for number in range(size)]
    for start in range(0, size, per_file or size):
        some = lines[start : start + (per_file or size)]
        (daemons.folder / f"{start}.log").write_text("\n".join(some) + "\n")
    report = run(daemons, "files", size, {"file.path": f"{daemons.folder}/*.log"})
    expect(report["sum"], sum(zlib.crc32(each.encode()) for each in lines))
    return report


def write_json(daemons: Daemons, size: int) -> Report:
    folder = daemons.folder / "out"
    report = run(daemons, "json", size, {"jsonl.folder": str(folder)})
    lines = [line for each in folder.iterdir() for line in each.read_bytes().splitlines()]
    expect(sorted(json.loads(each)["amount"] for each in lines), list(range(size)))
    return report


def write_sql(
    daemons: Daemons, size: int, server: Any = None, key: str | None = None, bad_every: int = 0
) -> Report:
    database, file = server and server.create_database(), daemons.folder / "t.sqlite"
    conf = {"sql.url": database.url if server else f"sqlite:///{file}", "sql.table": "t"}
    conf |= {"sql.setup": TABLE, "sql.key": key, "benchmark.bad.every": bad_every}
    report = run(daemons, "sql", size, conf)
    bad = range(0, size, bad_every) if bad_every else ()
    with closing(sqlite3.connect(file)) as connection:
        (totals,) = (database or connection).execute("SELECT count(*), sum(amount) FROM t")
    expected = len(bad), size - len(bad), sum(range(size)) - sum(bad)
    expect((report["failed"], *totals), expected)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=30_000, help="records")
    parser.add_argument("--works", default="", help="only those whose name starts like this")
    arguments = parser.parse_args()
    sys.path.append(str(SUPPORT))
    sizes = arguments.size, 10 * arguments.size
    print(f"{'records a second':42}", *(f"{size:>10,}" for size in sizes))
    with runpy.run_path(str(SUPPORT / "postgres.py"))["Postgres"](*free_ports(1), True) as server:
        server.start()
        works: dict[str, Callable[[Daemons, int], Report]] = {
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
        for name in [each for each in works if each.startswith(arguments.works)]:
            rates = []
            for size in sizes:
                with tempfile.TemporaryDirectory() as folder, Daemons(Path(folder)) as daemons:
                    report = works[name](daemons, size)
                rates.append(size / (report["time"] - report["began"]))
            print(f"{name:42}", *(f"{each:10,.0f}" for each in rates), flush=True)


if __name__ == "__main__":
    main()
