"""A thread that finds a spout task's partitions, commits their offsets and reports their lag.

A spout's hooks are not called under back pressure, and must not wait for a broker that is down. So
this work has its own thread and clients. Its rules:

- Each task works out its own share of the partitions.
- A partition can be read as soon as its start is known. One that cannot be reached is tried again
  at each refresh, and holds up no other.
- A topic with a new id is a new topic. Offsets of the old one are neither committed nor resumed.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from math import inf

from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.group import Group
from squall.connectors.kafka.offsets import Partition
from squall.connectors.kafka.options import KafkaSpoutOptions
from squall.connectors.kafka.reader import Reader
from squall.connectors.kafka.topics import BEGINNING, END, Topic, Topics
from squall.sdk.options import Configurable, tasks_of

_RENEW_SECS = 3600  # by default, brokers forget an offset that is not committed again for a week
_LAST_COMMIT_SECS = 5  # how long a drain waits for its commit


class PartitionManager(ABC):
    def __init__(self, spout: Configurable[KafkaSpoutOptions], confirms_ids: bool) -> None:
        self._spout, self._options = spout, spout.options
        self.clients = self._clients = Clients(spout)
        settings = spout.options.consumer_settings(f"{spout.topology_name}.{spout.component_name}")
        self.topology_id: str = spout.storm_conf.get("storm.id", spout.topology_name)
        tasks = tasks_of(spout.context, spout.component_name)
        self.task_index, self.task_count = tasks.index(spout.task_id), len(tasks)
        self._topics = Topics(self.clients, spout.options)
        self._group = Group(self.clients, settings, self.topology_id)
        self.reader = Reader(self.clients, settings, self._topics, confirms_ids)
        self.failure: Exception | None = None  # the error that ended the thread
        self.given_up = 0
        self._first_topics: Mapping[str, Topic] = {}  # as the task found them at its start
        self._has_refreshed = False
        self.readable_ends: Mapping[Partition, int] = {}  # of the partitions that can be reached
        self._log_ends: dict[Partition, int] = {}
        self._reported: dict[str, dict[str, int]] = {}
        self._commit_requests: list[threading.Event] = []  # each is set after the next commit
        self._woken = threading.Event()
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="kafka", daemon=True)

    @abstractmethod
    def _divide(self, topics: Mapping[str, Topic]) -> None:
        """Take this task's share of the topics, as they have just been found."""

    @abstractmethod
    def _committable(self) -> tuple[Mapping[Partition, int], Mapping[str, str]]:
        """The offsets that the group may have, and the ids of their topics."""

    def _retrying(self) -> int:
        return 0

    def start(self) -> None:
        self._thread.start()
        self._spout.runtime_context.on_close(self.close)

    def commit(self) -> None:
        """Commit now, and wait a few seconds at most for that."""
        self._commit_requests.append(done := threading.Event())
        self._woken.set()
        done.wait(_LAST_COMMIT_SECS)

    def close(self) -> None:
        self._is_closed = True
        self._woken.set()
        self._thread.join()
        for each in self.reader, self._group, self._topics:
            each.close()

    def _run(self) -> None:
        options = self._options
        refresh_at = commit_at = renew_at = -inf
        try:
            while not self._is_closed:
                self._woken.clear()
                self._group.poll()
                self._topics.poll()
                now, requests = time.monotonic(), self._commit_requests[:]
                if now >= refresh_at and not requests:
                    refresh_at = now + options.refresh_secs
                    with self._attempt("find its partitions"):
                        self._refresh()
                if requests or now >= commit_at:
                    commit_at = now + options.commit_secs
                    offsets, ids = self._committable()
                    with self._committing():
                        renew = bool(requests) or now >= renew_at
                        self._group.commit(offsets, ids, renew)
                        renew_at = now + _RENEW_SECS if renew else renew_at
                    for each in requests:
                        self._commit_requests.remove(each)
                        each.set()
                    with self._attempt("find its lag"):
                        self._report_lag(offsets)
                self._woken.wait(max(0, min(refresh_at, commit_at) - time.monotonic()))
        except Exception as error:
            self.failure = error

    @contextmanager
    def _attempt(self, what: str) -> Iterator[None]:
        kafka = self._clients.kafka
        try:
            yield
        except kafka.KafkaException as failure:
            (error,) = failure.args
            has_members = error.code() == kafka.KafkaError.UNKNOWN_MEMBER_ID
            why = "other consumers are members of it" if has_members else error.str()
            self._clients.report(f"Cannot {what}, and will try again: {why}")

    def _committing(self) -> AbstractContextManager[None]:
        return self._attempt(f"commit for the group {self._group.id}")

    def _refresh(self) -> None:
        self._topics.refresh()
        if not self._has_refreshed:
            self._first_topics, self._has_refreshed = self._topics.known, True
        self._divide(self._topics.known)

    def log_assigned(self) -> None:
        assigned = sorted(self.reader.assigned)
        self._spout.log(f"Reading {[f'{topic}/{number}' for topic, number in assigned]}")

    def report_deleted(self, topic: str) -> None:
        text = f"The topic {topic} was deleted. A new one of that name is read from its start."
        if "offset" in self._options.fields and "topic_id" not in self._options.fields:
            text += (
                " Its offsets repeat the old ones, so state that has the offset in its record_id "
                "takes its records for replays. Add topic_id to the fields and to the record_id."
            )
        self._clients.report(text)

    def _starts(
        self, partitions: set[Partition], stored: Mapping[Partition, int] = {}
    ) -> dict[Partition, int]:
        """Where to start in each partition. Those that cannot be reached are left out.

        An offset in `stored` goes before the group's. It may be `BEGINNING`.
        """
        options, topics = self._options, self._topics
        beginnings = topics.offsets(partitions, BEGINNING)
        if not beginnings:
            return {}
        new = set()  # partitions that have appeared since the topology began to read
        for topic, number in beginnings:
            first = self._first_topics.get(topic)
            if not first or first.id != topics.known[topic].id or number >= len(first.leaders):
                new.add((topic, number))
        starts = {key: stored[key] for key in beginnings.keys() & stored.keys()}
        unknown = beginnings.keys() - starts.keys()
        for key, commit in self._group.fetch(unknown).items() if unknown else ():
            if commit.topic_id not in ("", topics.known[key[0]].id):
                new.add(key)
            elif commit.is_own or options.start.startswith("uncommitted"):
                starts[key] = commit.offset
        rest = beginnings.keys() - starts.keys()
        if options.start.endswith("timestamp"):
            found = topics.offsets(rest, options.start_timestamp)
            starts |= {key: at for key, at in found.items() if at >= 0}
            at_end = found.keys() - starts.keys()
        else:
            at_end = rest - new if options.start.endswith("latest") else set()
            starts |= {key: beginnings[key] for key in rest - at_end}
        starts |= topics.offsets(at_end, END)
        for (topic, number), start in starts.items():
            if BEGINNING < start < (beginning := beginnings[topic, number]):
                self._clients.report(
                    f"Offsets {start} to {beginning - 1} of partition {number} of {topic} were "
                    "deleted before they were read"
                )
        return {key: max(start, beginnings[key]) for key, start in starts.items()}

    def _report_lag(self, offsets: Mapping[Partition, int]) -> None:
        """Lag counts the records behind an open transaction, although they cannot yet be read."""
        self.readable_ends = self._topics.offsets(offsets, END)
        # A partition that cannot be reached keeps its last known end.
        ends = self._log_ends | self._topics.offsets(self.readable_ends, END, with_uncommitted=True)
        self._log_ends = {key: end for key, end in ends.items() if key in offsets}
        lags = {key: max(0, end - offsets[key]) for key, end in self._log_ends.items()}
        waiting = self._retrying()
        totals = {"lag": sum(lags.values()), "retrying": waiting, "given_up": self.given_up}
        details = {}
        for (topic, number), lag in sorted(lags.items()):
            details[f"{topic}/{number}/lag"] = lag
            details[f"{topic}/{number}/committed"] = offsets[topic, number]
        for name, value in {"kafka": totals, "kafka.partition": details}.items():
            if self._reported.get(name) != value:  # each report also adds a line to the log
                self._reported[name] = value
                self._spout.report_metric(name, value)
