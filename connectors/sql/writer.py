"""Commits rows, and says which were refused and why. It knows nothing of tuples or acks.

A batch is first tried whole. If the database refuses it, smaller parts are tried in savepoints
until the bad rows are found, and the others are committed. A row that the table already has is a
replay, and is not refused. An error that no row has caused is an outage: nothing is refused, and
the caller tries the same rows again later.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc

from squall.connectors.sink import Row
from squall.connectors.sql.engine import cause_of, is_outage
from squall.connectors.sql.insert import Insert

# Drivers raise the last two for a value that they cannot send.
_REFUSALS = exc.StatementError, ValueError, ArithmeticError


class Outage(Exception):
    """The database takes no rows now. The same rows may succeed later."""


def _may_be_duplicate(error: Exception) -> bool:
    """Only PostgreSQL's codes rule out NOT NULL, a foreign key and a check."""
    if not isinstance(error, exc.IntegrityError):
        return False
    return getattr(error.orig, "sqlstate", None) not in ("23502", "23503", "23514")


class Writer:
    def __init__(self, engine: sa.Engine, check_table: Callable[[sa.Connection], object]) -> None:
        """`check_table` raises if the table has changed so that it can take no row."""
        self._engine = engine
        self._check_table = check_table

    def write(self, insert: Insert, rows: Sequence[Row]) -> dict[int, str]:
        """Commit the good rows, and return the others' problems by position. Or raise `Outage`."""
        if not rows:
            return {}
        converted, refused = insert.convert(rows)
        good = [each for each in range(len(rows)) if each not in refused]
        if not good:
            return refused
        try:
            with self._engine.connect() as connection:
                problems = self._write(connection, insert, [converted[each] for each in good])
        except exc.DBAPIError as error:
            if not is_outage(error, self._engine.name):
                raise
            # After a failover the old connection may still work, but lead to a read-only standby.
            self._engine.dispose()
            raise Outage(cause_of(error)) from None
        return refused | {good[each]: problem for each, problem in problems.items()}

    def _write(
        self, connection: sa.Connection, insert: Insert, rows: Sequence[Row]
    ) -> dict[int, str]:
        error = self._attempt(connection.begin, lambda: insert.run(connection, rows))
        if not error:
            return {}
        if not isinstance(error, exc.IntegrityError | exc.DataError | ValueError):
            with connection.begin():
                self._check_table(connection)
        bad: dict[int, str] = {}
        # Savepoints do not help if a constraint is deferred to the commit, or rolls the whole
        # transaction back. Then each part gets a transaction of its own.
        if self._attempt(
            connection.begin,
            lambda: self._bisect(connection, connection.begin_nested, insert, rows, bad),
        ):
            bad.clear()
            self._bisect(connection, connection.begin, insert, rows, bad)
        return bad

    def _attempt(
        self, begin: Callable[[], AbstractContextManager[Any]], work: Callable[[], object]
    ) -> Exception | None:
        """Do the work in a transaction or savepoint. Return a refusal, and raise an outage."""
        failure = None
        try:
            with begin():
                try:
                    work()
                except _REFUSALS as error:
                    failure = error
                    raise
        except _REFUSALS as error:
            # A second error means that the rollback failed, and the whole transaction is lost.
            if is_outage(error, self._engine.name) or (failure and error is not failure):
                raise (
                    failure if failure and is_outage(failure, self._engine.name) else error
                ) from None
            return error
        return None

    def _bisect(
        self,
        connection: sa.Connection,
        begin: Callable[[], AbstractContextManager[Any]],
        insert: Insert,
        rows: Sequence[Row],
        bad: dict[int, str],
    ) -> None:
        """Write the rows in order, and add those that are refused to `bad`.

        A part that fails is halved. After a bad row, the size of the next part follows the rate of
        bad rows so far. So a rare bad row costs a few statements, and a run of them one each.
        """

        def replays(positions: list[int]) -> set[int]:
            found: set[int] = set()
            some = [rows[each] for each in positions]
            if find := insert.find_replays:
                self._attempt(begin, lambda: found.update(find(connection, some)))
            return {positions[each] for each in found}

        left, start, size = list(range(len(rows))), 0, 1
        suspects = len(rows)  # this many rows from `start` on are known to include a bad one
        has_looked = False
        while part := left[start : start + (max(1, suspects // 2) if suspects else size)]:
            error = self._attempt(begin, partial(insert.run, connection, [rows[i] for i in part]))
            if error and len(part) > 1:
                suspects = len(part)
                continue
            start += len(part)
            if not error:
                suspects, size = max(0, suspects - len(part)), min(size * 2, len(rows))
                continue
            if not (_may_be_duplicate(error) and replays(part)):
                bad[part[0]] = cause_of(error)
            elif not has_looked:  # one replay suggests more, so look for them all at once
                known, has_looked = replays(left[start:]), True
                left[start:] = [each for each in left[start:] if each not in known]
            suspects, size = 0, max(1, start // (len(bad) + 1) // 2)
