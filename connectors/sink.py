"""The base of bolts that write their inputs in batches, and ack them afterwards."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from squall.runtime.tuples import Tuples
from squall.sdk.options import ConfigurableBolt, Feed, T

Row = Sequence[Any]
_SHOWN_CHARACTERS = 500


class Sink(ConfigurableBolt[T]):
    auto_ack = False

    def rows_of(
        self, tups: Tuples, feed: Feed, fields: Sequence[str]
    ) -> tuple[list[Any], list[Row]]:
        """Return the tuples' ids, and their values for `fields`. Fail any of the wrong length."""
        ids, rows, width = list(tups.ids), tups.values, len(feed.fields)
        if set(map(len, rows)) != {width}:
            problem = f"[{feed.component}] declares {width} fields"
            odd = {i: problem for i, row in enumerate(rows) if len(row) != width}
            ids = self.refuse(ids, rows, odd)
            rows = [row for row in rows if len(row) == width]
        if list(fields) != list(feed.fields):
            pick = itemgetter(*feed.positions(fields, "it"))
            rows = list(map(pick, rows) if len(fields) > 1 else zip(map(pick, rows)))
        return ids, rows

    def refuse(self, ids: list[Any], rows: Sequence[Row], bad: Mapping[int, str]) -> list[Any]:
        """Fail the rows whose positions are in `bad`, report why, and return the others' ids."""
        if not bad:
            return ids
        first = min(bad)
        others = f" and {len(bad) - 1:,} more" if len(bad) > 1 else ""
        shown = repr(list(rows[first]))[:_SHOWN_CHARACTERS]
        self.runtime_context.error(f"Failed {shown}{others}: {bad[first][:_SHOWN_CHARACTERS]}")
        self.fail_all([ids[each] for each in bad])
        return [each for position, each in enumerate(ids) if position not in bad]
