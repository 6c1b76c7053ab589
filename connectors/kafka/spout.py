"""A spout that reads Kafka topics."""

import time
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.options import KafkaSpoutOptions
from squall.connectors.kafka.reader import Reader
from squall.connectors.kafka.records import (
    UNREADABLE,
    Record,
    Row,
    dead_letter_headers,
    name_of,
    rows_of,
)
from squall.sdk.options import ConfigurableSpout
from squall.sdk.spout import UNSENDABLE, NotEmittedError

_LAST_LETTERS_SECS = 5  # for which a drain waits


class KafkaSpout(ConfigurableSpout[KafkaSpoutOptions]):
    """Shares partitions among its tasks, and commits an offset when all before it is acked."""

    options_type = KafkaSpoutOptions

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._clients = Clients(self)
        self._reader = Reader(self, self.options, self._clients)
        self.runtime_context.on_close(self._reader.close)
        self._uncommitted = self._reader.uncommitted
        # The last read, and how much of it has been emitted.
        self._serials: Sequence[int] = ()
        self._rows: list[Row] = []
        self._sent = 0
        self._batch_size = self.options.batch_size
        self._letters: dict[int, str] = {}  # records on their way to the dead-letter topic, and why
        self._in_flight = 0
        self._is_active = False

    def next_tuple(self) -> None:
        if self._letters:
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
        if self._reader.failure:
            raise self._reader.failure
        serials, records = self._reader.read()
        if not records:
            return False
        self.is_behind = self._reader.is_behind
        try:
            self._serials, self._rows = serials, rows_of(records, self.options)
        except UNREADABLE:
            rows = dict(zip(serials, map(self._row_of, serials, records), strict=True))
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
                self._refuse(serial, error)

    def _send(self, serial: int, row: Row) -> bool:
        try:
            self.emit(row, serial)
        except UNSENDABLE as error:
            self._refuse(serial, error)
            return False
        self._in_flight += 1
        return True

    def _retry(self) -> bool:
        """Whether it has emitted one."""
        now = time.monotonic()
        for _ in range(len(self._uncommitted.waiting)):
            with self._reader.lock:
                due = self._uncommitted.due(now)
            if due is None:
                break
            serial, record = due
            if serial in self._letters:
                self._post(serial, record)
            elif (row := self._row_of(serial, record)) and self._send(serial, row):
                return True
        return False

    def _row_of(self, serial: int, record: Record) -> Row | None:
        try:
            return rows_of([record], self.options)[0]
        except UNREADABLE as error:
            self._refuse(serial, error)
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

    def _refuse(self, serial: int, error: Exception) -> None:
        """No retry can help a record that cannot be read or emitted."""
        if self.options.retry_limit is not None:
            self._give_up(serial, str(error))
        elif (record := self._uncommitted.open.get(serial)) is not None:
            self._clients.report(
                f"Cannot get past {name_of(record)}: {error}. Name a dead_letter_topic for it.",
                kind="stuck",
            )
            self._put_off(serial)

    def _put_off(self, serial: int) -> None:
        with self._reader.lock:
            self._uncommitted.put_off(serial, time.monotonic())

    def _give_up(self, serial: int, reason: str) -> None:
        if (record := self._uncommitted.open.get(serial)) is None:  # its partition has moved
            return
        if self.options.dead_letter_topic:
            self._letters[serial] = reason
            self._post(serial, record)
        else:
            self._forget(serial, f"Dropped {name_of(record)}: {reason}")

    def _forget(self, serial: int, text: str) -> None:
        self.log(text, "warn")  # each of them, so that they can be found again
        self._clients.report(text, kind="given up")
        self._reader.given_up += 1
        self._uncommitted.done(serial)

    @cached_property
    def _producer(self) -> Any:
        return self._clients.producer(self.options.producer_settings(self.storm_conf))

    def _post(self, serial: int, record: Record) -> None:
        headers = dead_letter_headers(record, self._letters[serial])
        posted = partial(self._on_posted, serial, record)
        try:
            topic = self.options.dead_letter_topic
            self._producer.produce(
                topic, record.value(), record.key(), headers=headers, on_delivery=posted
            )
        except (BufferError, self._clients.kafka.KafkaException) as error:
            posted(error)

    def _on_posted(self, serial: int, record: Record, error: Any, _: Record = None) -> None:
        name, topic = name_of(record), self.options.dead_letter_topic
        if error is None:
            self._forget(serial, f"Sent {name} to {topic}: {self._letters.pop(serial)}")
        elif serial in self._uncommitted.open:
            self._clients.report(f"Cannot yet send {name} to {topic}: {error}", kind="undelivered")
            self._put_off(serial)
        else:
            del self._letters[serial]

    def activate(self) -> None:
        self._is_active = True

    def deactivate(self) -> None:
        self._is_active = False
        self._commit_if_drained()

    def _commit_if_drained(self) -> None:
        """The task may be ended as soon as its last verdict has been taken."""
        if not self._in_flight:
            if self._letters:
                self._producer.flush(_LAST_LETTERS_SECS)
            self._reader.commit()
