"""The base of the spouts that read decoded records, many at a time.

A connector passes each batch to `emit_records`, which makes a tuple of each record. A subclass can
override that to work on the records in the spout's own process, as a flow does.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

from squall.sdk.options import ConfigurableSpout, T
from squall.sdk.spout import UNSENDABLE

_SHOWN_CHARACTERS = 1000
_ROWS_TOGETHER = 1000  # few enough to fit one message to the worker


class RecordSpout(ConfigurableSpout[T]):
    origin = ""  # where the batch in progress is from, for messages
    stored_name = ""  # under which the component's state is stored
    takes_tables = False  # whether formats with columns should go to `emit_table`

    @property
    def members(self) -> Sequence[str] | None:
        """The members of a record that are the tuple's fields. None if the record is its one."""
        return None

    def most_records(self, usual: int) -> int:
        """About how many records the next batch may have, if the connector would give `usual`."""
        return usual

    def emit_records(self, records: list[Any]) -> None:
        """Deal with consecutive records of one split. The position then moves past them all."""
        if (names := self.members) is None:
            rows = list(zip(records))
        else:
            columns = (map(dict.get, records, repeat(name)) for name in names)
            rows = list(zip(*columns, strict=True))
        for at, error in self.emit_rows(rows).items():
            text = repr(records[at])[:_SHOWN_CHARACTERS]
            self.set_aside([text], f"Cannot emit a record of {self.origin}: {error}")

    def emit_table(self, table: Any) -> None:
        """Like `emit_records`, for a `pyarrow.Table`."""
        raise NotImplementedError

    def emit_rows(self, rows: Sequence[Sequence[Any]]) -> dict[int, Exception]:
        """Returns, by position, why any of the rows could not be sent."""
        errors: dict[int, Exception] = {}
        for first in range(0, len(rows), _ROWS_TOGETHER):
            some = rows[first : first + _ROWS_TOGETHER]
            if type(self).emit is ConfigurableSpout.emit:
                with suppress(*UNSENDABLE):
                    if self.runtime_context.emit_together(some, None, [None] * len(some)):
                        continue
            for at, row in enumerate(some, first):
                try:
                    self.emit(row)
                except UNSENDABLE as error:
                    errors[at] = error
        return errors

    def set_aside(self, values: Sequence[Any], reason: str) -> None:
        self.runtime_context.dead_letter(values, reason)
        self.runtime_context.request_checkpoint()
