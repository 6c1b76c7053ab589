"""Numbered records through keyed state or windows. $WORK says which, and the conf how many."""

import os
from typing import Any

from numbered import Numbered
from report_folder import CONF_KEY, ReportFolder

from squall import Bolt, Grouping, Topology, Tuples
from squall.state import AggregateBolt, Session, Sliding, Tumbling, Window, WindowedBolt

PER_KEY = 20  # records a key, so state grows in proportion to the records
ACTIVE_KEYS = 1000
CLOSING = 3  # further records, whose far later times close every window
SHAPES = {
    "tumbling by time": Tumbling(secs=60),
    "sliding by time": Sliding(secs=60, every=20),
    "session": Session(gap_secs=10),
    "tumbling by count": Tumbling(count=10),
    "sliding by count": Sliding(count=15, every=5),
}


class Records(Numbered):
    outputs = ["key", "id", "time"]

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(conf, context)
        self.closing_from = self.size
        self.size += CLOSING if conf["benchmark.work"] in SHAPES else 0

    def record(self, number: int) -> list[Any]:
        group, at = divmod(number, PER_KEY * ACTIVE_KEYS)
        if number >= self.closing_from:
            return ["closing", number, 60 * group + 1000 + at]
        return [f"user{group}-{at % ACTIVE_KEYS}", number, 60 * group + at // ACTIVE_KEYS]


class Sizes(WindowedBolt):
    outputs = ["key", "count"]

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.window = SHAPES[conf["benchmark.work"]]
        self.time_field = None if self.window.counted else "time"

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


class Keyed(Topology):
    records = Records.spec()
    work = (
        Sizes.spec(inputs={records: Grouping.fields("key")})
        if os.environ.get("WORK") in SHAPES
        else AggregateBolt.spec(inputs={records: Grouping.fields("key")}, key="key")
    )
    total = Total.spec(inputs=[work])
