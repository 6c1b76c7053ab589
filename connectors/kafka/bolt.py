"""A bolt that writes to Kafka topics."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import repeat
from operator import itemgetter
from typing import Any

from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.options import TOPIC, KafkaBoltOptions
from squall.connectors.kafka.records import json_of, written
from squall.connectors.sink import Sink
from squall.runtime.tuples import Tuples
from squall.sdk.options import feeds_of

_SOONEST_SECS, _LATEST_SECS = 0.003, 0.1  # between looks for what has been delivered
_UNWRITABLE = TypeError, ValueError, RecursionError

Written = tuple[str, bytes | None, bytes | None]  # a topic, a value and a key


class KafkaBolt(Sink[KafkaBoltOptions]):
    """Writes a record for each input, and acks that when the brokers have it."""

    options_type = KafkaBoltOptions

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._feeds = {
            (feed.component, feed.stream): (feed, self.options.positions(feed))
            for feed in feeds_of(context)
        }
        self._clients = Clients(self)
        self._producer = self._clients.producer(self.options.producer_settings(storm_conf))
        self._wait_secs = _SOONEST_SECS

    def process_all(self, tups: Tuples) -> None:
        feed, positions = self._feeds[tups.component, tups.stream]
        ids, rows = self.rows_of(tups, feed, feed.fields)
        try:
            records = self._records(rows, feed.fields, *positions)
        except _UNWRITABLE:
            records, bad = [], {}
            for index, row in enumerate(rows):
                try:
                    records += self._records([row], feed.fields, *positions)
                except _UNWRITABLE as error:
                    bad[index] = str(error)
            ids = self.refuse(ids, rows, bad)
        self._send(ids, records)
        self._wait_secs = _SOONEST_SECS
        self.set_timer(self._wait_secs)

    def _records(
        self,
        rows: list[Any],
        fields: Sequence[str],
        topic_at: int | None,
        key_at: int | None,
        value_at: int | None,
    ) -> list[Written]:
        options = self.options
        topics: Iterable[Any] = repeat(options.topic)
        if topic_at is not None:
            topics = [options.topic if row[topic_at] is None else row[topic_at] for row in rows]
            for each in set(topics):
                if not (isinstance(each, str) and TOPIC.fullmatch(each)):
                    raise ValueError(f"{each!r} cannot be the name of a topic")
        if value_at is None:
            values = json_of(list(map(dict, map(zip, repeat(fields), rows))))
        else:
            values = written(list(map(itemgetter(value_at), rows)), options.quote_text)
        keys = repeat(None) if key_at is None else written(list(map(itemgetter(key_at), rows)))
        return list(zip(topics, values, keys, strict=False))

    def _send(self, ids: Sequence[Any], records: list[Written]) -> None:
        delivery = _Delivery(self, ids, records)
        produce, report = self._producer.produce, delivery.on_report
        for record in records:
            while True:
                try:
                    produce(*record, -1, report)
                except BufferError:
                    if self._make_room():
                        continue
                    delivery.lose(record, "the record is larger than the producer's whole queue")
                except self._clients.kafka.KafkaException as error:
                    delivery.lose(record, error.args[0].str())
                    self._producer.poll(0)  # raises if the error was fatal
                break

    def _make_room(self) -> bool:
        """Waiting here holds back the tasks upstream."""
        queued = len(self._producer)
        self.report_metric("kafka.queued", queued)  # which also shows that the task is alive
        self._producer.poll(_LATEST_SECS)
        return bool(queued)

    def process_timer(self) -> None:
        self._producer.poll(0)
        if len(self._producer):
            self._wait_secs = min(_LATEST_SECS, self._wait_secs * 1.5)
            self.set_timer(self._wait_secs)


class _Delivery:
    """Of records that came together. A callback for each would cost as much as all the rest."""

    def __init__(self, bolt: KafkaBolt, ids: Sequence[Any], records: list[Written]) -> None:
        self._bolt, self._ids, self._records = bolt, ids, records
        self._left = len(records)

    def on_report(self, error: Any, message: Any) -> None:
        if error is not None:
            return self.lose((message.topic(), message.value(), message.key()), error.str())
        self._left -= 1
        if not self._left:
            self._bolt.ack_all(self._ids)  # which changes nothing for those that have failed

    def lose(self, record: Written, why: str) -> None:
        """A report says only what the record held, so all that are like it fail."""
        alike = self._ids_by_content[_content(*record)]
        self._bolt.fail_all(alike)
        alike.clear()
        self._bolt._clients.report(f"Cannot write to {record[0]}: {why}", kind=why)
        self.on_report(None, None)

    @cached_property
    def _ids_by_content(self) -> dict[Written, list[Any]]:
        found = defaultdict(list)
        for tuple_id, record in zip(self._ids, self._records, strict=True):
            found[_content(*record)].append(tuple_id)
        return dict(found)


def _content(topic: str, value: bytes | None, key: bytes | None) -> Written:
    return topic, value or None, key or None
