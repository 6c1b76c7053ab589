"""The daemons' TCP connections: listening behind a `Gate`, and connecting with a timeout."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from ssl import SSLContext

from squall.cluster.net.access import Access
from squall.cluster.net.gate import Factory, Gate, Refuser
from squall.cluster.net.sockets import CONNECT_SECS, tune, tune_listener
from squall.cluster.net.tls import reason, server_context
from squall.stream.errors import SquallError

Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
BACKLOG = 4096  # thousands of DRPC callers may connect at once


async def dial(
    host: str, port: int, tls: SSLContext | None
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    try:
        async with asyncio.timeout(CONNECT_SECS):
            reader, writer = await asyncio.open_connection(
                host, port, family=socket.AF_INET, ssl=tls
            )
    except OSError as error:
        raise ConnectionError(f"{host}:{port}: {reason(error)}") from None
    # With TLS this is None if the peer has already closed.
    if sock := writer.get_extra_info("socket"):
        tune(sock)
    return reader, writer


def bind(access: Access, port: int, setting: str, or_any: bool = False) -> socket.socket:
    """Open a listening socket. With `or_any`, use any free port if `port` is taken."""
    try:
        listener = socket.create_server((access.bind, port), backlog=BACKLOG)
    except OSError as error:
        if or_any:
            return bind(access, 0, setting)
        cause = os.strerror(error.errno or 0)
        raise SquallError(f"Cannot listen on {access.bind}:{port} ({setting}): {cause}") from None
    tune_listener(listener)
    return listener


@asynccontextmanager
async def listen(
    factory: Factory, access: Access, sock: socket.socket, refuser: Refuser | None = None
) -> AsyncIterator[None]:
    """Serve the connections to `sock` until the block ends, and then close them."""
    gate = Gate(access, factory, server_context(access.tls) if access.tls else None, refuser)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(gate.new_connection, sock=sock, backlog=BACKLOG)
    try:
        yield
    finally:
        server.close()
        gate.close()
        await asyncio.sleep(0)  # let the protocols' `connection_lost` run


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
