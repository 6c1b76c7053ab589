"""One connector, with a spout or a bolt that uses little CPU. $WORK chooses the connector."""

import os
import zlib
from typing import Any

from numbered import Numbered
from report_folder import CONF_KEY, ReportFolder

from squall import Bolt, Topology, Tuples
from squall.connectors import FileSpout, JsonLinesBolt, SqlBolt


class Records(Numbered):
    """One in `benchmark.bad.every` has a negative amount, which the table refuses."""

    outputs = ["id", "time", "page", "amount"]

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(conf, context)
        self.bad_every = conf["benchmark.bad.every"]

    def record(self, number: int) -> list[Any]:
        amount = -1 if self.bad_every and number % self.bad_every == 0 else number
        return [number, 1.7e9 + number, f"/page/{number % 1000}", amount]


class Lines(FileSpout):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        ReportFolder(conf[CONF_KEY]).publish("began")
        super().initialize(conf, context)


class Checksum(Bolt):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.left, self.sum = conf["benchmark.size"], 0

    def process_all(self, tups: Tuples) -> None:
        self.sum += sum(map(zlib.crc32, map(str.encode, tups.column("line"))))
        self.left -= len(tups)
        if self.left <= 0:
            ReportFolder(self.storm_conf[CONF_KEY]).publish("lines", sum=self.sum)


class Connected(Topology):
    if os.environ.get("WORK") == "files":
        source = Lines.spec()
        sink = Checksum.spec(inputs=[source])
    else:
        source = Records.spec()
        sink = (SqlBolt if os.environ.get("WORK") == "sql" else JsonLinesBolt).spec(inputs=[source])
