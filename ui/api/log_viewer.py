"""The routes of Storm's log viewer that list, search and download log files.

Storm runs a viewer on each host. These routes cover every host, and take a `host` where a file's
name alone would be ambiguous.
"""

import json
import re
from collections.abc import AsyncIterator
from functools import partial
from itertools import groupby
from typing import Annotated, Any
from urllib.parse import quote

from msgspec import Meta, Struct, field
from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response, StreamingResponse

from squall.cluster.host.log_query import FileQuery, LogFile, LogQuery
from squall.cluster.protocol.questions import AskLogs, Logs
from squall.cluster.settings.keys import Port
from squall.ui import links
from squall.ui.api.replies import Json
from squall.ui.calls import Call, Count, Routes, checked, parameters, with_nimbus
from squall.ui.client import Nimbus

routes = Routes()
_WORKER_FILE = re.compile(r"(?P<topology>[^/]+)/(?P<port>\d+)/(?P<name>[^/]+)")
_DAEMON_FILE = re.compile(r"(?P<name>(?P<daemon>nimbus|supervisor)\.log(\.\d+)?)")
_CHUNK_BYTES = 1 << 20  # a supervisor's reports wait while one is sent
_Needle = Annotated[str, Meta(max_length=1024, description="at most 1,024 characters")]
_MatchCount = Annotated[int, Meta(ge=1, le=1000)]


class _Listing(Struct):
    topology: str = field(name="topoId")
    host: str | None = None
    port: Port | None = None


class _File(Struct):
    file: str
    host: str | None = None


class _Search(Struct, rename="kebab"):
    search_string: _Needle
    num_matches: _MatchCount = 10
    start_byte_offset: Annotated[int, Meta(ge=0, le=2**62)] = 0

    @property
    def files(self) -> FileQuery:
        needle, start = self.search_string.encode(), self.start_byte_offset
        return FileQuery(start=start, needle=needle, most_matches=self.num_matches)


class _DeepSearch(_Search, kw_only=True, rename="kebab"):
    topology: str
    host: str | None = None
    port: str = "*"
    num_matches: _MatchCount = 1
    start_file_offset: Count = 0
    search_archived: str = "false"


def _ask(nimbus: Nimbus, query: LogQuery) -> Logs:
    logs = nimbus.ask(AskLogs(replace(query, most=0), {}), Logs)
    logs.files.sort(key=_worker_of)
    return logs


def _worker_of(file: LogFile) -> tuple[str, int]:
    return file.host, file.port or 0


def _reply(content: Any, logs: Logs) -> Response:
    """Storm's shapes have no place for a host that does not answer, so a header tells of it."""
    return JSONResponse(content, headers={"squall-missing": json.dumps(logs.notes)})


def _check_one_host(files: list[LogFile]) -> None:
    if len(hosts := sorted({each.host for each in files})) > 1:
        raise HTTPException(400, f"Several hosts have such a log. Give a host: {', '.join(hosts)}")


def _find(call: Call, wanted: FileQuery) -> tuple[LogQuery, LogFile]:
    """Ask about the one file that the request names."""
    asked = parameters(call.request, _File)
    parts = _WORKER_FILE.fullmatch(asked.file) or _DAEMON_FILE.fullmatch(asked.file)
    if not parts:
        raise HTTPException(400, "file must be ID/PORT/NAME, nimbus.log or supervisor.log")
    query = checked(parts.groupdict() | {"host": asked.host}, LogQuery, "file")
    logs = _ask(call.nimbus, replace(query, files=replace(wanted, name=parts["name"])))
    if not logs.files:
        raise HTTPException(404, ". ".join([f"Found no file {asked.file}", *logs.notes]))
    _check_one_host(logs.files)
    return query, logs.files[0]


def _name(query: LogQuery, file: LogFile) -> str:
    return file.name if query.daemon else f"{query.topology}/{file.port}/{file.name}"


@routes.add("GET", "/listLogs", "/searchLogs")
def list_logs(call: Call) -> Response:
    asked = parameters(call.request, _Listing)
    query = LogQuery(topology=asked.topology, host=asked.host, port=asked.port, files=FileQuery())
    logs = _ask(call.nimbus, query)
    return _reply(sorted({_name(query, each) for each in logs.files}), logs)


@routes.add("GET", "/download", "/daemondownload")
def download(call: Call) -> Response:
    """Send as much as the file holds now, even if it is rotated meanwhile."""
    query, file = _find(call, FileQuery())

    async def chunks() -> AsyncIterator[bytes]:
        for start in range(0, file.size, _CHUNK_BYTES):
            length = min(_CHUNK_BYTES, file.size - start)
            wanted = FileQuery(inode=file.inode, start=start, length=length)
            part = replace(query, host=file.host, files=wanted)
            logs = await with_nimbus(call.request, partial(_ask, query=part))
            if not logs.files or len(logs.files[0].data) < length:
                return  # the client sees that the body is shorter than its declared length
            yield logs.files[0].data

    name = quote(f"{file.host}-{_name(query, file).replace('/', '-')}", safe="")
    headers = {
        "content-length": str(file.size),
        "content-disposition": f"attachment; filename*=UTF-8''{name}",
        "connection": "close",  # or a client would wait for the rest of a short body
    }
    body = chunks() if call.request.method == "GET" else ()
    return StreamingResponse(body, headers=headers, media_type="application/octet-stream")


def _matches(call: Call, query: LogQuery, file: LogFile, text: str, start: int) -> Json:
    subject = {"daemon": query.daemon} if query.daemon else {"topology": query.topology}
    page = links.logs(**subject, host=file.host, port=file.port, search=text)
    matches = [
        {
            "byteOffset": each.offset,
            "beforeString": each.before.decode(errors="replace"),
            "matchString": text,
            "afterString": each.after.decode(errors="replace"),
            "logviewerURL": call.base_url.rstrip("/") + page,
        }
        for each in file.matches
    ]
    return {
        "isDaemon": "yes" if query.daemon else "no",
        "searchString": text,
        "startByteOffset": start,
        "matches": matches,
    } | ({} if file.next_offset is None else {"nextByteOffset": file.next_offset})


@routes.add("GET", "/search")
def search(call: Call) -> Json:
    asked = parameters(call.request, _Search)
    query, file = _find(call, asked.files)
    return _matches(call, query, file, asked.search_string, asked.start_byte_offset)


@routes.add("GET", "/deepSearch/{topology}")
def deep_search(call: Call) -> Response:
    """As on Storm, only the search of one port takes offsets, and its answer is not a list."""
    asked = parameters(call.request, _DeepSearch)
    port: int | None = None if asked.port == "*" else checked(asked.port, Port, "port")
    skip, start = (asked.start_file_offset, asked.start_byte_offset) if port else (0, 0)
    with_rotated = asked.search_archived.lower() in ("true", "on", "yes")
    wanted = replace(asked.files, skip=skip, start=start, with_rotated=with_rotated)
    query = LogQuery(topology=asked.topology, host=asked.host, port=port, files=wanted)
    logs, text = _ask(call.nimbus, query), asked.search_string

    def of_worker(files: list[LogFile]) -> Json:
        found = [
            _matches(call, query, each, text, 0 if index else start)
            | {"fileName": _name(query, each), "port": str(each.port), "host": each.host}
            for index, each in enumerate(files)
        ]
        has_stopped = files[-1].next_offset is not None
        offset = skip + len(files) - has_stopped
        return {"fileOffset": offset, "searchString": text, "matches": found}

    workers = [of_worker(list(files)) for _, files in groupby(logs.files, _worker_of)]
    if port:
        _check_one_host(logs.files)
    return _reply(workers[0] if port and workers else workers, logs)
