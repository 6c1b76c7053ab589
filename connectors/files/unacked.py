"""The lines that have been read and not acked, and when to replay them. No IO, and no clock."""

from collections import deque
from heapq import heappop, heappush
from itertools import repeat

from squall.connectors.files.log import Batch, Cursor, Log
from squall.stream.backoff import Retries

Row = tuple[str, str, str]  # line, id and path
_STUBBORN = 3  # failures, after which a line is stored by itself and holds no position back


class Unacked:
    def __init__(self, retries: Retries) -> None:
        self._retries = retries
        self.ready: deque[Row] = deque()  # not emitted yet
        self.characters = 0
        self._rows: dict[str, Row] = {}
        self._stubborn: dict[str, Row] = {}
        self._changes: dict[str, Row | None] = {}  # to the stubborn ones
        self._failures: dict[str, int] = {}
        self._waiting: list[tuple[float, str]] = []
        # For each log, its lines from the first unacked one on: id, offset and preceding digest.
        self._logs: dict[Log, deque[tuple[str, int, bytes | None]]] = {}

    def __len__(self) -> int:
        return len(self._rows) + len(self._stubborn)

    @property
    def in_flight(self) -> int:
        return len(self) - len(self.ready) - len(self._waiting)

    @property
    def failing(self) -> int:
        return len(self._failures)

    def restore(self, row: Row) -> None:
        self._stubborn[row[1]] = row
        self.characters += len(row[0])
        self.ready.append(row)

    def add(self, log: Log, lines: Batch) -> None:
        ids = lines.ids
        rows = dict(zip(ids, zip(lines.texts, ids, repeat(log.position.path)), strict=True))
        self.characters += sum(map(len, lines.texts))
        for each in rows.keys() & self._stubborn.keys():
            self.characters -= len(rows.pop(each)[0])
        pending = self._logs.setdefault(log, deque())
        pending += zip(ids, lines.starts, lines.digests, strict=True)
        self._rows |= rows
        self.ready += rows.values()

    def done(self, line_id: str) -> None:
        if row := self._rows.pop(line_id, None):
            self.characters -= len(row[0])
        elif row := self._stubborn.pop(line_id, None):
            self.characters -= len(row[0])
            self._changes[line_id] = None
        if self._failures:
            self._failures.pop(line_id, None)

    def fail(self, line_id: str, now: float) -> Row | None:
        """Returns the row if it is given up."""
        row = self._rows.get(line_id) or self._stubborn[line_id]
        failures = self._failures[line_id] = self._failures.get(line_id, 0) + 1
        if self._retries.most is not None and failures > self._retries.most:
            self.done(line_id)
            return row
        if failures >= _STUBBORN and line_id in self._rows:
            self._stubborn[line_id] = self._changes[line_id] = self._rows.pop(line_id)
        heappush(self._waiting, (now + self._retries.delay(failures), line_id))
        return None

    def due(self, now: float) -> Row | None:
        if not self._waiting or self._waiting[0][0] > now:
            return None
        _, line_id = heappop(self._waiting)
        return self._rows.get(line_id) or self._stubborn[line_id]

    def settle(self) -> tuple[list[Log], dict[str, Row | None]]:
        """What to store: the logs whose position has moved, and changes to the stubborn lines."""
        moved = []
        for log, lines in self._logs.items():
            while lines and lines[0][0] not in self._rows:
                lines.popleft()
            if log.commit(Cursor(*lines[0][1:]) if lines else log.cursor):
                moved.append(log)
        self._logs = {log: lines for log, lines in self._logs.items() if lines}
        changes, self._changes = self._changes, {}
        return moved, changes
