"""Bolts that count an access log's requests by page and minute, and raise alerts for errors."""

import re
from datetime import UTC, datetime

from squall import Bolt, Stream, Tuple
from squall.connectors import SqlBolt
from squall.sdk.specs import Source, Spec
from squall.state import Tumbling, Window, WindowedBolt

# Matches the common log format of Apache and nginx, and the start of their combined format.
REQUEST = re.compile(r'\S+ \S+ \S+ \[([^]]+)\] "\S+ ([^ ?"\0]{1,200})[^"]*" (\d{3}) (\d{1,15}|-)')
FIGURES = ["minute", "page", "requests", "errors", "bytes"]
TABLE = """CREATE TABLE IF NOT EXISTS {} (
    minute timestamp, page varchar(200), requests bigint, errors bigint, bytes bigint,
    PRIMARY KEY (minute, page))"""


class Parse(Bolt):
    outputs = ["time", "page", "status", "bytes"]

    def process(self, tup: Tuple) -> None:
        if not (request := REQUEST.match(tup.values.line)):
            raise ValueError("Not a request")  # the line becomes a dead letter
        date, page, status, size = request.groups()
        time = datetime.strptime(date, "%d/%b/%Y:%H:%M:%S %z").timestamp()
        self.emit([time, page, int(status), int(size.replace("-", "0"))])


class PerMinute(WindowedBolt):
    outputs = [Stream(FIGURES), Stream(FIGURES, "alerts")]
    window = Tumbling(secs=60)
    time_field = "time"

    def process_window(self, window: Window) -> None:
        (page,), requests = window.key, window.values
        errors = sum(each.status >= 500 for each in requests)
        figures = [window.start, page, len(requests), errors, sum(each.bytes for each in requests)]
        self.emit(figures)
        if errors >= self.storm_conf["alert.errors"]:
            minute = datetime.fromtimestamp(window.start, UTC)
            self.log(f"ALERT {minute:%H:%M} {page}: {errors} of {len(requests)} failed", "warn")
            self.emit(figures, stream="alerts")


def table(name: str, source: Spec | Source) -> Spec:
    """With a key, a second run over the same log replaces its rows."""
    return SqlBolt.spec(
        inputs=[source], table=name, key=["minute", "page"], setup=TABLE.format(name)
    )
