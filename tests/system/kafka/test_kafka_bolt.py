"""The bolt against a real broker."""

import json
import signal

import pytest

from squall.connectors import KafkaBolt
from squall.testing import BoltTester
from waiting import until

pytestmark = pytest.mark.heavy


def bolt_of(broker, fields, **options):
    conf = {f"kafka.{key.replace('_', '.')}": value for key, value in options.items()}
    conf |= {"kafka.bootstrap.servers": broker.address, "topology.message.timeout.secs": 10_000}
    return BoltTester(KafkaBolt, fields, conf)


def settle(bolt, number):
    until(lambda: bolt.advance(0.1) or len(bolt.acked() + bolt.failed()) == number, 60)


def test_a_tuple_is_json_by_default_and_its_key_goes_where_javas_client_sends_it(broker, name):
    with bolt_of(broker, ["key", "count"], topic=broker.create(name, 7)) as bolt:
        bolt.send(["foobar", 1], ["abc", [2]])
        settle(bolt, 2)
    found = {each.key(): (each.partition(), json.loads(each.value())) for each in broker.read(name)}
    assert found == {  # by the hashes that Java's murmur2 gives
        b"foobar": ((-790332482 & 0x7FFFFFFF) % 7, {"key": "foobar", "count": 1}),
        b"abc": (479470107 % 7, {"key": "abc", "count": [2]}),
    }


def test_a_record_that_cannot_be_written_fails_alone(broker, name):
    other = broker.create(f"{name}-other")
    options = {"topic": broker.create(name), "topic_field": "to", "value_field": "value"}
    good = [(None, None), (other, b"\xff"), (name, "é")]
    bad = [("no such", "x"), (5, "x"), (name, "x" * 2_000_000), (name, "\ud800")]
    with bolt_of(broker, ["to", "value"], **options) as bolt:
        bolt.send(good[0], *bad, *good[1:])
        settle(bolt, 7)
        assert set(bolt.acked()) == set(good)
        errors = "".join(bolt.cluster.errors("tested"))
        assert "'no such' cannot be the name of a topic" in errors and "too large" in errors
    assert [each.value() for each in broker.read(name)] == [None, "é".encode()]
    assert [each.value() for each in broker.read(other)] == [b"\xff"]


def test_nothing_is_acked_before_its_delivery(broker, name):
    options = {"topic": broker.create(name), "properties": {"message.timeout.ms": 5000}}
    with bolt_of(broker, ["value"], value_field="value", **options) as bolt:
        broker.process.send_signal(signal.SIGSTOP)
        try:
            bolt.send([1], [""], [None])
            settle(bolt, 3)
        finally:
            broker.process.send_signal(signal.SIGCONT)
        assert (bolt.acked(), bolt.failed()) == ([], [(1,), ("",), (None,)])
        bolt.send([2])
        settle(bolt, 4)
        assert bolt.acked() == [(2,)]


def test_a_full_queue_is_waited_for(broker, name):
    properties = {"queue.buffering.max.messages": 10}
    options = {"topic": broker.create(name), "value_field": "value", "properties": properties}
    with bolt_of(broker, ["value"], **options) as bolt:
        bolt.send(*([number] for number in range(200)))
        settle(bolt, 200)
    assert [int(each.value()) for each in broker.read(name)] == list(range(200))
