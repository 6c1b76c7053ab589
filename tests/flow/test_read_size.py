"""How much a flow's source reads at a time, and that no result depends on it."""

import csv
import gzip
import json
import random
import sqlite3
from contextlib import closing

import pytest

from squall.flow import Files, Flow, Sql
from squall.flow.tasks import sources
from squall.flow.tasks.read_size import ReadSize
from squall.testing import FlowTester
from waiting import until

ROWS = [{"n": n, "text": "x" * (n % 7 * 300) + "\n"} for n in range(600)]  # over two ranges


def sizes(stream, secs_of_batch, now=0.0, read_size=None):
    """The sizes of a source that always has records, and waits for each batch to be done."""
    read_size, found = read_size or ReadSize(stream.flow.graph().steps), []
    for _ in range(300):
        found.append(size := min(4000, read_size.next(now)))
        read_size.on_read(size)
        now += secs_of_batch(size)
    return found


def test_a_batch_is_about_a_second_of_work():
    stream = Flow().read([1]).map(str)
    slow = sizes(stream, lambda size: size * 0.02)
    assert max(slow) == slow[-1] == 50
    assert set(sizes(stream, lambda size: size * 2.0)) == {16}
    assert sizes(stream, lambda size: 0.0002 + size * 1e-6)[-1] == 4000


def test_a_step_that_takes_many_records_at_once_is_not_starved():
    async def fetch(record):
        return record

    assert min(sizes(Flow().read([1]).map(fetch, concurrency=200), lambda _: 60.0)) == 200
    assert min(sizes(Flow().read([1]).map_batch(list, size=500), lambda _: 60.0)) == 500
    assert sizes(Flow().read([1]).map_batch(list), lambda _: 2.0)[-1] == 4000


def test_a_source_that_was_idle_for_a_day_is_soon_quick_again():
    stream = Flow().read([1])
    (read_size := ReadSize(stream.flow.graph().steps)).next(0.0)
    found = sizes(stream, lambda size: 0.0002 + size * 1e-6, 86_400.0, read_size)
    assert (found[0], found[-1]) == (16, 4000)


def source_of(kind, folder):
    lines = "".join(f"{json.dumps(each)}\n" for each in ROWS)
    path = folder / f"rows.{kind}"
    if kind in ("jsonl", "log"):
        path.write_text(lines)
        return Files(path, format="json")
    if kind == "jsonl.gz":
        path.write_bytes(gzip.compress(lines.encode()))
    elif kind == "csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([ROWS[0], *(each.values() for each in ROWS)])
    elif kind == "parquet":
        pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
        parquet.write_table(pyarrow.Table.from_pylist(ROWS), path, row_group_size=250)
    else:
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("CREATE TABLE t (n INTEGER PRIMARY KEY, text)")
            db.executemany("INSERT INTO t VALUES (:n, :text)", ROWS)
        return Sql(f"sqlite:///{path}", "t", **{"poll_by": "n"} if kind == "polled" else {})
    return Files(path)


@pytest.mark.parametrize("kind", ["log", "jsonl", "jsonl.gz", "csv", "parquet", "sql", "polled"])
def test_small_batches_give_each_record_once_through_crashes(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(sources._FlowSource, "most_records", lambda self, usual: 7)
    chance, lengths, flow = random.Random(0), [], Flow(tasks=2)
    rows = flow.read(source_of(kind, tmp_path), name="rows")
    seen = rows.map_batch(lambda batch: lengths.append(len(batch)) or batch)
    conf = {"topology.until.done": kind != "log"}
    with FlowTester(flow, seen, real=[rows], conf=conf) as tester:
        for _ in range(6):
            tester.cluster.next_tuple("rows", chance.randrange(1, 4))
            tester.cluster.advance(1)
            tester.cluster.next_tuple("rows")
            tester.restart(rows)
        assert 0 < len(tester.results()) < len(ROWS)
        tester.advance(10) if kind == "log" else tester.end_input()
        found = sorted((int(each["n"]), each["text"]) for each in tester.results())
    assert found == [tuple(each.values()) for each in ROWS]
    assert max(lengths) <= 14  # a text's batch is cut by the mean length of its lines


def test_a_generator_is_read_no_further_ahead_than_a_batch():
    made, taken = [], []
    puller = sources._Puller((made.append(n) or n for n in range(70)), skip=0, most=7)
    while len(taken) < 70:
        until(lambda: len(puller.ready) >= 7)
        assert len(made) <= len(taken) + 7
        taken += puller.take(7)
    assert taken == list(range(70))
