"""Writes each of one writer's transactions to Kafka once. It knows nothing of tuples. Its rules:

- The writer's name is the transactional id. Connecting fences every earlier producer of that name,
  and settles the transaction that it left open. Only then is the marker read.
- The records and the marker are in one transaction, which is skipped if the marker is there.
- After an error whose outcome is unknown, it connects again, and so reads the marker again. A
  producer that has been fenced does not: its task is stale, or must be restarted.
- A broker refuses whole batches, and one refusal spoils the transaction. The bad records are then
  found in trial transactions, which are always aborted, and the rest are written without them.
"""

from bisect import bisect_left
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
_NO_TOPIC = {"_UNKNOWN_TOPIC", "UNKNOWN_TOPIC_OR_PART", "TOPIC_EXCEPTION"}
_NO_RIGHT_TO_TOPIC = "TOPIC_AUTHORIZATION_FAILED"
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

    def check(self) -> None:
        """Raise `OptionError` unless the brokers allow a transaction with a marker."""
        with self._connected() as producer:
            topic = self._options.topic
            if topic and not producer.list_topics(topic, _WAIT_SECS).topics[topic].error:
                producer.begin_transaction()
                self._markers.add(Marker(0, [topic], {}), producer)
                producer.abort_transaction(_WAIT_SECS)

    def write(self, number: int, records: Records) -> Refusals:
        refused: Refusals = {}
        while records:
            with self._connected() as producer:
                topics = {topic for topic, _, _ in records.values()}
                if (stored := self._markers.read(number, topics)) is not None:
                    return stored
                if not (failures := self._send(records.values())):
                    self._markers.add(marker := Marker(number, topics, refused), producer)
                    producer.commit_transaction(_WAIT_SECS)
                    self._last = marker
                    break
                producer.abort_transaction(_WAIT_SECS)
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
    def _connected(self) -> Iterator[Any]:
        is_new = self._producer is None
        try:
            if is_new:
                self._producer = self._connect()
                self._producer.init_transactions(_WAIT_SECS)
                is_new = False
            yield self._producer
        except self._clients.kafka.KafkaException as failure:
            self._producer = None
            raise self._explained(failure.args[0], is_new) from None
        except Outage:
            self._producer = None
            raise

    def _connect(self) -> Any:
        failures = self._failures  # a callback that held `self` would keep the producer open

        def on_report(error: Error, message: Any) -> None:
            failures.append(_Failure((message.topic(), message.value(), message.key()), error))

        reports = {"delivery.report.only.error": True, "on_delivery": on_report}
        return self._clients.producer(self._settings | reports)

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

    def _send(self, records: Iterable[Outgoing]) -> list[_Failure]:
        """Begin a transaction, and wait for the brokers to take or refuse the records."""
        producer, failures, kafka = self._producer, self._failures, self._clients.kafka
        failures.clear()
        producer.begin_transaction()
        produce = producer.produce
        try:
            for record in records:
                try:
                    produce(*record)
                except BufferError:
                    self._flush()
                    produce(*record)
        except BufferError:
            why = "the record is larger than the producer's whole queue"
            failures.append(
                _Failure(record, kafka.KafkaError(kafka.KafkaError.MSG_SIZE_TOO_LARGE, why))
            )
        except kafka.KafkaException as failure:
            failures.append(_Failure(record, failure.args[0]))
        self._flush()
        return failures[:]

    def _flush(self) -> None:
        self._on_wait(len(self._producer))
        while queued := self._producer.flush(_POLL_SECS):
            self._on_wait(queued)

    def _is_refused(self, records: Iterable[Outgoing], names: set[str]) -> bool:
        """Whether a trial of these records ends with an error of those names."""
        failures = self._send(records)
        self._producer.abort_transaction(_WAIT_SECS)
        if any(each.error.name() in names for each in failures):
            return True
        if failures:
            raise Outage(failures[0].error.str())
        return False

    def _find_refused(self, records: Records, failures: list[_Failure]) -> Refusals:
        """Some of the records that the brokers will never take. There may be more."""
        for (topic, _, _), error in failures:
            name = error.name()
            is_unusable = name in _NO_TOPIC or name == _NO_RIGHT_TO_TOPIC
            if name in TOO_LARGE | INVALID or (is_unusable and topic != self._options.topic):
                own = {at: each for at, each in records.items() if each[0] == topic}
                find = self._too_large if name in TOO_LARGE else self._invalid
                bad = list(own) if is_unusable else find(own)
                return dict.fromkeys(bad, f"Cannot write to {topic}: {error.str()}")
        (topic, _, _), error = failures[0]
        raise Outage(f"cannot write to {topic}: {error.str()}")

    def _too_large(self, records: Records) -> list[int]:
        """If every record fits alone, the batches were too large, and it makes them smaller."""
        by_size = sorted(records, key=lambda at: sum(len(e or b"") for e in records[at][1:]))

        def is_refused(at: int) -> bool:
            return self._is_refused([records[at]], TOO_LARGE)

        codec = self._settings.get("compression.type", self._settings.get("compression.codec"))
        if codec in (None, "none"):
            if is_refused(by_size[-1]):
                return by_size[bisect_left(by_size, True, key=is_refused) :]
        elif is_refused(at := self._one_refused(records, TOO_LARGE)):  # sizes tell nothing here
            return [at]
        self._settings = with_smaller_batches(self._settings)
        self._producer = None
        return []

    def _invalid(self, records: Records) -> list[int]:
        """A compacted topic refuses every record without a key, so one trial settles those."""
        keyless = [at for at, (_, _, key) in records.items() if key is None]
        if keyless and self._is_refused([records[keyless[0]]], INVALID):
            return keyless
        if self._is_refused([records[at := self._one_refused(records, INVALID)]], INVALID):
            return [at]
        raise Outage("a batch was refused as invalid, but none of its records is")

    def _one_refused(self, records: Records, names: set[str]) -> int:
        """Halve the records until one suspect is left."""
        left = list(records)
        while half := left[: len(left) // 2]:
            is_in_half = self._is_refused(map(records.__getitem__, half), names)
            left = half if is_in_half else left[len(half) :]
        return left[0]
