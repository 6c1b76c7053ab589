"""One task's partitions: reading them, and a thread that keeps their offsets.

A spout's hooks are not called under back pressure, and must not wait for a broker that is down.
So a thread finds partitions, commits and reports lag, on a connection of its own.
"""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import inf
from types import NoneType
from typing import Any

from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.group import Group
from squall.connectors.kafka.offsets import Partition, Uncommitted, share_of
from squall.connectors.kafka.options import KafkaSpoutOptions
from squall.connectors.kafka.records import Record, column_of, place_of
from squall.sdk.component import Component
from squall.sdk.options import tasks_of
from squall.stream.backoff import Retries

_READ_RECORDS = 2000
_RENEW_SECS = 3600  # brokers keep an offset for a week, by default
_LAST_COMMIT_SECS = 5  # for which a drain waits


class Reader:
    def __init__(self, spout: Component, options: KafkaSpoutOptions, clients: Clients) -> None:
        self._spout, self._options, self._clients = spout, options, clients
        most = options.retry_limit
        if most is not None and options.batch_size > 1:  # the first failure may be another's
            most += 1
        retries = Retries(options.retry_secs, options.max_retry_secs, most)
        self.uncommitted = Uncommitted(place_of, options.max_uncommitted, retries)
        self.lock = threading.RLock()  # over `uncommitted` and the consumer
        self.failure: Exception | None = None  # that has ended the thread
        self.given_up = 0
        self.is_behind = True  # it has not yet read what there was at the report before the last
        self._ends: Mapping[Partition, int] | None = None
        self._has_several = True
        settings = options.consumer_settings(f"{spout.topology_name}.{spout.component_name}")
        self._group_id = settings["group.id"]
        self._consumer, self._asker = clients.consumer(settings), clients.consumer(settings)
        topology = spout.storm_conf.get("storm.id", spout.topology_name)
        self._group = Group(clients.kafka, self._asker, options, topology)
        self._first_sizes: dict[str, int] | None = None
        self._reported: dict[str, dict[str, int]] = {}
        self._awaited: list[threading.Event] = []  # each is set after the next commit
        self._woken = threading.Event()
        self._is_closed = False
        self._thread = threading.Thread(target=self._keep, name="kafka", daemon=True)
        self._thread.start()

    def read(self) -> tuple[range, list[Record]]:
        """Whatever has been fetched, with its serials."""
        with self.lock:
            most = min(self.uncommitted.room(), max(_READ_RECORDS, self._options.batch_size))
            records = self._consumer.consume(most, 0) if most else []
            if not records:
                return range(0), []
            errors = column_of(records, "error")
            marks = records
            if set(map(type, errors)) != {NoneType}:  # an error cannot be compared with None
                # The end of a partition is a mark too: it passes over aborted transactions.
                end = self._clients.kafka.KafkaError._PARTITION_EOF
                pairs = list(zip(records, errors, strict=True))
                marks = [each for each, error in pairs if error is None or error.code() == end]
                records = [each for each, error in pairs if error is None]
                for error in errors:
                    if error is not None and error.code() != end:
                        self._clients.on_error(error)
            places = zip(column_of(marks, "topic"), column_of(marks, "partition"), strict=True)
            lasts = dict(zip(places, marks, strict=True))
            positions = {key: last.offset() + (last.error() is None) for key, last in lasts.items()}
            return self.uncommitted.add(records, sum(map(len, records)), positions), records

    def commit(self) -> None:
        """Now, and wait a little for it."""
        self._awaited.append(done := threading.Event())
        self._woken.set()
        done.wait(_LAST_COMMIT_SECS)

    def close(self) -> None:
        self._is_closed = True
        self._woken.set()
        self._thread.join()
        self._consumer.close()
        self._asker.close()

    def _keep(self) -> None:
        options = self._options
        looked_at = committed_at = renewed_at = -inf
        try:
            while not self._is_closed:
                self._woken.clear()
                self._asker.poll(0)  # for its errors
                now, awaited = time.monotonic(), self._awaited[:]
                if now >= looked_at + options.refresh_secs and not awaited:
                    looked_at = now
                    with self._attempt("find its partitions"):
                        self._refresh()
                if awaited or now >= committed_at + options.commit_secs:
                    committed_at = now
                    with self.lock:
                        offsets = self.uncommitted.committable()
                    with self._attempt(f"commit for the group {self._group_id}"):
                        renews = bool(awaited) or now >= renewed_at + _RENEW_SECS
                        self._group.commit(offsets, anyway=renews)
                        renewed_at = now if renews else renewed_at
                    for each in awaited:
                        self._awaited.remove(each)
                        each.set()
                    with self._attempt("find its lag"):
                        self._report(offsets)
                due_at = min(looked_at + options.refresh_secs, committed_at + options.commit_secs)
                self._woken.wait(max(0, due_at - time.monotonic()))
        except Exception as error:
            self.failure = error

    @contextmanager
    def _attempt(self, what: str) -> Iterator[None]:
        kafka = self._clients.kafka
        try:
            yield
        except kafka.KafkaException as failure:
            (error,) = failure.args
            is_taken = error.code() == kafka.KafkaError.UNKNOWN_MEMBER_ID
            why = "other consumers are members of it" if is_taken else error.str()
            self._clients.report(f"Cannot {what}, and will try again: {why}")

    def _refresh(self) -> None:
        sizes, problems = self._group.look()
        for each in problems:
            self._clients.report(each)
        if self._first_sizes is None:
            self._first_sizes = sizes
        self._has_several = sum(sizes.values()) > 1  # one partition is in order
        self.is_behind &= self._has_several
        spout, first_sizes = self._spout, self._first_sizes
        tasks = tasks_of(spout.context, spout.component_name)
        own = share_of(sizes, tasks.index(spout.task_id), len(tasks))
        held = set(self.uncommitted.positions)
        if lost := held - own:
            self._revoke(lost, sizes)
        new = {(topic, n) for topic, n in own - held if n >= first_sizes.get(topic, 0)}
        for gained, are_new in (own - held - new, False), (new, True):
            if gained:
                self._assign(self._group.starts(gained, are_new))
        if own != held:
            spout.log(f"Reading {[f'{topic}/{number}' for topic, number in sorted(own)]}")

    def _revoke(self, lost: set[Partition], sizes: Mapping[str, int]) -> None:
        with self.lock:
            offsets = self.uncommitted.committable()
            self._consumer.incremental_unassign(self._listed(dict.fromkeys(lost, 0)))
            self.uncommitted.revoke(lost)
        self._group.commit({key: offsets[key] for key in lost if key[1] < sizes.get(key[0], 0)})

    def _assign(self, starts: dict[Partition, int]) -> None:
        for (topic, number), first in self._group.beginnings(starts).items():
            if (start := starts[topic, number]) < first:
                self._clients.report(
                    f"Offsets {start} to {first - 1} of partition {number} of {topic} were deleted "
                    "before they were read"
                )
                starts[topic, number] = first
        with self._attempt(f"commit for the group {self._group_id}"):
            self._group.commit(starts)  # or a restart would take `latest` anew
        with self.lock:
            self._consumer.incremental_assign(self._listed(starts))
            self.uncommitted.positions |= starts

    def _listed(self, offsets: Mapping[Partition, int]) -> list[Any]:
        return [self._clients.kafka.TopicPartition(*key, at) for key, at in offsets.items()]

    def _report(self, offsets: Mapping[Partition, int]) -> None:
        ends = self._group.ends(offsets)
        before, self._ends = self._ends, ends
        with self.lock:
            positions = dict(self.uncommitted.positions)
        self.is_behind = self._has_several and (
            not before or any(at < before.get(key, inf) for key, at in positions.items())
        )
        lags = {key: max(0, ends[key] - at) for key, at in offsets.items()}
        waiting = len(self.uncommitted.waiting)
        totals = {"lag": sum(lags.values()), "retrying": waiting, "given_up": self.given_up}
        details = {}
        for (topic, number), lag in sorted(lags.items()):
            details[f"{topic}/{number}/lag"] = lag
            details[f"{topic}/{number}/committed"] = offsets[topic, number]
        for name, value in {"kafka": totals, "kafka.partition": details}.items():
            if self._reported.get(name) != value:  # each report is also a line of the log
                self._reported[name] = value
                self._spout.report_metric(name, value)
