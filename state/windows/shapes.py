"""The shapes of windows. Inside, time is in whole microseconds, so that bounds are exact."""

import math
from dataclasses import dataclass

from squall.checkpoints.records import MICROS

_MOST_SECS = 1e10
_MOST_OVERLAP = 10_000  # windows that one tuple is in


def _length(value: float, name: str, counted: bool = False) -> int:
    is_number = type(value) is int or (type(value) is float and not counted)
    if not (is_number and 1 / MICROS <= value <= _MOST_SECS):
        kind = "a whole number" if counted else "a number of seconds"
        raise ValueError(f"A window's {name} must be {kind} above 0, not {value!r}")
    return int(value) if counted else round(value * MICROS)


@dataclass(frozen=True)
class Shape:
    size: int  # a session's gap
    slide: int  # 0 for sessions
    counted: bool = False

    def pane(self, position: int) -> int:
        """The last start or end of a window up to it. A pane's tuples are in the same windows."""
        other = position + self.size if self.counted else position - self.size
        return position - min(position % self.slide, other % self.slide)

    def starts(self, position: int) -> range:
        """Of the windows that hold it. Those of time start on a slide, and counted ones end so."""
        offset = -self.size % self.slide if self.counted else 0
        after = position - self.size + 1
        return range(after + (offset - after) % self.slide, position + 1, self.slide)


class Sliding(Shape):
    """Windows that overlap."""

    def __init__(
        self, *, secs: float | None = None, count: int | None = None, every: float
    ) -> None:
        """Each holds the last `secs`, or `count` tuples of its key. One ends `every` so many."""
        if (secs is None) == (count is None):
            raise ValueError("A window needs either `secs` or `count`")
        counted = count is not None
        size = _length(count or secs or 0, "count" if counted else "secs", counted)
        super().__init__(size, _length(every, "every", counted), counted)
        if self.slide > size:
            raise ValueError(
                "A window's `every` cannot exceed its length: tuples would be left out"
            )
        if math.ceil(size / self.slide) > _MOST_OVERLAP:
            raise ValueError(
                f"A window's length may be at most {_MOST_OVERLAP:,} times its `every`"
            )


class Tumbling(Sliding):
    """Windows that follow each other."""

    def __init__(self, *, secs: float | None = None, count: int | None = None) -> None:
        """Each holds `secs`, or `count` tuples of its key."""
        super().__init__(secs=secs, count=count, every=count or secs or 0)


class Session(Shape):
    """A window for each burst of a key's tuples."""

    def __init__(self, *, gap_secs: float) -> None:
        """It ends that long after its last tuple."""
        super().__init__(_length(gap_secs, "gap_secs"), 0)
