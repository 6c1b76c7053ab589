"""Reads records from the partitions that are assigned to one task. It commits nothing.

When a topic is deleted and created again, librdkafka goes on in the new one at its old offset, and
says nothing. The partition manager notices that at its next refresh, and has the new topic read
from its start. Until then the reader cannot tell which topic a record came from. So where that
matters, each read is held back until a broker has confirmed that the ids are unchanged.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from types import NoneType
from typing import Any, NamedTuple

from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.offsets import Partition
from squall.connectors.kafka.options import Settings
from squall.connectors.kafka.records import Record, column_of, position_of, runs_of
from squall.connectors.kafka.topics import Topics

_CONFIRM_SECS = 0.01  # the longest that one call waits for the ids to be confirmed
_ASK_AGAIN_SECS = 0.5


class Read(NamedTuple):
    records: Sequence[Record] = ()
    positions: Mapping[Partition, int] = {}  # the next offset of each partition that has moved


class Reader:
    """Its calls must not overlap."""

    def __init__(
        self, clients: Clients, settings: Settings, topics: Topics, confirms: bool
    ) -> None:
        self._clients, self._topics, self._confirms = clients, topics, confirms
        self.topic_ids: Mapping[str, str] = {}  # replaced, never changed, since threads share it
        self.assigned: set[Partition] = set()
        self._paused: set[Partition] = set()
        self._consumer = clients.consumer(settings)
        self._held = Read()
        self._confirmations: dict[str, Future[Any]] | None = None
        self._ask_at = 0.0

    def assign(self, starts: Mapping[Partition, int], topic_ids: Mapping[str, str]) -> None:
        self._consumer.incremental_assign(self._listed(starts))
        self.assigned |= starts.keys()
        self.topic_ids = {**self.topic_ids, **{topic: topic_ids[topic] for topic, _ in starts}}

    def revoke(self, partitions: Collection[Partition]) -> None:
        gone = set(partitions)
        self.pause_only(self._paused - gone)  # a pause would outlast the assignment
        self._consumer.incremental_unassign(self._listed(dict.fromkeys(gone, 0)))
        self.assigned -= gone
        self._confirmations = None
        self._held = Read(
            [each for each in self._held.records if position_of(each)[0] not in gone],
            {key: at for key, at in self._held.positions.items() if key not in gone},
        )

    def pause_only(self, partitions: set[Partition]) -> None:
        """Fetch nothing from these partitions, and resume all others."""
        if resumed := self._paused - partitions:
            self._consumer.resume(self._listed(dict.fromkeys(resumed, 0)))
        if paused := partitions - self._paused:
            self._consumer.pause(self._listed(dict.fromkeys(paused, 0)))
        self._paused = partitions

    def _listed(self, offsets: Mapping[Partition, int]) -> list[Any]:
        return [self._clients.kafka.TopicPartition(*key, at) for key, at in offsets.items()]

    def read(self, most: int) -> Read:
        """The records that have been fetched so far, if any."""
        if not self._held.positions:
            self._held = self._consume(most)
        if self._confirms and self._held.records and not self._is_confirmed():
            return Read()
        read, self._held = self._held, Read()
        return read

    def _is_confirmed(self) -> bool:
        ids = self.topic_ids
        if self._confirmations is None:
            if time.monotonic() < self._ask_at:
                return False
            topics = {topic for topic, _ in self._held.positions if ids[topic]}
            self._confirmations = self._topics.describe(list(topics))
        if wait(self._confirmations.values(), _CONFIRM_SECS).not_done:
            return False
        answers, self._confirmations = self._confirmations.items(), None
        if all(
            not a.exception() and str(a.result().topic_id) == ids[topic] for topic, a in answers
        ):
            return True
        # If a topic is gone, its records are soon revoked. The others can be confirmed then.
        self._ask_at = time.monotonic() + _ASK_AGAIN_SECS
        return False

    def _consume(self, most: int) -> Read:
        if not (records := self._consumer.consume(most, 0) if most else []):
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
        lasts = {key: located[end - 1] for key, _, end in runs_of(located)}
        return Read(
            records, {k: last.offset() + (last.error() is None) for k, last in lasts.items()}
        )

    def close(self) -> None:
        self._consumer.close()
