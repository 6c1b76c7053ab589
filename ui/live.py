"""The routes that pages call from scripts: live log lines, live tuples and DRPC calls."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import (
    JSONResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
    StreamingResponse,
)
from starlette.routing import Route

from squall.cluster.host.log_query import MOST_LOG_LINES, LogQuery
from squall.drpc import AsyncDRPCClient, DRPCError
from squall.stream.errors import SquallError
from squall.ui import formats, links
from squall.ui.calls import (
    Call,
    Routes,
    parameters,
    parse_body,
    read_body,
    settings_of,
    with_nimbus,
)
from squall.ui.client import POLL_SECS, LogFollower, Nimbus, TapFollower

_DRPC_SECS = 30.0
_WORKER_LOG = re.compile(r"(?P<topology>[^/]+)/(?P<port>\d+)/worker\.log")


class TapQuery(msgspec.Struct):
    topology: str
    component: str | None = None
    stream: str | None = None


class _DrpcCall(msgspec.Struct):
    function: str
    arguments: str = ""


def _events(request: Request, poll: Callable[[Nimbus], dict[str, object]]) -> Response:
    """Stream each poll as a server-sent event. An error does not end it: Nimbus may return."""

    async def events() -> AsyncIterator[bytes]:
        while True:
            try:
                event = await with_nimbus(request, poll)
            except SquallError as error:
                event = {"error": str(error)}
            yield b"data: %s\n\n" % msgspec.json.encode(event)
            await asyncio.sleep(POLL_SECS)

    unbuffered = {"x-accel-buffering": "no"}  # or nginx would hold the events back
    body = events() if request.method == "GET" else ()  # the answer to a HEAD would never end
    return StreamingResponse(body, media_type="text/event-stream", headers=unbuffered)


async def log_events(request: Request) -> Response:
    follower = LogFollower(parameters(request, LogQuery))

    def poll(nimbus: Nimbus) -> dict[str, object]:
        logs = follower.poll(nimbus)
        return {"rows": logs.lines, "notes": logs.notes}

    return _events(request, poll)


async def tap_events(request: Request) -> Response:
    query = parameters(request, TapQuery)
    follower = TapFollower(query.topology, query.component or "", query.stream)

    def poll(nimbus: Nimbus) -> dict[str, object]:
        tapped = follower.poll(nimbus)
        return {"rows": [(tapped.until, s.task, s.stream, s.values) for s in tapped.samples]}

    return _events(request, poll)


async def call_drpc(request: Request) -> Response:
    call, settings = parse_body(await read_body(request), _DrpcCall), settings_of(request)
    joined = (await with_nimbus(request, Nimbus.cluster)).drpc_servers
    if not (joined or settings.drpc_servers):
        raise HTTPException(503, "No DRPC server is running. Start one with `squall drpc`.")
    server = (joined[0].invocations.host, joined[0].port) if joined else None
    hosts, port = server or (settings.drpc_servers, settings.drpc_port)
    began_at = time.monotonic()
    try:
        async with AsyncDRPCClient(hosts, port, _DRPC_SECS, settings.tls_path) as client:
            result = await client.execute(call.function, call.arguments)
    except TimeoutError:
        raise HTTPException(504, f"No answer came within {_DRPC_SECS:g} s") from None
    except (DRPCError, OSError) as error:
        raise HTTPException(502, str(error)) from None
    return JSONResponse({"result": result, "took": formats.duration(time.monotonic() - began_at)})


async def storm_log_link(request: Request) -> Response:
    """Redirect a link of Storm's log viewer to the logs page. `file` is never used as a path."""
    query = request.query_params
    file = query.get("file", "")
    if worker := _WORKER_LOG.fullmatch(file):
        chosen = worker.groupdict()
    elif file in ("nimbus.log", "supervisor.log"):
        chosen = {"daemon": file.removesuffix(".log")}
    else:
        raise HTTPException(400, "file must be ID/PORT/worker.log, nimbus.log or supervisor.log")
    return RedirectResponse(links.logs(**chosen, host=query.get("host"), search=query.get("grep")))


routes = Routes(
    [
        Route("/logs/events", log_events),
        Route("/tap/events", tap_events),
        Route("/drpc/call", call_drpc, methods=["POST"]),
        Route("/api/v1/log", storm_log_link),
        Route("/api/v1/daemonlog", storm_log_link),
    ]
)


@routes.add("GET", "/logs.txt")
def log_text(call: Call) -> Response:
    query = parameters(call.request, LogQuery)
    if not call.request.query_params.get("most"):
        query = msgspec.structs.replace(query, most=MOST_LOG_LINES)
    logs = LogFollower(query).poll(call.nimbus)
    lines = [*logs.notes, *(formats.log_line(each, in_full=True) for each in logs.lines)]
    return PlainTextResponse("".join(f"{each}\n" for each in lines))
