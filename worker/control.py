"""The worker's end of the connection to its supervisor, which may go and come back."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

from squall.cluster.messages import Frames, Report, WorkerHello, WorkerSpec, frame
from squall.worker.loop import WRITE, Loop

_READ_BYTES = 1 << 20


class Control:
    def __init__(
        self, listener: socket.socket, loop: Loop, on_lost: Callable[[float], None]
    ) -> None:
        self.spec: WorkerSpec | None = None  # the latest
        self._listener = listener
        self._loop = loop
        self._on_lost = on_lost
        self._connection: _Connection | None = None
        loop.watch(listener.fileno(), self._on_connect)

    def report(self, report: Report) -> None:
        """Dropped if the supervisor is away or behind: the next report will say it all again."""
        if self._connection and not self._connection.unsent:
            self._connection.send(frame(report))

    def _on_connect(self, now: float) -> None:
        if self._connection:
            self._connection.close()
        self._connection = _Connection(self._listener.accept()[0], self._loop, self._on_readable)
        self._connection.send(frame(WorkerHello(os.getpid(), self.spec)))

    def _on_readable(self, now: float) -> None:
        assert self._connection
        try:
            for spec in self._connection.receive():
                self.spec = spec
        except ConnectionError:
            self._connection.close()
            self._connection = None
            self._on_lost(now)


class _Connection:
    def __init__(
        self, sock: socket.socket, loop: Loop, on_readable: Callable[[float], None]
    ) -> None:
        sock.setblocking(False)
        self.unsent = bytearray()
        self._reader = sock
        self._writer = sock.dup()  # the loop watches a descriptor for one event only
        self._loop = loop
        self._frames: Frames[WorkerSpec] = Frames(WorkerSpec)
        loop.watch(sock.fileno(), on_readable)

    def receive(self) -> list[WorkerSpec]:
        try:
            data = self._reader.recv(_READ_BYTES)
        except BlockingIOError:
            return []
        if not data:
            raise ConnectionError
        return self._frames.feed(data)

    def send(self, data: bytes) -> None:
        self.unsent += data
        self._flush(0.0)

    def _flush(self, now: float) -> None:
        with suppress(BlockingIOError, ConnectionError):  # the reading side notices a loss
            del self.unsent[: self._writer.send(self.unsent)]
        self._loop.watch(self._writer.fileno(), self._flush if self.unsent else None, WRITE)

    def close(self) -> None:
        for sock in self._reader, self._writer:
            self._loop.watch(sock.fileno(), None)
            sock.close()
