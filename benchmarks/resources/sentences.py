"""The spout: emits sentences as fast as it is asked to, and publishes its totals."""

import time
from typing import Any

from corpus import sentence
from pystorm import Spout
from report_folder import CONF_KEY, ReportFolder

REPORT_SECONDS = 0.25


class Sentences(Spout):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.report_folder = ReportFolder(conf[CONF_KEY])
        self.emitted = self.acked = self.failed = 0
        self.first_ack: float | None = None
        self.paused = False
        self.next_report = 0.0
        self.pace: Pace | None = None

    def next_tuple(self) -> None:
        # Files are read and written on a timer, so that each sentence only reads the clock.
        if time.monotonic() >= self.next_report:
            self.report()
        if not self.paused or (self.pace and self.pace.admits(self.emitted)):
            self.emitted += self.send()

    def send(self) -> int:
        self.emit([sentence(self.emitted)], tup_id=str(self.emitted))
        return 1

    def ack(self, tup_id: str) -> None:
        if self.first_ack is None:
            self.first_ack = time.monotonic()
        if self.pace:
            self.pace.note_ack(int(tup_id))
        self.acked += 1

    def fail(self, tup_id: str) -> None:
        self.failed += 1

    def report(self) -> None:
        self.next_report = time.monotonic() + REPORT_SECONDS
        self.paused = self.report_folder.is_paused()
        order = self.report_folder.read("order")
        if order and not (self.pace and self.pace.order == order):
            self.pace = Pace(order, self.emitted)
        self.report_folder.publish(
            "sentences",
            emitted=self.emitted,
            acked=self.acked,
            failed=self.failed,
            first_ack=self.first_ack,
            paused=self.paused,
            **(self.pace.figures() if self.pace else {}),
        )


class Pace:
    """A request that a paused spout emit some more tuples, at a given rate or at full speed."""

    def __init__(self, order: dict[str, Any], first: int) -> None:
        self.order, self.first = order, first
        self.began = time.monotonic()
        self.latencies: list[float] = []

    def due(self, number: int) -> float:
        return self.began + (number - self.first) / self.order["rate"]

    def admits(self, number: int) -> bool:
        if number - self.first >= self.order["tuples"]:
            return False
        if self.order["sleeps"]:
            time.sleep(max(0.0, self.due(number) - time.monotonic()))
        return not self.order["rate"] or time.monotonic() >= self.due(number)

    def note_ack(self, number: int) -> None:
        """Measure from when the tuple was due, so that a stall counts for every delayed tuple."""
        if self.order["rate"]:
            self.latencies.append(time.monotonic() - self.due(number))

    def figures(self) -> dict[str, Any]:
        is_done = len(self.latencies) == self.order["tuples"]
        ordered = sorted(self.latencies) if is_done else []
        return {
            "order": self.order["time"],
            "began": self.began,
            "median": ordered[len(ordered) // 2] if ordered else None,
            "p99": ordered[len(ordered) * 99 // 100] if ordered else None,
        }


if __name__ == "__main__":
    Sentences().run()
