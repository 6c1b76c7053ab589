"""Counts an access log's requests by page and minute into SQL, and raises alerts for errors."""

import logging
import re
from datetime import UTC, datetime
from typing import Any, NamedTuple

from squall.flow import Files, Flow, Sql, Tumbling, WindowResult

# Matches the common log format of Apache and nginx, and the start of their combined format.
REQUEST = re.compile(r'\S+ \S+ \S+ \[([^]]+)\] "\S+ ([^ ?"\0]{1,200})[^"]*" (\d{3}) (\d{1,15}|-)')
TABLE = """CREATE TABLE IF NOT EXISTS {} (
    minute timestamp, page varchar(200), requests bigint, errors bigint, bytes bigint,
    PRIMARY KEY (minute, page))"""
ALERT_ERRORS = 5


class Hits(NamedTuple):
    page: str
    requests: int
    errors: int
    bytes: int


def fields_of(line: str) -> tuple[str, ...]:
    if not (request := REQUEST.match(line)):
        raise ValueError("Not a request")  # the line becomes a dead letter
    return request.groups()


def time_of(line: str) -> datetime:
    return datetime.strptime(fields_of(line)[0], "%d/%b/%Y:%H:%M:%S %z")


def parse(line: str) -> Hits:
    _, page, status, size = fields_of(line)
    return Hits(page, 1, int(int(status) >= 500), int(size.replace("-", "0")))


def add(a: Hits, b: Hits) -> Hits:
    return Hits(a.page, a.requests + b.requests, a.errors + b.errors, a.bytes + b.bytes)


def row_of(result: WindowResult[str, Hits]) -> dict[str, Any]:
    return {"minute": datetime.fromtimestamp(result.start, UTC), **result.value._asdict()}


def announce(row: dict[str, Any]) -> dict[str, Any]:
    logging.warning("ALERT {minute:%H:%M} {page}: {errors} of {requests} failed".format_map(row))
    return row


def table(name: str) -> Sql:
    """With a key, a second run over the same log replaces its rows."""
    return Sql(table=name, key=["minute", "page"], setup=TABLE.format(name))


flow = Flow(config={"file.path": "sample.log", "sql.url": "sqlite:///~/access-log.sqlite"})
lines = flow.read(Files(format="text"), time=time_of, name="lines")
by_page = lines.map(parse).key_by(lambda hits: hits.page)
minutes = by_page.window(Tumbling(secs=60)).reduce(add, name="per-minute").map(row_of)
minutes.write(table("minutes"))
minutes.filter(lambda row: row["errors"] >= ALERT_ERRORS).map(announce).write(table("alerts"))
