"""Offsets, retries, formats and options, without a broker."""

import json
from collections import Counter
from datetime import datetime
from decimal import Decimal

import numpy as np
import pytest
from confluent_kafka import Message, Producer
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from squall.connectors.kafka.offsets import Uncommitted, share_of
from squall.connectors.kafka.options import KafkaBoltOptions, KafkaSpoutOptions
from squall.connectors.kafka.records import UNREADABLE, rows_of, serialize
from squall.sdk.options import Feed, OptionError
from squall.stream.backoff import Retries

PARTITIONS = [("a", 0), ("a", 1), ("b", 0)]
MOST, RETRIES = 12, Retries(1, 4, 3)


class Offsets(RuleBasedStateMachine):
    """Against a model that keeps every record. A record is its partition and offset."""

    def __init__(self):
        super().__init__()
        self.tested = Uncommitted(lambda record: record, MOST, RETRIES)
        self.positions = dict.fromkeys(PARTITIONS, 5)
        self.tested.positions |= self.positions
        self.now, self.read = 0, 0
        self.undone, self.in_flight, self.due_at, self.failures = {}, [], {}, Counter()

    @rule(steps=st.lists(st.tuples(st.sampled_from(PARTITIONS), st.integers(0, 3)), max_size=6))
    def read_with_gaps(self, steps):
        records = []
        for partition, gap in steps[: self.tested.room()]:
            records.append((partition, self.positions[partition] + gap))
            self.positions[partition] += gap + 1
        serials = self.tested.add(records, 0, self.positions)
        self.undone |= zip(serials, records, strict=True)
        self.in_flight += serials
        self.read += len(records)

    @precondition(lambda self: self.in_flight)
    @rule(index=st.integers(0, 20), is_acked=st.booleans())
    def verdict(self, index, is_acked):
        serial = self.in_flight.pop(index % len(self.in_flight))
        if not is_acked:
            is_retried = self.tested.fail(serial, self.now)
            if serial not in self.undone:
                return
            self.failures[serial] += 1
            assert is_retried == (self.failures[serial] <= 3)
            if is_retried:
                self.due_at[serial] = self.now + [1, 2, 4][self.failures[serial] - 1]
                return
        self.tested.done(serial)
        self.undone.pop(serial, None)

    @rule(secs=st.integers(0, 3))
    def wait(self, secs):
        self.now += secs
        due = dict(iter(lambda: self.tested.due(self.now), None))
        assert due == {k: self.undone[k] for k, at in self.due_at.items() if at <= self.now}
        self.due_at = {k: at for k, at in self.due_at.items() if k not in due}
        self.in_flight += due

    @rule(partition=st.sampled_from(PARTITIONS))
    def move_away_and_back(self, partition):
        """Verdicts from before the move are still to come, and must count for nothing."""
        self.positions[partition] = self.tested.committable()[partition]
        self.tested.revoke([partition])
        assert partition not in self.tested.committable()
        self.tested.positions[partition] = self.positions[partition]
        self.undone = {k: record for k, record in self.undone.items() if record[0] != partition}
        self.due_at = {k: at for k, at in self.due_at.items() if k in self.undone}

    @invariant()
    def commits_just_the_acked_prefix(self):
        assert self.tested.committable() == {
            key: min([at, *(offset for each, offset in self.undone.values() if each == key)])
            for key, at in self.positions.items()
        }

    @invariant()
    def reads_only_so_far_ahead(self):
        assert self.tested.room() == MOST - (self.read - min(self.undone, default=self.read)) >= 0


TestOffsets = Offsets.TestCase
TestOffsets.settings = settings(max_examples=60, stateful_step_count=60)


def test_large_records_and_an_outage_each_stop_the_reading():
    tested = Uncommitted(lambda record: record, 1_000_000, Retries(0, 0, None))
    (large,) = tested.add([None], 300 << 20, {})
    assert tested.room() == 0
    tested.done(large)
    for serial in tested.add([None] * 10_000, 0, {}):
        assert tested.room() > 0 and tested.fail(serial, 0)
    assert tested.room() == 0


@given(st.integers(1, 10**6))
def test_a_delay_grows_to_its_limit(failures):
    retries = Retries(0.1, 10, None)
    assert 0.1 <= retries.delay(failures) <= retries.delay(failures + 1) <= 10


@given(st.dictionaries(st.sampled_from("abc"), st.integers(0, 9)), st.integers(1, 7))
def test_each_partition_has_one_task_and_the_shares_are_even(sizes, tasks):
    shares = [share_of(sizes, index, tasks) for index in range(tasks)]
    every = sorted((topic, number) for topic, size in sizes.items() for number in range(size))
    assert sorted(each for share in shares for each in share) == every
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def values(*given, **options):
    records = [Message(value=each) for each in given]
    return rows_of(records, KafkaSpoutOptions(**{"fields": ("value",), **options}), {})


@given(st.lists(st.none() | st.binary(), min_size=1), st.sampled_from(["text", "bytes"]))
def test_any_bytes_are_written_as_they_were_read(data, how):
    assert serialize([value for (value,) in values(*data, value_format=how)]) == data


def test_json_values_and_their_members():
    data = b'{"a":1e0,"b":[100000000000000000000]}', b'\xef\xbb\xbf{"a": "\xc3\xa9"}\r\n', None
    rows = values(*data, fields=(), json_fields=("a", "b"))
    assert rows == [(1.0, [10**20]), ("é", None), (None, None)]
    assert values(b"null", b'"x"', value_format="json") == [(None,), ("x",)]
    for bad in b"", b"{", b"[1]", b'{"a":"\xff"}', b"[" * 100_000:
        with pytest.raises(UNREADABLE):
            values(b"{}", bad, json_fields=("a",))


def test_what_is_not_text_or_bytes_is_written_as_json():
    column = [1, {"a": datetime(2020, 1, 2), "b": b"\0"}, "é", b"\xff", None]
    expected = [b"1", b'{"a":"2020-01-02T00:00:00","b":"AA=="}', "é".encode(), b"\xff", None]
    assert serialize(column) == expected
    assert serialize(["a", None], quote_text=True) == [b'"a"', None]
    assert json.loads(*serialize([["\udcff", b"\0"]])) == ["\udcff", "AA=="]
    assert serialize([Decimal("9007199254740993.01")]) == [b"9007199254740993.01"]
    assert serialize([Decimal("NaN")]) + serialize([np.array([1, 2])]) == [b"null", b"[1,2]"]


@pytest.mark.parametrize(
    ("kind", "conf", "problem"),
    [
        (KafkaSpoutOptions, {"bootstrap.servers": None, "topics": "a"}, "bootstrap_servers"),
        (KafkaSpoutOptions, {"topics": " , "}, "topics and topic_pattern"),
        (KafkaSpoutOptions, {"topics": "a b"}, "'a b' cannot be a topic"),
        (KafkaSpoutOptions, {"topics": "a, b", "dead.letter.topic": "b"}, "one of the topics"),
        (KafkaSpoutOptions, {"topic.pattern": "("}, "not a regular expression"),
        (KafkaSpoutOptions, {"topics": "a", "fields": ["val"]}, "kafka.fields"),
        (KafkaBoltOptions, {}, "topic is not set"),
        (KafkaBoltOptions, {"topic": "a", "key.field": "kye"}, "key_field names"),
        (KafkaBoltOptions, {"topic.field": 2}, "topic_field names"),
    ],
)
def test_wrong_options_are_refused(kind, conf, problem):
    conf = {f"kafka.{key}": value for key, value in ({"bootstrap.servers": "k"} | conf).items()}
    with pytest.raises(OptionError, match=problem):
        kind.of(conf).check([Feed("in", "default", ["key", "value"], None)], conf)


@pytest.mark.parametrize(
    ("properties", "is_idempotent", "in_flight"),
    [
        ({"max.in.flight": 5}, True, 5),
        ({"max.in.flight.requests.per.connection": "1"}, True, 1),
        ({"max.in.flight": "100", "acks": "ALL"}, True, 5),
        ({"max.in.flight": 100, "enable.idempotence": False}, False, 100),
        ({"acks": 1}, False, None),
        ({"message.send.max.retries": 0}, False, None),
    ],
)
def test_the_producer_is_idempotent_unless_that_cannot_be(properties, is_idempotent, in_flight):
    settings = KafkaBoltOptions(properties=properties).producer_settings({})
    Producer(settings | {"log_level": 0})  # which refuses a conflict, and has no broker to call
    assert settings["enable.idempotence"] == is_idempotent
    assert next((v for k, v in settings.items() if "in.flight" in k), None) == in_flight
