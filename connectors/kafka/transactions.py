"""Writes each of one writer's transactions to Kafka once. It knows nothing of tuples. Its rules:

- The writer's name is the transactional id. Connecting fences every earlier producer of that name,
  and settles the transaction that it left open. Only then is the marker read.
- The records and the marker are in one transaction, which is skipped if the marker is there.
- After an error whose outcome is unknown, it connects again, and so reads the marker again. A
  producer that has been fenced does not: its task is stale, or must be restarted.
- A broker refuses whole batches, and one refusal spoils the transaction. The records of that batch
  are then sent one by one in a trial transaction, which is always aborted, to find the bad ones.
- A spoiled transaction is aborted by connecting again. After a refused batch, librdkafka's own
  abort can hang until its records time out, and leaves a gap in its sequence numbers.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from squall.connectors.kafka.client import Clients, FatalKafkaError
from squall.connectors.kafka.markers import Marker, Markers
from squall.connectors.kafka.options import KafkaBoltOptions
from squall.connectors.kafka.writer import INVALID, TOO_LARGE, Error, Outgoing, with_smaller_batches
from squall.connectors.sink import Outage, Refusals
from squall.sdk.options import OptionError

Records = Mapping[int, Outgoing]  # by position

_WAIT_SECS = 10
_POLL_SECS = 0.1
_NO_RIGHT_TO_TOPIC = "TOPIC_AUTHORIZATION_FAILED"
_UNUSABLE_TOPIC = {"_UNKNOWN_TOPIC", "UNKNOWN_TOPIC_OR_PART", "TOPIC_EXCEPTION", _NO_RIGHT_TO_TOPIC}
_NOT_ALLOWED = {
    *("TRANSACTIONAL_ID_AUTHORIZATION_FAILED", "GROUP_AUTHORIZATION_FAILED", _NO_RIGHT_TO_TOPIC),
    *("CLUSTER_AUTHORIZATION_FAILED", "_UNSUPPORTED_FEATURE", "UNSUPPORTED_VERSION"),
}
_EAGER = "With eager=True the bolt needs no transactions, and writes at least once."


class _Failure(NamedTuple):
    record: Outgoing
    error: Error


class TransactionalWriter:
    def __init__(
        self, clients: Clients, options: KafkaBoltOptions, name: str, on_wait: Callable[[int], None]
    ) -> None:
        """While a call blocks, `on_wait` is called again and again with the number queued."""
        self.name, self._id = name, f"squall-{name}"
        self._clients, self._options, self._on_wait = clients, options, on_wait
        self._settings = options.transaction_settings(self._id)
        self._markers = Markers(clients, options.marker_settings(), self._id)
        self._producer: Any = None
        self._failures: list[_Failure] = []
        self._last: Marker | None = None

    def check(self) -> bool:
        """Raise `OptionError` unless the brokers allow a transaction with a marker.

        Return False if they are down. The task may then start, and its first write will tell.
        """
        if not self._markers.is_reachable():
            return False
        with self._connected() as producer:
            topic = self._options.topic
            if topic and not producer.list_topics(topic, _WAIT_SECS).topics[topic].error:
                producer.begin_transaction()
                self._markers.add(Marker(0, [topic], {}), producer)
                producer.abort_transaction(_WAIT_SECS)
        return True

    def write(self, number: int, records: Records) -> Refusals:
        refused: Refusals = {}
        while True:
            with self._connected() as producer:
                if not records:
                    break
                topics = {topic for topic, _, _ in records.values()}
                if (stored := self._markers.read(number, topics)) is not None:
                    return stored
                if self._send(records.values()):
                    self._markers.add(marker := Marker(number, topics, refused), producer)
                    producer.commit_transaction(_WAIT_SECS)
                    self._last = marker
                    break
                failures = self._give_up()
            refused |= self._find_refused(records, failures)
            records = {at: each for at, each in records.items() if at not in refused}
        return refused

    def renew(self) -> None:
        """Commit the last marker again, since brokers forget an offset after a week."""
        with self._connected() as producer:
            if (last := self._last) and self._markers.read(last.number + 1, last.topics) is None:
                producer.begin_transaction()
                self._markers.add(last, producer)
                producer.commit_transaction(_WAIT_SECS)

    def close(self) -> None:
        self._producer = None
        self._markers.close()

    @contextmanager
    def _connected(self, batch_records: int | None = None) -> Iterator[Any]:
        is_new = self._producer is None
        try:
            if is_new:
                self._producer = self._new_producer(batch_records)
                self._producer.init_transactions(_WAIT_SECS)
                is_new = False
            yield self._producer
        except self._clients.kafka.KafkaException as failure:
            self._producer = None
            raise self._explained(failure.args[0], is_new) from None

    def _new_producer(self, batch_records: int | None) -> Any:
        failures = self._failures  # a callback that held `self` would keep the producer open

        def on_report(error: Error, message: Any) -> None:
            failures.append(_Failure((message.topic(), message.value(), message.key()), error))

        own = {"delivery.report.only.error": True, "on_delivery": on_report}
        batches = {"batch.num.messages": batch_records} if batch_records else {}
        return self._clients.producer(self._settings | own | batches)

    def _give_up(self) -> list[_Failure]:
        """Drop the producer, and return its transaction's failures."""
        self._producer.purge()
        self._producer.flush(_POLL_SECS)
        self._producer = None
        return self._failures[:]

    def _explained(self, error: Error, is_connecting: bool) -> Exception:
        if error.name() in _NOT_ALLOWED:
            return OptionError(
                f"To write each result once, it needs the right to write with the transactional id "
                f"{self._id}, and to read the groups that begin with that name and its own topics. "
                f"{_EAGER} Kafka says: {error.str()}"
            )
        if error.fatal():
            return FatalKafkaError(f"The client cannot go on: {error.str()}")
        if is_connecting:
            return Outage(
                f"{error.str()}. If the brokers are up, they may be fewer than their "
                f"transaction.state.log.replication.factor. {_EAGER}"
            )
        return Outage(error.str())

    def _send(self, records: Iterable[Outgoing]) -> bool:
        """Begin a transaction, and return whether the brokers have taken all the records."""
        producer, failures, kafka = self._producer, self._failures, self._clients.kafka
        failures.clear()
        producer.begin_transaction()
        produce = producer.produce
        try:
            for record in records:
                try:
                    produce(*record)
                except BufferError:
                    if not self._flush():
                        return False
                    produce(*record)
        except BufferError:
            why = "the record is larger than the producer's whole queue"
            failures.append(
                _Failure(record, kafka.KafkaError(kafka.KafkaError.MSG_SIZE_TOO_LARGE, why))
            )
        except kafka.KafkaException as failure:
            failures.append(_Failure(record, failure.args[0]))
        return self._flush()

    def _flush(self) -> bool:
        """It gives up at the first failure, since later records would wait for their timeout."""
        self._on_wait(len(self._producer))
        while (queued := self._producer.flush(_POLL_SECS)) and not self._failures:
            self._on_wait(queued)
        return not self._failures

    def _find_refused(self, records: Records, failures: list[_Failure]) -> Refusals:
        """Some of the records that the brokers will never take. There may be more."""
        unusable = {
            topic: error
            for (topic, _, _), error in failures
            if error.name() in _UNUSABLE_TOPIC and topic != self._options.topic
        }
        if unusable:
            errors = ((at, t, unusable[t]) for at, (t, _, _) in records.items() if t in unusable)
            return {at: _reason(topic, error) for at, topic, error in errors}
        if not (suspects := _refused_in(failures)):
            raise Outage(_reason(failures[0].record[0], failures[0].error))
        # The trial stops at its first refusal. In this order, that one stands for the most others.
        ordered = sorted(suspects, key=lambda each: (each[2] is not None, _size(each)))
        with self._connected(batch_records=1):
            self._send(ordered)
            failures = self._give_up()
        if bad := _refused_in(failures):
            record, error = next(iter(bad.items()))
            alike = (at for at, each in records.items() if self._is_alike(each, record, error))
            return dict.fromkeys(alike, _reason(record[0], error))
        if failures or not any(error.name() in TOO_LARGE for error in suspects.values()):
            record, error = failures[0] if failures else next(iter(suspects.items()))
            raise Outage(_reason(record[0], error))
        self._settings = with_smaller_batches(self._settings)  # each record fits by itself
        return {}

    def _is_alike(self, record: Outgoing, bad: Outgoing, error: Error) -> bool:
        """Whether it would get the same error as the record that was refused alone."""
        if record[0] != bad[0] or record == bad:
            return record == bad
        if error.name() in INVALID:  # a compacted topic refuses every record without a key
            return record[2] is None and bad[2] is None
        codec = self._settings.get("compression.type", self._settings.get("compression.codec"))
        return codec in (None, "none") and _size(record) > _size(bad)


def _refused_in(failures: list[_Failure]) -> dict[Outgoing, Error]:
    return {record: error for record, error in failures if error.name() in TOO_LARGE | INVALID}


def _size(record: Outgoing) -> int:
    return len(record[1] or b"") + len(record[2] or b"")


def _reason(topic: str, error: Error) -> str:
    return f"Cannot write to {topic}: {error.str()}"
