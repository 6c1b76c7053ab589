"""Clients for any Storm DRPC server, blocking and for asyncio."""

import asyncio
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Self

from thriftpy2.thrift import TApplicationException, TMessageType

from squall.cluster.sockets import CONNECT_SECS
from squall.drpc.errors import DRPCError, ErrorType
from squall.thrift import codec
from squall.thrift.codec import LENGTH_BYTES
from squall.thrift.idl import storm

_MOST_IDLE = 64  # connections kept for later calls
_READ_BYTES = 1 << 16


def _call(function: str, arguments: str) -> bytes:
    content = storm.DistributedRPC.execute_args(function, arguments)
    return codec.framed("execute", TMessageType.CALL, 0, content)


class _Reply:
    def __init__(self) -> None:
        self._data = bytearray()

    def add(self, data: bytes) -> bool:
        """True once it is whole."""
        if not data:
            raise ConnectionError("The DRPC server closed the connection before it answered")
        self._data += data
        return len(self._data) >= LENGTH_BYTES + int.from_bytes(self._data[:LENGTH_BYTES])

    def result(self) -> str:
        body = bytes(self._data[LENGTH_BYTES:])
        result = codec.read_reply(body, storm.DistributedRPC.execute_result())
        if isinstance(result, TApplicationException):
            raise DRPCError(ErrorType.INTERNAL_ERROR, str(result))
        if error := result.execution or result.authorization:
            raise DRPCError(ErrorType(getattr(error, "type", None) or 0), error.msg)
        return str(result.success)


class _Pool:
    """A connection carries one call at a time. Closing it tells the server to drop that call."""

    def __init__(
        self,
        host: str | Sequence[str] = "127.0.0.1",
        port: int = 3772,
        timeout: float | None = None,
    ) -> None:
        """Several hosts are tried in turn. `timeout` is in seconds, for each call."""
        self._servers = [(each, port) for each in ([host] if isinstance(host, str) else host)]
        self._timeout = timeout
        self._idle: list[socket.socket] = []

    def _reuse(self) -> socket.socket | None:
        with suppress(IndexError):
            while sock := self._idle.pop():
                try:
                    sock.recv(1)
                except BlockingIOError:
                    return sock
                except OSError:
                    pass
                sock.close()  # the server has restarted since
        return None

    def _connect(self) -> socket.socket:
        problems = []
        for host, port in self._servers:
            try:
                sock = socket.create_connection(
                    (host, port), min(CONNECT_SECS, self._timeout or CONNECT_SECS)
                )
            except OSError as error:
                problems.append(f"{host}:{port} ({error.strerror or error})")
            else:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                sock.setblocking(False)
                return sock
        raise ConnectionError(f"No DRPC server answers at {', '.join(problems)}")

    @contextmanager
    def _using(self, sock: socket.socket) -> Iterator[_Reply]:
        """After any interruption the connection is closed, or its answer would reach the next."""
        try:
            yield _Reply()
        except BaseException:
            sock.close()
            raise
        sock.setblocking(False)
        self._idle.append(sock) if len(self._idle) < _MOST_IDLE else sock.close()

    def close(self) -> None:
        while sock := self._reuse():
            sock.close()


class DRPCClient(_Pool):
    """Any number of threads may share one."""

    def execute(self, function: str, arguments: str = "") -> str:
        """Raises `DRPCError`, `TimeoutError` or `ConnectionError`. A call is never sent twice."""
        call = _call(function, arguments)
        sock = self._reuse() or self._connect()
        with self._using(sock) as reply:
            sock.settimeout(self._timeout)
            sock.sendall(call)
            while not reply.add(sock.recv(_READ_BYTES)):
                pass
        return reply.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncDRPCClient(_Pool):
    """Any number of calls may be under way at once. Cancelling one drops its request."""

    async def execute(self, function: str, arguments: str = "") -> str:
        """Raises `DRPCError`, `TimeoutError` or `ConnectionError`. A call is never sent twice."""
        call, loop = _call(function, arguments), asyncio.get_running_loop()
        async with asyncio.timeout(self._timeout):
            sock = self._reuse() or await asyncio.to_thread(self._connect)
            with self._using(sock) as reply:
                await loop.sock_sendall(sock, call)
                while not reply.add(await loop.sock_recv(sock, _READ_BYTES)):
                    pass
        return reply.result()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
