"""Admission control for a listener. Every connection to a daemon passes through a `Gate`.

The checks run from the cheapest to the dearest: the peer's network, the number of open connections,
and then the TLS handshake. Only after all three does the listener's own protocol get the
connection. A peer over the connection limit is told why, if the listener has a `Refuser`. A
periodic sweep closes connections that have been silent for too long.
"""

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
from squall.cluster.net.tls import reason
from squall.cluster.platform import silence

Factory = Callable[[], asyncio.BaseProtocol]
# Makes a protocol that sends the peer the given reason.
Refuser = Callable[[str], asyncio.BaseProtocol]
_MOST_BEING_REFUSED = 64  # beyond this many, refused peers are disconnected with no reason
_SWEEP_SECS = 5.0
# asyncio allocates 256 KB for each read. That maps memory, which is slower than a short read.
_READ_BYTES = 64 << 10


def hand_over(transport: asyncio.BaseTransport, protocol: asyncio.BaseProtocol) -> None:
    """Switch an open transport to another protocol."""
    transport.set_protocol(protocol)
    protocol.connection_made(transport)


class _OnConnect(asyncio.Protocol):
    """A protocol that only passes its transport to a callback."""

    def __init__(self, on_connected: Callable[[asyncio.Transport], None]) -> None:
        self._on_connected = on_connected

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._on_connected(cast(asyncio.Transport, transport))


class _Tls(SSLProtocol):
    """Used directly, as `loop.start_tls` can deliver data before the protocol has its transport."""

    # asyncio's default is 256 KB for each connection, even an unauthenticated one.
    max_size = 32 << 10


class Gate:
    """Admits or refuses the connections to one listener, and closes the silent ones.

    A protocol opts in to the silence check with a method `silence_limit(idle, stall)`. That gets
    the two configured timeouts, and returns the seconds that apply in the protocol's current state.
    """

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
        # Leave a quarter of the descriptors for the daemon's other files.
        self._most = min(access.max_connections, files * 3 // 4)
        # These map each socket's transport to its protocol's transport. With TLS the two differ.
        self._admitted: dict[asyncio.Transport, asyncio.Transport] = {}
        self._refused: dict[asyncio.Transport, asyncio.Transport] = {}
        self._loop = asyncio.get_running_loop()
        self._sweep_secs = min(_SWEEP_SECS, access.stall_secs / 2, access.idle_secs / 2)
        self._timer = self._loop.call_later(self._sweep_secs, self._sweep)

    def new_connection(self) -> asyncio.Protocol:
        return _OnConnect(self._on_connected)

    def _on_connected(self, raw: asyncio.Transport) -> None:
        peer = (raw.get_extra_info("peername") or [""])[0]
        if not self._access.admits(peer):
            raw.abort()
            return
        raw.max_size = _READ_BYTES  # type: ignore[attr-defined]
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
        connections: dict[asyncio.Transport, asyncio.Transport],
        factory: Factory,
    ) -> None:
        def serve(transport: asyncio.Transport) -> None:
            connections[raw] = transport
            hand_over(transport, factory())

        def on_handshake(outcome: asyncio.Future[None]) -> None:
            if isinstance(error := outcome.exception(), ssl.SSLError):
                log_refusal(peer, reason(error))

        if self._tls is None:
            serve(raw)
            return
        connections[raw], handshake = raw, self._loop.create_future()
        handshake.add_done_callback(on_handshake)
        seconds = ceil(self._access.stall_secs)
        secure = _Tls(
            self._loop,
            _OnConnect(serve),
            self._tls,
            handshake,
            server_side=True,
            ssl_handshake_timeout=seconds,
            ssl_shutdown_timeout=seconds,
        )
        hand_over(raw, secure)

    def _forget_closed(self) -> None:
        for connections in self._admitted, self._refused:
            for raw in [each for each in connections if each.is_closing()]:
                del connections[raw]

    def _sweep(self) -> None:
        # Skip a late sweep: if this process was paused, the silence is not the peers' fault.
        on_time = self._loop.time() - self._timer.when() < self._sweep_secs
        self._timer = self._loop.call_later(self._sweep_secs, self._sweep)
        self._forget_closed()
        limits = self._access.idle_secs, self._access.stall_secs
        for raw, transport in self._admitted.items() if on_time else ():
            if transport.is_closing():
                continue
            silence_limit = getattr(transport.get_protocol(), "silence_limit", None)
            seconds = silence_limit(*limits) if silence_limit else inf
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
            raw.close()  # otherwise TLS would wait for the peer to confirm the shutdown
