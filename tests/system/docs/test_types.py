"""Type checkers accept what users write. Under tox, they read Squall from the installed wheel."""

import os
import subprocess
import sys

import pytest

from daemons import squall
from jars import ROOT
from projects import write
from squall import Bolt

EXAMPLES = [each for each in ROOT.glob("examples/**/*.py") if "from squall" in each.read_text()]
OWN_CLASSES = """
    from typing import Any, assert_type

    import squall.connectors
    import squall.state
    from squall import Bolt, Spout
    from squall.sdk.specs import Spec

    class Short(Bolt):
        def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
            super().initialize(conf, context)

    class Long(Spout):
        def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
            super().initialize(storm_conf, context)

    # These fail if a package comes out as Any.
    assert_type(squall.connectors.FileSpout.spec(), Spec)
    assert_type(squall.connectors.KafkaBolt.spec(), Spec)
    assert_type(squall.connectors.SqlBolt.spec(), Spec)
    assert_type(squall.state.Tumbling(secs=1), squall.state.Tumbling)
    assert_type(squall.state.AggregateBolt.spec(), Spec)
"""
FLOW = """
    from collections.abc import Iterator
    from dataclasses import dataclass
    from typing import Any, assert_type

    from squall.flow import Files, Flow, KeyContext, KeyedStream, Sql, Stream
    from squall.flow import Tumbling, WindowResult
    from squall.testing import collect

    @dataclass
    class Order:
        shop: str
        cents: int

    async def price(order: Order) -> float:
        return order.cents / 100

    def track(context: KeyContext[str], order: Order) -> Iterator[bytes]:
        yield context.key.encode()

    def made() -> Iterator[Order]:
        yield Order("a", 1)

    def cents(orders: list[Order]) -> list[int]:
        return [each.cents for each in orders]

    flow = Flow()
    assert_type(flow.read(Files("a")).key_by(len).count().map(lambda p: p[1]), Stream[int])
    lines = assert_type(flow.read(Files("a", "text")), Stream[str])
    assert_type(flow.read(Sql("url", table="t")), Stream[dict[str, Any]])
    assert_type(flow.read(made, time=lambda order: order.cents), Stream[Order])
    assert_type(lines.flat_map(lambda line: line.split()), Stream[str])
    orders = assert_type(lines.map(lambda line: Order(line, 1)), Stream[Order])
    assert_type(orders.map(price), Stream[float])
    assert_type(orders.filter(lambda order: order.cents > 0), Stream[Order])
    assert_type(orders.map_batch(cents), Stream[int])
    assert_type(orders.merge(lines), Stream[Order | str])
    assert_type(orders.split(price)[1], Stream[Order])
    keyed = assert_type(orders.key_by(lambda order: order.shop), KeyedStream[str, Order])
    assert_type(collect(keyed.count()), list[tuple[str, int]])
    assert_type(collect(keyed.sum(price)), list[tuple[str, float]])
    assert_type(collect(keyed.fold(0, lambda n, order: n + order.cents)), list[tuple[str, int]])
    assert_type(collect(keyed.reduce(lambda first, later: later)), list[tuple[str, Order]])
    assert_type(keyed.process(track), Stream[bytes])
    names = lines.key_by(lambda line: line.upper())
    assert_type(keyed.join(names, within_secs=1), Stream[tuple[Order, str]])
    assert_type(keyed.join(names, within_secs=1, how="left"), Stream[tuple[Order, str | None]])
    assert_type(keyed.lookup(names), Stream[tuple[Order, str | None]])
    windows = keyed.window(Tumbling(secs=1))
    assert_type(collect(windows.sum(lambda o: o.cents)), list[WindowResult[str, int]])
    assert_type(windows.max(by=price).map(lambda result: result.value), Stream[Order])
    assert_type(windows.top(3, price).map(lambda result: result.value), Stream[list[Order]])
    assert_type(windows.collect(price).map(lambda result: result.value), Stream[list[float]])
    windows.count().map(lambda result: {"shop": result.key}).write(Files("out"))
"""


@pytest.fixture(scope="module")
def programs(blocks, tmp_path_factory):
    """All in one folder, because a checker takes seconds to start."""
    folder = tmp_path_factory.mktemp("programs")
    assert squall("init", folder).returncode == 0
    for path in list(folder.glob("*.py")):
        text = path.read_text().replace("from topology ", "from starter_topology ")
        path.rename(folder / f"starter_{path.name}").write_text(text)
    for page, prefix in ("docs/tutorial.md", "flow_"), ("docs/tutorial-bolts.md", "bolts_"):
        for each in blocks:
            if (each.page, each.language) == (page, "python"):  # each starts with "# NAME"
                text = each.text.replace("from topology ", f"from {prefix}topology ")
                write(folder, {prefix + text.split()[1]: text})
    write(folder, {f"{e.parent.name.replace('-', '_')}.py": e.read_text() for e in EXAMPLES})
    write(folder, {"own_classes.py": OWN_CLASSES, "own_flow.py": FLOW})
    assert len(list(folder.glob("*.py"))) == 2 + 5 + len(EXAMPLES) + 2 and EXAMPLES
    return folder


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=["mypy", "pyright"],
)
def test_a_checker_accepts_the_programs(programs, checker):
    command = [sys.executable, "-m", *checker, *programs.glob("*.py")]
    offline = {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it looks for a newer release
    result = subprocess.run(
        command, cwd=programs, env=os.environ | offline, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_initialize_still_takes_pystorms_keywords():
    class Counting(Bolt):
        def initialize(self, conf, context):
            super().initialize(storm_conf=conf, context=context)
            self.count = 0

    bolt = Counting()
    bolt.initialize({}, {})
    assert bolt.count == 0
