"""examples/click-stream, against results from plain loops."""

import csv
import json
import runpy
from collections import Counter

from daemons import squall
from jars import ROOT
from squall.testing import FlowTester

EXAMPLE = ROOT / "examples/click-stream"


def records(folder, pattern):
    return [json.loads(e) for path in folder.glob(pattern) for e in path.read_text().splitlines()]


CLICKS, ORDERS = records(EXAMPLE, "clicks.jsonl"), records(EXAMPLE, "orders.jsonl")
PRODUCTS = list(csv.DictReader((EXAMPLE / "products.csv").read_text().splitlines()))


def right_sessions():
    found = []
    for user in {each["user"] for each in CLICKS}:
        for ts in (each["ts"] for each in CLICKS if each["user"] == user):
            if not found or found[-1]["key"] != user or ts >= found[-1]["end"]:
                found.append({"key": user, "start": ts, "value": 0})
            found[-1] |= {"end": ts + 1800, "value": found[-1]["value"] + 1}
    return found


def sales():
    """The category of each order that follows a click, with the order."""
    categories = {each["id"]: each["category"] for each in PRODUCTS}
    for order in ORDERS:
        own = [e for e in CLICKS if (e["user"], e["product"]) == (order["user"], order["product"])]
        if any(0 <= order["ts"] - each["ts"] <= 600 for each in own):
            yield categories.get(order["product"], "unknown"), order


def test_the_click_stream_example_runs_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    revenue = Counter()
    for category, order in sales():
        revenue[category, order["ts"] // 60 * 60] += order["cents"]

    result = squall("run", EXAMPLE / "topology.py", "--until-done")

    assert result.returncode == 0, result.stdout + result.stderr
    rows = records(tmp_path, "click-stream/revenue/*.jsonl")
    assert sorted(((e["key"], e["start"]), e["value"]) for e in rows) == sorted(revenue.items())
    sessions, right = records(tmp_path, "click-stream/sessions/*.jsonl"), right_sessions()
    assert len(sessions) == len(right) and all(each in sessions for each in right)
    assert 0 < len(list(sales())) < len(ORDERS) and len(right) > 5  # the sample has every case


def test_it_serves_each_categorys_revenue_so_far():
    program, totals = runpy.run_path(str(EXAMPLE / "topology.py")), Counter()
    for category, order in sales():
        totals[category] += order["cents"]
    with FlowTester(program["flow"]) as tester:
        tester.feed("read-products", PRODUCTS)
        tester.feed(program["clicks"], CLICKS)
        tester.feed(program["orders"], ORDERS)
        assert dict(tester.call("revenue", each) for each in totals) == totals
    assert {"books", "unknown"} <= set(totals)


def test_it_fits_in_25_lines():
    assert len((EXAMPLE / "topology.py").read_text().splitlines()) <= 25
