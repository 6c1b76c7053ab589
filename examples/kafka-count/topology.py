"""Counts the records of each key in the topic `clicks`, and writes each new count to `counts`.

squall run examples/kafka-count/topology.py -c kafka.bootstrap.servers=localhost:9092
"""

from squall import Grouping, Topology
from squall.connectors import KafkaBolt, KafkaSpout
from squall.state import StatefulBolt


class Count(StatefulBolt):
    outputs = ["key", "count"]
    record_id = ["topic", "partition", "offset"]  # so that a replay is not counted again

    def update(self, state, tup):
        state["count"] = state.get("count", 0) + 1

    def report(self, state, tup):
        self.emit([tup.values.key, state["count"]])


class KafkaCount(Topology):
    config = {
        "topology.workers": 2,
        "kafka.bootstrap.servers": "localhost:9092",
        "kafka.topics": "clicks",
        "kafka.topic": "counts",
    }

    clicks = KafkaSpout.spec(par=2)
    count = Count.spec(inputs={clicks: Grouping.fields("key")}, par=2)
    # By key, so that one task writes a key's counts, in their order.
    counts = KafkaBolt.spec(inputs={count: Grouping.fields("key")}, value_field="count", par=2)
