"""DRPC over HTTP, with Storm's routes. It runs under gunicorn, as a client of the server."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

from squall.cluster.host.gunicorn_process import served_settings
from squall.cluster.net.access import access_for
from squall.cluster.net.http_gate import carries_token
from squall.drpc.client import AsyncDRPCClient, framed_call
from squall.drpc.errors import DRPCError, ErrorType
from squall.thrift.codec import LENGTH_BYTES

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Mapping[str, Any]], Awaitable[None]]

_STATUS = {
    ErrorType.INTERNAL_ERROR: 500,
    ErrorType.SERVER_SHUTDOWN: 503,
    ErrorType.SERVER_TIMEOUT: 504,
    ErrorType.FAILED_REQUEST: 400,
}
# A Thrift call's own bytes, which count against the server's size limit.
_CALL_BYTES = len(framed_call("", "")) - LENGTH_BYTES
_ROUTES = "The routes are GET /drpc/FUNCTION/ARGUMENTS, GET /drpc/FUNCTION and POST /drpc/FUNCTION"


class _RefusedError(Exception):
    """Its arguments are the status, and the error's name and message."""


class App:
    """An ASGI app that passes each HTTP request on to the server's Thrift port."""

    def __init__(self) -> None:
        settings = served_settings()
        self._max_bytes = settings.drpc_max_bytes
        self._token = settings.drpc_token
        access = access_for(settings)
        self._client = AsyncDRPCClient(access.local_address, settings.drpc_port, tls=access.tls)

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        """If the caller disconnects, gunicorn cancels this, which drops the request."""
        if scope["type"] != "http":
            return
        try:
            status, kind = 200, b"text/plain; charset=utf-8"
            body = await self._execute(*await self._read(scope, receive))
        except _RefusedError as refusal:
            status, name, message = refusal.args
            kind, body = b"application/json", json.dumps({"errorMessage": message, "error": name})
        content = body.encode()
        headers = [
            (b"content-type", kind),
            (b"content-length", b"%d" % len(content)),
            (b"x-content-type-options", b"nosniff"),  # a browser must never render a result as HTML
        ]
        if status == 401:
            headers.append((b"www-authenticate", b"Bearer"))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": content})

    async def _execute(self, function: str, arguments: str) -> str:
        try:
            return await self._client.execute(function, arguments)
        except DRPCError as error:
            raise _RefusedError(_STATUS[error.type], error.type.name, str(error)) from None
        except OSError as error:
            raise _RefusedError(503, ErrorType.SERVER_SHUTDOWN.name, str(error)) from None

    async def _read(self, scope: Mapping[str, Any], receive: Receive) -> tuple[str, str]:
        if self._token and not carries_token(scope["headers"], self._token):
            text = "Send the server's drpc.http.token, as `Authorization: Bearer TOKEN`"
            raise _RefusedError(401, "UNAUTHORIZED", text)
        # Split the path before unquoting it, so that %2F can be part of a function's name.
        _, root, function, rest = [*scope["raw_path"].split(b"/", 3), b"", b"", b""][:4]
        if root != b"drpc" or not function:
            raise _RefusedError(404, "NOT_FOUND", _ROUTES)
        if scope["method"] == "GET":
            arguments = unquote_to_bytes(rest.removesuffix(b"/"))
        elif scope["method"] == "POST" and not rest:
            arguments = await self._body(scope, receive, len(unquote_to_bytes(function)))
        else:
            raise _RefusedError(405, "METHOD_NOT_ALLOWED", _ROUTES)
        try:
            return unquote_to_bytes(function).decode(), arguments.decode()
        except UnicodeDecodeError as error:
            raise _RefusedError(400, "BAD_REQUEST", f"The request is not UTF-8: {error}") from None

    async def _body(self, scope: Mapping[str, Any], receive: Receive, name_bytes: int) -> bytes:
        most = self._max_bytes - _CALL_BYTES - name_bytes
        body, declared = bytearray(), int(dict(scope["headers"]).get(b"content-length", 0))
        while max(declared, len(body)) <= most:
            event = await receive()
            if event["type"] != "http.request":
                raise _RefusedError(400, "BAD_REQUEST", "The request's body has not all come")
            body += event.get("body", b"")
            if not event.get("more_body") and len(body) <= most:
                return bytes(body)
        text = f"A request may take {self._max_bytes:,} bytes (drpc.max_buffer_size)"
        raise _RefusedError(413, "REQUEST_TOO_LARGE", text)
