"""A spout that reads a table, once or by polling.

Its first task reads one page in each call and emits it whole, so its position is always the end of
a page. Each statement is a transaction of its own, so the spout holds no lock and no old snapshot.
"""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from squall.checkpoints.messages import Split, SplitState
from squall.cluster.settings.masking import redact
from squall.connectors.source import RecordSpout
from squall.connectors.sql.options import TableOptions
from squall.sdk.component import any_parameter_names
from squall.sdk.options import Feed, OptionError, import_extra

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from squall.connectors.sql.polling import Poller

_PAGE_ROWS = 2000
_RETRY_SECS = 2.0
_AUDIT_SECS = 10.0


class SqlSpoutOptions(TableOptions, frozen=True, kw_only=True):
    prefix = "sql.read"

    columns: Annotated[
        list[str] | None, "The columns to emit as fields. Unset: a dict of them all, as `record`."
    ] = None
    poll_by: Annotated[
        str | None,
        "A column that rises with each new or changed row, such as an id or a time. "
        "Unset: the table is read once.",
    ] = None
    poll_secs: Annotated[float, Meta(gt=0), "How often it looks for new rows."] = 1.0
    overlap_rows: Annotated[
        int, Meta(ge=1), "Each poll looks for late rows among at least this many of the latest."
    ] = 5000

    def outputs(self) -> Sequence[str]:
        return self.columns or ["record"]

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        super().check(feeds, conf)
        if self.columns is not None and not 0 < len(set(self.columns)) == len(self.columns):
            raise OptionError(f"columns must name at least one, and each once, not {self.columns}")


class SqlSpout(RecordSpout[SqlSpoutOptions]):
    """Emits each row of a table. With `poll_by`, it goes on to emit new and changed rows."""

    options_type = SqlSpoutOptions

    @property
    def members(self) -> Sequence[str] | None:
        return self.options.columns

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._errors = import_extra("sqlalchemy", "sql").exc
        from squall.connectors.sql.engine import cause_of, engine_for
        from squall.connectors.sql.pages import Pages
        from squall.connectors.sql.table import reflect

        options, self._clock = self.options, self.runtime_context.clock
        self._is_reader = self.runtime_context.task_index == 0
        is_job = storm_conf.get("topology.until.done")
        self._job = str(storm_conf.get("storm.id")) if is_job else None
        try:
            self._engine = engine_for(str(options.url), is_reader=True)
            self.runtime_context.on_close(self._engine.dispose)
            with self._engine.connect() as connection:
                table = reflect(connection, str(options.table), None)
        except (self._errors.SQLAlchemyError, ValueError) as error:
            raise OptionError(f"Cannot use {redact(options.url)}: {cause_of(error)}") from None
        self._pages = Pages(table, options.columns, options.poll_by)
        self._name = self.origin = f"the table {table.name}"
        # A position means nothing in another table or another order.
        self._identity = [table.schema, table.name, bool(options.poll_by), *self._pages.order]

    def restore(self, positions: dict[str, Any]) -> None:
        from squall.connectors.sql.polling import Poller

        stored = positions.get("table", {})
        if stored and stored["identity"] != self._identity:
            raise OptionError(
                f"Its state is a position in {stored['identity'][1]} by {stored['identity'][3:]}, "
                "which does not fit these options or this table's key. To read the table from its "
                "start, give the component another name."
            )
        self._poller: Poller | None = None
        if self.options.poll_by:
            self._poller = Poller(self._pages, stored, self.options.overlap_rows)
        is_resumed = not self._poller or (self._job and stored.get("job") == self._job)
        # The greatest value that this read or job goes up to, in a list once it is known.
        self._top: list[Any] | None = stored.get("top") if is_resumed else None
        self._is_finished = bool(is_resumed and stored.get("is_finished"))
        self._at: Sequence[Any] | None = stored.get("at")  # of a table that is read once
        self._is_polling = self._is_waiting = self._was_idle = False
        self._outage = ""
        self._poll_at = self._audit_at = self._began_at = 0.0

    def snapshot(self) -> dict[str, Any]:
        if not self._is_reader:
            return {}
        own = self._poller.stored() if self._poller else {"at": self._at}
        progress = {"job": self._job, "top": self._top, "is_finished": self._is_finished}
        return {"table": {"identity": self._identity, **progress, **own}}

    def splits(self) -> list[Split]:
        if not self._is_reader:
            return []
        state = SplitState.CAUGHT_UP if self._was_idle else SplitState.BEHIND
        at = self._poller.at if self._poller else self._at
        place = f"{self._pages.first} {at[0]}"[:100] if at else ""
        return [Split(self._name, SplitState.FINISHED if self._is_finished else state, place)]

    def next_tuple(self) -> None:
        from squall.connectors.sql.engine import cause_of, is_outage

        if self._is_finished or not self._is_reader or self._clock() < self._poll_at:
            return
        try:
            with self._engine.connect() as connection:
                poller = self._poller
                rows = self._poll(connection, poller) if poller else self._read_once(connection)
        except self._errors.DBAPIError as error:
            if not is_outage(error, self._engine.name):
                raise
            self._engine.dispose()
            text = redact(f"Waiting for {self.options.url}: {cause_of(error)}")
            if text != self._outage:
                self.runtime_context.error(text)
            self._outage, self._poll_at = text, self._clock() + _RETRY_SECS
            return
        self._outage = ""
        if rows:
            self._emit(rows)

    def _emit(self, rows: Sequence[Sequence[Any]]) -> None:
        from squall.connectors.sql.pages import BadRow

        self.set_split(self._name)
        self.runtime_context.request_checkpoint()
        names = self.options.columns or self._pages.names
        if BadRow in map(type, rows):
            for row in (each for each in rows if type(each) is BadRow):
                self.set_aside(row[: len(names)], f"Cannot read a row of {self._name}: {row[-1]}")
            rows = [each for each in rows if type(each) is not BadRow]
        if rows:
            self.emit_records(list(map(dict, map(zip, repeat(names), rows))))

    def _read_once(self, connection: "Connection") -> Sequence[Sequence[Any]]:
        pages = self._pages
        if self._top is None:
            top, rows = pages.greatest(connection), pages.rows(connection, None, None, [])
            self._top, self._is_finished = [top], top is None
            return rows
        end = pages.bound_after(connection, self._at, self._top[0], self.most_records(_PAGE_ROWS))
        rows = pages.rows(connection, self._at, end or self._top, [])
        self._at, self._is_finished = end or self._top, end is None
        return rows

    def _poll(self, connection: "Connection", poller: "Poller") -> Sequence[Sequence[Any]]:
        """Go on with a poll until a page has new rows, or the poll has ended."""
        if not self._is_polling:
            if not self._is_waiting and (self._top is None or self._job is None):
                before, self._top = self._top, [self._pages.greatest(connection)]
                if self._top != before and self._may_repeat(self._top[0]):
                    self._is_waiting, self._poll_at = True, self._clock() + 1
                    return []
            assert self._top
            self._began_at = self._clock()
            poller.begin(connection, self._top[0])
            self._is_polling, self._is_waiting = True, False
        assert self._top
        while self._top[0] is not None and poller.at is not self._top and not poller.is_held:
            size = min(_PAGE_ROWS, poller.known_ahead + self.most_records(_PAGE_ROWS))
            end = self._pages.bound_after(connection, poller.at, self._top[0], size)
            if rows := poller.read(connection, end or self._top):
                self._was_idle = end is None
                return rows
        self._end_poll(connection, poller)
        return []

    def _may_repeat(self, value: Any) -> bool:
        """Whether it may be a time in whole seconds. A row that changes again within that second
        keeps its value, so the second must be over before the row is read."""
        is_exact = value is None or getattr(value, "microsecond", 0) > 0
        return not is_exact and self._pages.first not in self._pages.key

    def _end_poll(self, connection: "Connection", poller: "Poller") -> None:
        now = self._clock()
        if poller.is_held:
            self.log(f"Reading {self._name} waits for transactions that are open there", "warn")
        else:
            poller.finish()
            if self._job or now >= self._audit_at:
                poller.audit(connection, self._on_loss)
                # Counting a large table takes at most a hundredth of the time.
                self._audit_at = now + max(_AUDIT_SECS, 100 * (self._clock() - now))
        self._is_polling, self._was_idle = False, not poller.is_held
        self._is_finished = bool(self._job) and not poller.is_held
        pause = 10 * (now - self._began_at) if poller.is_held else 0.0
        self._poll_at = max(self._began_at + self.options.poll_secs, now + min(pause, 10.0))

    def _on_loss(self, problem: str) -> None:
        """A dead letter outlasts an error, and keeps a job from counting as a success."""
        self.set_aside([self._name], f"In {self._name}: {problem}")
