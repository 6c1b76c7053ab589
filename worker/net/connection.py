"""A socket that carries Squall's own messages, on the worker's loop."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Generic

from squall.cluster.net.frames import Frames, M
from squall.cluster.platform import socket_has_unread
from squall.worker.loop import WRITE, Loop

_READ_BYTES = 1 << 16


class Connection(Generic[M]):
    def __init__(
        self,
        sock: socket.socket,
        expected: object,
        loop: Loop,
        on_readable: Callable[[float], None],
        would_block: type[OSError] = BlockingIOError,  # TLS has its own
    ) -> None:
        self._would_block = would_block
        sock.setblocking(False)
        self.unsent = bytearray()
        self._socket = sock
        self._writer = os.dup(sock.fileno())  # the loop watches a descriptor for one event only
        self._loop = loop
        self._frames: Frames[M] = Frames(expected)
        loop.watch(sock.fileno(), on_readable)

    @property
    def unread(self) -> bool:
        """Whether anything that was sent still lies in the socket."""
        return socket_has_unread(self._writer)

    def receive(self) -> list[M]:
        try:
            data = self._socket.recv(_READ_BYTES)
        except self._would_block:
            return []
        if not data:
            raise ConnectionError
        return self._frames.feed(data)

    def send(self, data: bytes) -> None:
        self.unsent += data
        self._flush(0.0)

    def _flush(self, now: float) -> None:
        with suppress(OSError):  # the reading side notices a loss
            while self.unsent:
                del self.unsent[: self._socket.send(self.unsent)]
        self._loop.watch(self._writer, self._flush if self.unsent else None, WRITE)

    def close(self) -> None:
        for descriptor in self._socket.fileno(), self._writer:
            self._loop.watch(descriptor, None)
        self._socket.close()
        os.close(self._writer)
