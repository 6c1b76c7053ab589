"""A count for each key. $WORK is `steady`, into SQL, or `bursts`, over keys that are stored."""

import os
import time
from itertools import accumulate
from typing import Any

from numbered import Numbered
from report_folder import CONF_KEY, ReportFolder

from squall import Bolt, Grouping, Topology, Tuples
from squall.connectors import SqlBolt
from squall.state import StatefulBolt


class Steady(Numbered):
    """Its records arrive by the clock, even while it is not running or is not asked for them."""

    outputs = ["key", "number"]

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(conf, context)
        self.rate, self.keys, self.began = conf["benchmark.rate"], conf["benchmark.keys"], 0.0

    def due(self) -> int:
        self.began = self.began or self.reports.read("began")["time"]
        return int((time.monotonic() - self.began) * self.rate)

    def record(self, number: int) -> list[Any]:
        return [number % self.keys, number]


class Bursts(Numbered):
    """Emits each burst after a commit, so that the next checkpoint holds all of it."""

    outputs = ["key", "number"]

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(conf, context)
        self.ends, self.burst = list(accumulate(conf["benchmark.bursts"])), 0
        self.first_key, self.stride = conf["benchmark.first.key"], conf["benchmark.stride"]

    def due(self) -> int:
        return self.ends[min(self.burst, len(self.ends) - 1)]

    def record(self, number: int) -> list[Any]:
        return [self.first_key + number * self.stride % self.size, number]

    def ack(self, tup_id: int) -> None:
        self.reports.publish(f"burst-{self.burst}", cut=self.cuts[-1])
        self.burst += 1


class Count(StatefulBolt):
    outputs = ["number", "count"]

    def update(self, state: dict[str, int], tup: Any) -> None:
        state["count"] = state.get("count", 0) + 1

    def report(self, state: dict[str, int], tup: Any) -> None:
        self.emit([tup.values.number, state["count"]])


class Total(Bolt):
    """Reports when the counts of each burst have all come, and their sum so far."""

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.ends, self.records, self.total = list(accumulate(conf["benchmark.bursts"])), 0, 0

    def process_all(self, tups: Tuples) -> None:
        self.records += len(tups)
        self.total += sum(tups.column("count"))
        if self.records in self.ends:
            name = f"counted-{self.ends.index(self.records)}"
            ReportFolder(self.storm_conf[CONF_KEY]).publish(name, total=self.total)


_IS_STEADY = os.environ.get("WORK") == "steady"


class Checkpointed(Topology):
    records = (Steady if _IS_STEADY else Bursts).spec()
    count = Count.spec(inputs={records: Grouping.fields("key")}, par=2 if _IS_STEADY else 1)
    sink = (SqlBolt if _IS_STEADY else Total).spec(inputs=[count])
