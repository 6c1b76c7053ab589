"""The first bolt: emits each word of a sentence. pystorm anchors and acks."""

from typing import Any

from pystorm import Bolt, Tuple
from report_folder import CONF_KEY, ReportFolder


class Split(Bolt):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        ReportFolder(conf[CONF_KEY]).publish("split")  # The harness needs only the pid.

    def process(self, tup: Tuple) -> None:
        for word in tup.values[0].split():
            self.emit([word])


if __name__ == "__main__":
    Split().run()
