"""A count for each of 10,000 keys. The spout writes down when each commit acks its tuples."""

import time
from pathlib import Path
from typing import Any

from squall import Grouping, Spout, Topology
from squall.state import StatefulBolt


class Steady(Spout):
    outputs = ["key"]

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.acks = Path(conf["benchmark.acks"]).open("a", buffering=1)  # noqa: SIM115
        self.emitted = 0

    def next_tuple(self) -> None:
        time.sleep(0.001)
        self.emitted += 1
        self.emit([self.emitted % 10_000], tup_id=self.emitted)

    def ack(self, tup_id: int) -> None:
        self.acks.write(f"{time.monotonic()}\n")


class Count(StatefulBolt):
    def update(self, state: dict[str, int], tup: Any) -> None:
        state["count"] = state.get("count", 0) + 1


class Counted(Topology):
    config = {"topology.workers": 2}
    keys = Steady.spec()
    count = Count.spec(inputs={keys: Grouping.fields("key")}, par=2)
