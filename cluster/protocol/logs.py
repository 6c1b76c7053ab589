"""Answers the leader's requests for this host's log lines."""

from collections.abc import Iterable
from pathlib import Path

from squall.cluster.host.log_files import logs_for, read_logs
from squall.cluster.host.log_query import LogPage
from squall.cluster.host.log_viewer import read_files
from squall.cluster.protocol.messages import LogReply, LogRequest


def read_reply(
    request: LogRequest, log_path: Path, host: str, ports: Iterable[int] = ()
) -> LogReply:
    """This reads files, so call it off the event loop."""
    query = request.query
    if query.files:
        files = read_files(query, query.files, log_path, host, ports)
        return LogReply(request.number, LogPage([], {}, [], files=files))
    logs = logs_for(query, log_path, host, ports)
    return LogReply(request.number, read_logs(logs, query, request.positions))
