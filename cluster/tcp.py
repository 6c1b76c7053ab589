"""The daemons' TCP connections: listeners behind the gate, and dialling with deadlines."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import cast
from weakref import WeakSet

from squall.cluster.access import Access
from squall.cluster.sockets import CONNECT_SECS, tune
from squall.stream.errors import SquallError

Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
Factory = Callable[[], asyncio.BaseProtocol]
BACKLOG = 4096  # thousands of DRPC callers may connect at once


async def dial(host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    try:
        async with asyncio.timeout(CONNECT_SECS):
            reader, writer = await asyncio.open_connection(host, port, family=socket.AF_INET)
    except OSError as error:
        raise ConnectionError(f"{host}:{port}: {error.strerror or 'no answer'}") from None
    tune(writer.get_extra_info("socket"))
    return reader, writer


def hand_over(transport: asyncio.BaseTransport, protocol: asyncio.BaseProtocol) -> None:
    transport.set_protocol(protocol)
    protocol.connection_made(transport)


class Gate(asyncio.Protocol):
    """Hands a trusted peer's connection to a new protocol, and closes any other unread."""

    def __init__(self, access: Access, factory: Factory) -> None:
        self._access = access
        self._factory = factory

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if self._access.admits((transport.get_extra_info("peername") or [""])[0]):
            hand_over(transport, self._factory())
        else:
            cast(asyncio.Transport, transport).abort()


def bind(access: Access, port: int, setting: str, or_any: bool = False) -> socket.socket:
    """With `or_any`, a free port will do if that one is taken."""
    try:
        return socket.create_server((access.bind, port), backlog=BACKLOG)
    except OSError as error:
        if or_any:
            return bind(access, 0, setting)
        reason = os.strerror(error.errno or 0)
        raise SquallError(f"Cannot listen on {access.bind}:{port} ({setting}): {reason}") from None


@asynccontextmanager
async def listen(factory: Factory, access: Access, sock: socket.socket) -> AsyncIterator[None]:
    """Serve the connections to `sock` until the block ends, and then close them."""
    transports: WeakSet[asyncio.BaseTransport] = WeakSet()

    class Tracked(Gate):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            transports.add(transport)
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            super().connection_made(transport)

    loop = asyncio.get_running_loop()
    server = await loop.create_server(partial(Tracked, access, factory), sock=sock, backlog=BACKLOG)
    try:
        yield
    finally:
        server.close()
        for transport in list(transports):
            transport.close()
        await asyncio.sleep(0)  # for their protocols to hear of it


@asynccontextmanager
async def listen_to_streams(
    serve: Serve, access: Access, sock: socket.socket
) -> AsyncIterator[None]:
    tasks: set[asyncio.Task[None]] = set()

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await serve(reader, writer)
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(handle(reader, writer))
        tasks.add(task)
        task.add_done_callback(tasks.discard)

    try:
        async with listen(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), accept), access, sock
        ):
            yield
    finally:
        for task in list(tasks):
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
