"""Reads records from the partitions that are assigned to one task. It commits nothing.

When a topic is deleted and created again, librdkafka goes on in the new one at its old offset, and
says nothing. The partition manager notices that at its next refresh, and has the new topic read
from its start. Until then the reader cannot tell which topic a record came from. So if the spout
emits `topic_id`, each read is held back until a broker has confirmed that the ids are unchanged.
"""

import threading
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from types import NoneType
from typing import Any, NamedTuple

from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.offsets import Partition, Uncommitted
from squall.connectors.kafka.options import KafkaSpoutOptions, Settings
from squall.connectors.kafka.records import Record, column_of, position_of
from squall.connectors.kafka.topics import Topics
from squall.stream.backoff import Retries

_READ_RECORDS = 2000
_CONFIRM_SECS = 0.01  # the longest that one call waits for the ids to be confirmed
_ASK_AGAIN_SECS = 0.5


class Read(NamedTuple):
    serials: Sequence[int] = ()
    records: Sequence[Record] = ()
    topic_ids: Mapping[str, str] = {}


class Reader:
    def __init__(
        self, clients: Clients, options: KafkaSpoutOptions, settings: Settings, topics: Topics
    ) -> None:
        self._clients, self._options, self._topics = clients, options, topics
        limit = options.retry_limit
        if limit is not None and options.batch_size > 1:
            limit += 1  # a record's first failure may be the fault of another in its batch
        retries = Retries(options.retry_secs, options.max_retry_secs, limit)
        self.lock = threading.RLock()  # guards `uncommitted`, `topic_ids` and the consumer
        self.uncommitted = Uncommitted(position_of, options.max_uncommitted, retries)
        self.topic_ids: Mapping[str, str] = {}  # replaced, never changed, since reads share it
        self._consumer = clients.consumer(settings)
        self._held = Read()
        self._confirmations: dict[str, Future[Any]] | None = None
        self._ask_at = 0.0

    def assign(self, starts: Mapping[Partition, int], topic_ids: Mapping[str, str]) -> None:
        with self.lock:
            self._consumer.incremental_assign(self._listed(starts))
            self.uncommitted.positions |= starts
            topics = {topic for topic, _ in self.uncommitted.positions}
            self.topic_ids = {topic: topic_ids[topic] for topic in topics}

    def revoke(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Stop reading the partitions, and return the offsets that may be committed for them."""
        with self.lock:
            offsets = self.uncommitted.committable()
            self._consumer.incremental_unassign(self._listed(dict.fromkeys(partitions, 0)))
            self.uncommitted.revoke(partitions)
        return {key: offsets[key] for key in partitions}

    def _listed(self, offsets: Mapping[Partition, int]) -> list[Any]:
        return [self._clients.kafka.TopicPartition(*key, at) for key, at in offsets.items()]

    def read(self) -> Read:
        """The records that have been fetched so far, if any."""
        if "topic_id" not in self._options.fields:
            return self._consume()
        if not self._held.records:
            self._held = self._consume()
        if not (self._held.records and self._is_confirmed()):
            return Read()
        read, self._held = self._held, Read()
        return read

    def _is_confirmed(self) -> bool:
        serials, records, ids = self._held
        if self._confirmations is None:
            if time.monotonic() < self._ask_at:
                return False
            topics = set(column_of(records, "topic"))
            self._confirmations = self._topics.describe([each for each in topics if ids[each]])
        if wait(self._confirmations.values(), _CONFIRM_SECS).not_done:
            return False
        answers, self._confirmations = self._confirmations.items(), None
        if all(
            not a.exception() and str(a.result().topic_id) == ids[topic] for topic, a in answers
        ):
            return True
        # If a topic is gone, the manager revokes its records. The others can be confirmed then.
        self._ask_at = time.monotonic() + _ASK_AGAIN_SECS
        pairs = zip(serials, records, strict=True)
        kept = {serial: each for serial, each in pairs if serial in self.uncommitted.pending}
        self._held = Read(list(kept), list(kept.values()), ids)
        return False

    def _consume(self) -> Read:
        with self.lock:
            count = min(self.uncommitted.room(), max(_READ_RECORDS, self._options.batch_size))
            records = self._consumer.consume(count, 0) if count else []
            if not records:
                return Read()
            errors = column_of(records, "error")
            located = records  # the messages that tell a position
            if set(map(type, errors)) != {NoneType}:  # an error cannot be compared with None
                # The end of a partition tells one too, which moves past aborted transactions.
                end = self._clients.kafka.KafkaError._PARTITION_EOF
                pairs = list(zip(records, errors, strict=True))
                located = [each for each, error in pairs if error is None or error.code() == end]
                records = [each for each, error in pairs if error is None]
                for error in errors:
                    if error is not None and error.code() != end:
                        self._clients.on_error(error)
            keys = zip(column_of(located, "topic"), column_of(located, "partition"), strict=True)
            lasts = dict(zip(keys, located, strict=True))
            positions = {key: last.offset() + (last.error() is None) for key, last in lasts.items()}
            serials = self.uncommitted.add(records, sum(map(len, records)), positions)
            return Read(serials, records, self.topic_ids)

    def close(self) -> None:
        self._consumer.close()
