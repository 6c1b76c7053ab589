"""The Kafka spout in a topology with checkpoints, which hold its positions. Its rules:

- The manager's thread only finds things out. The task's thread alone assigns partitions and moves
  positions, so a rollback races with nothing.
- A partition is read only once its start, and the end of a job that ends, is in a committed
  checkpoint. So a rollback finds the same ones.
- The group is told the committed positions, for lag tools. It is asked only for a partition that
  has no position.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import repeat
from math import inf
from typing import Any, NamedTuple

from squall.checkpoints.messages import Split, SplitState
from squall.checkpoints.records import EARLIEST, DeadLetter
from squall.connectors.kafka.dead_letters import Forwarder, values_of
from squall.connectors.kafka.offsets import Partition
from squall.connectors.kafka.options import KafkaSpoutOptions
from squall.connectors.kafka.partitions import PartitionManager
from squall.connectors.kafka.positions import Position, Snapshot, split_name, task_for
from squall.connectors.kafka.records import UNREADABLE, Record, columns_of, name_of, runs_of
from squall.connectors.kafka.registry import registry_of
from squall.connectors.kafka.topics import BEGINNING, END, Topic
from squall.connectors.source import RecordSpout
from squall.sdk.options import ConfigurableSpout

_READ_RECORDS = 10_000  # each read waits for a broker to confirm the topics' ids
_EMIT_RECORDS = 1000
_FORWARD_SECS = 0.2  # how long new dead letters hold up the task, which may not be polled again
_DRAIN_SECS = 5


class Listing(NamedTuple):
    """What the manager has found. It is replaced, never changed, since two threads share it."""

    sizes: Mapping[str, int] | None = None  # None until all the named topics have been found
    starts: Mapping[Partition, Position | None] = {}  # the task's share; None if not yet reached


class _Manager(PartitionManager):
    def __init__(self, spout: ConfigurableSpout[KafkaSpoutOptions]) -> None:
        super().__init__(spout, confirms_ids=True)
        self.job = self.topology_id if spout.storm_conf.get("topology.until.done") else ""
        self.committed = Snapshot({})  # the task's thread replaces it
        self.listing = Listing()
        self._named = sorted(spout.options.topic_names)

    def owns(self, partition: Partition) -> bool:
        return task_for(partition, self._named, self.task_count) == self.task_index

    def _divide(self, topics: Mapping[str, Topic]) -> None:
        before, stored = self.listing, self.committed.positions
        ids = {name: topic.id for name, topic in topics.items()}
        sizes = {name: len(topic.leaders) for name, topic in topics.items()}
        share = {(t, n) for t, size in sizes.items() for n in range(size) if self.owns((t, n))}
        starts = {k: at for k, at in before.starts.items() if at and at.topic_id == ids.get(k[0])}
        unknown = share - starts.keys()
        recreated = {key for key in unknown if key in stored and not stored[key].is_in(ids[key[0]])}
        deleted = {key for key, at in before.starts.items() if at and key not in starts}
        for topic in sorted({topic for topic, _ in deleted | recreated}):
            self.report_deleted(topic)
        resumed = {key: at.offset for key, at in stored.items()}
        offsets = self._starts(unknown, resumed | dict.fromkeys(recreated, BEGINNING))
        with self._committing():  # or a restart while it is inactive would look for `latest` again
            self._group.commit({key: offsets[key] for key in offsets.keys() - stored.keys()}, ids)
        self.readable_ends = ends = self._topics.offsets(share, END)
        for key, offset in offsets.items():
            if not self.job:
                starts[key] = Position(ids[key[0]], offset)
            elif key in ends:
                starts[key] = Position(ids[key[0]], offset, self.job, offset, ends[key])
        is_whole = before.sizes is not None or all(name in topics for name in self._named)
        self.listing = Listing(sizes if is_whole else None, dict.fromkeys(share) | starts)

    def _committable(self) -> tuple[Mapping[Partition, int], Mapping[str, str]]:
        stored, known = self.committed.positions, self._topics.known
        offsets, ids = {}, {}
        for key, start in self.listing.starts.items():
            if start and key[0] in known and key[1] < len(known[key[0]].leaders):
                is_stored = key in stored and stored[key].topic_id == start.topic_id
                offsets[key] = stored[key].offset if is_stored else start.offset
                ids[key[0]] = start.topic_id
        return offsets, ids


class _Chunk(NamedTuple):
    """Records of one partition that have been read, and not yet emitted."""

    records: Sequence[Record]
    next_offset: int


class RewindingInput:
    def __init__(self, spout: RecordSpout[KafkaSpoutOptions]) -> None:
        self._spout, self._options, self._context = spout, spout.options, spout.runtime_context
        self._registry = registry_of(spout)
        self.manager = _Manager(spout)
        self._reader = self.manager.reader
        self._forwarder: Forwarder | None = None
        self._positions: dict[Partition, Position] = {}
        self._sizes: Mapping[str, int] | None = None
        self._saved = Snapshot({})
        self._listing: Listing | None = None  # the one that the positions agree with
        self._share: list[Partition] = []
        self._chunks: dict[Partition, deque[_Chunk]] = {}
        self._is_started = self._is_active = False

    # Checkpoints

    def restore(self, positions: Mapping[str, Any]) -> None:
        every, self._sizes = Snapshot.of(positions, self.manager.job)
        self._positions = {key: at for key, at in every.items() if self.manager.owns(key)}
        self.manager.committed = Snapshot(dict(self._positions), self._sizes)
        self._revoke(set(self._reader.assigned))
        self._listing = None
        if not self._is_started:
            self._is_started = True
            self.manager.start()

    def snapshot(self) -> dict[str, Any]:
        self._follow_listing()
        self._saved = Snapshot(dict(self._positions), self._sizes)
        return self._saved.stored(self.manager.job)

    def on_commit(self) -> None:
        before, self.manager.committed = self.manager.committed, self._saved
        self._assign()
        is_last = not self._is_active or all(at.is_finished for at in self._positions.values())
        if is_last and before.positions != self._saved.positions:
            self.manager.commit()

    def splits(self) -> list[Split]:
        listing = self._follow_listing()
        splits = [self._split(key, listing.starts[key]) for key in self._share]
        if listing.sizes is None:
            splits.append(Split("the partitions that are not yet found", SplitState.BEHIND))
        return splits

    def _split(self, key: Partition, start: Position | None) -> Split:
        if start is None:
            return Split(split_name(key), SplitState.BEHIND)
        at, state = self._positions[key], SplitState.BEHIND
        if at.is_finished:
            state = SplitState.FINISHED
        elif not at.job and at.offset >= self.manager.readable_ends.get(key, inf):
            state = SplitState.CAUGHT_UP
        total = max(0, at.end - at.first)
        done = min(total, at.offset - at.first)
        end = at.end if at.job else self.manager.readable_ends.get(key)
        lag = None if end is None else max(0, end - at.offset)
        return Split(split_name(key), state, f"offset {at.offset}", done, total, lag)

    # Partitions

    def _follow_listing(self) -> Listing:
        if self.manager.failure:
            raise self.manager.failure
        if (listing := self.manager.listing) is self._listing:
            return listing
        self._listing = listing
        if self.manager.job and self._sizes is None:
            self._sizes = listing.sizes
        sizes = self._sizes
        self._share = [
            k for k in sorted(listing.starts) if sizes is None or k[1] < sizes.get(k[0], 0)
        ]
        kept = set()
        for key in self._share:
            if (start := listing.starts[key]) is None:
                continue
            if start.continues(at := self._positions.get(key)):
                kept.add(key)
            else:
                is_resumed = at and at.is_in(start.topic_id)
                self._positions[key] = (
                    start._replace(offset=at.offset) if at and is_resumed else start
                )
                self._context.request_checkpoint()
        self._revoke(self._reader.assigned - kept)
        self._assign()
        return listing

    def _assign(self) -> None:
        committed, found = self.manager.committed.positions, (self._listing or Listing()).starts
        starts = {
            key: self._positions[key]
            for key in set(self._share) - self._reader.assigned
            if (start := found.get(key)) and start.continues(committed.get(key))
            if not self._positions[key].is_finished
        }
        if starts:
            ids = {topic: at.topic_id for (topic, _), at in starts.items()}
            self._reader.assign({key: at.offset for key, at in starts.items()}, ids)
            self.manager.log_assigned()

    def _revoke(self, partitions: set[Partition]) -> None:
        if partitions:
            self._reader.revoke(partitions)
            self._chunks = {
                key: each for key, each in self._chunks.items() if key not in partitions
            }

    # Records

    def next_tuple(self) -> None:
        self._follow_listing()
        self._forward()
        while key := self._next_partition():
            records, next_offset = self._chunks[key].popleft()
            if len(records) > (most := self._spout.most_records(_EMIT_RECORDS)):
                self._chunks[key].appendleft(_Chunk(records[most:], next_offset))
                records, next_offset = records[:most], records[most].offset()
            if not self._chunks[key]:
                del self._chunks[key]
            at = self._positions[key]
            if at.job and next_offset >= at.end:
                records = records[: bisect_left(records, at.end, key=lambda each: each.offset())]
                next_offset = at.end
                self._revoke({key})
            if records:
                self._spout.set_split(split_name(key))
                self._emit(records)
            self._positions[key] = at._replace(offset=next_offset)
            if records:
                return

    def _next_partition(self) -> Partition | None:
        """The least advanced in event time, of those that have records ready.

        To get at the records of the least advanced of all, it pauses the ones that come first.
        """
        chunks, times = self._chunks, self._context.split_times
        timed = [key for key in self._reader.assigned if split_name(key) in times] if times else []
        wanted = min(timed, key=lambda key: times[split_name(key)], default=None)
        while not (wanted in chunks if wanted else chunks):
            self._reader.pause_only(set(chunks))
            if not self._read():
                break
        return min(chunks, key=lambda key: times.get(split_name(key), EARLIEST), default=None)

    def _read(self) -> bool:
        records, positions = self._reader.read(_READ_RECORDS)
        found: dict[Partition, list[Record]] = {key: [] for key in positions}
        for key, first, end in runs_of(records):
            found[key] += records[first:end]
        for key, own in found.items():
            self._chunks.setdefault(key, deque()).append(_Chunk(own, positions[key]))
        return bool(positions)

    def _emit(self, records: Sequence[Record]) -> None:
        try:
            columns = columns_of(records, self._options, self._reader.topic_ids, self._registry)
        except UNREADABLE as error:
            if len(records) == 1:
                return self._set_aside(records[0], error)
            self._emit(records[: len(records) // 2])
            return self._emit(records[len(records) // 2 :])
        spout = self._spout
        if type(spout).emit_records is RecordSpout.emit_records:
            for at, problem in spout.emit_rows(list(zip(*columns, strict=True))).items():
                self._set_aside(records[at], problem)
            return None
        spout.origin = f"the records from {name_of(records[0])}"
        if len(columns) == 1:
            return spout.emit_records(columns[0])
        rows = zip(*columns, strict=True)
        return spout.emit_records(list(map(dict, map(zip, repeat(self._options.outputs()), rows))))

    def _set_aside(self, record: Record, error: Exception) -> None:
        self.manager.given_up += 1
        self._context.dead_letter(values_of(record), f"Cannot emit {name_of(record)}: {error}")

    # The dead-letter topic

    def forward(self, letters: Sequence[DeadLetter]) -> None:
        if self._forwarder is None:
            self._forwarder = Forwarder(self.manager.clients, self._spout)
        self._forwarder.add(letters)
        self._forward(_FORWARD_SECS)

    def _forward(self, secs: float = 0) -> None:
        if self._forwarder and self._forwarder.is_busy:
            self._forwarder.pump(secs)
            if self._forwarder.delivered:
                self._context.request_checkpoint()

    def take_forwarded(self) -> list[int]:
        if self._forwarder is None:
            return []
        if all(at.is_finished for at in self._positions.values()):  # so it is no longer polled
            self._forward(_FORWARD_SECS)
        ids, self._forwarder.delivered = self._forwarder.delivered, []
        return ids

    def activate(self) -> None:
        self._is_active = True

    def deactivate(self) -> None:
        """The task may be ended now, or after one more commit."""
        self._is_active = False
        self._forward(_DRAIN_SECS)
        if self._is_started:
            self.manager.commit()
