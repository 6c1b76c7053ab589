"""Writes records to Kafka, and tells which were delivered. It knows nothing of tuples.

librdkafka sends a partition's records in batches, and a broker takes or refuses a whole batch. So
one invalid record, or a batch above the topic's size limit, brings an error for good records too,
and librdkafka does not split the batch. The writer makes up for that by these rules:

- After such a refusal it takes no new records, and waits for all that are in flight.
- It sends the refused records again, a few at a time. Only one that is refused alone has failed.
- Later records may have been delivered in between. If that leaves an older record as the last of
  its key, the newest is written once more, since readers and compaction go by the last.
- If records that were refused for their size then pass, it makes its batches smaller.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from squall.checkpoints.retries import Verdict
from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.options import Settings

Outgoing = tuple[str, bytes | None, bytes | None]  # a topic, a value and a key
Error = Any  # confluent_kafka.KafkaError

TOO_LARGE = {"MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE"}
# Only sometimes does the client tell the invalid records of a batch from the others.
INVALID = {"INVALID_RECORD", "_INVALID_DIFFERENT_RECORD", "INVALID_MSG", "INVALID_TIMESTAMP"}
_BATCH_ERRORS = TOO_LARGE | INVALID
_BATCH_BYTES = 1_000_000  # librdkafka's default `batch.size`
_POLL_SECS = 0.1
_RESEND_SECS = 20  # what is still unsent then fails, because its tuple is about to time out


def with_smaller_batches(settings: Settings) -> Settings:
    return settings | {"batch.size": max(1, int(settings.get("batch.size", _BATCH_BYTES)) // 2)}


class Outcome(NamedTuple):
    id: Any
    record: Outgoing
    error: Error = None  # None if the record was delivered
    is_bad: bool = False  # it was refused alone, so no retry can help

    @property
    def is_refused(self) -> bool:
        """Whether the error may be the fault of other records in its batch."""
        return self.error is not None and self.error.name() in _BATCH_ERRORS


class Writer:
    def __init__(
        self,
        clients: Clients,
        settings: Settings,
        on_delivered: Callable[[Sequence[Any]], None],
        on_failed: Callable[[Sequence[Any], Verdict, str], None],
        on_wait: Callable[[int], None],
    ) -> None:
        """The first two callbacks get records' ids. While a call blocks, `on_wait` is called
        again and again with the number of queued records."""
        self._clients, self._settings = clients, settings
        self._on_delivered, self._on_failed, self._on_wait = on_delivered, on_failed, on_wait
        self._producer = clients.producer(settings)
        self._writes: dict[_Write, None] = {}  # those that are not settled, oldest first
        self._ready: list[_Write] = []  # those that have all their reports, or a refusal

    @property
    def is_idle(self) -> bool:
        return not self._writes

    def write(self, ids: Sequence[Any], records: Sequence[Outgoing]) -> None:
        """This blocks while the producer's queue is full, which holds back the tasks upstream."""
        if records:
            self._writes[self._produce(ids, records)] = None
        self.poll()

    def poll(self) -> None:
        """Report the records whose outcome is known. This blocks while it resends refused ones."""
        self._producer.poll(0)
        # A partition's reports come in order. So until a refusal has been seen, no record that is
        # reported as delivered can have overtaken a refused one.
        if any(each.has_refusal for each in self._ready):
            self._recover()
            self._ready.clear()
        ready = self._ready[:]
        self._ready.clear()
        for each in ready:
            del self._writes[each]
            if each.errors:
                self._settle(each.outcomes())
            else:
                self._on_delivered(each.ids)

    def _produce(self, ids: Sequence[Any], records: Sequence[Outgoing]) -> "_Write":
        write, kafka = _Write(ids, records, self._ready.append), self._clients.kafka
        produce, on_report = self._producer.produce, write.on_report
        for record in records:
            while True:
                try:
                    produce(*record, -1, on_report)
                except BufferError:
                    if self._wait():
                        continue
                    why = "the record is larger than the producer's whole queue"
                    write.add_error(record, kafka.KafkaError(kafka.KafkaError._QUEUE_FULL, why))
                except kafka.KafkaException as failure:
                    write.add_error(record, failure.args[0])
                    self._producer.poll(0)  # raises if the error was fatal
                break
        return write

    def _wait(self) -> bool:
        """Wait a little for reports. Return False if nothing was queued."""
        queued = len(self._producer)
        self._on_wait(queued)
        self._producer.poll(_POLL_SECS)
        return bool(queued)

    def _flush(self) -> None:
        self._on_wait(len(self._producer))
        while queued := self._producer.flush(_POLL_SECS):
            self._on_wait(queued)

    def _settle(self, outcomes: Sequence[Outcome]) -> None:
        failed = defaultdict(list)
        for each in outcomes:
            if each.error is not None:
                failed[each.record[0], each.error.str(), each.is_bad].append(each.id)
        for (topic, why, is_bad), ids in failed.items():
            self._clients.report(reason := f"Cannot write to {topic}: {why}", kind=why)
            self._on_failed(ids, Verdict.REFUSED if is_bad else Verdict.FAILED, reason)
        self._on_delivered([each.id for each in outcomes if each.error is None])

    def _recover(self) -> None:
        self._flush()
        outcomes = [each for write in self._writes for each in write.outcomes()]
        self._writes.clear()
        deadline, was_too_large = time.monotonic() + _RESEND_SECS, False
        # A compacted topic refuses each record without a key. Those go last and apart, so that
        # the others need not wait while they are tried one by one.
        for has_key in True, False:
            before = [each for each in outcomes if (each.record[2] is not None) == has_key]
            after = list(before)
            refused = [index for index, each in enumerate(before) if each.is_refused]
            passed = self._resend(after, refused, deadline)
            was_too_large |= any(before[index].error.name() in TOO_LARGE for index in passed)
            if has_key:
                repeats = _newest_but_not_last(after, passed)
                for index in repeats:  # it fails unless it is written again
                    after[index] = after[index]._replace(error=before[passed[0]].error)
                self._resend(after, repeats, deadline)
            self._settle(after)
        if was_too_large:
            self._settings = with_smaller_batches(self._settings)
            self._producer = self._clients.producer(self._settings)

    def _resend(self, outcomes: list[Outcome], indexes: list[int], deadline: float) -> list[int]:
        """Send those records again, and replace their outcomes. Return the indexes of those that
        were delivered, in the order of delivery.

        The number that are sent together halves after a refusal, and otherwise grows slowly.
        """
        unsent, count = deque(indexes), len(indexes)
        passed: list[int] = []
        while unsent and time.monotonic() < deadline:
            part = [unsent.popleft() for _ in range(min(count, len(unsent)))]
            write = self._produce(
                [outcomes[i].id for i in part], [outcomes[i].record for i in part]
            )
            self._flush()
            for index, outcome in zip(part, write.outcomes(), strict=True):
                outcomes[index] = outcome._replace(is_bad=len(part) == 1 and outcome.is_refused)
            passed += [index for index in part if outcomes[index].error is None]
            if not write.has_refusal:
                count += count // 4 + 1
            elif (count := max(1, len(part) // 2)) < len(part):
                unsent.extendleft(i for i in reversed(part) if outcomes[i].is_refused)
        return passed


def _newest_but_not_last(outcomes: Sequence[Outcome], resent: Sequence[int]) -> list[int]:
    """The index of each key's newest delivered record, if an older one was resent after it."""
    keys = [(topic, key) for topic, _, key in (each.record for each in outcomes)]
    newest = {keys[index]: index for index, each in enumerate(outcomes) if each.error is None}
    last = {keys[index]: index for index in resent}
    return sorted(newest[key] for key, index in last.items() if index != newest[key])


class _Write:
    """The records of one call. They share a callback, since one for each would slow the bolt."""

    def __init__(
        self, ids: Sequence[Any], records: Sequence[Outgoing], on_ready: Callable[["_Write"], None]
    ) -> None:
        self.ids, self._records, self._on_ready = ids, records, on_ready
        self._unreported = len(records)
        self.errors: dict[Outgoing, list[Error]] = defaultdict(list)
        self.has_refusal = False

    def on_report(self, error: Error, message: Any) -> None:
        if error is not None:
            return self.add_error((message.topic(), message.value(), message.key()), error)
        self._unreported -= 1
        if not self._unreported:
            self._on_ready(self)

    def add_error(self, record: Outgoing, error: Error) -> None:
        self.errors[record].append(error)
        if error.name() in _BATCH_ERRORS and not self.has_refusal:
            self.has_refusal = True
            self._on_ready(self)
        self.on_report(None, None)

    def outcomes(self) -> list[Outcome]:
        """A report names a record only by its content. Of identical ones, the first get the
        errors; the topic holds the same either way."""
        errors = {record: iter(each) for record, each in self.errors.items()}
        return [
            Outcome(record_id, record, next(errors[record], None) if record in errors else None)
            for record_id, record in zip(self.ids, self._records, strict=True)
        ]
