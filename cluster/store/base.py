"""The coordination store, which holds the desired state and says which Nimbus leads.

Only the leader may write, and the store itself enforces that: once another Nimbus has won an
election, the old leader's writes fail. A write is durable when it returns. Every call blocks, so
the daemons make them in a thread.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

import msgspec

from squall.cluster.store.records import Blob, Deployment, Drain, NimbusAddress, PastTopology
from squall.stream.errors import SquallError, UnavailableError

FORMAT_VERSION = 1
KINDS = {Deployment: "topologies", Blob: "blobs", PastTopology: "history", Drain: "drains"}
# ZooKeeper drops the connection on a request of 1 MiB, and a retry would fail the same way.
_MAX_RECORD_BYTES = 1_000_000

R = TypeVar("R", Deployment, Blob, PastTopology, Drain)


class StoreUnavailableError(UnavailableError):
    """A write that raises this may or may not have happened."""


class Store(ABC):
    """The interface that the embedded store and the ZooKeeper store both implement."""

    location: str  # names the store in error messages
    poll_secs: float  # how often to poll for changes that `on_change` does not announce

    def __init__(self) -> None:
        # Called, from any thread, when the Nimbuses or the connection may have changed.
        self.on_change: Callable[[], object] = lambda: None

    def load(self, kind: type[R]) -> list[R]:
        records = self._read(KINDS[kind])
        return [msgspec.json.decode(zlib.decompress(each), type=kind) for each in records]

    def save(self, key: str, record: R) -> None:
        """Write a record durably. Only the leader may call this."""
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
        """Try to become the leader. After a success, no earlier leader can write."""

    @abstractmethod
    def leader(self) -> NimbusAddress | None:
        """The leader on record, which may have died since it was elected."""

    @abstractmethod
    def close(self) -> None:
        """Disconnect, and resign if this Nimbus is the leader."""

    @abstractmethod
    def _read(self, kind: str) -> list[bytes]: ...

    @abstractmethod
    def _write(self, kind: str, key: str, data: bytes | None) -> None:
        """Write a record, or remove it if `data` is None."""
