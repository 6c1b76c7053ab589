"""Numbered records through keyed state or windows. The conf says which, and how many."""

import os
import time
from typing import Any

from report_folder import CONF_KEY, ReportFolder

from squall import Bolt, Grouping, Spout, Topology, Tuples
from squall.state import AggregateBolt, Session, Sliding, Tumbling, Window, WindowedBolt

PER_KEY = 20  # records a key, so state grows in proportion to the records
ACTIVE_KEYS = 1000


class Records(Spout):
    outputs = ["key", "id", "time"]

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.size, self.emitted, self.acked = conf["benchmark.size"], 0, 0
        self.began = 0.0

    def next_tuple(self) -> None:
        number = self.emitted
        self.began = self.began or time.monotonic()
        if number <= self.size:  # an extra record with a far later time closes every window
            group, at = divmod(number, PER_KEY * ACTIVE_KEYS)
            seconds = 60 * group + at // ACTIVE_KEYS + 1000 * (number == self.size)
            self.emit([f"user{group}-{at % ACTIVE_KEYS}", number, seconds], tup_id=number)
            self.emitted += 1

    def ack(self, tup_id: int) -> None:
        self.acked += 1
        if self.acked > self.size:
            ReportFolder(self.storm_conf[CONF_KEY]).publish("records", began=self.began)

    def fail(self, tup_id: int) -> None:
        ReportFolder(self.storm_conf[CONF_KEY]).publish("records", failed=tup_id)


class Sizes(WindowedBolt):
    outputs = ["key", "count"]
    time_field = "time"
    idle_secs = 600

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.window = SHAPES[conf["benchmark.work"]]

    def process_window(self, window: Window) -> None:
        self.emit([*window.key, len(window.values)])


class Total(Bolt):
    """Publishes the sum of the counts once it reaches the expected total."""

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.total, self.expected = 0, conf["benchmark.expected"]

    def process_all(self, tups: Tuples) -> None:
        self.total += sum(tups.column("count"))
        if self.total >= self.expected:
            ReportFolder(self.storm_conf[CONF_KEY]).publish("total", total=self.total)


SHAPES = {
    "tumbling": Tumbling(secs=60),
    "sliding": Sliding(secs=60, every=20),
    "session": Session(gap_secs=10),
}


class Keyed(Topology):
    records = Records.spec()
    work = (
        Sizes.spec(inputs={records: Grouping.fields("key")})
        if os.environ.get("WORK") in SHAPES
        else AggregateBolt.spec(inputs={records: Grouping.fields("key")}, key="key")
    )
    total = Total.spec(inputs=[work])
