"""One connector, with a spout or a bolt that uses little CPU. $WORK chooses the connector."""

import os
import time
import zlib
from typing import Any

from report_folder import CONF_KEY, ReportFolder

from squall import Bolt, Spout, Topology, Tuples
from squall.connectors import FileSpout, JsonLinesBolt, SqlBolt


class Records(Spout):
    """One in `benchmark.bad.every` has a negative amount, which the table refuses."""

    outputs = ["id", "time", "page", "amount"]

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.size, self.bad_every = conf["benchmark.size"], conf["benchmark.bad.every"]
        self.emitted = self.acked = self.failed = 0
        self.began = 0.0

    def next_tuple(self) -> None:
        self.began = self.began or time.monotonic()
        for number in range(self.emitted, min(self.size, self.emitted + 100)):
            amount = -1 if self.bad_every and number % self.bad_every == 0 else number
            self.emit([number, 1.7e9 + number, f"/page/{number % 1000}", amount], tup_id=number)
            self.emitted += 1

    def ack(self, tup_id: int) -> None:
        self.acked += 1
        if self.acked + self.failed == self.size:
            ReportFolder(self.storm_conf[CONF_KEY]).publish(
                "end", began=self.began, failed=self.failed
            )

    def fail(self, tup_id: int) -> None:
        self.failed += 1
        self.acked -= 1
        self.ack(tup_id)


class Lines(FileSpout):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        ReportFolder(conf[CONF_KEY]).publish("lines")
        super().initialize(conf, context)


class Checksum(Bolt):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.left, self.sum = conf["benchmark.size"], 0

    def process_all(self, tups: Tuples) -> None:
        self.sum += sum(map(zlib.crc32, map(str.encode, tups.column("line"))))
        self.left -= len(tups)
        if self.left <= 0:
            report_folder = ReportFolder(self.storm_conf[CONF_KEY])
            report_folder.publish("end", began=report_folder.read("lines")["time"], sum=self.sum)


class Connected(Topology):
    if os.environ.get("WORK") == "files":
        source = Lines.spec()
        sink = Checksum.spec(inputs=[source])
    else:
        source = Records.spec()
        sink = (SqlBolt if os.environ.get("WORK") == "sql" else JsonLinesBolt).spec(inputs=[source])
