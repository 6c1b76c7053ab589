"""The one way in to a listener: by network, by number of connections, and then by certificate."""

import asyncio
import resource
import socket
import ssl
from asyncio.sslproto import SSLProtocol
from collections.abc import Callable
from functools import partial
from math import ceil, inf
from typing import cast

from squall.cluster.net.access import Access, log_refusal
from squall.cluster.net.sockets import silence
from squall.cluster.net.tls import reason

Factory = Callable[[], asyncio.BaseProtocol]
Refuser = Callable[[str], asyncio.BaseProtocol]  # its protocol tells the peer that text
_MOST_BEING_REFUSED = 64  # any more are not even told why
_SWEEP_SECS = 5.0


def hand_over(transport: asyncio.BaseTransport, protocol: asyncio.BaseProtocol) -> None:
    transport.set_protocol(protocol)
    protocol.connection_made(transport)


class _Then(asyncio.Protocol):
    def __init__(self, on_connected: Callable[[asyncio.Transport], None]) -> None:
        self._on_connected = on_connected

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._on_connected(cast(asyncio.Transport, transport))


class _Tls(SSLProtocol):
    """`loop.start_tls` would deliver data before a protocol had its transport."""

    max_size = 32 << 10  # asyncio fills 256 KB for each connection, a stranger's too


class Gate:
    """A protocol with a method `patience(idle, stall)` is hung up on after that much silence."""

    def __init__(
        self,
        access: Access,
        factory: Factory,
        tls: ssl.SSLContext | None,
        refuser: Refuser | None = None,
    ) -> None:
        self._access = access
        self._factory = factory
        self._tls = tls
        self._refuser = refuser
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = min(access.max_connections, files * 3 // 4)  # a daemon needs files too
        # Each socket's transport, and the one that its protocol has: with TLS they differ.
        self._admitted: dict[asyncio.Transport, asyncio.Transport] = {}
        self._refused: dict[asyncio.Transport, asyncio.Transport] = {}
        self._loop = asyncio.get_running_loop()
        self._sweep_secs = min(_SWEEP_SECS, access.stall_secs / 2, access.idle_secs / 2)
        self._timer = self._loop.call_later(self._sweep_secs, self._sweep)

    def new_connection(self) -> asyncio.Protocol:
        return _Then(self._on_connected)

    def _on_connected(self, raw: asyncio.Transport) -> None:
        peer = (raw.get_extra_info("peername") or [""])[0]
        if not self._access.admits(peer):
            raw.abort()
            return
        if len(self._admitted) >= self._most:
            self._forget_closed()
        if len(self._admitted) < self._most:
            self._open(raw, peer, self._admitted, self._factory)
            return
        text = f"this port has {self._most:,} connections, the limit (squall.max.connections)"
        log_refusal(peer, text)
        if self._refuser and len(self._refused) < _MOST_BEING_REFUSED:
            self._open(raw, peer, self._refused, partial(self._refuser, f"Refused: {text}"))
            self._loop.call_later(self._access.stall_secs, raw.abort)
        else:
            raw.abort()

    def _open(
        self,
        raw: asyncio.Transport,
        peer: str,
        among: dict[asyncio.Transport, asyncio.Transport],
        factory: Factory,
    ) -> None:
        def serve(transport: asyncio.Transport) -> None:
            among[raw] = transport
            hand_over(transport, factory())

        def on_handshake(outcome: asyncio.Future[None]) -> None:
            if isinstance(error := outcome.exception(), ssl.SSLError):
                log_refusal(peer, reason(error))

        if self._tls is None:
            serve(raw)
            return
        among[raw], handshake = raw, self._loop.create_future()
        handshake.add_done_callback(on_handshake)
        seconds = ceil(self._access.stall_secs)
        secure = _Tls(
            self._loop,
            _Then(serve),
            self._tls,
            handshake,
            server_side=True,
            ssl_handshake_timeout=seconds,
            ssl_shutdown_timeout=seconds,
        )
        hand_over(raw, secure)

    def _forget_closed(self) -> None:
        for among in self._admitted, self._refused:
            for raw in [each for each in among if each.is_closing()]:
                del among[raw]

    def _sweep(self) -> None:
        # After this process has stood still, the silence may be its own doing.
        on_time = self._loop.time() - self._timer.when() < self._sweep_secs
        self._timer = self._loop.call_later(self._sweep_secs, self._sweep)
        self._forget_closed()
        limits = self._access.idle_secs, self._access.stall_secs
        for raw, transport in self._admitted.items() if on_time else ():
            if transport.is_closing():
                continue
            patience = getattr(transport.get_protocol(), "patience", None)
            seconds = patience(*limits) if patience else inf
            sock: socket.socket = raw.get_extra_info("socket")
            if seconds != inf and silence(sock) > seconds:
                peer = raw.get_extra_info("peername")[0]
                log_refusal(peer, f"it was silent for {seconds:g} s")
                raw.abort()

    def close(self) -> None:
        self._timer.cancel()
        self._forget_closed()
        for raw, transport in [*self._admitted.items(), *self._refused.items()]:
            transport.close()
            raw.close()  # TLS would wait for the peer's goodbye
