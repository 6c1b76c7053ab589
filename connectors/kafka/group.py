"""What a Kafka spout's task asks the brokers, besides records. Every call waits for its answer."""

import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from squall.connectors.kafka.offsets import Partition
from squall.connectors.kafka.options import KafkaSpoutOptions

_WAIT_SECS = 10


class Group:
    """Its offsets are kept for a consumer group, of which the task is no member."""

    def __init__(self, kafka: Any, client: Any, options: KafkaSpoutOptions, topology: str) -> None:
        """`topology` is an id. It goes with each commit, and so tells a restart from a submit."""
        self._kafka = kafka
        self._client = client
        self._options = options
        self._topology = topology
        self._sizes: dict[str, int] = {}
        self._committed: dict[Partition, int] = {}

    def look(self) -> tuple[dict[str, int], list[str]]:
        """The number of partitions of each topic, and what is wrong with any."""
        options, ask = self._options, partial(self._client.list_topics, timeout=_WAIT_SECS)
        if options.topic_pattern:
            found = {name: topic for name, topic in ask().topics.items() if self._matches(name)}
        else:
            found = {name: ask(name).topics[name] for name in options.topic_names}
        problems = [f"Cannot read {name}: {t.error.str()}" for name, t in found.items() if t.error]
        if not found:
            problems.append(f"No topic matches {options.topic_pattern}")
        gone = self._kafka.KafkaError.UNKNOWN_TOPIC_OR_PART
        self._sizes = {
            name: self._sizes.get(name, 0) if topic.error else len(topic.partitions)
            for name, topic in found.items()
            if not (topic.error and topic.error.code() == gone)
        }
        return self._sizes, problems

    def _matches(self, name: str) -> bool:
        is_own = name.startswith("__") or name == self._options.dead_letter_topic
        return not is_own and bool(re.fullmatch(self._options.topic_pattern or "", name))

    def starts(self, partitions: Collection[Partition], are_new: bool) -> dict[Partition, int]:
        """Where to read them from. Those that `are_new` have appeared while the task ran."""
        options, starts = self._options, {}
        resumes = options.start.startswith("uncommitted")
        asked = self._listed(dict.fromkeys(partitions, 0))
        for each in self._checked(self._client.committed(asked, _WAIT_SECS)):
            self._committed.pop((each.topic, each.partition), None)
            if each.offset >= 0 and (resumes or each.metadata == self._topology):
                starts[each.topic, each.partition] = each.offset
        rest = set(partitions) - set(starts)
        if options.start.endswith("timestamp"):
            later = self._offsets_at(rest, options.start_timestamp)
            return starts | later | self.ends([key for key in later if later[key] < 0])
        if options.start.endswith("latest") and not are_new:
            return starts | self.ends(rest)
        return starts | self.beginnings(rest)

    def beginnings(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets_at(partitions, self._kafka.OFFSET_BEGINNING)

    def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets_at(partitions, self._kafka.OFFSET_END)

    def _offsets_at(self, partitions: Collection[Partition], time: int) -> dict[Partition, int]:
        if not partitions:
            return {}
        asked = self._listed(dict.fromkeys(partitions, time))
        found = self._checked(self._client.offsets_for_times(asked, _WAIT_SECS))
        return {(each.topic, each.partition): each.offset for each in found}

    def commit(self, offsets: Mapping[Partition, int], anyway: bool = False) -> None:
        """Those that have changed; or all `anyway`, since brokers forget what is not renewed."""
        news = {key: at for key, at in offsets.items() if anyway or self._committed.get(key) != at}
        if news:
            self._checked(self._client.commit(offsets=self._listed(news), asynchronous=False))
            self._committed |= news

    def _listed(self, offsets: Mapping[Partition, int]) -> list[Any]:
        return [self._kafka.TopicPartition(*k, at, self._topology) for k, at in offsets.items()]

    def _checked(self, answers: list[Any]) -> list[Any]:
        for each in answers:
            if each.error:
                raise self._kafka.KafkaException(each.error)
        return answers
