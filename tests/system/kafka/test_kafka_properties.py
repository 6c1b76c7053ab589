"""Every property of Kafka's Java clients, from Flux to librdkafka."""

import subprocess
from pathlib import Path

import pytest
from confluent_kafka import KafkaException, Producer

from harness.broker import kafka_lib
from squall.projects.flux.kafka_properties import consumer_options, producer_options
from squall.stream.errors import InvalidTopologyError
from tools import require

pytestmark = pytest.mark.heavy
REFUSED = ("serializer", ".class", ".reporters", "jaas.config", "store.location", ".providers")


def test_each_is_refused_at_submit_or_known_to_librdkafka():
    require("java", "mvn")
    command = ["java", "-cp", f"{kafka_lib()}/*", Path(__file__).with_name("Properties.java")]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert len(lines) > 200
    for client, name, value in (line.split("\t") for line in lines):
        translate = consumer_options if client == "consumer" else producer_options
        try:
            properties = translate({name: value}).get("properties", {})
        except InvalidTopologyError as error:
            assert name.endswith(REFUSED) and name in str(error)
            continue
        # The client checks properties in order, so it gets to the last only if it takes the others.
        with pytest.raises(KafkaException, match='No such configuration property: "the-end"'):
            Producer(properties | {"the-end": 1})
