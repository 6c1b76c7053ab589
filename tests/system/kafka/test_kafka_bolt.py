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


def test_batches_above_the_topics_limit_fail_no_record_that_fits(broker, name):
    broker.create(name, config={"max.message.bytes": str(256 << 10)})
    rows = [(str(number), "x" * 10_000) for number in range(2000)]
    too_large = ("large", "x" * 300_000)
    with bolt_of(broker, ["key", "value"], topic=name, value_field="value") as bolt:
        bolt.send(*rows[:700], too_large, *rows[700:])
        settle(bolt, 2001)
        assert bolt.failed() == [too_large]
        assert 256 << 9 < bolt.instance._writer._settings["batch.size"] < 1_000_000
    assert sorted(int(each.key()) for each in broker.read(name)) == list(range(2000))


@pytest.mark.parametrize("properties", [{}, {"acks": 1}, {"batch.num.messages": 4}])
def test_a_compacted_topic_refuses_only_keyless_records_and_ends_with_the_newest(
    broker, name, properties
):
    """In batches of four, records that follow a refused batch are delivered before it."""
    broker.create(name, config={"cleanup.policy": "compact"})
    rows = [(None if number in (2, 9) else "abc"[number % 3], number) for number in range(20)]
    rows.append(("", 20))  # an empty key is a key
    options = {"topic": name, "value_field": "value", "properties": properties}
    with bolt_of(broker, ["key", "value"], **options) as bolt:
        bolt.send(*rows)
        settle(bolt, 21)
        assert set(bolt.failed()) == {(None, 2), (None, 9)}
        assert f"Cannot write to {name}" in bolt.cluster.errors("tested")[0]
    written = [(each.key().decode(), int(each.value())) for each in broker.read(name)]
    assert set(written) == {row for row in rows if row[0] is not None}
    assert dict(written) == {"a": 18, "b": 19, "c": 17, "": 20}
    assert len(written) <= 19 + 3  # at most one repeat for each key


def test_many_keyless_records_do_not_fail_the_others(broker, name):
    broker.create(name, config={"cleanup.policy": "compact"})
    rows = [(str(number) if number % 2 else None, "same") for number in range(400)]
    with bolt_of(broker, ["key", "value"], topic=name, value_field="value") as bolt:
        bolt.send(*rows)
        settle(bolt, 400)
        assert sorted(bolt.acked()) == sorted(rows[1::2])
    assert broker.ends(name) == [200]


def test_it_goes_on_writing_when_its_topic_is_recreated(broker, name):
    with bolt_of(broker, ["value"], topic=broker.create(name), value_field="value") as bolt:
        bolt.send([1])
        settle(bolt, 1)
        broker.delete(name)
        broker.create(name)
        bolt.send([2])
        settle(bolt, 2)
        assert bolt.acked() == [(1,), (2,)]
    assert [each.value() for each in broker.read(name)] == [b"2"]
