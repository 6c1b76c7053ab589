"""A bolt that writes to Kafka topics."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import Any

from squall.connectors.kafka_client import Clients
from squall.connectors.kafka_options import TOPIC, KafkaBoltOptions
from squall.connectors.kafka_records import json_of, written
from squall.python.options import ConfigurableBolt, feeds_of
from squall.python.tuples import Tuples

_SOONEST_SECS, _LATEST_SECS = 0.003, 0.1  # between looks for what has been delivered
_UNWRITABLE = TypeError, ValueError, IndexError, RecursionError


class KafkaBolt(ConfigurableBolt[KafkaBoltOptions]):
    """Writes a record for each input, and acks that when the brokers have it."""

    options_type = KafkaBoltOptions
    auto_ack = False

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._feeds = {
            (feed.component, feed.stream): (feed.fields, *self.options.positions(feed))
            for feed in feeds_of(context)
        }
        self._clients = Clients(self)
        self._producer = self._clients.producer(self.options.producer_settings(storm_conf))
        self._delivered: list[Any] = []
        self._wait_secs = _SOONEST_SECS

    def process_all(self, tups: Tuples) -> None:
        feed = self._feeds[tups.component, tups.stream]
        try:
            self._send(tups.ids, self._records(tups.values, *feed))
        except _UNWRITABLE:
            for tup in tups:
                try:
                    self._send([tup.id], self._records([tup.values], *feed))
                except _UNWRITABLE as error:
                    self.raise_exception(error, tup)
                    self.fail(tup)
        self._wait_secs = _SOONEST_SECS
        self.set_timer(self._wait_secs)

    def _records(
        self,
        rows: list[Any],
        fields: Sequence[str],
        topic_at: int | None,
        key_at: int | None,
        value_at: int | None,
    ) -> Iterable[tuple[Any, Any, Any]]:
        """Topics, values and keys. If any cannot be written, it raises before one is."""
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
        return zip(topics, values, keys, strict=False)

    def _send(self, ids: Sequence[Any], records: Iterable[tuple[Any, Any, Any]]) -> None:
        produce, report = self._producer.produce, self._on_report
        for tuple_id, (topic, value, key) in zip(ids, records, strict=True):
            while True:
                try:
                    produce(topic, value, key, -1, partial(report, tuple_id))
                except BufferError:
                    if self._make_room():
                        continue
                    self._clients.report("A record is larger than the producer's whole queue")
                    self.fail(tuple_id)
                except self._clients.kafka.KafkaException as error:
                    self._refuse(tuple_id, topic, error.args[0])
                break

    def _make_room(self) -> bool:
        """Waiting here holds back the tasks upstream."""
        queued = len(self._producer)
        self.report_metric("kafka.queued", queued)  # which also shows that the task is alive
        self._collect(_LATEST_SECS)
        return bool(queued)

    def _on_report(self, tuple_id: Any, error: Any, record: Any) -> None:
        if error is None:
            self._delivered.append(tuple_id)
        else:
            self._refuse(tuple_id, record.topic(), error)

    def _refuse(self, tuple_id: Any, topic: str, error: Any) -> None:
        self.fail(tuple_id)
        if error.code() == self._clients.kafka.KafkaError._FATAL:
            self._producer.poll(0)  # raises, with the cause
        self._clients.report(f"Cannot write to {topic}: {error.str()}", kind=error.code())

    def _collect(self, secs: float) -> None:
        self._producer.poll(secs)
        delivered, self._delivered = self._delivered, []
        self.ack_all(delivered)

    def process_timer(self) -> None:
        self._collect(0)
        if len(self._producer):
            self._wait_secs = min(_LATEST_SECS, self._wait_secs * 1.5)
            self.set_timer(self._wait_secs)
