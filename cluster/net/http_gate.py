"""Checks in front of an HTTP app: a deadline for the first request, and the token."""

import asyncio
import base64
import binascii
import hmac
import json
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import cast

from squall.cluster.net.gate import hand_over

_MOST_HEAD_BYTES = 64 << 10
_LINGER_SECS = 5.0


def carries_token(headers: Iterable[tuple[bytes, bytes]], token: str) -> bool:
    """Accept it as a bearer token, or as any user's Basic password, which a browser can send."""
    scheme, _, given = dict(headers).get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            given = base64.b64decode(given).partition(b":")[2]
        except binascii.Error:
            return False
    elif scheme.lower() != b"bearer":
        return False
    return hmac.compare_digest(given.strip(), token.strip().encode())


class FirstRequest(asyncio.Protocol):
    """Buffers a connection until its first request's headers are complete, or the time is up.

    gunicorn would wait for them for ever. Its keep-alive timeout covers later requests.
    """

    def __init__(
        self, factory: Callable[[], asyncio.Protocol], seconds: float, refusal: str | None = None
    ) -> None:
        self._factory = factory
        self._seconds = seconds
        self._refusal = refusal
        self._head: bytearray | None = bytearray()  # None once the request has been refused

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._timer = asyncio.get_running_loop().call_later(self._seconds, self._on_deadline)

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()

    def data_received(self, data: bytes) -> None:
        if (head := self._head) is None:
            return
        seen = len(head)
        head += data
        if self._refusal:
            self._refuse(503, self._refusal)
        elif not head[:1].isalpha():
            self._refuse(400, "This port speaks HTTP, and not Thrift or TLS")
        elif head.find(b"\r\n\r\n", max(0, seen - 3), _MOST_HEAD_BYTES) >= 0:
            self._timer.cancel()
            protocol = self._factory()
            hand_over(self._transport, protocol)
            protocol.data_received(bytes(head))
        elif len(head) >= _MOST_HEAD_BYTES:
            self._refuse(431, f"A request's headers may take {_MOST_HEAD_BYTES:,} bytes")

    def _on_deadline(self) -> None:
        if self._head:
            text = f"The headers took over {self._seconds:g} s (squall.stall.timeout.secs)"
            self._refuse(408, text)
        else:
            # Send nothing: a browser opens spare connections, and would take a 408 as the answer to
            # its next request.
            self._transport.close()

    def _refuse(self, status: int, text: str) -> None:
        self._head, name = None, f"{status} {HTTPStatus(status).phrase}"
        body = json.dumps({"error": name, "errorMessage": text})
        headers = f"content-type: application/json\r\ncontent-length: {len(body)}"
        self._transport.write(
            f"HTTP/1.1 {name}\r\n{headers}\r\nconnection: close\r\n\r\n{body}".encode()
        )
        self._timer.cancel()
        if self._transport.can_write_eof():
            # Closing with unread input would reset the connection before the client reads why.
            self._transport.write_eof()
            self._timer = asyncio.get_running_loop().call_later(_LINGER_SECS, self._transport.abort)
        else:
            self._transport.close()
