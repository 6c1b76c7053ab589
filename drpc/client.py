"""Clients for any Storm DRPC server, blocking and for asyncio."""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import Self, TypeVar

from thriftpy2.thrift import TApplicationException, TMessageType

from squall.cluster.net.sockets import CONNECT_SECS, tune
from squall.cluster.net.tls import client_context, reason
from squall.drpc.errors import DRPCError, ErrorType
from squall.thrift import codec
from squall.thrift.codec import LENGTH_BYTES, TURNED_AWAY
from squall.thrift.idl import storm

_MOST_IDLE = 64  # connections kept for later calls
_READ_BYTES = 1 << 16
T = TypeVar("T")


def framed_call(function: str, arguments: str) -> bytes:
    for each in function, arguments:
        if not isinstance(each, str):
            raise TypeError(f"A function's name and arguments are str, not {type(each).__name__}")
    content = storm.DistributedRPC.execute_args(function, arguments)
    return codec.framed("execute", TMessageType.CALL, 0, content)


class _Reply:
    def __init__(self) -> None:
        self._data = bytearray()

    def add(self, data: bytes) -> bool:
        """Add received bytes, and return True once the reply is complete."""
        if not data:
            raise ConnectionResetError
        if not self._data:
            codec.check_first_bytes(data)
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
    """The connection pool of both clients.

    A connection carries one call at a time. Closing it tells the server to drop that call.
    """

    def __init__(
        self,
        host: str | Sequence[str] = "127.0.0.1",
        port: int = 3772,
        timeout: float | None = None,
        tls: str | os.PathLike[str] | ssl.SSLContext | None = None,
    ) -> None:
        """Several hosts are tried in turn. `timeout` is in seconds, for each call.

        `tls` is a client's folder from `squall certs`, or a context.
        """
        if isinstance(tls, str | os.PathLike):
            tls = client_context(Path(tls).expanduser().absolute())
        self._tls = tls
        self._has_answered = False
        self._servers = [(each, port) for each in ([host] if isinstance(host, str) else host)]
        self._timeout = timeout
        self._idle: list[socket.socket] = []
        self._pid = os.getpid()

    def _reuse(self) -> socket.socket | None:
        # After a fork, either process could read an answer from a shared connection.
        if self._pid != os.getpid():
            inherited, self._idle, self._pid = self._idle, [], os.getpid()
            for each in inherited:
                each.close()
        with suppress(IndexError):
            while sock := self._idle.pop():
                try:
                    sock.recv(1)
                except (BlockingIOError, ssl.SSLWantReadError):
                    return sock
                except OSError:
                    pass
                sock.close()  # the server has closed it, for example by restarting
        return None

    def _connect(self) -> socket.socket:
        problems, servers = [], self._servers
        for index, (host, port) in enumerate(servers):
            # A silent host must leave time for the others.
            seconds = min(CONNECT_SECS, self._timeout / len(servers) if self._timeout else inf)
            try:
                sock = socket.create_connection((host, port), seconds)
                tune(sock)
                sock = self._tls.wrap_socket(sock, server_hostname=host) if self._tls else sock
            except OSError as error:
                problems.append(f"{host}:{port} ({reason(error)})")
            else:
                self._servers = servers[index:] + servers[:index]
                sock.setblocking(False)
                return sock
        raise ConnectionError(f"No DRPC server answers at {', '.join(problems)}")

    @contextmanager
    def _using(self, sock: socket.socket) -> Iterator[_Reply]:
        """Return the connection to the pool after a complete call, and close it otherwise.

        After an interrupted call, the next call on that connection would read the late answer.
        """
        try:
            yield _Reply()
        except (ConnectionResetError, BrokenPipeError, ssl.SSLError):
            sock.close()
            hint = "" if self._has_answered else f". {TURNED_AWAY}"
            text = f"The DRPC server closed the connection before it answered{hint}"
            raise ConnectionError(text) from None
        except BaseException:
            sock.close()
            raise
        self._has_answered = True
        sock.setblocking(False)
        self._idle.append(sock) if len(self._idle) < _MOST_IDLE else sock.close()

    def close(self) -> None:
        while sock := self._reuse():
            sock.close()


class DRPCClient(_Pool):
    """A blocking client. Any number of threads may share one, and it survives a fork."""

    def execute(self, function: str, arguments: str = "") -> str:
        """Raises `DRPCError`, `TimeoutError` or `ConnectionError`. A call is never sent twice."""
        call, started = framed_call(function, arguments), time.monotonic()
        sock = self._reuse() or self._connect()
        with self._using(sock) as reply:
            sock.settimeout(self._time_left(started))
            sock.sendall(call)
            sock.settimeout(self._time_left(started))
            while not reply.add(sock.recv(_READ_BYTES)):
                sock.settimeout(self._time_left(started))
        return reply.result()

    def _time_left(self, started: float) -> float | None:
        if self._timeout is None:
            return None
        if (left := started + self._timeout - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        return left

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


async def _exchange_over_tls(sock: socket.socket, call: bytes, reply: _Reply) -> None:
    """Send a call and read its reply on a non-blocking TLS socket.

    asyncio's `sock_*` methods reject TLS sockets, and its streams are tied to one event loop.
    """
    loop, ready = asyncio.get_running_loop(), asyncio.Event()

    async def when_ready(step: Callable[[], T]) -> T:
        while True:
            try:
                return step()
            except ssl.SSLWantReadError:
                watch, unwatch = loop.add_reader, loop.remove_reader
            except ssl.SSLWantWriteError:
                watch, unwatch = loop.add_writer, loop.remove_writer
            ready.clear()
            watch(sock.fileno(), ready.set)
            try:
                await ready.wait()
            finally:
                unwatch(sock.fileno())

    unsent = memoryview(call)
    while unsent:
        unsent = unsent[await when_ready(partial(sock.send, unsent)) :]
    while not reply.add(await when_ready(partial(sock.recv, _READ_BYTES))):
        pass


class AsyncDRPCClient(_Pool):
    """An asyncio client. Calls may run concurrently, and cancelling one drops its request."""

    async def execute(self, function: str, arguments: str = "") -> str:
        """Raises `DRPCError`, `TimeoutError` or `ConnectionError`. A call is never sent twice."""
        call, loop = framed_call(function, arguments), asyncio.get_running_loop()
        async with asyncio.timeout(self._timeout):
            sock = self._reuse() or await asyncio.to_thread(self._connect)
            with self._using(sock) as reply:
                if self._tls:
                    await _exchange_over_tls(sock, call, reply)
                else:
                    await loop.sock_sendall(sock, call)
                    while not reply.add(await loop.sock_recv(sock, _READ_BYTES)):
                        pass
        return reply.result()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
