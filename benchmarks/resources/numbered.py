"""A source that rewinds, and makes each record from its number."""

import time
from typing import Any

from report_folder import CONF_KEY, ReportFolder

from squall import Spout

_AT_ONCE = 100


class Numbered(Spout):
    """Reports `began` at its first record, and `committed` when a checkpoint holds its last one."""

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.size, self.reports = conf["benchmark.size"], ReportFolder(conf[CONF_KEY])
        self.cuts: list[float] = []  # when each checkpoint began

    def record(self, number: int) -> list[Any]:
        raise NotImplementedError

    def due(self) -> int:
        """The number of records that there are so far."""
        return self.size

    def restore(self, positions: dict[str, Any]) -> None:
        self.next = positions.get("next", 0)

    def snapshot(self) -> dict[str, int]:
        self.cuts.append(time.monotonic())
        self.reports.publish("cuts", count=len(self.cuts))
        return {"next": self.next}

    def next_tuple(self) -> None:
        if not self.next and not self.reports.read("began"):
            self.reports.publish("began")
        due = self.due()
        for number in range(self.next, min(due, self.next + _AT_ONCE)):
            self.emit(self.record(number), tup_id=number if number == due - 1 else None)
            self.next += 1

    def ack(self, tup_id: int) -> None:
        if tup_id == self.size - 1:
            self.reports.publish("committed")
