"""The keyed count on Squall. The benchmark's conf names the brokers and topics."""

from squall import Grouping, Topology
from squall.connectors import KafkaBolt, KafkaSpout
from squall.state import AggregateBolt


class Count(Topology):
    source = KafkaSpout.spec(fields=["partition", "offset", "key"])
    count = AggregateBolt.spec(inputs={source: Grouping.fields("key")}, key="key")
    sink = KafkaBolt.spec(inputs=[count], value_field="count")
