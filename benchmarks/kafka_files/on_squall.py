"""The keyed count on Squall. The benchmark's conf names the brokers and topics."""

import time
from pathlib import Path

from squall import Grouping, Topology
from squall.connectors import KafkaBolt, KafkaSpout
from squall.state import AggregateBolt


class TimedSpout(KafkaSpout):
    began = None

    def set_split(self, name):
        """Notes the time of the first emit."""
        if self.began is None:
            self.began = time.time()
            Path(self.storm_conf["benchmark.tally"]).write_text(str(self.began))
        super().set_split(name)


class Count(Topology):
    source = TimedSpout.spec(fields=["key"])
    count = AggregateBolt.spec(inputs={source: Grouping.fields("key")}, key="key")
    sink = KafkaBolt.spec(inputs=[count], value_field="count")
