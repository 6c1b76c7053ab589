"""A flow from a polled table, through an update that adds, renames and rescales steps."""

import json
import sqlite3
import uuid
from contextlib import closing

import pytest

from daemons import as_options
from projects import write
from waiting import until

pytestmark = pytest.mark.heavy

FLOW = """
from pathlib import Path

from squall.flow import Files, Flow, Sql

HERE, IS_NEW = Path({folder!r}), {is_new}

def note(context, row):
    context.state["rows"] = context.state.get("rows", 0) + 1
    context.set_timer(10)

def report(context, name):
    yield [context.key, context.time, context.state.pop("rows")]

flow = Flow(tasks=3 if IS_NEW else 2)
table = Sql(f"sqlite:///{{HERE}}/db", "visits", poll_by="id", poll_secs=0.1)
rows = flow.read(table, time=lambda row: row["ts"], lag_secs=100)
if IS_NEW:
    rows = rows.filter(lambda row: row["id"] >= 0)
    rows.map(lambda row: row["id"]).write(Files(HERE / "new/out", roll_secs=0.2))
by_user = rows.key_by(lambda row: row["user"])
visits = by_user.process(note, on_timer=report, name="visits" if IS_NEW else "sessions")
visits.write(Files(HERE / "visits/out", roll_secs=0.2 if IS_NEW else 600))
by_user.count().write(Files(HERE / "counts/out", roll_secs=0.2))
"""


@pytest.mark.timeout(300)
def test_state_and_output_outlast_the_update(cluster, tmp_path):
    name, options = f"t{uuid.uuid4().hex[:8]}", as_options(cluster.conf)
    # Each user has four rows within ten seconds, and is then silent for longer.
    rows = [(n, f"u{n % 5}", n // 20 * 30 + n % 20 // 5) for n in range(2000)]

    def add(rows):
        with closing(sqlite3.connect(tmp_path / "db")) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS visits (id INTEGER PRIMARY KEY, user, ts)")
            db.executemany("INSERT INTO visits VALUES (?, ?, ?)", rows)

    def deploy(command, is_new, *more):
        write(tmp_path / "job", {"job.py": FLOW.format(folder=str(tmp_path), is_new=is_new)})
        return cluster.squall(command, tmp_path / "job/job.py", "--name", name, *more, *options)

    def written(folder):
        paths = tmp_path.glob(f"{folder}/out/*.jsonl")
        return sorted(json.loads(e) for path in paths for e in path.read_text().splitlines())

    add(rows[:1010])
    assert deploy("submit", False).returncode == 0
    try:
        until(lambda: len(written("counts")) >= 1010, 90)
        refused = deploy("update", True)
        assert "--rename-state sessions=NEW" in refused.stdout + refused.stderr
        updated = deploy("update", True, "--rename-state", "sessions=visits")
        assert updated.returncode == 0, updated.stdout + updated.stderr
        add([*rows[1010:], (2000, "end", 9000), (2001, "end", 9001)])
        visits = sorted([f"u{u}", n * 30 + 13, 4] for u in range(5) for n in range(100))
        until(lambda: len(written("visits")) >= 500 and len(written("counts")) >= 2002, 90)
        assert written("visits") == visits
        assert written("counts")[2:] == [[f"u{u}", n + 1] for u in range(5) for n in range(400)]
        until(lambda: written("new") == list(range(1010, 2002)))
    finally:
        cluster.squall("kill", "-w", 0, name)
