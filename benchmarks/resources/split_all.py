"""The first bolt, a batch at a time."""

from typing import Any

from report_folder import CONF_KEY, ReportFolder

from squall import Bolt, Tuples


class Split(Bolt):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        ReportFolder(conf[CONF_KEY]).publish("split")

    def process_all(self, tups: Tuples) -> None:
        self.emit_all([[word] for each in tups.column("sentence") for word in each.split()])


if __name__ == "__main__":
    Split().run()
