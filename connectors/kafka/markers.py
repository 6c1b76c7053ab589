"""Keeps the marker of a sink's last transaction, as offsets of a group that nobody reads with.

The offset is the transaction's number, on partition 0 of each topic that it wrote to. The offset's
metadata lists the records that were refused, so that a crash neither loses nor repeats their dead
letters. Brokers limit its length, so a long list goes on in further groups.
"""

import json
import zlib
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from squall.connectors.kafka.client import Clients
from squall.connectors.kafka.options import Settings
from squall.connectors.sink import Refusals

_PAGE_CHARACTERS = 4000  # the brokers' `offset.metadata.max.bytes` is 4096 by default
_MORE = "."  # ends each page but the last
_WAIT_SECS, _REACH_SECS = 10, 3
_ANY_TOPIC = "__consumer_offsets"  # with no name, the brokers would list every topic


class Marker(NamedTuple):
    number: int
    topics: Collection[str]
    refused: Refusals


def pages_of(refused: Refusals) -> list[str]:
    if not refused:
        return [""]
    by_reason = defaultdict(list)
    for position, reason in sorted(refused.items()):
        by_reason[reason].append(position)
    steps = {why: [b - a for a, b in pairwise([0, *each])] for why, each in by_reason.items()}
    text = b64encode(zlib.compress(json.dumps(steps).encode())).decode()
    pages = [text[at : at + _PAGE_CHARACTERS] for at in range(0, len(text), _PAGE_CHARACTERS)]
    return [page + _MORE for page in pages[:-1]] + pages[-1:]


def refusals_of(pages: list[str]) -> Refusals:
    text = "".join(page.removesuffix(_MORE) for page in pages)
    steps = json.loads(zlib.decompress(b64decode(text))) if text else {}
    return {position: why for why, each in steps.items() for position in accumulate(each)}


class Markers:
    def __init__(self, clients: Clients, settings: Settings, group: str) -> None:
        self._clients, self._settings, self._group = clients, settings, group
        self._first = self._open(0)

    def _open(self, page: int) -> Any:
        group = f"{self._group}.{page}" if page else self._group
        return self._clients.consumer(self._settings | {"group.id": group})

    def _client(self, page: int) -> AbstractContextManager[Any]:
        return closing(self._open(page)) if page else nullcontext(self._first)

    def is_reachable(self) -> bool:
        try:
            self._first.list_topics(_ANY_TOPIC, _REACH_SECS)
        except self._clients.kafka.KafkaException:
            return False
        finally:
            self._first.poll(0)  # reports why
        return True

    def read(self, number: int, topics: Collection[str]) -> Refusals | None:
        """What that transaction refused, or None if it has not been written."""
        newest, topic, text = max(self._fetch(0, topics), default=(-1, "", ""))
        if newest != number:
            return None if newest < number else {}  # only a stale task meets a later one
        pages = [text]
        while pages[-1].endswith(_MORE):
            ((_, _, text),) = self._fetch(len(pages), [topic])
            pages.append(text)
        return refusals_of(pages)

    def _fetch(self, page: int, topics: Collection[str]) -> Iterator[tuple[int, str, str]]:
        kafka = self._clients.kafka
        asked = [kafka.TopicPartition(topic, 0) for topic in topics]
        with self._client(page) as client:
            client.poll(0)
            answers = client.committed(asked, _WAIT_SECS) if asked else []
        # A topic that the client may not use has no marker. Writing to it fails later.
        absent = kafka.KafkaError.UNKNOWN_TOPIC_OR_PART, kafka.KafkaError.TOPIC_AUTHORIZATION_FAILED
        for each in answers:
            if each.error and each.error.code() not in absent:
                raise kafka.KafkaException(each.error)
            yield each.offset, each.topic, each.metadata or ""

    def add(self, marker: Marker, producer: Any) -> None:
        """Make it part of the producer's open transaction."""
        place = self._clients.kafka.TopicPartition
        for page, text in enumerate(pages_of(marker.refused)):
            offsets = [place(topic, 0, marker.number, text) for topic in marker.topics]
            with self._client(page) as client:
                group = client.consumer_group_metadata()
            producer.send_offsets_to_transaction(offsets, group, _WAIT_SECS)

    def close(self) -> None:
        self._first.close()
