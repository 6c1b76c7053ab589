"""The coordination store: desired state, and which Nimbus leads. Its calls block."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

import msgspec

from squall.cluster.store.records import Blob, Deployment, NimbusAddress, PastTopology
from squall.stream.errors import SquallError, UnavailableError

FORMAT_VERSION = 1
KINDS = {Deployment: "topologies", Blob: "blobs", PastTopology: "history"}
# ZooKeeper drops the connection at 1 MiB, which a retry would only repeat.
_MAX_RECORD_BYTES = 1_000_000

R = TypeVar("R", Deployment, Blob, PastTopology)


class StoreUnavailableError(UnavailableError):
    """A write that raises this may or may not have happened."""


class Store(ABC):
    location: str  # for messages
    poll_secs: float  # how often to look for the changes that `on_change` does not tell of

    def __init__(self) -> None:
        # Called, from any thread, when the Nimbuses or the connection may have changed.
        self.on_change: Callable[[], object] = lambda: None

    def load(self, kind: type[R]) -> list[R]:
        records = self._read(KINDS[kind])
        return [msgspec.json.decode(zlib.decompress(each), type=kind) for each in records]

    def save(self, key: str, record: R) -> None:
        """Durable when it returns. Only the leader can write."""
        data = zlib.compress(msgspec.json.encode(record))
        if len(data) > _MAX_RECORD_BYTES:
            raise SquallError(
                f"{key} takes {len(data):,} bytes in the store, and the limit is "
                f"{_MAX_RECORD_BYTES:,}. Move large data from the conf to a blob."
            )
        self._write(KINDS[type(record)], key, data)

    def remove(self, kind: type[R], key: str) -> None:
        self._write(KINDS[kind], key, None)

    def _check_format(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise SquallError(
                f"{self.location} has format {version}, from a newer Squall. "
                f"This one reads format {FORMAT_VERSION}."
            )

    @abstractmethod
    def register(self, address: NimbusAddress) -> None:
        """List this Nimbus for as long as it is connected."""

    @abstractmethod
    def nimbuses(self) -> list[NimbusAddress]: ...

    @abstractmethod
    def campaign(self, address: NimbusAddress) -> bool:
        """Become the leader if there is none. No earlier leader can write after that."""

    @abstractmethod
    def leader(self) -> NimbusAddress | None:
        """It may have died a moment ago."""

    @abstractmethod
    def close(self) -> None:
        """Also gives up the lead."""

    @abstractmethod
    def _read(self, kind: str) -> list[bytes]: ...

    @abstractmethod
    def _write(self, kind: str, key: str, data: bytes | None) -> None:
        """None removes the record, if it is there."""
