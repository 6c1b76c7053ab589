"""Avro from one topic to another, on a real broker with a mock registry."""

import io

import fastavro
import pytest

from kafka_pipelines import run_until, spout_conf
from schema_registry import MockRegistry
from squall import Topology
from squall.connectors import KafkaBolt, KafkaSpout
from squall.flow import Flow, Kafka
from squall.testing import FlowTester, LocalCluster
from waiting import until

pytestmark = pytest.mark.heavy


def record_of(**fields):
    listed = [{"name": name, "type": kind} for name, kind in fields.items()]
    return {"type": "record", "name": "Click", "fields": listed}


def framed(number, schema, value):
    fastavro.schemaless_writer(file := io.BytesIO(), schema, value)
    return number.to_bytes(5) + file.getvalue()


@pytest.mark.parametrize("eager", [False, True])
def test_records_of_two_schemas_are_copied_and_bad_ones_set_aside(broker, name, eager):
    old, new, out = record_of(n="long"), record_of(user="string", n="long"), record_of(n="int")
    with MockRegistry() as registry:
        first, second = (registry.add(f"{name}-value", each) for each in (old, new))
        values = [
            framed(first, old, {"n": 1}),
            b"not Avro",
            framed(second, new, {"user": "ann", "n": 2**40}),
            framed(second, new, {"user": "bo", "n": 3}),
        ]
        broker.write(broker.create(name), [(None, each) for each in values])
        topic, registry.failures = broker.create(f"{name}-out"), 2

        class Copy(Topology):
            config = spout_conf(broker, name) | {"kafka.schema.registry": registry.url}
            clicks = KafkaSpout.spec(value_format="avro", fields=[], json_fields=["n"])
            copies = KafkaBolt.spec(inputs=[clicks], topic=topic, value_schema=out, eager=eager)

        with LocalCluster(Copy, {"topology.checkpoints": True}) as cluster:
            run_until(cluster, lambda: cluster.dead_letters("copies") and broker.read(topic)[1:])
            assert [each[:3] for each in cluster.dead_letters("clicks")] == [(name, 0, 1)]
            assert cluster.dead_letters("copies") == [(2**40,)]
        (number,) = registry.subjects[f"{topic}-value"]
    assert [e.value() for e in broker.read(topic)] == [
        framed(number, out, {"n": n}) for n in (1, 3)
    ]


def test_a_flow_copies_each_record_once_through_crashes(broker, name):
    schema = record_of(n="long")
    with MockRegistry() as registry:
        topics = [broker.create(each) for each in (name, f"{name}-out")]
        numbers = [registry.add(f"{each}-value", schema) for each in topics]
        servers = spout_conf(broker, name)["kafka.bootstrap.servers"]
        source, sink = (Kafka(servers, e, "avro", schema_registry=registry.url) for e in topics)
        flow = Flow()
        clicks = flow.read(source, name="clicks")
        clicks.map(lambda click: {"n": -click["n"]}).write(sink, name="copies")
        with FlowTester(flow, real=["clicks", "copies"]) as tester:
            for end, victim in (10, "clicks"), (20, "copies"), (30, "clicks"):
                values = [framed(numbers[0], schema, {"n": n}) for n in range(end - 10, end)]
                broker.write(topics[0], [(None, each) for each in values])
                tester.cluster.next_tuple("clicks")
                tester.restart(victim)
                until(lambda end=end: tester.advance(1) or len(broker.read(topics[1])) >= end)
    wanted = [framed(numbers[1], schema, {"n": -n}) for n in range(30)]
    assert [each.value() for each in broker.read(topics[1])] == wanted
