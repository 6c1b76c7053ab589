"""The store for a cluster on one host."""

import sqlite3
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import msgspec

from squall.cluster.host.files import claim, private_dir
from squall.cluster.store.base import FORMAT_VERSION, Store, StoreUnavailableError
from squall.cluster.store.records import NimbusAddress
from squall.stream.errors import SquallError


class EmbeddedStore(Store):
    """Keeps the records in an SQLite file. The leader is whoever holds a file lock."""

    poll_secs = 0.2

    def __init__(self, local_dir: Path) -> None:
        super().__init__()
        self._path = private_dir(local_dir) / "cluster.sqlite"
        self._path.touch(mode=0o600)  # confs hold passwords
        self.location = str(self._path)
        self._lead: ExitStack | None = None
        [(version,)] = self._execute("PRAGMA user_version")
        self._check_format(version)
        if version == 0:
            self._execute(
                "CREATE TABLE IF NOT EXISTS records"
                " (kind TEXT, key TEXT, data BLOB, PRIMARY KEY (kind, key))"
            )
            self._execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _execute(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        try:
            with closing(sqlite3.connect(self._path, isolation_level=None)) as connection:
                # By default SQLite needs disk space for a new journal on each write, and commits by
                # deleting the journal. That deletion is not synced, so a power cut could undo a
                # write.
                connection.execute("PRAGMA journal_mode = PERSIST")
                return connection.execute(sql, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise StoreUnavailableError(f"Cannot use the store {self._path}: {error}") from None

    def _read(self, kind: str) -> list[bytes]:
        return [data for (data,) in self._execute("SELECT data FROM records WHERE kind = ?", kind)]

    def _write(self, kind: str, key: str, data: bytes | None) -> None:
        if self._lead is None:
            raise StoreUnavailableError("This Nimbus is not the leader")
        if data is None:
            self._execute("DELETE FROM records WHERE kind = ? AND key = ?", kind, key)
        else:
            self._execute("REPLACE INTO records VALUES (?, ?, ?)", kind, key, data)

    def register(self, address: NimbusAddress) -> None:
        """Do nothing: one host has only one Nimbus, and `campaign` records its address."""

    def nimbuses(self) -> list[NimbusAddress]:
        return [msgspec.json.decode(each, type=NimbusAddress) for each in self._read("leader")]

    def campaign(self, address: NimbusAddress) -> bool:
        if self._lead is None:
            lead = ExitStack()
            try:
                lead.enter_context(claim(self._path.with_name("leader"), "leader"))
            except SquallError:
                return False
            self._lead = lead
        if self.leader() != address:
            self._write("leader", "", msgspec.json.encode(address))
        return True

    def leader(self) -> NimbusAddress | None:
        return next(iter(self.nimbuses()), None)

    def close(self) -> None:
        if self._lead:
            # A stale address is harmless, since a crash leaves one too.
            with self._lead, suppress(StoreUnavailableError):
                self._write("leader", "", None)
            self._lead = None
