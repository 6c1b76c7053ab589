"""The Kafka spout in a topology without checkpoints.

Each record is tracked until it is acked or given up, and the group's offsets are the only
positions. A partition may move to another task at any time, since a repeat does no harm here.
"""

import threading
import time
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import repeat
from math import inf
from typing import Any

from squall.connectors.kafka.dead_letters import DeadLetterTopic, letter_of_record
from squall.connectors.kafka.offsets import Partition, Uncommitted, share_of
from squall.connectors.kafka.options import KafkaSpoutOptions
from squall.connectors.kafka.partitions import PartitionManager
from squall.connectors.kafka.records import UNREADABLE, Record, Row, name_of, position_of, rows_of
from squall.connectors.kafka.registry import registry_of
from squall.connectors.kafka.topics import Topic
from squall.sdk.options import ConfigurableSpout
from squall.sdk.spout import UNSENDABLE, NotEmittedError
from squall.stream.backoff import Retries

_FLUSH_SECS = 5  # how long a drain waits for dead letters to be delivered
_READ_RECORDS = 2000


class _Manager(PartitionManager):
    """Assigns and revokes partitions from its own thread."""

    def __init__(self, spout: ConfigurableSpout[KafkaSpoutOptions]) -> None:
        options = spout.options
        super().__init__(spout, confirms_ids="topic_id" in options.fields)
        limit = options.retry_limit
        if limit is not None and options.batch_size > 1:
            limit += 1  # a record's first failure may be the fault of another in its batch
        retries = Retries(options.retry_secs, options.max_retry_secs, limit)
        self.lock = threading.RLock()  # guards `uncommitted` and the reader
        self.uncommitted = Uncommitted(position_of, options.max_uncommitted, retries)
        # True until the task has read up to the ends that the previous lag report saw.
        self.is_behind = True
        self._share: set[Partition] = set()
        self._has_several = True

    def _divide(self, topics: Mapping[str, Topic]) -> None:
        reader, uncommitted = self.reader, self.uncommitted
        sizes = {name: len(topic.leaders) for name, topic in topics.items()}
        self._has_several = sum(sizes.values()) > 1  # a single partition is read in order
        self.is_behind &= self._has_several
        self._share = share_of(sizes, self.task_index, self.task_count)

        ids = {name: topic.id for name, topic in topics.items()}
        deleted = {key for key in reader.assigned if ids.get(key[0]) != reader.topic_ids[key[0]]}
        for topic in sorted({topic for topic, _ in deleted}):
            self.report_deleted(topic)
        if revoked := deleted | (reader.assigned - self._share):
            with self.lock:
                offsets = uncommitted.committable()
                reader.revoke(revoked)
                uncommitted.revoke(revoked)
            with self._committing():
                self._group.commit({key: offsets[key] for key in revoked - deleted}, ids)
        if starts := self._starts(self._share - reader.assigned):
            with self._committing():
                self._group.commit(starts, ids)  # or a restart would look for `latest` again
            with self.lock:
                reader.assign(starts, ids)
                uncommitted.positions |= starts
        if revoked or starts:
            self.log_assigned()

    def _committable(self) -> tuple[Mapping[Partition, int], Mapping[str, str]]:
        with self.lock:
            return self.uncommitted.committable(), self.reader.topic_ids

    def _retrying(self) -> int:
        return len(self.uncommitted.waiting)

    def _report_lag(self, offsets: Mapping[Partition, int]) -> None:
        ends = self.readable_ends
        with self.lock:
            positions = dict(self.uncommitted.positions)
        self.is_behind = self._has_several and (
            not ends or any(positions.get(key, -1) < ends.get(key, inf) for key in self._share)
        )
        super()._report_lag(offsets)


class TrackedInput:
    """Commits an offset when all before it is acked."""

    def __init__(self, spout: ConfigurableSpout[KafkaSpoutOptions]) -> None:
        self._spout, self._options = spout, spout.options
        self.manager = _Manager(spout)
        self.manager.start()
        self._clients, self._uncommitted = self.manager.clients, self.manager.uncommitted
        # The last read, and how much of it has been emitted.
        self._serials: Sequence[int] = ()
        self._rows: list[Row] = []
        self._sent = 0
        self._registry = registry_of(spout)
        self._batch_size = self._options.batch_size
        self._dead_letters: dict[int, str] = {}  # the reason for each one that is not yet delivered
        self._in_flight = 0
        self._is_active = False

    def next_tuple(self) -> None:
        if self._dead_letters:
            self._dead_letter_topic.flush(0)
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
        if self.manager.failure:
            raise self.manager.failure
        with self.manager.lock:
            most = min(self._uncommitted.room(), max(_READ_RECORDS, self._batch_size))
            records, positions = self.manager.reader.read(most)
            if not positions:
                return False
            serials = self._uncommitted.add(records, sum(map(len, records)), positions)
            topic_ids = self.manager.reader.topic_ids
        if not records:
            return False
        self._spout.is_behind = self.manager.is_behind
        try:
            self._serials, self._rows = (
                serials,
                rows_of(records, self._options, topic_ids, self._registry),
            )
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
            self._spout.emit_all(rows, serials)
        except NotEmittedError as problem:
            self._in_flight -= len(problem.errors)
            for serial, error in problem.errors:
                self._on_unusable(serial, error)

    def _send(self, serial: int, row: Row) -> bool:
        try:
            self._spout.emit(row, serial)
        except UNSENDABLE as error:
            self._on_unusable(serial, error)
            return False
        self._in_flight += 1
        return True

    def _retry(self) -> bool:
        """Emit one record whose retry is due. Return False if there was none."""
        now = time.monotonic()
        for _ in range(len(self._uncommitted.waiting)):
            with self.manager.lock:
                due, topic_ids = self._uncommitted.due(now), self.manager.reader.topic_ids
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
            return rows_of([record], self._options, topic_ids, self._registry)[0]
        except UNREADABLE as error:
            self._on_unusable(serial, error)
            return None

    def ack(self, tup_id: int) -> None:
        self._uncommitted.done(tup_id)
        self._in_flight -= 1
        if not self._is_active:
            self._commit_if_drained()

    def fail(self, tup_id: int) -> None:
        with self.manager.lock:
            is_retried = self._uncommitted.fail(tup_id, time.monotonic())
        if not is_retried:
            self._give_up(tup_id, "it has failed, and has had all its retries")
        self._in_flight -= 1
        if not self._is_active:
            self._commit_if_drained()

    def _on_unusable(self, serial: int, error: Exception) -> None:
        """No retry can help a record that cannot be read or emitted."""
        if self._options.retry_limit is not None:
            self._give_up(serial, str(error))
        elif (record := self._uncommitted.pending.get(serial)) is not None:
            self._clients.report(
                f"Cannot get past {name_of(record)}: {error}. Name a dead_letter_topic for it.",
                kind="stuck",
            )
            self._retry_later(serial)

    def _retry_later(self, serial: int) -> None:
        with self.manager.lock:
            self._uncommitted.retry_later(serial, time.monotonic())

    def _give_up(self, serial: int, reason: str) -> None:
        if (
            record := self._uncommitted.pending.get(serial)
        ) is None:  # its partition has been revoked
            return
        if self._options.dead_letter_topic:
            self._dead_letters[serial] = reason
            self._send_dead_letter(serial, record)
        else:
            self._count_given_up(serial, f"Dropped {name_of(record)}: {reason}")

    def _count_given_up(self, serial: int, text: str) -> None:
        self._spout.log(text, "warn")  # errors are rate-limited, but the log names every record
        self._clients.report(text, kind="given up")
        self.manager.given_up += 1
        self._uncommitted.done(serial)

    @cached_property
    def _dead_letter_topic(self) -> DeadLetterTopic:
        return DeadLetterTopic(self._clients, self._options, self._spout.storm_conf)

    def _send_dead_letter(self, serial: int, record: Record) -> None:
        letter = letter_of_record(record, self._dead_letters[serial])
        self._dead_letter_topic.send(letter, partial(self._on_dead_letter_report, serial, record))

    def _on_dead_letter_report(self, serial: int, record: Record, error: Any) -> None:
        name, topic = name_of(record), self._options.dead_letter_topic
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
                self._dead_letter_topic.flush(_FLUSH_SECS)
            self.manager.commit()
