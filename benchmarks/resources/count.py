"""The second bolt: counts words, and publishes the counts on every tick. pystorm acks."""

from collections import Counter
from typing import Any

from pystorm import Bolt, Tuple
from report_folder import CONF_KEY, ReportFolder


class Count(Bolt):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.report_folder = ReportFolder(conf[CONF_KEY])
        self.counts: Counter[str] = Counter()

    def process(self, tup: Tuple) -> None:
        self.counts[tup.values[0]] += 1

    def process_tick(self, tup: Tuple) -> None:
        self.report_folder.publish("count", counts=self.counts)


if __name__ == "__main__":
    Count().run()
