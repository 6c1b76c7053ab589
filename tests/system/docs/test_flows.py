"""The programs of flows.md."""

import json
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from squall.testing import FlowTester, collect


def test_revenue_runs_as_a_script(block, tmp_path):
    (tmp_path / "revenue.py").write_text(block("docs/flows.md", "# revenue.py").text)
    orders = [
        {"shop": f"s{n % 7}", "ts": n / 50, "cents": n, "paid": n % 10 > 0} for n in range(20_000)
    ]
    (tmp_path / "orders").mkdir()
    (tmp_path / "orders/a.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in orders))
    wanted = Counter()
    for each in orders:
        wanted[each["shop"], each["ts"] // 60 * 60] += each["cents"] * each["paid"]

    ran = subprocess.run(
        [sys.executable, "revenue.py"], cwd=tmp_path, capture_output=True, text=True
    )

    assert ran.returncode == 0, ran.stdout + ran.stderr
    lines = [e for path in tmp_path.glob("revenue/*.jsonl") for e in path.read_text().splitlines()]
    rows = [tuple(json.loads(each).values()) for each in lines]
    assert sorted(rows) == sorted((*key, cents) for key, cents in wanted.items())
    counts = {words[0]: words[1:] for line in ran.stdout.splitlines() if (words := line.split())}
    assert counts["read-orders"][1] == "20,000" and counts["filter"] == ["18,000"]


def test_the_tests_pass(block, monkeypatch):
    revenue = block("docs/flows.md", "# revenue.py").run(__name__="revenue")
    monkeypatch.setitem(sys.modules, "revenue", SimpleNamespace(**revenue))
    program = block("docs/flows.md", "def test_a_minute_closes(").run()
    program["test_only_paid_orders_count"]()
    program["test_a_minute_closes"]()


def test_bought_counts_the_orders_near_a_click(block):
    program = block("docs/flows.md", '.serve("bought")').run()
    with FlowTester(program["flow"]) as tester:
        tester.feed("read-products", [{"id": "p", "name": "Pen"}])
        tester.feed("read-clicks", [{"user": 1, "ts": 0}, {"user": 2, "ts": 0}])
        orders = [(1, "p", 5), (2, "q", 600), (1, "p", 601)]
        tester.feed("read-orders", [{"user": u, "product": p, "ts": ts} for u, p, ts in orders])
        assert [tester.call("bought", name) for name in ("Pen", "?")] == [["Pen", 1], ["?", 1]]


def test_unpaid_gives_the_orders_that_are_not_paid_in_time(block):
    program = block("docs/flows.md", "def on_timeout(").run()
    events = [(1, "placed", 0), (2, "placed", 10), (1, "paid", 800)]
    records = [{"order": order, "kind": kind, "ts": ts} for order, kind, ts in events]
    assert collect(program["unpaid"], {"read-events": records}) == [{"order": 2, "unpaid_at": 910}]


def test_speeds_come_from_columns(block):
    pytest.importorskip("pyarrow")
    program = block("docs/flows.md", "pc.divide(").run()
    trip = {"km": 30.0, "hours": 0.5}
    assert collect(program["speeds"], {"read-trips": [trip]}) == [trip | {"speed": 60.0}]
