"""A bolt that inserts or upserts into a table."""

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

from squall.cluster.settings.masking import redact
from squall.connectors.sink import Row, Sink
from squall.runtime.tuples import Tuples
from squall.sdk.component import any_parameter_names
from squall.sdk.options import Feed, OptionError, Options, feeds_of, import_extra
from squall.stream.backoff import Backoff

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from squall.connectors.sql.insert import Insert

_LONGEST_RETRY_SECS = 2.0
Source = tuple[str, str]  # a component and its stream


class SqlOptions(Options, frozen=True, kw_only=True):
    prefix = "sql"

    url: Annotated[
        str | None,
        "`postgresql://USER@HOST/DATABASE`, `mysql://...`, `sqlite:////FOLDER/FILE`, "
        "or any other of SQLAlchemy's.",
    ] = None
    table: Annotated[str | None, "Its name, or `SCHEMA.NAME`."] = None
    columns: Annotated[
        list[str] | dict[str, str] | None,
        "The fields to write, or the field for each column. Unset: each to the column of its name.",
    ] = None
    key: Annotated[
        list[str] | str | None, "The columns of a primary or unique key, by which to upsert."
    ] = None
    version: Annotated[
        str | None, "A column. An upsert leaves a row alone if that has a greater value in it."
    ] = None
    time_unit: Annotated[
        Literal["days", "seconds", "milliseconds", "microseconds", "nanoseconds"] | None,
        "What a number for a date or time column counts since 1970. "
        "Unset: seconds or milliseconds, whichever gives a year from 1980 to 2199.",
    ] = None
    date_zone: Annotated[
        Literal["utc", "offset"] | None,
        "Which day a date column gets from a time with an offset: that in UTC, or that at the "
        "offset. Unset: the row is refused if they differ.",
    ] = None
    setup: Annotated[
        list[str] | str | None,
        "Statements that each task runs at its start, such as `CREATE TABLE IF NOT EXISTS`.",
    ] = None
    batch_size: Annotated[int, Meta(ge=1), "The most rows in one transaction."] = 5000
    batch_secs: Annotated[float, Meta(ge=0), "The longest that a row waits for others."] = 0.02

    def fields_for(self, feed: Feed) -> dict[str, str]:
        """Map each column to the field that it is written from."""
        names = self.columns or feed.fields
        return dict(names) if isinstance(names, dict) else {each: each for each in names}

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        self.need("url", "table")
        scheme, is_url, rest = str(self.url).strip().partition("://")
        if not is_url or scheme.lower().startswith("jdbc:"):
            raise OptionError(
                f"url cannot be {redact(self.url)}. It is like postgresql://USER@HOST/DATABASE."
            )
        if scheme.lower().startswith("sqlite") and not rest.startswith(("//", "/~")):
            raise OptionError(
                f"url needs an absolute path, as in sqlite:////FOLDER/FILE with four slashes: "
                f"{self.url} would be removed with the topology"
            )
        if self.version and not self.key:
            raise OptionError("`version` is for an upsert, and needs `key`")
        for feed in feeds:
            feed.positions(list(self.fields_for(feed).values()), "columns")


def _listed(value: list[str] | str | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


class SqlBolt(Sink[SqlOptions]):
    """Writes a row for each input, and acks it after the commit."""

    options_type = SqlOptions

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        errors = import_extra("sqlalchemy", "sql").exc
        from squall.connectors.sql.engine import cause_of, engine_for
        from squall.connectors.sql.writer import Writer

        self._feeds = {(feed.component, feed.stream): feed for feed in feeds_of(context)}
        self._batches: dict[Source, tuple[list[Any], list[Row]]] = {}
        try:
            engine = engine_for(str(self.options.url))
            self.runtime_context.on_close(engine.dispose)
            with engine.connect() as connection:
                try:
                    self._set_up(connection)
                except (errors.IntegrityError, errors.ProgrammingError):
                    self._set_up(connection)  # another task was creating the same table
                self._inserts = self._plan(connection)
        except (errors.SQLAlchemyError, ValueError) as error:
            raise OptionError(f"Cannot use {redact(self.options.url)}: {cause_of(error)}") from None
        self._writer = Writer(engine, self._plan)
        for warning in sorted({text for each in self._inserts.values() for text in each.warnings}):
            self.runtime_context.error(warning)

    def _set_up(self, connection: "Connection") -> None:
        with connection.begin():
            for statement in _listed(self.options.setup):
                connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    def _plan(self, connection: "Connection") -> dict[Source, "Insert"]:
        from squall.connectors.sql.insert import Insert
        from squall.connectors.sql.table import reflect
        from squall.connectors.sql.times import TimeReader

        options = self.options
        table = reflect(connection, str(options.table), None)
        return {
            source: Insert(
                connection,
                table,
                list(options.fields_for(feed)),
                _listed(options.key),
                options.version,
                TimeReader(options.time_unit, options.date_zone),
            )
            for source, feed in self._feeds.items()
        }

    def process_all(self, tups: Tuples) -> None:
        source = tups.component, tups.stream
        feed = self._feeds[source]
        new_ids, new_rows = self.rows_of(tups, feed, list(self.options.fields_for(feed).values()))
        if self.options.key and source not in self._batches:
            self.process_timer()  # upserts from different streams must keep their order
        ids, rows = self._batches.setdefault(source, ([], []))
        ids += new_ids
        rows += new_rows
        if len(rows) >= self.options.batch_size:
            self.process_timer()
        else:
            self.set_timer(self.options.batch_secs)

    def process_timer(self) -> None:
        batches, self._batches, size = self._batches, {}, self.options.batch_size
        for source, (ids, rows) in batches.items():
            for at in range(0, len(rows), size):
                some = rows[at : at + size]
                refused = self._commit(self._inserts[source], some)
                self.ack_all(self.refuse(ids[at : at + size], some, refused))

    def _commit(self, insert: "Insert", rows: Sequence[Row]) -> dict[int, str]:
        """Retry through an outage. The task takes no input meanwhile, which slows the spouts."""
        from squall.connectors.sql.writer import Outage

        backoff, failures = Backoff(), 0
        while True:
            try:
                return self._writer.write(insert, rows)
            except Outage as error:
                failures += 1
                # Each attempt writes something, so that the worker knows that the task is alive.
                text = f"Waiting for {redact(self.options.url)}: {error}"
                self.runtime_context.error(text) if failures == 2 else self.log(text, "warn")
                time.sleep(backoff.after_death(0, _LONGEST_RETRY_SECS))
