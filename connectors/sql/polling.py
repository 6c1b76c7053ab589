"""Polls a table by a rising column, so that no row is missed and none comes twice.

Rows do not become visible in the order of that column. Several may have the same value, and a
transaction may commit after one that took a later value. So there is a *floor*, below which all is
settled, and each poll reads everything above it again. A hash of each row that has been read above
the floor tells the new rows from the others. The floor rises to the end of a page only when:

- A greater value has been seen, and the transactions that were open at that moment all ended before
  this poll began. So the page is complete, ties included.
- At least `overlap_rows` stay above it, for values that were chosen before a transaction began.

A row that appears below the floor in spite of that changes the count of the rows there, and is
reported.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any, NamedTuple

import sqlalchemy as sa

from squall.connectors.sql.pages import Bound, Pages
from squall.connectors.sql.values import MYSQL
from squall.stream.python_values import encode_line

_HASH_BYTES = 8
_MAX_UNSETTLED = 200_000  # rows; reading then waits for the open transactions
# Each transaction locks its own id, and any user may see those locks. A standby has no locks of the
# primary's transactions, but knows of them through its snapshot.
_POSTGRES_OPEN = sa.text("""
    SELECT coalesce(virtualxid, transactionid::text)
    FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
    WHERE locktype IN ('virtualxid', 'transactionid') AND granted AND (pid IS NULL
        OR pid <> pg_backend_pid() AND datname = current_database() AND usesysid IS NOT NULL)
    UNION SELECT txid_snapshot_xip(txid_current_snapshot())::text WHERE pg_is_in_recovery()
""")


class _Sighting(NamedTuple):
    value: Any  # the column's greatest
    transactions: set[str]  # that were open just afterwards, and may still be


class _Page(NamedTuple):
    end: Bound
    hashes: list[bytes]
    is_complete: bool


class Poller:
    def __init__(self, pages: Pages, stored: dict[str, Any], overlap_rows: int) -> None:
        self._pages, self._overlap_rows = pages, overlap_rows
        self.floor: Bound | None = stored.get("floor")
        self._settled_rows: int = stored.get("settled_rows", 0)  # how many the floor has below it
        self._null_rows: int = stored.get("null_rows", 0)
        packed = stored.get("hashes", b"")
        self._seen = Counter(
            packed[at : at + _HASH_BYTES] for at in range(0, len(packed), _HASH_BYTES)
        )
        self._safe: Any = None  # no open transaction can add a row with a lower value
        self._sighting: _Sighting | None = None
        self.at: Bound | None = None  # how far the poll in progress has come
        self.is_held = False  # the last poll has stopped early, to wait for transactions
        self._unmatched: Counter[bytes] = Counter()  # of `_seen`, in this poll
        self.known_ahead = 0  # how many rows those are
        self._read: deque[_Page] = deque()  # in this poll, and still above the floor

    def stored(self) -> dict[str, Any]:
        counts = {"settled_rows": self._settled_rows, "null_rows": self._null_rows}
        return {"floor": self.floor, "hashes": b"".join(self._seen.elements()), **counts}

    def begin(self, connection: sa.Connection, top: Any) -> None:
        """Begin a poll. `top` is the column's greatest value, which has just been read."""
        self._check_sighting(connection)
        if self._sighting is None and top is not None and top != self._safe:
            self._sighting = _Sighting(top, self._open_transactions(connection))
            self._check_sighting(connection)
        self.at, self.is_held, self._unmatched = self.floor, False, self._seen.copy()
        self.known_ahead = self._seen.total()
        self._read.clear()

    def _open_transactions(self, connection: sa.Connection) -> set[str]:
        is_postgres = connection.dialect.name == "postgresql"
        return set(connection.scalars(_POSTGRES_OPEN)) if is_postgres else set()

    def _check_sighting(self, connection: sa.Connection) -> None:
        if (sighting := self._sighting) is None:
            return
        if sighting.transactions:
            sighting.transactions.intersection_update(self._open_transactions(connection))
        if not (sighting.transactions or self._has_uncommitted(connection, sighting.value)):
            self._safe, self._sighting = sighting.value, None

    def _has_uncommitted(self, connection: sa.Connection, value: Any) -> bool:
        """MySQL lists transactions only for privileged users, but shows their rows to anyone."""
        if connection.dialect.name not in MYSQL:
            return False
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
        every = self._pages.count(connection, self.floor, [value])
        return every != self._pages.count(connection, self.floor, [value])

    def read(self, connection: sa.Connection, end: Bound) -> Sequence[Sequence[Any]]:
        """The rows of the next page that have not been read before."""
        pages, width = self._pages, len(self._pages.names)
        rows = pages.rows(connection, self.at, end, [pages.first, *pages.key])
        is_complete = self._safe is not None and not pages.has_reached(
            connection, self.at, end, self._safe
        )
        start = width if pages.key else 0
        hashes = [_hash(row[start:]) for row in rows]
        new = []
        for row, each in zip(rows, hashes, strict=True):
            if self._unmatched.get(each):
                self._unmatched[each] -= 1
            else:
                self._seen[each] += 1
                new.append(row)
        self.at = end
        self.known_ahead -= len(rows) - len(new)
        self._read.append(_Page(end, hashes, is_complete))
        self._raise_floor()
        return new

    def _raise_floor(self) -> None:
        above = sum(len(each.hashes) for each in self._read)
        while self._read[0].is_complete and above - len(self._read[0].hashes) >= self._overlap_rows:
            first = self._read.popleft()
            self.floor, above = first.end, above - len(first.hashes)
            self._settled_rows += len(first.hashes)
            self._seen -= Counter(first.hashes)
        self.is_held = above > _MAX_UNSETTLED and self._sighting is not None

    def finish(self) -> None:
        """The poll has reached the end, so the rows that it has not met are deleted or changed."""
        self._seen -= self._unmatched

    def audit(self, connection: sa.Connection, report: Callable[[str], None]) -> None:
        pages, floor = self._pages, self.floor
        nulls = pages.count(connection, None, None)
        settled = pages.count(connection, None, floor) if floor else 0
        if nulls > self._null_rows:
            report(f"Rows whose {pages.first} is NULL are not read. There are {nulls:,}.")
        if floor and settled > self._settled_rows:
            report(
                f"Rows have come with {pages.first} at {floor[0]} or below, long after greater "
                f"values, and are not read. There are {settled - self._settled_rows:,}. Let the "
                "database set that column, or raise overlap_rows."
            )
        elif floor and settled < self._settled_rows and not self._seen:
            report(
                f"The table's latest rows are gone. If {pages.first} has started over, no row is "
                f"read until that passes {floor[0]}."
            )
        self._null_rows, self._settled_rows = nulls, settled


def _has_zone(value: Any) -> bool:
    return type(value) is datetime and value.tzinfo is not None


def _hash(values: Sequence[Any]) -> bytes:
    """A time's text depends on the session's zone, which may change."""
    plain = [each.astimezone(UTC) if _has_zone(each) else each for each in values]
    return blake2b(encode_line(list(map(str, plain))), digest_size=_HASH_BYTES).digest()
