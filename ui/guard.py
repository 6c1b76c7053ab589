"""Refuses requests that lack the token, and requests that other websites send through a browser.

The Host header must be an IP address or a known name, which prevents DNS rebinding. A browser's
request must come from the UI's own origin, or be a click on a link, which prevents cross-site
request forgery. If `ui.token` is set, the request must also carry it.
"""

import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from squall.cluster.net.http_gate import carries_token

# A browser sends a Basic password only to this origin. It would send a cookie to every port.
_CHALLENGE = {"www-authenticate": 'Basic realm="Squall", charset="UTF-8"'}
_NO_TOKEN = (
    "Give the cluster's ui.token: as the password of any user name, "
    "or as `Authorization: Bearer TOKEN`"
)
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


class Guard:
    """ASGI middleware that applies these rules, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, names: Iterable[str], token: str | None) -> None:
        self._app = app
        self._token = token
        self._names = {_name_in(each) for each in ["localhost", socket.gethostname(), *names]}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("cache-control", "no-cache")
            await send(message)

        app = self._app
        if refusal := self._refusal(scope["method"], Headers(scope=scope)):
            app = JSONResponse({"error": "403 Forbidden", "errorMessage": refusal}, 403)
        elif self._token and not carries_token(scope["headers"], self._token):
            body = {"error": "401 Unauthorized", "errorMessage": _NO_TOKEN}
            app = JSONResponse(body, 401, _CHALLENGE)
        await app(scope, receive, send_with_headers)

    def _refusal(self, method: str, headers: Headers) -> str | None:
        host = headers.get("host", "")
        # Another site can point its DNS name at this host, but its name cannot be an IP address.
        if not (_is_address(name := _name_in(host)) or (name and name in self._names)):
            return f'To reach the UI by the name "{name}", add that to ui.allowed.hosts'
        site, origin = headers.get("sec-fetch-site"), headers.get("origin")
        if site is None:  # browsers send this header only over HTTPS or to loopback
            own = origin is None or origin.partition("://")[2].lower() == host.lower()
        else:
            follows_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
            own = site in ("same-origin", "none") or follows_link
        return None if own else "The UI takes no requests from other websites"


def _name_in(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


def _is_address(name: str) -> bool:
    with suppress(ValueError):
        return ip_address(name) is not None
    return False
