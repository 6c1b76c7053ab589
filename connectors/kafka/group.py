"""Keeps a spout's offsets in a consumer group, which the task does not join. Each call blocks."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.offsets import Partition
from squall.connectors.kafka.options import Settings

_WAIT_SECS = 10
_TOPIC_ID = " topic-id:"  # a commit's metadata is the topology's id, this, and the topic's id


class Commit(NamedTuple):
    offset: int
    is_own: bool  # this topology made it, so the task is restarting and was not newly submitted
    topic_id: str  # empty if the commit does not say


class Group:
    def __init__(self, clients: Clients, settings: Settings, topology_id: str) -> None:
        self.id = settings["group.id"]
        self._kafka = clients.kafka
        self._client = clients.consumer(settings)
        self._topology_id = topology_id
        self._committed: dict[Partition, int] = {}

    def fetch(self, partitions: Collection[Partition]) -> dict[Partition, Commit]:
        """The last commit of each of the partitions that has one."""
        asked, commits = [self._kafka.TopicPartition(*each) for each in partitions], {}
        for each in self._client.committed(asked, _WAIT_SECS):
            if each.error:
                raise self._kafka.KafkaException(each.error)
            self._committed.pop(key := (each.topic, each.partition), None)
            if each.offset >= 0:
                topology_id, _, topic_id = (each.metadata or "").partition(_TOPIC_ID)
                commits[key] = Commit(each.offset, topology_id == self._topology_id, topic_id)
        return commits

    def commit(
        self, offsets: Mapping[Partition, int], topic_ids: Mapping[str, str], renew: bool = False
    ) -> None:
        """Commit the offsets that have changed, or all of them to `renew` them."""
        changed = {
            key: at for key, at in offsets.items() if renew or self._committed.get(key) != at
        }
        if not changed:
            return
        prefix = self._topology_id + _TOPIC_ID
        listed = [
            self._kafka.TopicPartition(topic, number, at, prefix + topic_ids[topic])
            for (topic, number), at in changed.items()
        ]
        for each in self._client.commit(offsets=listed, asynchronous=False):
            if each.error:
                raise self._kafka.KafkaException(each.error)
        self._committed |= changed

    def poll(self) -> None:
        """Report the client's errors."""
        self._client.poll(0)

    def close(self) -> None:
        self._client.close()
