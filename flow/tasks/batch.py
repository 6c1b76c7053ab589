"""Records in bulk, as they pass from one fused step to the next."""

from bisect import bisect_left
from collections.abc import Sequence
from importlib import import_module
from itertools import compress, repeat
from operator import mul
from typing import Any

from squall.flow.calls import Errors, apply, without
from squall.flow.tasks.copies import as_list
from squall.state.store.objects import field_names
from squall.state.times import LATEST, UNITS, micros
from squall.stream.python_values import is_a, is_model


class Batch:
    """Records, as a list or as an Arrow table, and the event time of each if a later step needs it.

    `progress` is a few of the times that the source has just read. It passes every step unchanged,
    so that event time moves on whatever is filtered out or folded.
    """

    __slots__ = "_records", "progress", "table", "times"

    def __init__(
        self,
        records: list[Any] | None,
        times: list[int] | None = None,
        progress: Sequence[int] = (),
        table: Any = None,
    ) -> None:
        self._records, self.times, self.progress, self.table = records, times, progress, table

    def __len__(self) -> int:
        return len(self.table if self._records is None else self._records)

    @property
    def records(self) -> list[Any]:
        if self._records is None:
            self._records, self.table = _arrow().rows_of(self.table), None
        return self._records

    def sample(self, count: int) -> list[Any]:
        """The first few records. A row of a table that Python cannot hold comes as text."""
        if self._records is not None:
            return self._records[:count]
        records, bad = _arrow().records_of(self.table[:count], 1)
        return [*records, *(each.text for each in bad)]

    def with_records(self, records: list[Any]) -> "Batch":
        """One record in place of each of its own."""
        return Batch(records, self.times, self.progress)

    def select(self, flags: Sequence[Any]) -> "Batch":
        times = self.times and list(compress(self.times, flags))
        return Batch(list(compress(self.records, flags)), times, self.progress)

    def without(self, errors: Errors) -> "Batch":
        times = self.times and without(errors, self.times)
        return Batch(without(errors, self.records), times, self.progress)

    def part(self, start: int, stop: int) -> "Batch":
        """Only the last part has the progress."""
        times, progress = self.times and self.times[start:stop], self.progress
        if stop < len(self):
            progress = ()
        if self._records is None:
            return Batch(None, times, progress, self.table[start:stop])
        return Batch(self._records[start:stop], times, progress)

    def as_table(self) -> Any:
        if self._records is None:
            return self.table
        return _arrow().table_of(plain_records(self._records))


def _arrow() -> Any:
    return import_module("squall.connectors.formats.arrow")  # only some flows have pyarrow


def batch_of(result: Any, as_table: bool) -> Batch:
    """What `map_batch` has returned. With `as_table`, a table stays in columns."""
    if hasattr(result, "columns") and hasattr(result, "__arrow_c_stream__"):
        table = _arrow().from_frame(result)
        return Batch(None, table=table) if as_table else Batch(_arrow().rows_of(table))
    if hasattr(result, "to_pylist"):  # one column of Arrow's
        return Batch(result.to_pylist())
    return Batch(result.tolist() if is_a(result, "numpy", "ndarray") else as_list(result))


def plain_records(records: list[Any]) -> list[Any]:
    """Dataclasses, named tuples and models as dicts."""
    is_plain = set(map(type, records)) <= {dict, list, tuple, str, bytes, int, float, bool}
    return records if is_plain else list(map(plain_record, records))


def plain_record(record: Any) -> Any:
    if (names := field_names(type(record))) is not None:
        return {name: getattr(record, name) for name in names}
    return record.model_dump() if is_model(record) else record


def times_of(values: list[Any], kinds: set[type], unit: str) -> tuple[list[int], Errors]:
    """Event times in microseconds, from numbers, datetimes or text. `kinds` are their types."""
    scale = UNITS[unit]
    if kinds and kinds <= {int, float}:
        try:
            times = list(map(mul, values, repeat(scale)))
            if float in kinds:  # `round` spends half of its time on finding this method
                times = list(map(round if int in kinds else float.__round__, times))
            if min(times) > -LATEST and max(times) < LATEST:
                return times, {}
        except (ValueError, OverflowError):  # NaN or infinity
            pass
    return apply(lambda value: micros(value, scale), values)


def progress_of(times: list[int]) -> list[int]:
    """The two greatest of the times and then the last two, which is all that a watermark needs."""
    if not times:
        return []
    ordered = sorted(times)
    first_greatest = bisect_left(ordered, ordered[-1])
    if not first_greatest:
        return times[-1:]
    before_last = next(each for each in reversed(times) if each != times[-1])
    return [ordered[first_greatest - 1], ordered[-1], before_last, times[-1]]
