"""A count for each key, with one source task and one counting task for each of $HOSTS hosts."""

import os
import time
from typing import Any

from report_folder import CONF_KEY, ReportFolder

from squall import Grouping, Spout, Topology
from squall.state import StatefulBolt

_HOSTS = int(os.environ.get("HOSTS", "1"))
_AT_ONCE = 100


class Paced(Spout):
    """Its tasks take turns at the numbers, which fall due as the report `pace` says."""

    outputs = ["key"]

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.reports, self.keys = ReportFolder(conf[CONF_KEY]), conf["benchmark.keys"]
        tasks = sorted(int(n) for n, name in context["task->component"].items() if name == "paced")
        self.index, self.step = tasks.index(context["taskid"]), len(tasks)
        self.cuts = 0

    def restore(self, positions: dict[str, Any]) -> None:
        self.next = positions.get(str(self.index), self.index)

    def snapshot(self) -> dict[str, int]:
        if not self.index:
            self.cuts += 1
            self.reports.publish("cuts", count=self.cuts)
        return {str(self.index): self.next}

    def next_tuple(self) -> None:
        now = time.monotonic()  # first, so that an old pace is never applied to a later time
        pace = self.reports.read("pace")
        due = pace["first"] + int((now - pace["time"]) * pace["rate"])
        for number in range(self.next, due, self.step)[:_AT_ONCE]:
            self.emit([number % self.keys])
            self.next = number + self.step


class Count(StatefulBolt):
    def update(self, state: dict[str, int], tup: Any) -> None:
        state["count"] = state.get("count", 0) + 1


class OnEachHost(Topology):
    paced = Paced.spec(par=_HOSTS)
    count = Count.spec(inputs={paced: Grouping.fields("key")}, par=_HOSTS)
