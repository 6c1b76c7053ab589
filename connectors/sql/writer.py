"""Commits rows, and says which were refused and why. It knows nothing of tuples or acks.

A batch is first tried whole. If the database refuses it, smaller parts are tried in savepoints
until the bad rows are found, and the others are committed. A row that the table already has is a
replay, and is not refused. An error that no row has caused is an outage: nothing is refused, and
the caller tries the same rows again later.

Every transaction is begun through a `Progress`, which notes how many rows are done and which of
them were refused. So a later try goes on where the last one stopped.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc

from squall.connectors.sink import Outage, Refusals, Row
from squall.connectors.sql.engine import cause_of, is_outage
from squall.connectors.sql.insert import Insert
from squall.connectors.sql.markers import Progress

# Drivers raise the last two for a value that they cannot send.
_REFUSALS = exc.StatementError, ValueError, ArithmeticError
Begin = Callable[[], AbstractContextManager[Any]]  # a transaction or a savepoint


def _may_be_duplicate(error: Exception) -> bool:
    """Only PostgreSQL's codes rule out NOT NULL, a foreign key and a check."""
    if not isinstance(error, exc.IntegrityError):
        return False
    return getattr(error.orig, "sqlstate", None) not in ("23502", "23503", "23514")


class Writer:
    def __init__(
        self, engine: sa.Engine, check_table: Callable[[sa.Connection], object], batch_size: int
    ) -> None:
        """`check_table` raises if the table has changed so that it can take no row."""
        self._engine, self._check_table, self._batch_size = engine, check_table, batch_size

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """Within the block, an error that no row has caused is raised as `Outage`."""
        try:
            with self._engine.connect() as connection:
                yield connection
        except exc.DBAPIError as error:
            if not is_outage(error, self._engine.name):
                raise
            # After a failover the old connection may still work, but lead to a read-only standby.
            self._engine.dispose()
            raise Outage(cause_of(error)) from None

    def write(
        self, connection: sa.Connection, insert: Insert, rows: Sequence[Row], progress: Progress
    ) -> None:
        """Commit the good rows. The first of `rows` is the one at the position `progress.done`."""
        for at in range(0, len(rows), self._batch_size):
            self._write(connection, insert, rows[at : at + self._batch_size], progress)

    def _write(
        self, connection: sa.Connection, insert: Insert, rows: Sequence[Row], progress: Progress
    ) -> None:
        first, end = progress.done, progress.done + len(rows)
        converted, problems = insert.convert(rows)
        unfit = {first + at: problem for at, problem in problems.items()}
        fit = (
            [row for at, row in enumerate(converted) if at not in problems] if unfit else converted
        )
        bad = dict(unfit)
        begin_until = partial(progress.transaction, connection, bad)
        begin_whole = partial(begin_until, end)
        error = self._attempt(begin_whole, lambda: insert.run(connection, fit))
        if not error:
            return
        if not isinstance(error, exc.IntegrityError | exc.DataError | ValueError):
            with connection.begin():
                self._check_table(connection)
        good = {at: row for at, row in enumerate(converted, first) if at not in unfit}
        bisect = partial(self._bisect, connection, insert, good, bad)
        savepoint = connection.begin_nested
        if not self._attempt(begin_whole, lambda: bisect(savepoint, lambda _: savepoint())):
            return
        # Savepoints do not help if a constraint is deferred to the commit, or rolls the whole
        # transaction back. Then each part gets a transaction of its own.
        bad.clear()
        bad |= unfit
        bisect(connection.begin, begin_until)
        if progress.done < end:
            with begin_whole():
                pass

    def _attempt(self, begin: Begin, work: Callable[[], object]) -> Exception | None:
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
        insert: Insert,
        rows: dict[int, Row],
        bad: Refusals,
        begin_reading: Begin,
        begin_until: Callable[[int], AbstractContextManager[Any]],
    ) -> None:
        """Write the rows in order, and add those that are refused to `bad`.

        Both are by position. `begin_until` gets the position after the last row of a part.

        A part that fails is halved. After a bad row, the size of the next part follows the rate of
        bad rows so far. So a rare bad row costs a few statements, and a run of them one each.
        """

        def replays(positions: list[int]) -> set[int]:
            found: set[int] = set()
            some = [rows[each] for each in positions]
            if find := insert.find_replays:
                self._attempt(begin_reading, lambda: found.update(find(connection, some)))
            return {positions[each] for each in found}

        left, start, size = list(rows), 0, 1
        suspects = len(rows)  # this many rows from `start` on are known to include a bad one
        has_looked = False
        while part := left[start : start + (max(1, suspects // 2) if suspects else size)]:
            run = partial(insert.run, connection, [rows[each] for each in part])
            error = self._attempt(partial(begin_until, part[-1] + 1), run)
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
