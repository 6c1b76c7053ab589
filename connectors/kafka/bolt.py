"""A bolt that writes to Kafka topics."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count, filterfalse, repeat
from math import inf
from operator import itemgetter
from typing import Any

from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.options import TOPIC, AvroSchema, KafkaBoltOptions
from squall.connectors.kafka.records import json_of, serialize
from squall.connectors.kafka.registry import registry_of
from squall.connectors.kafka.transactions import TransactionalWriter
from squall.connectors.kafka.writer import Outgoing, Writer
from squall.connectors.sink import Outage, Refusals, Row, Rows, Sink
from squall.sdk.component import any_parameter_names
from squall.sdk.options import OptionError
from squall.state.transactional import Transaction

_MIN_POLL_SECS, _MAX_POLL_SECS = 0.003, 0.1  # between polls for delivery reports
_RENEW_SECS = 3600
_UNWRITABLE = TypeError, ValueError, RecursionError


class KafkaBolt(Sink[KafkaBoltOptions]):
    """Writes a record for each input: in a transaction after each checkpoint, or else at once."""

    options_type = KafkaBoltOptions
    destination = "Kafka"

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._clients = Clients(self)
        self._registry = registry_of(self)
        self._reported_at = -inf
        self._poll_secs = _MIN_POLL_SECS
        self._transactions: TransactionalWriter | None = None
        self._is_checked = False
        settings, fail = self.options.producer_settings(storm_conf), self.runtime_context.fail
        if self.is_exact:
            self.runtime_context.on_close(self._close_transactions)
        else:
            self._writer = Writer(self._clients, settings, self.ack_all, fail, self._on_wait)

    def collect(self, ids: list[Any], rows: Rows) -> None:
        """Without transactions, each input is sent at once and acked when it is delivered."""
        if self.is_exact:
            return super().collect(ids, rows)
        with self.or_restart():  # the registry may refuse the schema
            records, bad = self._convert(rows)
        self._writer.write(self.refuse(ids, rows.values, bad), records)
        self._poll_secs = _MIN_POLL_SECS
        return self.set_timer(self._poll_secs)

    def abort(self) -> None:
        super().abort()
        if not self._is_checked:
            self._is_checked = self.retry(self._transactions_of(self.writer).check)

    def write(self, batches: Sequence[Rows], transaction: Transaction | None) -> Refusals:
        assert transaction
        records: dict[int, Outgoing] = {}
        refused: Refusals = {}
        for rows in batches:
            first = len(records) + len(refused)
            converted, bad = self._convert(rows)
            refused |= {first + at: reason for at, reason in bad.items()}
            positions = filterfalse(refused.__contains__, count(first))
            records.update(zip(positions, converted, strict=False))
        self.set_timer(_RENEW_SECS)
        return refused | self._transactions_of(transaction.writer).write(
            transaction.number, records
        )

    def _transactions_of(self, writer: str) -> TransactionalWriter:
        """After a change of the task count, a task first writes what other writers have left."""
        if self._transactions is None or self._transactions.name != writer:
            self._close_transactions()
            self._transactions = TransactionalWriter(
                self._clients, self.options, writer, self._on_wait
            )
        return self._transactions

    def _close_transactions(self) -> None:
        if self._transactions:
            self._transactions.close()

    def _convert(self, rows: Rows) -> tuple[list[Outgoing], Refusals]:
        """The records of the rows that can become one, and why the others cannot."""
        try:
            positions = self.options.positions(rows.feed)
        except OptionError as error:  # the rows are from before an update
            return [], dict.fromkeys(range(len(rows.values)), str(error))
        with suppress(*_UNWRITABLE):
            return self._records(rows.values, rows.feed.fields, *positions), {}
        records, bad = [], {}
        for index, row in enumerate(rows.values):
            try:
                records += self._records([row], rows.feed.fields, *positions)
            except _UNWRITABLE as error:
                bad[index] = str(error)
        return records, bad

    def _records(
        self,
        rows: list[Row],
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
            values: list[Any] = list(map(dict, map(zip, repeat(fields), rows)))
        else:
            values = list(map(itemgetter(value_at), rows))
        if options.value_schema:
            values = self._as_avro(topics, values, "value", options.value_schema)
        else:
            values = json_of(values) if value_at is None else serialize(values, options.quote_text)
        keys: Iterable[Any] = repeat(None)
        if key_at is not None:
            given, schema = list(map(itemgetter(key_at), rows)), options.key_schema
            keys = self._as_avro(topics, given, "key", schema) if schema else serialize(given)
        return list(zip(topics, values, keys, strict=False))

    def _as_avro(
        self, topics: Iterable[str], column: list[Any], part: str, schema: AvroSchema
    ) -> list[bytes | None]:
        assert self._registry
        encoder, pairs = self._registry.encoder, zip(topics, column, strict=False)
        return [encoder(f"{topic}-{part}", schema)(each) for topic, each in pairs]

    def _on_wait(self, queued: int) -> None:
        """A metric also shows the worker that the task is alive, so send one now and then."""
        if (now := time.monotonic()) >= self._reported_at + _MAX_POLL_SECS:
            self._reported_at = now
            self.report_metric("kafka.queued", queued)

    def process_timer(self) -> None:
        if self._transactions:
            self.set_timer(_RENEW_SECS)
            with suppress(Outage):  # the marker has days left
                self._transactions.renew()
            return
        self._writer.poll()
        if not self._writer.is_idle:
            self._poll_secs = min(_MAX_POLL_SECS, self._poll_secs * 1.5)
            self.set_timer(self._poll_secs)
