"""The routes that pages call from scripts: live log lines, live tuples and DRPC calls."""

import re
import time
from itertools import chain, repeat
from typing import Any
from urllib.parse import urlencode

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import (
    JSONResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from starlette.routing import Route

from squall.cluster.host.log_query import (
    LONGEST_LOG_LINE,
    MOST_LOG_LINES,
    LineCount,
    LogLine,
    LogQuery,
    Positions,
)
from squall.cluster.protocol.messages import Sample
from squall.cluster.protocol.questions import AskTap, Samples
from squall.drpc import AsyncDRPCClient, DRPCError
from squall.ui import formats, links
from squall.ui.api.replies import Json
from squall.ui.calls import (
    Call,
    Routes,
    parameters,
    parse_body,
    read_body,
    settings_of,
    with_nimbus,
)
from squall.ui.client import LogFollower, Nimbus

_DRPC_SECS = 30.0
_WORKER_LOG = re.compile(
    r"(?P<topology>[^/]+)/(?P<port>\d+)/(worker|[^/]+-(?P<task>\d+))\.log(\.\d+)?"
)


class TapQuery(msgspec.Struct):
    topology: str
    component: str | None = None
    stream: str | None = None


class _LogPoll(msgspec.Struct):
    """Either goes on from a cursor, or goes back to the `most` lines up to a time."""

    cursor: str | None = None  # positions as JSON, in a string: JavaScript would round an inode
    until: float | None = None
    most: LineCount = 200


class _TapPoll(msgspec.Struct):
    cursor: float | None = None


class _DrpcCall(msgspec.Struct):
    function: str
    arguments: str = ""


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
        raise HTTPException(
            400, "file must be a name that listLogs gives, nimbus.log or supervisor.log"
        )
    return RedirectResponse(links.logs(**chosen, host=query.get("host"), search=query.get("grep")))


routes = Routes(
    [
        Route("/drpc/call", call_drpc, methods=["POST"]),
        Route("/api/v1/log", storm_log_link),
        Route("/api/v1/daemonlog", storm_log_link),
    ]
)


@routes.add("POST", "/logs/lines")
def log_lines(call: Call) -> Json:
    query, poll = parameters(call.request, LogQuery), parse_body(call.body, _LogPoll)
    if poll.until is not None:
        query = msgspec.structs.replace(query, until=poll.until, most=poll.most)
    positions = parse_body((poll.cursor or "").encode(), dict[str, Positions])
    logs = LogFollower(query, positions).poll(call.nimbus)

    def row(line: LogLine) -> list[Any]:
        cut = [formats.cut_mark(line), _whole_line(call, line)] if line.cut else []
        return [line.time, line.location, line.source, line.label, line.text, *cut]

    return {
        "rows": list(map(row, logs.lines)),
        "notes": logs.notes,
        "hasEarlier": logs.has_earlier,
        "cursor": msgspec.json.encode(logs.positions).decode(),
    }


def _whole_line(call: Call, line: LogLine) -> str:
    """A link to the line as text, which finds it again by its time and its start."""
    own = {"until": line.time, "search": line.text[:100], "longest": LONGEST_LOG_LINE, "most": 3}
    return f"/logs.txt?{urlencode({**call.request.query_params, **own})}"


@routes.add("POST", "/tap/tuples")
def tap_tuples(call: Call) -> Json:
    query, poll = parameters(call.request, TapQuery), parse_body(call.body, _TapPoll)
    question = AskTap(query.topology, query.component or "", query.stream, poll.cursor)
    tapped = call.nimbus.ask(question, Samples)

    def fields(sample: Sample) -> list[tuple[str, str]]:
        if not sample.each:  # a worker of 0.1 sends only the whole tuple
            return [("", sample.values)]
        names = tapped.fields.get(sample.stream, ())
        return list(zip(chain(names, repeat("")), sample.each, strict=False))

    rows = [(tapped.until, each.task, each.stream, fields(each)) for each in tapped.samples]
    return {"rows": rows, "cursor": tapped.until}


@routes.add("GET", "/logs.txt")
def log_text(call: Call) -> Response:
    query = parameters(call.request, LogQuery)
    if not call.request.query_params.get("most"):
        query = msgspec.structs.replace(query, most=MOST_LOG_LINES)
    logs = LogFollower(query).poll(call.nimbus)
    lines = [*logs.notes, *(formats.log_line(each, in_full=True) for each in logs.lines)]
    return PlainTextResponse("".join(f"{each}\n" for each in lines))
