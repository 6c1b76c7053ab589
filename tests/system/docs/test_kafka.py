"""The programs that use Kafka, against the mock broker that is built into librdkafka."""

import socket
from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from jars import ROOT
from projects import write
from squall.testing import LocalCluster
from waiting import until

IMPORTS = """
from squall import Topology
from squall.connectors import FileSpout, KafkaBolt, KafkaSpout
"""
CLICKS = [("ann", "/a"), ("bob", "/b"), ("ann", "/c"), ("cy", "/d"), ("ann", "/e"), ("bob", "/f")]
COUNTS = [("ann", 1), ("ann", 2), ("ann", 3), ("bob", 1), ("bob", 2), ("cy", 1)]
PARTITIONS = 4  # of each topic that the mock makes


class Broker:
    def __init__(self):
        self._producer = Producer({"test.mock.num.brokers": 1})
        [broker] = self._producer.list_topics(timeout=30).brokers.values()
        self.address = f"{broker.host}:{broker.port}"

    def write(self, topic, records):
        for number, (key, value) in enumerate(records):
            self._producer.produce(topic, value, key, partition=number % PARTITIONS)
        assert self._producer.flush(30) == 0

    def read(self, topic, at_least):
        self._producer.list_topics(topic, timeout=30)  # which makes the topic
        records = []
        with closing(Consumer({"bootstrap.servers": self.address, "group.id": "test"})) as consumer:
            consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(PARTITIONS)])

            def has_enough():
                records.extend(consumer.consume(100, 0.1))
                return len(records) >= at_least

            until(has_enough)
        return [(each.key().decode(), each.value().decode()) for each in records]

    def close(self):
        del self._producer  # the broker ends with it


@pytest.fixture
def broker():
    with closing(Broker()) as mock:
        mock.write("clicks", CLICKS)
        yield mock


def test_clicks_counts_each_record_once_through_a_restart(block, broker):
    program = block("docs/state.md", "class Clicks(").run()
    with LocalCluster(program["Clicks"], {"kafka.bootstrap.servers": broker.address}) as cluster:

        def has_counted(records):
            cluster.next_tuple("clicks")
            cluster.advance(0.1)
            return len(cluster.emitted("count")) >= records

        until(lambda: has_counted(6))
        assert sorted(cluster.emitted("count")) == COUNTS

        cluster.restart("count")
        broker.write("clicks", [("ann", "/g")])
        until(lambda: has_counted(7))
        assert cluster.emitted("count")[6:] == [("ann", 4)]


def test_copy_copies_keys_and_values(block, broker, running, tmp_path):
    copy = block("docs/kafka.md", "class Copy(").replacing("localhost:9092", broker.address)
    folder = write(tmp_path / "copy", {"topology.py": IMPORTS + copy.text})
    with running(folder / "topology.py"):
        assert sorted(broker.read("copies", 6)) == sorted(CLICKS)


def test_the_kafka_example_counts_each_key(broker, running):
    """The tests that run it on a real broker are heavy, so `make test` leaves them out."""
    servers = f"kafka.bootstrap.servers={broker.address}"
    installed = "topology.python.requirements=null"
    with running(ROOT / "examples/kafka-count/topology.py", "-c", servers, "-c", installed):
        assert sorted(broker.read("counts", 6)) == [(key, str(count)) for key, count in COUNTS]


def test_the_client_takes_the_properties_and_opens_with_tls(block, running, tmp_path):
    """The mock has no TLS, so this ends at the first bytes."""
    topology = f"""{IMPORTS}
class Secure(Topology):
    lines = FileSpout.spec(path="*.log")
    out = KafkaBolt.spec(inputs=[lines], topic="lines")
"""
    conf = block("docs/kafka.md", "kafka.properties:").text
    folder = write(tmp_path / "secure", {"topology.py": topology})
    properties = conf.replace("kafka.properties:", "kafka.properties=")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        servers = f"kafka.bootstrap.servers=127.0.0.1:{server.getsockname()[1]}"
        with (
            running(folder / "topology.py", "-c", servers, "-c", properties),
            server.accept()[0] as connection,
        ):
            connection.settimeout(30)
            assert connection.recv(2) == b"\x16\x03"  # a TLS handshake record
