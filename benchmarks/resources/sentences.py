"""The spout: emits sentences as fast as it is asked to, and publishes its totals."""

import time
from typing import Any

from board import CONF_KEY, Board
from corpus import sentence
from pystorm import Spout

REPORT_SECONDS = 0.25


class Sentences(Spout):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.board = Board(conf[CONF_KEY])
        self.emitted = self.acked = self.failed = 0
        self.first_ack: float | None = None
        self.paused = False
        self.next_report = 0.0

    def next_tuple(self) -> None:
        # Files are touched on a timer, so that a sentence costs only a look at the clock.
        if time.monotonic() >= self.next_report:
            self.report()
        if not self.paused:
            self.emit([sentence(self.emitted)], tup_id=str(self.emitted))
            self.emitted += 1

    def ack(self, tup_id: str) -> None:
        if self.first_ack is None:
            self.first_ack = time.monotonic()
        self.acked += 1

    def fail(self, tup_id: str) -> None:
        self.failed += 1

    def report(self) -> None:
        self.next_report = time.monotonic() + REPORT_SECONDS
        self.paused = self.board.is_paused()
        self.board.publish(
            "sentences",
            emitted=self.emitted,
            acked=self.acked,
            failed=self.failed,
            first_ack=self.first_ack,
            paused=self.paused,
        )


if __name__ == "__main__":
    Sentences().run()
