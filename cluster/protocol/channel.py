"""A connection between two of Squall's own processes, for asyncio."""

import asyncio
from collections import deque
from ssl import SSLContext, SSLError
from typing import Generic

from squall.cluster.net.frames import Frames, M, Message, frame
from squall.cluster.net.tcp import dial
from squall.cluster.net.tls import reason
from squall.cluster.store.records import NimbusAddress

_READ_BYTES = 1 << 20


class Channel(Generic[M]):
    """Sends and receives framed messages. `expected` is the type of those that may arrive."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, expected: object
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._frames: Frames[M] = Frames(expected)
        self._received: deque[M] = deque()

    @classmethod
    async def to_nimbus(
        cls, address: NimbusAddress, expected: object, tls: SSLContext | None
    ) -> "Channel[M]":
        return cls(*await dial(address.host, address.cluster_port, tls), expected)

    def send(self, message: Message) -> None:
        if not self._writer.is_closing():
            self._writer.write(frame(message))

    async def drain(self) -> None:
        """Wait until the write buffer has room again."""
        await self._writer.drain()

    async def receive(self) -> M:
        while not self._received:
            try:
                data = await self._reader.read(_READ_BYTES)
            except SSLError as error:  # callers try again on a `ConnectionError`
                raise ConnectionError(reason(error)) from None
            if not data:
                raise ConnectionError("the connection was closed")
            self._received.extend(self._frames.feed(data))
        return self._received.popleft()

    def close(self) -> None:
        self._writer.transport.abort()
