"""The store for a cluster of several hosts.

Each write is a transaction that also checks the version of the `term` node. A new leader changes
that version as it is elected, so a deposed leader cannot write, even if it has not yet noticed.
No request is made while disconnected, and none is retried here.

The nodes under the root are:

squall              the format version
squall/KIND/KEY     a record
squall/nimbuses/*   ephemeral: each Nimbus's address
squall/leader       ephemeral: the leader's address
squall/term         empty: only its version matters
"""

import logging
import threading
import time
from contextlib import suppress
from typing import Any

import msgspec
from kazoo import exceptions as errors
from kazoo.client import KazooClient
from kazoo.handlers.threading import KazooTimeoutError, SequentialThreadingHandler
from kazoo.retry import KazooRetry
from kazoo.security import CREATOR_ALL_ACL

from squall.cluster.host.files import file_name
from squall.cluster.net.tls import AUTHORITY, CERTIFICATE, KEY
from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.store.base import FORMAT_VERSION, KINDS, Store, StoreUnavailableError
from squall.cluster.store.records import NimbusAddress
from squall.stream.errors import SquallError

_STORMS_NODES = {"assignments", "storms", "supervisors", "workerbeats", "nimbuses", "leader-lock"}
_LONGEST_RETRY_SECS = 1  # kazoo's own delay grows to an hour
_CLOSE_SECS = 2.0


class _SharedTimeoutHandler(SequentialThreadingHandler):  # type: ignore[misc]
    """Divides the connect timeout among the servers.

    By default kazoo spends the whole session timeout on one silent server, and so has no time left
    to try the others.
    """

    def __init__(self, servers: int) -> None:
        super().__init__()
        self._servers = servers

    def create_connection(self, *arguments: Any, timeout: float, **options: Any) -> Any:
        return super().create_connection(*arguments, timeout=timeout / self._servers, **options)


def _stop_in_background(client: Any) -> threading.Thread:
    """Stop a client in a thread, because kazoo's `stop` blocks while a server is silent."""

    def stop() -> None:
        client.stop()
        client.close()

    thread = threading.Thread(target=stop, daemon=True)
    thread.start()
    return thread


def _tls_options(settings: ClusterSettings) -> dict[str, object]:
    if not (settings.zookeeper_tls and settings.tls_path):
        return {}
    files = {"ca": AUTHORITY, "certfile": CERTIFICATE, "keyfile": KEY}
    paths = {option: str(settings.tls_path / name) for option, name in files.items()}
    return {"use_ssl": True, "check_hostname": True, **paths}


class ZooKeeperStore(Store):
    """Keeps the records in ZooKeeper, and elects the leader with an ephemeral node."""

    poll_secs = 2.0

    def __init__(self, settings: ClusterSettings) -> None:
        super().__init__()
        self._settings = settings
        self._hosts = ",".join(f"{host}:{port}" for host, port in settings.zookeepers)
        self._root = "/" + settings.zookeeper_root.strip("/")
        self._home = f"{self._root.rstrip('/')}/squall"
        self.location = f"ZooKeeper {self._hosts}{self._root}"
        self._timeout = settings.request_millis / 1000
        self._reconnecting = threading.Lock()
        self._closed = False
        logging.getLogger("kazoo").setLevel(logging.CRITICAL)  # it logs every attempt to connect
        self._connect()

    def _connect(self) -> None:
        settings, payload = self._settings, self._settings.zookeeper_payload
        self._prepared = False
        self._term: int | None = None
        self._changed_at = time.monotonic()
        self._client: Any = KazooClient(
            self._hosts,
            handler=_SharedTimeoutHandler(len(settings.zookeepers)),
            timeout=settings.session_millis / 1000,
            auth_data=[(settings.zookeeper_scheme, payload)] if payload else None,
            default_acl=CREATOR_ALL_ACL if payload else None,
            **_tls_options(settings),
            connection_retry=KazooRetry(max_tries=-1, max_delay=_LONGEST_RETRY_SECS),
        )
        self._client.add_listener(self._notify)
        self._client.start_async()

    def _reconnect(self, client: Any) -> None:
        """Replace the client and its session, in cases that kazoo never recovers from."""
        with self._reconnecting:
            if client is self._client and not self._closed:
                _stop_in_background(client)
                self._connect()

    def _notify(self, _: object) -> None:
        self._changed_at = time.monotonic()
        self.on_change()

    def _wait(self, request: Any) -> Any:
        client = self._client
        try:
            return request.get(timeout=self._timeout)
        except (errors.NoNodeError, errors.NodeExistsError):
            raise
        except (errors.NoAuthError, errors.AuthFailedError):
            raise SquallError(
                f"{self.location} refuses access. Check storm.zookeeper.auth.payload."
            ) from None
        except (errors.KazooException, KazooTimeoutError) as error:
            if isinstance(error, KazooTimeoutError):
                # kazoo counts each request as a ping, so our requests would keep it from noticing
                # that the server is silent.
                self._reconnect(client)
            raise StoreUnavailableError(
                f"{self.location} is unavailable: {type(error).__name__}"
            ) from None

    @property
    def _zookeeper(self) -> Any:
        """The connected client. Raises otherwise, as kazoo would queue requests for later."""
        client = self._client
        if not client.connected:
            # Servers that have lost their data refuse a client that has seen newer changes.
            if time.monotonic() - self._changed_at > 2 * self._settings.session_millis / 1000:
                self._reconnect(client)
            raise StoreUnavailableError(f"{self.location} does not answer")
        if not self._prepared:
            self._prepare(client)
        return client

    def _prepare(self, client: Any) -> None:
        with suppress(errors.NoNodeError):
            if found := _STORMS_NODES.intersection(
                self._wait(client.get_children_async(self._root))
            ):
                raise SquallError(
                    f"{self.location} belongs to an Apache Storm cluster: it has "
                    f"{', '.join(sorted(found))}. Set storm.zookeeper.root to another, "
                    "such as /squall."
                )
        with suppress(errors.NodeExistsError):
            self._wait(client.create_async(self._home, b"%d" % FORMAT_VERSION, makepath=True))
        self._check_format(int(self._wait(client.get_async(self._home))[0]))
        for name in "term", "nimbuses", *KINDS.values():
            with suppress(errors.NodeExistsError):
                self._wait(client.create_async(f"{self._home}/{name}"))
        self._prepared = True

    def _get(self, name: str, watch: Any = None) -> tuple[bytes, Any] | None:
        with suppress(errors.NoNodeError):
            data, stat = self._wait(self._zookeeper.get_async(f"{self._home}/{name}", watch))
            return data, stat
        return None

    def _commit(self, transaction: Any) -> bool:
        return not any(
            isinstance(each, Exception) for each in self._wait(transaction.commit_async())
        )

    def _read(self, kind: str, watch: Any = None) -> list[bytes]:
        try:
            names = self._wait(self._zookeeper.get_children_async(f"{self._home}/{kind}", watch))
        except errors.NoNodeError:
            self._prepared = False
            raise StoreUnavailableError(f"{self.location} has been emptied") from None
        nodes = [self._get(f"{kind}/{name}") for name in names]
        return [node[0] for node in nodes if node]

    def _write(self, kind: str, key: str, data: bytes | None) -> None:
        path = f"{self._home}/{kind}/{file_name(key)}"
        exists = self._wait(self._zookeeper.exists_async(path))
        transaction = self._zookeeper.transaction()
        term = self._term
        transaction.check(f"{self._home}/term", term or 0)
        if data is not None:
            (transaction.set_data if exists else transaction.create)(path, data)
        elif exists:
            transaction.delete(path)
        if term is None or not self._commit(transaction):
            raise StoreUnavailableError("This Nimbus is not the leader")

    def register(self, address: NimbusAddress) -> None:
        name = f"nimbuses/{file_name(str(address))}"
        node = self._get(name)
        if node is None or node[1].ephemeralOwner != (self._client.client_id or [None])[0]:
            self._commit(self._take_over(name, address, exists=node is not None))

    def _take_over(self, name: str, address: NimbusAddress, exists: bool) -> Any:
        """A transaction that creates an ephemeral node, and replaces any that `exists`.

        A node with our address was left by our previous process, so we need not wait for it to
        expire.
        """
        transaction = self._zookeeper.transaction()
        if exists:
            transaction.delete(f"{self._home}/{name}")
        transaction.create(f"{self._home}/{name}", msgspec.json.encode(address), ephemeral=True)
        return transaction

    def nimbuses(self) -> list[NimbusAddress]:
        found = self._read("nimbuses", self._notify)
        return [msgspec.json.decode(each, type=NimbusAddress) for each in found]

    def campaign(self, address: NimbusAddress) -> bool:
        term, leader = self._get("term"), self.leader()
        if term is None or (leader and str(leader) != str(address)):
            return False
        transaction = self._take_over("leader", address, exists=leader is not None)
        transaction.set_data(f"{self._home}/term", b"", term[1].version)
        won = self._commit(transaction)
        self._term = term[1].version + 1 if won else None
        return won

    def leader(self) -> NimbusAddress | None:
        # Unlike a read, this sets a watch on a node that is absent.
        self._wait(self._zookeeper.exists_async(f"{self._home}/leader", self._notify))
        node = self._get("leader")
        return msgspec.json.decode(node[0], type=NimbusAddress) if node else None

    def close(self) -> None:
        with self._reconnecting:
            if not self._closed:
                self._term, self._closed = None, True
                _stop_in_background(self._client).join(_CLOSE_SECS)
