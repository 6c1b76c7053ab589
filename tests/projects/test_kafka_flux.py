"""Storm's Kafka classes in Flux files."""

import json

import pytest
import yaml
from confluent_kafka import Consumer

from squall.connectors import catalog
from squall.projects.flux.reader import read_flux
from squall.stream.errors import InvalidTopologyError

K = "org.apache.storm.kafka."
SERIAL = "org.apache.kafka.common.serialization."
INTERVAL = f"{K}spout.KafkaSpoutRetryExponentialBackoff$TimeInterval"
PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule required"


def bean(name, class_name, *arguments, **rest):
    return {"id": name, "className": class_name, "constructorArgs": list(arguments), **rest}


def call(name, *arguments):
    return {"name": name, "args": list(arguments)}


def ref(name):
    return {"ref": name}


@pytest.fixture
def read(tmp_path):
    def read(*beans, builder=(), bolt=None, topics=(["a", "b"],), config=(), spout=()):
        made = bean("builder", f"{K}spout.KafkaSpoutConfig$Builder", "k:9092", *topics)
        usual = [
            call("withTopicSelector", "out"),
            call("withProducerProperties", {"bootstrap.servers": "k:9092"}),
        ]
        mapper = f"{K}bolt.mapper.FieldNameBasedTupleToKafkaMapper"
        calls = [*usual, call("withTupleToKafkaMapper", ref("mapper")), *(bolt or ())]
        components = [
            made | {"configMethods": list(builder)},
            bean("config", f"{K}spout.KafkaSpoutConfig", ref("builder")),
            bean("mapper", mapper, "key", "value"),
            *beans,
        ]
        file = {
            "name": "t",
            "config": dict(config),
            "components": components,
            "spouts": [bean("in", f"{K}spout.KafkaSpout", ref("config"), **dict(spout))],
            "bolts": [bean("out", f"{K}bolt.KafkaBolt", configMethods=calls * (bolt != []))],
            "streams": [{"from": "in", "to": "out", "grouping": {"type": "SHUFFLE"}}],
        }
        (tmp_path / "t.yaml").write_text(yaml.safe_dump(file))
        read.topology = topology = read_flux(tmp_path / "t.yaml").topology
        confs = []
        for component in map(topology.component, ["in", "out"]):
            own = json.loads(component.json_conf)
            catalog.check(component, topology, dict(config) | own)
            confs.append({key.removeprefix("kafka."): value for key, value in own.items()})
        return confs

    return read


def test_a_spout_has_storms_fields_and_its_builders_settings(read):
    properties = {
        "group.id": "2024",
        "value.deserializer": f"{SERIAL}ByteArrayDeserializer",
        "max.poll.records": 200,
        "fetch.max.wait.ms": 50,
    }
    retry = f"{K}spout.KafkaSpoutRetryExponentialBackoff"
    spout, _ = read(
        bean("short", INTERVAL, 20, "MILLISECONDS"),
        {"id": "long", "className": INTERVAL, "factory": "seconds", "factoryArgs": [3]},
        bean("retry", retry, ref("short"), ref("short"), 4, ref("long")),
        builder=[
            call("setProp", properties),
            call("setProp", "auto.offset.reset", "none"),
            call("setFirstPollOffsetStrategy", "UNCOMMITTED_LATEST"),
            call("setOffsetCommitPeriodMs", 2500),
            call("setPollTimeoutMs", 200),
            call("setRetry", ref("retry")),
        ],
        spout={"properties": [{"name": "deadLetterTopic", "value": "dead"}]},
    )
    assert spout == {
        **{"bootstrap.servers": "k:9092", "topics": ["a", "b"], "group.id": "2024"},
        **{"key.format": "text", "value.format": "bytes", "start": "uncommitted_latest"},
        **{"commit.secs": 2.5, "retry.secs": 0.02, "max.retry.secs": 3, "max.retries": 4},
        "properties": {"fetch.wait.max.ms": "50", "auto.offset.reset": "error"},
        "dead.letter.topic": "dead",
    }
    fields = read.topology.component("in").streams["default"].fields
    assert fields == ("topic", "partition", "offset", "key", "value")


def test_a_pattern_and_the_translator_of_fluxs_example(read):
    pattern = {"className": "java.util.regex.Pattern", "factory": "compile", "factoryArgs": ["a.*"]}
    spout, _ = read(
        {"id": "pattern", **pattern},
        bean("values", "org.apache.storm.flux.examples.OnlyValueRecordTranslator"),
        builder=[
            call("setRecordTranslator", ref("values")),
            call("setProcessingGuarantee", "NO_GUARANTEE"),
        ],
        topics=[ref("pattern")],
    )
    assert (spout["topic.pattern"], spout["max.retries"]) == ("a.*", 0)
    assert read.topology.component("in").streams["default"].fields == ("value",)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (("DefaultTopicSelector", 2024), {"topic": "2024"}),
        (("FieldNameTopicSelector", "topic", "rest"), {"topic.field": "topic", "topic": "rest"}),
        (("FieldIndexTopicSelector", 0, "rest"), {"topic.field": 0, "topic": "rest"}),
    ],
)
def test_a_bolts_selector_and_properties(read, selector, expected):
    puts = {
        "bootstrap.servers": "other:9092",
        "acks": 1,
        "key.serializer": f"{SERIAL}StringSerializer",
        "sasl.jaas.config": f'{PLAIN} username=ann\n password="a \\"b=c\\";";',
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": "ca.pem",
    }
    _, bolt = read(
        bean("selector", f"{K}bolt.selector.{selector[0]}", *selector[1:]),
        bean("p", "java.util.Properties", configMethods=[call("put", *e) for e in puts.items()]),
        bolt=[call("withTopicSelector", ref("selector")), call("withProducerProperties", ref("p"))],
    )
    login = {"sasl.username": "ann", "sasl.password": 'a "b=c";'}
    assert bolt == expected | {
        "bootstrap.servers": "other:9092",
        "value.field": "value",
        "properties": {"acks": "1", "ssl.ca.location": "ca.pem", **login},
    }


def test_properties_that_librdkafka_lacks_are_dropped_and_numbers_kept_in_its_ranges(read):
    given = {
        **{"ssl.protocol": "TLSv1.2", "ssl.enabled.protocols": ["TLSv1.2", "TLSv1.3"]},
        **{"ssl.truststore.password": "unused", "exclude.internal.topics": True},
        **{"interceptor.classes": "", "fetch.max.bytes": 2**31 - 1, "connections.max.idle.ms": -1},
    }
    spout, _ = read(builder=[call("setProp", given)])
    assert spout["properties"] == {"fetch.max.bytes": "2000000000", "connections.max.idle.ms": "0"}
    Consumer(spout["properties"] | {"group.id": "g", "log_level": 0}).close()


def test_a_bare_bolt_takes_the_confs_topic_and_wants_the_field_message(read):
    with pytest.raises(InvalidTopologyError, match=r"value_field names \['message'\]"):
        read(bolt=[], config={"topic": "out", "kafka.bootstrap.servers": "k:9092"})
    assert json.loads(read.topology.component("out").json_conf)["kafka.topic"] == "out"


@pytest.mark.parametrize(
    ("where", "given", "named"),
    [
        ("builder", call("setProcessingGuarantee", "AT_MOST_ONCE"), "AT_MOST_ONCE"),
        ("builder", call("setRecordTranslator", ref("mine")), "com.example.Mine"),
        ("builder", call("setRecordTranslator", ref("by")), "ByTopicRecordTranslator"),
        ("builder", call("setRetry", 5), "its retries"),
        ("builder", call("setColour", "red"), "setColour"),
        ("builder", call("setFirstPollOffsetStrategy", "SOON"), "soon"),
        ("builder", call("setProp", "enable.auto.commit", True), "enable.auto.commit"),
        ("builder", call("setProp", "key.deserializer", f"{SERIAL}LongDeserializer"), "LongDes"),
        ("builder", call("setProp", "ssl.truststore.location", "a.jks"), "JKS file for ssl.trust"),
        ("builder", call("setProp", "sasl.jaas.config", "Krb password=hunter2;"), "jaas"),
        ("builder", call("setProp", "client.id", ref("by")), "client.id"),
        ("builder", call("setProp", "ssl.enabled.protocols", "TLSv1.3"), "cannot rule out TLSv1.2"),
        ("builder", call("setProp", "ssl.cipher.suites", "TLS_AES_128_GCM_SHA256"), "OpenSSL's"),
        ("builder", call("setProp", "exclude.internal.topics", False), "exclude.internal.topics"),
        ("builder", call("setProp", "auto.offset.reset", "by_duration:P1D"), "by_duration"),
        ("bolt", call("withProducerCallback", "x"), "withProducerCallback"),
        ("bolt", call("withProducerProperties", {"partitioner.class": "P"}), "partitioner.class"),
        ("bolt", call("withTupleToKafkaMapper", ref("by")), "ByTopicRecordTranslator"),
        ("bolt", call("addComponentConfig", "a", [{"b": ref("by")}], ref("by")), "addComponent"),
    ],
)
def test_what_cannot_be_mapped_is_refused_by_name(read, where, given, named):
    beans = bean("mine", "com.example.Mine"), bean("by", f"{K}spout.ByTopicRecordTranslator")
    with pytest.raises(InvalidTopologyError, match=named) as raised:
        read(*beans, **{where: [given]})
    assert "hunter2" not in str(raised.value)
