"""The databases that hold a namespace: one that a URL names, or a SQLite file for each name."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from squall.checkpoints.records import Commit
from squall.cluster.host.state_location import Address, StateLocation
from squall.cluster.settings.masking import without_password
from squall.state.store import tables
from squall.state.store.database import Database, connect


class Databases:
    """Opens each database once."""

    def __init__(
        self, location: StateLocation, opener: Callable[[str], Database] = connect
    ) -> None:
        self._location, self._opener = location, opener
        self._open: dict[str, Database] = {}
        self._prepared: set[str] = set()

    def _connect(self, url: str) -> Database:
        if url not in self._open:
            self._open[url] = self._opener(url)
        return self._open[url]

    def for_writing(self, address: Address, name: str) -> Database:
        """The database for the rows with that stored name. It is created or upgraded if need be."""
        url = self._location.url(address.url, address.namespace, name)
        database = self._connect(url)
        if url not in self._prepared:
            with database.transaction(exclusive=True):
                tables.prepare(database)
            self._prepared.add(url)
        return database

    def for_reading(self, address: Address, name: str, table: str) -> Database | None:
        """The same, but None unless it exists and has that table. Nothing is changed."""
        return self._having(self._location.url(address.url, address.namespace, name), table)

    def _having(self, url: str, table: str) -> Database | None:
        scheme, _, path = url.strip().partition(":///")
        if scheme.lower() == "sqlite" and path.startswith("/") and not Path(path).is_file():
            return None
        database = self._connect(url)
        return database if database.has(table) else None

    def names_with_rows(self, address: Address) -> dict[str, int]:
        """Each with the submit time in its latest lease.

        This finds those that no commit record lists too: a `Store`'s, and those of format 1.
        """
        urls = [address.url] if address.url else []
        if not urls and self._location.folder:
            files = self._location.folder_of(address.namespace).glob("*.sqlite")
            urls = [f"sqlite:///{each}" for each in files]
        statement = (
            "SELECT scope, component, max(submitted) FROM squall_leases WHERE namespace = ? "
            "GROUP BY scope, component"
        )
        return {
            tables.shown(name): submitted
            for url in urls
            if (database := self._having(url, "squall_leases"))
            for scope, name, submitted in database.run(statement, tables.text(address.namespace))
            if any(
                database.run(f"SELECT 1 FROM {table} WHERE scope = ? LIMIT 1", scope)
                for table in tables.NAMES[1:]
            )
        }

    def addresses(
        self, home: Address, commit: Commit, running: Mapping[str, tuple[str, str]]
    ) -> dict[str, Address]:
        """Where the rows of each stored name are, including those that are to be deleted.

        `running` has the components of a running topology whose rows are elsewhere. It is needed
        for a `Store` in a topology without checkpoints, which has no commit to list it.
        """
        listed = [*(each.name for each in commit.layout.values()), *commit.dropped]
        found = dict.fromkeys([*self.names_with_rows(home), *listed], home)
        unlisted = {id_: each for id_, each in running.items() if id_ not in commit.layout}
        for name, (url, namespace) in (unlisted | commit.elsewhere).items():
            is_same = home.url and url == without_password(home.url)
            address = Address(home.url if is_same else url, namespace)  # with the password, if any
            if name in listed or name in self.names_with_rows(address):
                found[name] = address
        return found

    def close(self) -> None:
        self._prepared.clear()
        while self._open:
            with suppress(Exception):
                self._open.popitem()[1].close()
