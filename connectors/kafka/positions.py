"""What a Kafka spout keeps in a checkpoint, and which task reads which partition. No IO.

A position cannot pass from one task to another between two checkpoints. So a partition's task
depends on no other partition, and changes only with the options or the number of tasks.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from squall.connectors.kafka.offsets import Partition

_SIZES = "sizes"  # the one name in a snapshot that is no partition's


class Position(NamedTuple):
    """Stored as a list, so new fields must come last."""

    topic_id: str
    offset: int  # the next to emit
    # For a job that ends: its topology's id, and the offsets at which it began and will stop.
    job: str = ""
    first: int = 0
    end: int = 0

    def is_in(self, topic_id: str) -> bool:
        """Brokers before Kafka 2.8 have no ids, and give their topics one when upgraded."""
        return self.topic_id == topic_id or not (self.topic_id and topic_id)

    def continues(self, other: "Position | None") -> bool:
        return other is not None and (self.topic_id, self.job) == (other.topic_id, other.job)

    @property
    def is_finished(self) -> bool:
        return bool(self.job) and self.offset >= self.end


class Snapshot(NamedTuple):
    positions: dict[Partition, Position]
    sizes: Mapping[str, int] | None = None  # the topics' partitions when a job that ends began

    def stored(self, job: str) -> dict[str, Any]:
        found: dict[str, Any] = {split_name(key): list(at) for key, at in self.positions.items()}
        return found if self.sizes is None else found | {_SIZES: [job, self.sizes]}

    @classmethod
    def of(cls, stored: Mapping[str, Any], job: str) -> "Snapshot":
        positions = {}
        for name in stored.keys() - {_SIZES}:
            topic, _, number = name.partition("/")
            positions[topic, int(number)] = Position(*stored[name])
        sized_for, sizes = stored.get(_SIZES, ("", None))
        return cls(positions, sizes if sized_for == job else None)


def split_name(partition: Partition) -> str:
    return f"{partition[0]}/{partition[1]}"


def task_for(partition: Partition, named: Sequence[str], tasks: int) -> int:
    """A topic's partitions go round-robin. Each of the `named` topics begins one task later."""
    topic, number = partition
    return (number + (named.index(topic) if topic in named else crc32(topic.encode()))) % tasks
