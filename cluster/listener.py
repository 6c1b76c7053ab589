"""Every TCP listener of the daemons. Whoever can connect can run code, so all are on loopback."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from squall.cluster.settings import LOOPBACK
from squall.stream.errors import SquallError

Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


@asynccontextmanager
async def listen(serve: Serve, port: int, setting: str = "a free port") -> AsyncIterator[int]:
    """Serve each connection until the block ends. Yields the port."""
    connections: set[asyncio.Task[None]] = set()

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await serve(reader, writer)
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(handle(reader, writer))
        connections.add(task)
        task.add_done_callback(connections.discard)

    try:
        server = await asyncio.start_server(accept, LOOPBACK, port)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise SquallError(f"Cannot listen on {LOOPBACK}:{port} ({setting}): {reason}") from None
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for task in list(connections):
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
