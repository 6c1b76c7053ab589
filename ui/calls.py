"""What the UI's request handlers share.

A handler is a blocking function. It runs on a thread, and gets its own connection to Nimbus.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from squall.cluster.settings.keys import ClusterSettings
from squall.ui.client import Nimbus, connect
from squall.ui.complaints import complaint

_MOST_BODY_BYTES = 1 << 20
T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]  # it must fit Thrift's i32


def settings_of(request: Request) -> ClusterSettings:
    settings: ClusterSettings = request.app.state.settings
    return settings


def checked(value: object, kind: type[T], what: str) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(400, complaint(error, kind, what)) from None


def parameters(request: Request, kind: type[T]) -> T:
    """Parse the path and query parameters. An empty one counts as absent, as forms send those."""
    given = {key: value for key, value in request.query_params.items() if value}
    return checked(given | request.path_params, kind, "parameters")


async def read_body(request: Request) -> bytes:
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    chunks = request.stream()
    while max(declared, len(body)) <= _MOST_BODY_BYTES:
        if (chunk := await anext(chunks, None)) is None:
            return bytes(body)
        body += chunk
    raise HTTPException(413, f"A request may take {_MOST_BODY_BYTES:,} bytes")


def parse_body(body: bytes, kind: type[T]) -> T:
    try:
        return checked(msgspec.json.decode(body.strip() or b"{}"), kind, "body")
    except (ValueError, RecursionError):
        raise HTTPException(400, "The body is not JSON.") from None


async def with_nimbus(request: Request, work: Callable[[Nimbus], T]) -> T:
    def run() -> T:
        with connect(settings_of(request)) as nimbus:
            return work(nimbus)

    return await run_in_threadpool(run)


@dataclass(frozen=True)
class Call:
    """One HTTP request, and the connection to Nimbus with which to answer it."""

    nimbus: Nimbus
    request: Request
    body: bytes

    @property
    def thrift(self) -> Any:
        return self.nimbus.thrift

    @property
    def base_url(self) -> str:
        return str(self.request.base_url)


Handler = Callable[[Call], Any]  # returns a response, or a value to send as JSON


class Routes(list[Route]):
    """A list of routes, with a decorator that adds a blocking handler."""

    def add(self, method: str, *paths: str) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            async def endpoint(request: Request) -> Response:
                body = await read_body(request)

                def work(nimbus: Nimbus) -> Response:
                    result = handler(Call(nimbus, request, body))
                    return result if isinstance(result, Response) else _Json(result)

                return await with_nimbus(request, work)

            self.extend(Route(path, endpoint, methods=[method]) for path in paths)
            return handler

        return register


class _Json(JSONResponse):
    media_type = "application/json;charset=utf-8"

    def render(self, content: Any) -> bytes:
        try:
            return msgspec.json.encode(content)
        except UnicodeEncodeError:  # a conf may hold a lone surrogate, which is not UTF-8
            return json.dumps(content).encode()
