"""A bolt that inserts or upserts into a table."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from squall.cluster.settings.masking import redact
from squall.connectors.sink import Eager, Refusals, Row, Rows, Sink, pick, records_in
from squall.connectors.sql.options import TableOptions
from squall.sdk.component import any_parameter_names
from squall.sdk.options import Feed, OptionError, import_extra
from squall.state.transactional import Transaction

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from squall.connectors.sql.insert import Insert
    from squall.connectors.sql.markers import Progress
    from squall.connectors.sql.table import Table

Shape = tuple[str, ...]  # the fields of a stream, or the members of a record
_NO_FEED = Feed("", "", (), None)


class SqlOptions(TableOptions, frozen=True, kw_only=True):
    prefix = "sql"

    columns: Annotated[
        list[str] | dict[str, str] | None,
        "The fields to write, or the field for each column. Unset: each to the column of its name.",
    ] = None
    record_field: Annotated[
        str | None, "A field that holds a dict, whose members then stand for the tuple's fields."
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
    batch_secs: Annotated[
        float,
        Meta(ge=0),
        "The longest that a row waits for others, if it does not wait for a checkpoint.",
    ] = 0.02
    eager: Eager = False

    def fields_for(self, feed: Feed) -> dict[str, str]:
        """Map each column to the field that it is written from."""
        names = self.columns or feed.fields
        return dict(names) if isinstance(names, dict) else {each: each for each in names}

    @property
    def members(self) -> list[str] | None:
        """The members of a record that `columns` names."""
        return list(dict.fromkeys(self.fields_for(_NO_FEED).values())) or None

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        super().check(feeds, conf)
        if self.version and not self.key:
            raise OptionError("`version` is for an upsert, and needs `key`")
        for feed in feeds:
            if self.record_field:
                feed.positions([self.record_field], "record_field")
            else:
                feed.positions(list(self.fields_for(feed).values()), "columns")


def _listed(value: list[str] | str | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


class _Run(NamedTuple):
    """Rows that one statement can write."""

    feed: Feed
    values: list[Row]
    positions: list[range]  # that they have among all the batches


def _runs(batches: Sequence[Rows], keeps_order: bool) -> list[_Run]:
    """Join batches with the same fields, so that streams which take turns share transactions."""
    runs: list[_Run] = []
    first = 0
    for feed, values in batches:
        open_runs = runs[-1:] if keeps_order else runs
        run = next((each for each in open_runs if each.feed.fields == feed.fields), None)
        if run is None:
            runs.append(run := _Run(feed, [], []))
        run.values.extend(values)
        run.positions.append(range(first, first + len(values)))
        first += len(values)
    return runs


class SqlBolt(Sink[SqlOptions]):
    """Writes a row for each input."""

    options_type = SqlOptions

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        errors = import_extra("sqlalchemy", "sql").exc
        from squall.connectors.sql.engine import cause_of, engine_for
        from squall.connectors.sql.markers import MarkerTables
        from squall.connectors.sql.writer import Writer

        self.destination = redact(str(self.options.url))
        self.batch_size, self.batch_secs = self.options.batch_size, self.options.batch_secs
        try:
            engine = engine_for(str(self.options.url))
            self.runtime_context.on_close(engine.dispose)
            with engine.connect() as connection:
                try:
                    self._set_up(connection)
                except (errors.IntegrityError, errors.ProgrammingError):
                    self._set_up(connection)  # another task was creating the same table
                with connection.begin():
                    self._inserts = self._plan(connection)
                self._markers = MarkerTables(self._schema)
                if self.is_exact:
                    self._markers.prepare(connection)
        except (errors.SQLAlchemyError, ValueError) as error:
            raise OptionError(f"Cannot use {redact(self.options.url)}: {cause_of(error)}") from None
        self._writer = Writer(engine, self._plan, self.batch_size)
        for warning in sorted({text for each in self._inserts.values() for text in each.warnings}):
            self.runtime_context.error(warning)

    def _set_up(self, connection: "Connection") -> None:
        with connection.begin():
            for statement in _listed(self.options.setup):
                connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    def _plan(self, connection: "Connection", feeds: Iterable[Feed] = ()) -> dict[Shape, "Insert"]:
        """The statements for those feeds, by default the topology's."""
        table, options = self._reflect(connection), self.options
        if not feeds and options.record_field:
            for name in *_listed(options.key), *_listed(options.version):
                table.column(name)
            feeds = [_NO_FEED._replace(fields=options.members)] if options.members else []
        elif not feeds:
            feeds = self.feeds.values()
        return {tuple(each.fields): self._insert(connection, table, each) for each in feeds}

    def _reflect(self, connection: "Connection") -> "Table":
        from squall.connectors.sql.table import reflect

        table = reflect(connection, str(self.options.table), None)
        table.check_rollback()
        self._schema = table.schema
        return table

    def _insert(self, connection: "Connection", table: "Table", feed: Feed) -> "Insert":
        from squall.connectors.sql.insert import Insert
        from squall.connectors.sql.times import TimeReader

        options = self.options
        times = TimeReader(options.time_unit, options.date_zone)
        columns = list(options.fields_for(feed))
        return Insert(connection, table, columns, _listed(options.key), options.version, times)

    def collect(self, ids: list[Any], rows: Rows) -> None:
        """Records with the same members are collected as the rows of a feed with those fields."""
        if not (field := self.options.record_field):
            return super().collect(ids, rows)
        records = records_in(rows, field, self.options.members)
        shapes = [tuple(each) if type(each) is dict else () for each in records]
        problems: dict[Shape, str] = {(): "a record must be a dict, whose keys are the columns"}
        if new := set(shapes) - self._inserts.keys() - {()}:
            with self.or_restart():
                problems |= self.retry(partial(self._plan_shapes, new))
        first = 0
        for shape, run in groupby(shapes):
            part = slice(first, first := first + len(list(run)))
            if shape in problems:
                bad = dict.fromkeys(range(part.stop - part.start), problems[shape])
                self.refuse(ids[part], rows.values[part], bad)
            else:
                values: list[Row] = list(map(tuple, map(dict.values, records[part])))
                super().collect(ids[part], Rows(rows.feed._replace(fields=shape), values))
        return None

    def as_input(self, feed: Feed, row: Row) -> Row:
        field, declared = self.options.record_field, self.feeds.get((feed.component, feed.stream))
        if not (field and declared):
            return row
        record = dict(zip(feed.fields, row, strict=True))
        return [record if each == field else None for each in declared.fields]

    def _plan_shapes(self, shapes: set[Shape]) -> dict[Shape, str]:
        """Returns why the table cannot take some of them."""
        problems = {}
        with self._writer.connect() as connection, connection.begin():
            table = self._reflect(connection)
            for shape in shapes:
                try:
                    feed = _NO_FEED._replace(fields=shape)
                    self._inserts[shape] = self._insert(connection, table, feed)
                except OptionError as error:
                    problems[shape] = str(error)
        return problems

    def write(self, batches: Sequence[Rows], transaction: Transaction | None) -> Refusals:
        from squall.connectors.sql.markers import Marker, Progress

        in_memory, runs = Progress(), _runs(batches, keeps_order=bool(self.options.key))

        def write_rest() -> Refusals:
            with self._writer.connect() as connection:
                progress = (
                    Marker(self._markers, connection, transaction) if transaction else in_memory
                )
                first = 0
                for feed, values, _ in runs:
                    if rest := values[progress.done - first :]:
                        self._write(connection, feed, rest, progress)
                    first += len(values)
                return progress.refused

        refused = self.retry(write_rest)  # here, so that `in_memory` outlasts an outage
        positions = [at for run in runs for some in run.positions for at in some] if refused else []
        return {positions[at]: reason for at, reason in refused.items()}

    def _write(
        self, connection: "Connection", feed: Feed, rows: list[Row], progress: "Progress"
    ) -> None:
        if (shape := tuple(feed.fields)) not in self._inserts:  # from before an update
            with connection.begin():
                self._inserts |= self._plan(connection, [feed])
        fields = list(self.options.fields_for(feed).values())
        self._writer.write(connection, self._inserts[shape], pick(rows, feed, fields), progress)
