"""`KafkaSpout` alone, feeding a bolt that only records when the last record has arrived."""

import json
import time
from pathlib import Path

from squall import Bolt, Topology
from squall.connectors import KafkaSpout


class Tally(Bolt):
    def initialize(self, conf, context):
        self.began, self.count, self.size = None, 0, 0

    def process_all(self, tups):
        self.began = self.began or time.monotonic()
        self.count += len(tups)
        self.size += sum(map(len, tups.column("value")))
        if self.count >= self.storm_conf["benchmark.records"]:
            tally = [self.count, self.size, time.monotonic() - self.began]
            Path(self.storm_conf["benchmark.tally"]).write_text(json.dumps(tally))


class Read(Topology):
    source = KafkaSpout.spec()
    tally = Tally.spec(inputs=[source])
