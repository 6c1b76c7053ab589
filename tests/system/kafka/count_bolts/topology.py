"""Counts the records of each key in the topic `clicks`, and writes each count to `counts`, once."""

from typing import Any

from squall import Grouping, Topology, Tuple
from squall.connectors import KafkaBolt, KafkaSpout
from squall.state import StatefulBolt


class Count(StatefulBolt):
    outputs = ["key", "count"]

    def update(self, state: dict[Any, Any], tup: Tuple) -> None:
        state["count"] = state.get("count", 0) + 1

    def report(self, state: dict[Any, Any], tup: Tuple) -> None:
        self.emit([tup.values.key, state["count"]])


class KafkaCount(Topology):
    config = {
        "topology.workers": 2,
        "kafka.bootstrap.servers": "localhost:9092",
        "kafka.topics": "clicks",
        "kafka.topic": "counts",
    }

    clicks = KafkaSpout.spec(fields=["key"], par=2)
    count = Count.spec(inputs={clicks: Grouping.fields("key")}, par=2)
    # Grouped by key, so that one task writes all of a key's counts, in order.
    counts = KafkaBolt.spec(inputs={count: Grouping.fields("key")}, value_field="count", par=2)
