"""This worker's connections to the DRPC servers, each made again whenever it breaks."""

import logging
import socket
import threading
import time
from functools import partial
from pathlib import Path

from squall.cluster.net.frames import frame
from squall.cluster.net.sockets import CONNECT_SECS, tune
from squall.cluster.protocol.messages import DRPC_GREETING, DrpcNews, DrpcRequests
from squall.cluster.settings.keys import SettingError
from squall.cluster.store.records import Endpoint
from squall.stream.timing import NEVER
from squall.worker.loop import Loop
from squall.worker.net.connection import Connection
from squall.worker.stock.drpc_servers import Server, Servers

log = logging.getLogger(__name__)

_RETRY_SECS = 0.2
# A new leader lists no server for a moment, and one may restart while there is no leader.
_UNLISTED_SECS = 600.0
# A report of completed trees only improves an error message, so it may wait to be batched.
_COMPLETED_WAIT_SECS = 0.05


class DrpcConnections:
    def __init__(self, loop: Loop, tls: Path | None) -> None:
        self._tls = tls
        self._would_block: type[OSError] = BlockingIOError
        self.servers = Servers()
        self._loop = loop
        self._listed: set[Endpoint] = set()
        self._lines: dict[Endpoint, Connection[DrpcRequests] | None] = {}  # None while dialling
        self._flush_at = NEVER

    def use(self, endpoints: set[Endpoint]) -> None:
        self._listed = endpoints
        for endpoint in endpoints - self._lines.keys():
            self._dial(endpoint)

    def _dial(self, endpoint: Endpoint) -> None:
        """Connect to a server. This runs on a thread, because looking up a name blocks."""
        self._lines[endpoint] = None
        threading.Thread(target=self._keep_dialling, args=[endpoint], daemon=True).start()

    def _keep_dialling(self, endpoint: Endpoint) -> None:
        listed_at, complained = time.monotonic(), False
        while time.monotonic() - listed_at < _UNLISTED_SECS:
            try:
                sock = self._connect(endpoint)
            except (OSError, UnicodeError, SettingError) as error:
                if not complained:
                    log.warning("Waiting for the DRPC server %s:%d: %s", *endpoint, error)
                complained = True
            else:
                self._loop.call_from_thread(partial(self._on_connected, endpoint, sock))
                return
            listed_at = time.monotonic() if endpoint in self._listed else listed_at
            time.sleep(_RETRY_SECS)
        self._loop.call_from_thread(lambda _: self._give_up(endpoint))

    def _connect(self, endpoint: Endpoint) -> socket.socket:
        sock = socket.create_connection(endpoint, CONNECT_SECS)
        tune(sock)
        if self._tls is None:
            return sock
        import ssl  # a worker without TLS need not load OpenSSL

        from squall.cluster.net.tls import client_context

        self._would_block = ssl.SSLWantReadError
        return client_context(self._tls).wrap_socket(sock, server_hostname=endpoint.host)

    def _give_up(self, endpoint: Endpoint) -> None:
        del self._lines[endpoint]
        self.use(self._listed)

    def _on_connected(self, endpoint: Endpoint, sock: socket.socket, now: float) -> None:
        server = self.servers.connected[endpoint] = Server(endpoint)
        line: Connection[DrpcRequests] = Connection(
            sock, DrpcRequests, self._loop, partial(self._on_readable, server), self._would_block
        )
        self._lines[endpoint] = line
        line.send(DRPC_GREETING)

    def _on_readable(self, server: Server, now: float) -> None:
        line = self._lines[server.endpoint]
        assert line
        try:
            for message in line.receive():
                self.servers.receive(server, message, now)
        except OSError:
            line.close()
            del self.servers.connected[server.endpoint]
            # After a pause, in case the server hangs up on every connection.
            self._lines[server.endpoint] = None
            timer = threading.Timer(_RETRY_SECS, self._keep_dialling, [server.endpoint])
            timer.daemon = True
            timer.start()

    def flush(self, now: float) -> float:
        """Send what is waiting, and return when to call again if nothing else happens."""
        due = now >= self._flush_at
        if due:
            self._flush_at = NEVER
        for endpoint, server in self.servers.connected.items():
            news, line = server.news, self._lines[endpoint]
            if line and (news.results or news.failures or news.grants or (due and news.completed)):
                line.send(frame(news))
                server.news = DrpcNews()
            elif news.completed:
                self._flush_at = min(self._flush_at, now + _COMPLETED_WAIT_SECS)
        return self._flush_at
