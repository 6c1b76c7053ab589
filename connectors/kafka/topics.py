"""Asks the brokers about a spout's topics: their partitions, leaders, ids and offsets."""

import re
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.offsets import Partition
from squall.connectors.kafka.options import KafkaSpoutOptions

BEGINNING, END = -2, -1  # the times by which Kafka's protocol asks for these two offsets
_WAIT_SECS = 10


class Topic(NamedTuple):
    id: str  # differs after the topic is deleted and created again; empty if there are no ids
    leaders: tuple[int, ...]  # each partition's broker, or -1 if it has none


class Topics:
    def __init__(self, clients: Clients, options: KafkaSpoutOptions) -> None:
        self._clients, self._kafka, self._options = clients, clients.kafka, options
        self._admin = clients.admin(options.admin_settings())
        self.known: dict[str, Topic] = {}  # as of the last refresh

    def refresh(self) -> None:
        """A topic with a temporary error keeps what was known of it. A deleted one is dropped."""
        options, ask = self._options, partial(self._admin.list_topics, timeout=_WAIT_SECS)
        if options.topic_pattern:
            cluster = ask()
            found = {name: each for name, each in cluster.topics.items() if self._matches(name)}
        else:
            found = {}
            for name in options.topic_names:
                cluster = ask(name)
                found[name] = cluster.topics[name]
        if not found:
            self._clients.report(f"No topic matches {options.topic_pattern}")
        # Ids are asked of the controller. librdkafka's mock cluster names one that does not exist.
        has_ids = cluster.controller_id < 0 or cluster.controller_id in cluster.brokers
        described = self.describe([name for name in found if has_ids and not found[name].error])
        known = {}
        for name, topic in found.items():
            if not topic.error:
                topic_id = str(described[name].result().topic_id) if has_ids else ""
                leaders = (each.leader for _, each in sorted(topic.partitions.items()))
                known[name] = Topic(topic_id, tuple(leaders))
                continue
            self._clients.report(f"Cannot read {name}: {topic.error.str()}")
            is_deleted = topic.error.code() == self._kafka.KafkaError.UNKNOWN_TOPIC_OR_PART
            if name in self.known and not is_deleted:
                known[name] = self.known[name]
        self.known = known

    def _matches(self, name: str) -> bool:
        is_excluded = name.startswith("__") or name == self._options.dead_letter_topic
        return not is_excluded and bool(re.fullmatch(self._options.topic_pattern or "", name))

    def describe(self, names: list[str]) -> dict[str, Future[Any]]:
        """This does not block, and any thread may call it. Each result has a `topic_id`."""
        if not names:
            return {}
        asked = self._kafka.TopicCollection(names)
        return dict(self._admin.describe_topics(asked, request_timeout=_WAIT_SECS))

    def offsets(
        self, partitions: Collection[Partition], time: int, with_uncommitted: bool = False
    ) -> dict[Partition, int]:
        """Each partition's first offset at or after `time`, or -1 if there is none.

        A partition whose leader does not answer is reported and left out. The `END` is where the
        consumer has to stop: at the first open transaction, unless `with_uncommitted`.
        """
        level = str(self._options.properties.get("isolation.level", "read_committed")).upper()
        isolation = self._kafka.IsolationLevel["READ_UNCOMMITTED" if with_uncommitted else level]
        spec = self._kafka.admin.OffsetSpec(time)
        # librdkafka fails a whole request if one leader is missing, so each leader gets its own.
        requests: dict[int, dict[Any, Any]] = defaultdict(dict)
        for topic, number in partitions:
            leader = self.known[topic].leaders[number]
            requests[leader][self._kafka.TopicPartition(topic, number)] = spec
        for each in requests.pop(-1, ()):
            self._report(each, "it has no leader")
        answers: dict[Any, Future[Any]] = {}
        for request in requests.values():
            answers |= self._admin.list_offsets(
                request, isolation_level=isolation, request_timeout=_WAIT_SECS
            )
        offsets = {}
        for each, answer in answers.items():
            try:
                offsets[each.topic, each.partition] = answer.result().offset
            except self._kafka.KafkaException as failure:
                self._report(each, failure.args[0].str())
        return offsets

    def _report(self, partition: Any, why: str) -> None:
        self._clients.report(
            f"Cannot reach partition {partition.partition} of {partition.topic}, and will try "
            f"again: {why}",
            kind=(partition.topic, why),
        )

    def poll(self) -> None:
        """Report the client's errors."""
        self._admin.poll(0)

    def close(self) -> None:
        self._admin.__exit__(None, None, None)  # the client has no `close`
