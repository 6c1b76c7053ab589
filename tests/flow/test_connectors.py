"""Flows on real files and tables, inside the test's process."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime

import pytest

from squall.flow import Files, Flow, Sql, Tumbling
from squall.flow.plan.topology import topology_of
from squall.projects.project import Choices, find_project
from squall.sdk.topology import specs_of
from squall.stream.errors import SquallError
from squall.testing import FlowTester, collect
from waiting import until

JOB = {"topology.until.done": True}


def run(flow, *watched, **options):
    real = [name for step, name in flow.graph().names.items() if step.kind in ("read", "write")]
    return FlowTester(flow, *watched, real=real, conf=JOB, **options)


@dataclass
class Sale:
    shop: str
    cents: int


@pytest.mark.parametrize("kind", ["csv", "sql"])
def test_a_lookup_waits_for_a_table_that_has_not_begun_to_be_read(kind, tmp_path):
    (tmp_path / "shops.csv").write_text("id,name\na,Acme\n")
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        db.executescript(
            "CREATE TABLE shops (id PRIMARY KEY, name); INSERT INTO shops VALUES ('a', 'Acme')"
        )
    table = (
        Files(tmp_path / "shops.csv") if kind == "csv" else Sql(f"sqlite:///{tmp_path}/db", "shops")
    )
    flow = Flow()
    sales, shops = flow.read(["a"]), flow.read(table)
    named = sales.key_by(str).lookup(shops.key_by(lambda row: row["id"]))
    with FlowTester(flow, named, real=[shops]) as tester:
        tester.cluster.read_all("read-list")
        assert tester.results() == []
        assert until(lambda: tester.advance(1) or tester.results()) == [
            ("a", {"id": "a", "name": "Acme"})
        ]


def test_csv_to_an_upsert_by_several_tasks(tmp_path):
    rows = "".join(f"s{n % 3};{n}\n" for n in range(30))
    (tmp_path / "sales.csv").write_text(f"shop;cents\n{rows}")
    setup = "CREATE TABLE IF NOT EXISTS totals (shop TEXT PRIMARY KEY, cents INTEGER)"
    flow = Flow(tasks=2)
    sales = flow.read(Files(tmp_path / "*.csv", types={"cents": int}))
    totals = sales.key_by(lambda row: row["shop"]).sum(lambda row: row["cents"])
    sink = Sql(f"sqlite:///{tmp_path}/db", table="totals", key="shop", setup=setup)
    totals.map(lambda pair: Sale(*pair)).write(sink, tasks=2)
    with run(flow) as tester:
        tester.end_input()
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        found = dict(db.execute("SELECT * FROM totals"))
    assert found == {f"s{k}": sum(range(k, 30, 3)) for k in range(3)}


def test_parquet_stays_in_columns_and_results_are_written_as_objects(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = pyarrow.table({"n": pyarrow.array([1, 2, 3], pyarrow.int8())})
    parquet.write_table(table, tmp_path / "in.parquet")
    flow = Flow()
    kinds = flow.read(Files(tmp_path / "in.parquet")).map_batch(lambda t: t.slice(1), arrow=True)
    kinds = kinds.map_batch(lambda t: [str(t["n"].type)] * len(t), arrow=True)
    kinds.key_by(str).window(Tumbling(count=5)).count().write(Files(tmp_path / "out"))
    with run(flow) as tester:
        tester.end_input()
    (written,) = tmp_path.glob("out/*.jsonl")
    assert json.loads(written.read_text()) == {"key": "int8", "start": 0, "end": 5, "value": 2}


def test_a_folders_ending_tells_the_format_to_write(tmp_path):
    flow = Flow()
    flow.read([{"n": 1}], name="rows").write(Files(tmp_path / "out.csv"), name="out")
    with FlowTester(flow, real=["out"], conf=JOB) as tester:
        tester.end_input()
    assert [each.read_text() for each in tmp_path.glob("out.csv/*.csv")] == ["n\n1\n"]


def test_a_large_file_is_shared_only_if_no_result_depends_on_its_order(tmp_path):
    lines = (json.dumps({"key": n % 2, "n": n, "filler": "x" * 4000}) for n in range(300))
    (tmp_path / "large.jsonl").write_text("\n".join(lines) + "\n")

    def tasks(finish):
        flow = Flow(tasks=3)
        finish(flow.read(Files(tmp_path / "large.jsonl"), time=len).key_by(len))
        return specs_of(topology_of(flow.graph(), None, {}, 3))["read-large"].par

    assert tasks(lambda keyed: keyed.count().serve("count")) == 3
    assert tasks(lambda keyed: keyed.window(Tumbling(secs=1)).sum()) == 3
    assert tasks(lambda keyed: keyed.write(Sql("sqlite:////db", "t"))) == 3
    assert tasks(lambda keyed: keyed.write(Sql("sqlite:////db", "t", key="key"))) == 1
    assert tasks(lambda keyed: keyed.map(dict).key_by(len).distinct()) == 1
    flow = Flow(tasks=3)
    keyed = flow.read(Files(tmp_path / "large.jsonl")).key_by(lambda row: row["key"])
    with run(flow, keyed.window(Tumbling(count=150)).collect(lambda row: row["n"])) as tester:
        tester.end_input()
        found = {each.key: each.value for each in tester.results()}
    assert found == {key: list(range(key, 300, 2)) for key in (0, 1)}


def test_a_table_becomes_records_as_a_parquet_file_does(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    times = pyarrow.array([1001, 2001, 3001], pyarrow.timestamp("ns"))
    days = pyarrow.array([0, 10**7, 2], pyarrow.date32())
    parquet.write_table(pyarrow.table({"at": times, "day": days}), tmp_path / "in.parquet")
    flow = Flow()
    tables = flow.read(Files(tmp_path / "in.parquet")).map_batch(lambda t: t, arrow=True, size=2)
    units = tables.map_batch(lambda t: t.append_column("ns", t["at"].cast("int64")), arrow=True)
    with run(flow, units, raise_errors=False) as tester:
        tester.end_input()
        assert tester.results() == [
            {"at": datetime(1970, 1, 1, 0, 0, 0, n), "day": date(1970, 1, n), "ns": n * 1000 + 1}
            for n in (1, 3)
        ]
        assert len(tester.dead_letters()) == 1
    column = Flow().read([{"n": 1}]).map_batch(lambda table: table["n"], arrow=True)
    assert collect(column) == [1]


def test_an_option_that_the_flow_leaves_out_may_come_from_the_command_line(tmp_path):
    file = tmp_path / "copy_of.py"
    file.write_text(
        "from squall.flow import Files, Flow\nflow = Flow()\nflow.read(Files()).write(Files('out'))"
    )
    with pytest.raises(SquallError, match="path is not set"):
        find_project(Choices(file), {}).load()
    assert find_project(Choices(file), {"file.path": "/in.jsonl"}).load().topology.components
