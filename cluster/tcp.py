"""The daemons' TCP connections: listeners behind the gate, and dialling with deadlines."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from squall.cluster.access import Access
from squall.stream.errors import SquallError

Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

_CONNECT_SECS = 5.0
# Without this, a connection across a broken network lingers for a quarter of an hour.
_UNACKNOWLEDGED_MILLIS = 10_000


async def dial(host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    try:
        async with asyncio.timeout(_CONNECT_SECS):
            reader, writer = await asyncio.open_connection(host, port, family=socket.AF_INET)
    except TimeoutError:
        raise ConnectionError(f"{host}:{port} does not answer") from None
    writer.get_extra_info("socket").setsockopt(
        socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED_MILLIS
    )
    return reader, writer


@asynccontextmanager
async def listen(
    serve: Serve, access: Access, port: int, setting: str = "a free port"
) -> AsyncIterator[int]:
    """Serve each connection until the block ends. Yields the port."""
    connections: set[asyncio.Task[None]] = set()

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await serve(reader, writer)
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = (writer.get_extra_info("peername") or [""])[0]
        if not access.admits(peer):  # called as the connection is made, before any read
            writer.transport.abort()
            return
        task = asyncio.create_task(handle(reader, writer))
        connections.add(task)
        task.add_done_callback(connections.discard)

    try:
        server = await asyncio.start_server(accept, access.bind, port)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise SquallError(f"Cannot listen on {access.bind}:{port} ({setting}): {reason}") from None
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for task in list(connections):
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
