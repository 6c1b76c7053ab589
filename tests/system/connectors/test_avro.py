"""Avro against a mock registry. Confluent's own serializers are the other side."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext

from schema_registry import MockRegistry
from squall.connectors.kafka.options import KafkaSpoutOptions
from squall.connectors.kafka.registry import registry_of
from squall.sdk.options import OptionError

PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
ORDER = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "n", "type": "int"},
        {"name": "price", "type": PRICE},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "note", "type": ["null", "string"], "default": None},
    ],
}
VALUE = {"n": 1, "price": Decimal("1.50"), "at": datetime(2025, 3, 1, tzinfo=UTC), "note": "ä"}
CONTEXT = SerializationContext("orders", "value")
NAMING = {"subject.name.strategy": lambda context, _: f"{context.topic}-{context.field}"}


@pytest.fixture
def server():
    with MockRegistry() as made:
        yield made


@pytest.fixture
def said():
    return []


@pytest.fixture
def registry(server, said):
    options = KafkaSpoutOptions(schema_registry=server.url, value_format="avro")
    context = SimpleNamespace(error=said.append)
    return registry_of(SimpleNamespace(options=options, runtime_context=context, log=print))


@pytest.mark.parametrize(("schema", "value"), [(ORDER, VALUE), ("string", "a"), ("bytes", b"\1")])
def test_it_agrees_with_confluents_serializers(server, registry, schema, value):
    client = SchemaRegistryClient({"url": server.url})
    theirs = AvroSerializer(client, json.dumps(schema), conf=NAMING)(value, CONTEXT)
    assert registry.decode(theirs) == value
    assert registry.encoder("orders-value", "latest")(value) == theirs
    ours = registry.encoder("other-value", schema)(value)
    assert AvroDeserializer(client, conf=NAMING)(ours, CONTEXT) == value


def test_a_schema_that_refers_to_another(server, registry):
    server.add("order", ORDER | {"namespace": "shop"})
    pair = [{"name": name, "type": "shop.Order"} for name in "ab"]
    references = [{"name": "shop.Order", "subject": "order", "version": 1}]
    server.add("pair", {"type": "record", "name": "Pair", "fields": pair}, references=references)
    value = {"a": VALUE, "b": VALUE}
    assert registry.decode(registry.encoder("pair", "latest")(value)) == value


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b'{"n": 1}', "does not begin with a zero byte"),
        (b"", "does not begin"),
        (b"\0\0\0\0\x09", "has no schema 9"),
        (b"\0\0\0\0\1\2", "does not fit the Avro schema 1"),
        (b"\0\0\0\0\2", "PROTOBUF, and not Avro"),
    ],
)
def test_bad_records(server, registry, data, reason):
    server.add("a", ORDER)
    server.add("b", "message A {}", schemaType="PROTOBUF")
    with pytest.raises(ValueError, match=reason):
        registry.decode(data)


@pytest.mark.parametrize(
    "change", [{"n": 1.5}, {"n": 2**31}, {"n": None}, {"price": Decimal("0.001")}, {"other": 1}]
)
def test_a_value_is_never_changed_to_fit(registry, change):
    encode = registry.encoder("orders-value", ORDER)
    assert encode({k: v for k, v in VALUE.items() if k != "note"}).endswith(b"\0")
    with pytest.raises(ValueError, match="does not fit its Avro schema"):
        encode(VALUE | change)


def test_an_outage_is_waited_out_and_a_refused_schema_is_no_fault_of_a_record(
    server, registry, said
):
    number, server.failures = server.add("a", '"int"'), 2
    assert registry.decode(number.to_bytes(5) + b"\4") == 2
    assert "Waiting for the schema registry" in said[0]
    server.frozen.add("a")
    with pytest.raises(OptionError, match="refuses the schema of a: It is incompatible"):
        registry.encoder("a", ORDER)
