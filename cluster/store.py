"""The embedded store: one SQLite file that holds a single host's desired state."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from squall.cluster.files import private_dir
from squall.cluster.settings import ClusterSettings
from squall.cluster.state import Deployment, NimbusAddress
from squall.stream.errors import SquallError

FORMAT_VERSION = 1

R = TypeVar("R")


class Store:
    def __init__(self, local_dir: Path) -> None:
        self.path = private_dir(local_dir) / "cluster.sqlite"
        self.path.touch(mode=0o600)  # confs hold passwords
        try:
            self._prepare()
        except sqlite3.DatabaseError as error:
            raise SquallError(f"Cannot open the store {self.path}: {error}") from None

    def _prepare(self) -> None:
        [(version,)] = self._execute("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise SquallError(
                f"{self.path} has format {version}, from a newer Squall. "
                f"This one reads format {FORMAT_VERSION}."
            )
        if version == 0:
            self._execute(
                "CREATE TABLE IF NOT EXISTS records"
                " (kind TEXT, key TEXT, json BLOB, PRIMARY KEY (kind, key))"
            )
            self._execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _execute(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return connection.execute(sql, values).fetchall()

    def _put(self, kind: str, key: str, record: msgspec.Struct) -> None:
        self._execute(
            "REPLACE INTO records VALUES (?, ?, ?)", kind, key, msgspec.json.encode(record)
        )

    def _all(self, kind: str, record_type: type[R]) -> list[R]:
        rows = self._execute("SELECT json FROM records WHERE kind = ?", kind)
        return [msgspec.json.decode(json, type=record_type) for (json,) in rows]

    def deployments(self) -> list[Deployment]:
        return self._all("topology", Deployment)

    def save(self, deployment: Deployment) -> None:
        """Durable when it returns."""
        self._put("topology", deployment.id, deployment)

    def remove(self, topology_id: str) -> None:
        self._execute("DELETE FROM records WHERE kind = 'topology' AND key = ?", topology_id)

    def leader(self) -> NimbusAddress | None:
        """The Nimbus that led last, which may have died since."""
        return next(iter(self._all("leader", NimbusAddress)), None)

    def publish_leader(self, address: NimbusAddress) -> None:
        self._put("leader", "", address)


def open_store(settings: ClusterSettings) -> Store:
    if settings.zookeeper_servers:
        raise SquallError(
            "storm.zookeeper.servers is set, but Squall runs on one host, with its embedded store. "
            "Remove the setting, or add -c storm.zookeeper.servers=null."
        )
    return Store(settings.local_path)
