"""Writes dead letters to the topic that a Kafka spout names for them, at least once."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from squall.checkpoints.records import DeadLetter
from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.options import KafkaSpoutOptions
from squall.connectors.kafka.records import Record, parts_of, serialize
from squall.sdk.options import Configurable
from squall.stream.python_values import decode
from squall.stream.topology import DEFAULT_STREAM

_RETRY_SECS = 5
_IN_FLIGHT = 1000
_PARTS = "topic", "partition", "offset", "key", "value", "headers"


class Letter(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


def values_of(record: Record) -> list[Any]:
    """The values of the dead letter for a record that could not become a tuple."""
    return list(map(parts_of(record).__getitem__, _PARTS))


def _letter(parts: Mapping[str, Any], notes: Mapping[str, object]) -> Letter:
    """The record's own headers come first, then those that say where it came from and why."""
    origin = {name: parts[name] for name in _PARTS[:3] if name in parts}
    added = [(f"squall.{name}", str(note)) for name, note in {**origin, **notes}.items()]
    headers = [(name, serialize([text])[0]) for name, text in [*parts.get("headers", ()), *added]]
    key, value = serialize([parts.get("key"), parts["value"]])
    return Letter(key, value, headers)


def letter_of_record(record: Record, reason: str) -> Letter:
    return _letter(parts_of(record), {"reason": reason})


def letter_of_stored(stored: DeadLetter, spout: str, options: KafkaSpoutOptions) -> Letter:
    """It holds the record if the tuple does. Otherwise its value is the tuple, as JSON."""
    parts: dict[str, Any] = {}
    # A letter from one of a flow's steps has no source either, and names the step as its stream.
    if stored.source == spout or (stored.source, stored.stream) == ("", DEFAULT_STREAM):
        names = options.fields if stored.source else _PARTS
        parts = dict(zip(names, decode(stored.payload), strict=False))
    if stored.source:
        for name, how in ("key", options.key_format), ("value", options.value_format):
            if name in parts:
                (parts[name],) = serialize([parts[name]], quote_text=how in ("json", "avro"))
    notes = {"component": stored.component, "position": stored.position, "reason": stored.reason}
    return _letter({"value": stored.payload.rstrip(b"\n")} | parts, notes)


class DeadLetterTopic:
    def __init__(
        self, clients: Clients, options: KafkaSpoutOptions, conf: Mapping[str, Any]
    ) -> None:
        self._kafka, self._topic = clients.kafka, options.dead_letter_topic
        self._producer = clients.producer(options.dead_letter_settings(conf))

    def send(self, letter: Letter, on_report: Callable[[Any], None]) -> None:
        """`on_report` gets the error, or None after the delivery."""
        try:
            self._producer.produce(
                self._topic,
                letter.value,
                letter.key,
                headers=letter.headers,
                on_delivery=lambda error, _: on_report(error),
            )
        except (BufferError, self._kafka.KafkaException) as error:
            on_report(error)

    def flush(self, secs: float) -> None:
        """Pass on the reports that have come, or that come in so many seconds."""
        self._producer.poll(0)
        self._producer.flush(secs)


class Forwarder:
    """Sends stored dead letters until they are delivered. The stream does not wait for that."""

    def __init__(self, clients: Clients, spout: Configurable[KafkaSpoutOptions]) -> None:
        self._clients, self._options, self._name = clients, spout.options, spout.component_name
        self._topic = DeadLetterTopic(clients, spout.options, spout.storm_conf)
        self.delivered: list[int] = []  # the letters' ids, which the owner takes
        self._unsent: dict[int, DeadLetter] = {}
        self._sent: set[int] = set()
        self._retry_at = 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self._unsent or self._sent)

    def add(self, letters: Sequence[DeadLetter]) -> None:
        """After a rollback, a letter may be given again."""
        known = self._sent.union(self.delivered)
        self._unsent |= {each.id: each for each in letters if each.id not in known}

    def pump(self, secs: float = 0) -> None:
        until = time.monotonic() + secs
        self._send(secs)
        while self._unsent and self._retry_at <= (now := time.monotonic()) < until:
            self._send(until - now)

    def _send(self, secs: float) -> None:
        if time.monotonic() >= self._retry_at:
            for stored in list(self._unsent.values())[: _IN_FLIGHT - len(self._sent)]:
                del self._unsent[stored.id]
                self._sent.add(stored.id)
                letter = letter_of_stored(stored, self._name, self._options)
                self._topic.send(letter, partial(self._on_report, stored))
        self._topic.flush(secs)

    def _on_report(self, stored: DeadLetter, error: Any) -> None:
        self._sent.remove(stored.id)
        if error is None:
            self.delivered.append(stored.id)
            return
        self._unsent[stored.id], self._retry_at = stored, time.monotonic() + _RETRY_SECS
        topic = self._options.dead_letter_topic
        self._clients.report(
            f"Cannot yet send dead letter {stored.id} to {topic}: {error}", kind="undelivered"
        )
