"""The worker's end of the connection to its supervisor, which may go and come back."""

import logging
import os
import socket
import subprocess
import sys
from contextlib import suppress

from squall.cluster.net.frames import Message, frame
from squall.cluster.protocol.messages import WorkerHello, WorkerSpec
from squall.worker.loop import Loop
from squall.worker.net.connection import Connection

log = logging.getLogger(__name__)

_PROXY_INTERVAL_SECS = 5.0  # in case it cannot start


class Control:
    def __init__(self, listener: socket.socket, loop: Loop) -> None:
        self.spec: WorkerSpec | None = None  # the latest
        self._listener = listener
        self._loop = loop
        self._connection: Connection[WorkerSpec] | None = None
        self._is_proxy = False
        self._proxies: list[subprocess.Popen[bytes]] = []
        self._proxy_due_at = 0.0
        self._read_at = 0.0  # when the supervisor had last read all that we sent
        loop.watch(listener.fileno(), self._on_connect)

    @property
    def connected(self) -> bool:
        return self._connection is not None

    def send(self, message: Message) -> None:
        """Dropped if the supervisor is away or behind: the next report will say it all again."""
        if self._connection and not self._connection.unsent:
            self._connection.send(frame(message))

    def keep_in_touch(self, patience_secs: float, now: float) -> None:
        """Call once a second. Nimbus must hear of this worker even without a supervisor."""
        self._proxies = [each for each in self._proxies if each.poll() is None]
        if self._connection and (self._is_proxy or not self._connection.unread):
            self._read_at = now
        gone = self._connection is None or now - self._read_at > patience_secs
        if gone and now >= self._proxy_due_at:
            self._proxy_due_at = now + _PROXY_INTERVAL_SECS
            log.warning("The supervisor is away. Starting a proxy until it is back.")
            ours, theirs = socket.socketpair()
            command = [
                sys.executable,
                "-P",
                "-m",
                "squall.supervisor.proxy",
                str(theirs.fileno()),
            ]
            with theirs, suppress(OSError):
                self._proxies.append(subprocess.Popen(command, pass_fds=[theirs.fileno()]))
            self._use(ours, now, is_proxy=True)

    def _on_connect(self, now: float) -> None:
        self._use(self._listener.accept()[0], now, is_proxy=False)

    def _use(self, sock: socket.socket, now: float, is_proxy: bool) -> None:
        if self._connection:
            self._connection.close()
        self._is_proxy, self._read_at = is_proxy, now
        self._connection = Connection(sock, WorkerSpec, self._loop, self._on_readable)
        self._connection.send(frame(WorkerHello(os.getpid(), self.spec)))

    def _on_readable(self, now: float) -> None:
        if self._connection is None:
            return
        try:
            for spec in self._connection.receive():
                # A supervisor that has stood still knows less than the proxy did.
                if not self.spec or spec.deployment.revision >= self.spec.deployment.revision:
                    self.spec = spec
        except ConnectionError:
            self._connection.close()
            self._connection = None
