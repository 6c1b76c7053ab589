"""A spout that reads Kafka topics."""

import time
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import repeat
from typing import Any

from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.group import Group
from squall.connectors.kafka.options import KafkaSpoutOptions
from squall.connectors.kafka.partitions import PartitionManager
from squall.connectors.kafka.reader import Reader
from squall.connectors.kafka.records import (
    UNREADABLE,
    Record,
    Row,
    dead_letter_headers,
    name_of,
    rows_of,
)
from squall.connectors.kafka.topics import Topics
from squall.sdk.component import any_parameter_names
from squall.sdk.options import ConfigurableSpout
from squall.sdk.spout import UNSENDABLE, NotEmittedError

_FLUSH_SECS = 5  # how long a drain waits for dead letters to be delivered


class KafkaSpout(ConfigurableSpout[KafkaSpoutOptions]):
    """Shares partitions among its tasks, and commits an offset when all before it is acked."""

    options_type = KafkaSpoutOptions

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._clients = Clients(self)
        settings = self.options.consumer_settings(f"{self.topology_name}.{self.component_name}")
        topics = Topics(self._clients, self.options)
        group = Group(self._clients, settings, storm_conf.get("storm.id", self.topology_name))
        self._reader = Reader(self._clients, self.options, settings, topics)
        self._manager = PartitionManager(self, self._clients, self._reader, topics, group)
        self.runtime_context.on_close(self._manager.close)
        self._uncommitted = self._reader.uncommitted
        # The last read, and how much of it has been emitted.
        self._serials: Sequence[int] = ()
        self._rows: list[Row] = []
        self._sent = 0
        self._batch_size = self.options.batch_size
        self._dead_letters: dict[int, str] = {}  # the reason for each one that is not yet delivered
        self._in_flight = 0
        self._is_active = False

    def next_tuple(self) -> None:
        if self._dead_letters:
            self._producer.poll(0)
        if self._uncommitted.waiting and self._retry():
            return None
        while self._sent < len(self._rows) or self._read():
            first = self._sent
            if self._batch_size > 1:
                self._sent = end = min(first + self._batch_size, len(self._rows))
                return self._send_all(self._serials[first:end], self._rows[first:end])
            self._sent += 1
            if self._send(self._serials[first], self._rows[first]):
                return None
        return None

    def _read(self) -> bool:
        if self._manager.failure:
            raise self._manager.failure
        serials, records, topic_ids = self._reader.read()
        if not records:
            return False
        self.is_behind = self._manager.is_behind
        try:
            self._serials, self._rows = serials, rows_of(records, self.options, topic_ids)
        except UNREADABLE:
            decoded = map(self._row_of, serials, records, repeat(topic_ids))
            rows = dict(zip(serials, decoded, strict=True))
            self._serials = [serial for serial, row in rows.items() if row]
            self._rows = list(filter(None, rows.values()))
        self._sent = 0
        return bool(self._rows)

    def _send_all(self, serials: Sequence[int], rows: list[Row]) -> None:
        self._in_flight += len(rows)
        try:
            self.emit_all(rows, serials)
        except NotEmittedError as problem:
            self._in_flight -= len(problem.errors)
            for serial, error in problem.errors:
                self._on_unusable(serial, error)

    def _send(self, serial: int, row: Row) -> bool:
        try:
            self.emit(row, serial)
        except UNSENDABLE as error:
            self._on_unusable(serial, error)
            return False
        self._in_flight += 1
        return True

    def _retry(self) -> bool:
        """Emit one record whose retry is due. Return False if there was none."""
        now = time.monotonic()
        for _ in range(len(self._uncommitted.waiting)):
            with self._reader.lock:
                due, topic_ids = self._uncommitted.due(now), self._reader.topic_ids
            if due is None:
                break
            serial, record = due
            if serial in self._dead_letters:
                self._send_dead_letter(serial, record)
            elif (row := self._row_of(serial, record, topic_ids)) and self._send(serial, row):
                return True
        return False

    def _row_of(self, serial: int, record: Record, topic_ids: Mapping[str, str]) -> Row | None:
        try:
            return rows_of([record], self.options, topic_ids)[0]
        except UNREADABLE as error:
            self._on_unusable(serial, error)
            return None

    def ack(self, tup_id: int) -> None:
        self._uncommitted.done(tup_id)
        self._in_flight -= 1
        if not self._is_active:
            self._commit_if_drained()

    def fail(self, tup_id: int) -> None:
        with self._reader.lock:
            is_retried = self._uncommitted.fail(tup_id, time.monotonic())
        if not is_retried:
            self._give_up(tup_id, "it has failed, and has had all its retries")
        self._in_flight -= 1
        if not self._is_active:
            self._commit_if_drained()

    def _on_unusable(self, serial: int, error: Exception) -> None:
        """No retry can help a record that cannot be read or emitted."""
        if self.options.retry_limit is not None:
            self._give_up(serial, str(error))
        elif (record := self._uncommitted.pending.get(serial)) is not None:
            self._clients.report(
                f"Cannot get past {name_of(record)}: {error}. Name a dead_letter_topic for it.",
                kind="stuck",
            )
            self._retry_later(serial)

    def _retry_later(self, serial: int) -> None:
        with self._reader.lock:
            self._uncommitted.retry_later(serial, time.monotonic())

    def _give_up(self, serial: int, reason: str) -> None:
        if (
            record := self._uncommitted.pending.get(serial)
        ) is None:  # its partition has been revoked
            return
        if self.options.dead_letter_topic:
            self._dead_letters[serial] = reason
            self._send_dead_letter(serial, record)
        else:
            self._count_given_up(serial, f"Dropped {name_of(record)}: {reason}")

    def _count_given_up(self, serial: int, text: str) -> None:
        self.log(text, "warn")  # errors are rate-limited, but the log names every record
        self._clients.report(text, kind="given up")
        self._manager.given_up += 1
        self._uncommitted.done(serial)

    @cached_property
    def _producer(self) -> Any:
        return self._clients.producer(self.options.dead_letter_settings(self.storm_conf))

    def _send_dead_letter(self, serial: int, record: Record) -> None:
        headers = dead_letter_headers(record, self._dead_letters[serial])
        on_report = partial(self._on_dead_letter_report, serial, record)
        try:
            topic = self.options.dead_letter_topic
            self._producer.produce(
                topic, record.value(), record.key(), headers=headers, on_delivery=on_report
            )
        except (BufferError, self._clients.kafka.KafkaException) as error:
            on_report(error)

    def _on_dead_letter_report(
        self, serial: int, record: Record, error: Any, _: Record = None
    ) -> None:
        name, topic = name_of(record), self.options.dead_letter_topic
        if error is None:
            self._count_given_up(
                serial, f"Sent {name} to {topic}: {self._dead_letters.pop(serial)}"
            )
        elif serial in self._uncommitted.pending:
            self._clients.report(f"Cannot yet send {name} to {topic}: {error}", kind="undelivered")
            self._retry_later(serial)
        else:
            del self._dead_letters[serial]

    def activate(self) -> None:
        self._is_active = True

    def deactivate(self) -> None:
        self._is_active = False
        self._commit_if_drained()

    def _commit_if_drained(self) -> None:
        """The task may be ended as soon as it has received its last ack or fail."""
        if not self._in_flight:
            if self._dead_letters:
                self._producer.flush(_FLUSH_SECS)
            self._manager.commit()
