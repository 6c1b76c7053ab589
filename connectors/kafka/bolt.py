"""A bolt that writes to Kafka topics."""

import time
from collections.abc import Iterable, Sequence
from itertools import repeat
from math import inf
from operator import itemgetter
from typing import Any

from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.options import TOPIC, KafkaBoltOptions
from squall.connectors.kafka.records import json_of, serialize
from squall.connectors.kafka.writer import Outgoing, Writer
from squall.connectors.sink import Sink
from squall.runtime.tuples import Tuples
from squall.sdk.component import any_parameter_names
from squall.sdk.options import feeds_of

_MIN_POLL_SECS, _MAX_POLL_SECS = 0.003, 0.1  # between polls for delivery reports
_UNWRITABLE = TypeError, ValueError, RecursionError


class KafkaBolt(Sink[KafkaBoltOptions]):
    """Writes a record for each input, and acks the input when the brokers have the record."""

    options_type = KafkaBoltOptions

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._feeds = {
            (feed.component, feed.stream): (feed, self.options.positions(feed))
            for feed in feeds_of(context)
        }
        settings = self.options.producer_settings(storm_conf)
        self._writer = Writer(Clients(self), settings, self.ack_all, self.fail_all, self._on_wait)
        self._reported_at = -inf
        self._poll_secs = _MIN_POLL_SECS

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
        self._writer.write(ids, records)
        self._poll_secs = _MIN_POLL_SECS
        self.set_timer(self._poll_secs)

    def _records(
        self,
        rows: list[Any],
        fields: Sequence[str],
        topic_at: int | None,
        key_at: int | None,
        value_at: int | None,
    ) -> list[Outgoing]:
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
            values = serialize(list(map(itemgetter(value_at), rows)), options.quote_text)
        keys = repeat(None) if key_at is None else serialize(list(map(itemgetter(key_at), rows)))
        return list(zip(topics, values, keys, strict=False))

    def _on_wait(self, queued: int) -> None:
        """A metric also shows the worker that the task is alive, so send one now and then."""
        if (now := time.monotonic()) >= self._reported_at + _MAX_POLL_SECS:
            self._reported_at = now
            self.report_metric("kafka.queued", queued)

    def process_timer(self) -> None:
        self._writer.poll()
        if not self._writer.is_idle:
            self._poll_secs = min(_MAX_POLL_SECS, self._poll_secs * 1.5)
            self.set_timer(self._poll_secs)
