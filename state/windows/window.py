"""What the author of a windowed bolt sets, defines and receives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from squall.runtime.tuples import Tuple
from squall.sdk.hooks.inspection import placeholder
from squall.state.durable import DurableBolt
from squall.state.windows.shapes import Shape

LATE_STREAM, LATE_FIELDS = "late", ("time", "values")


class Window(NamedTuple):
    """What `process_window` gets."""

    key: tuple[Any, ...]
    """The values that its inputs are grouped by."""
    start: float
    """In seconds since 1970. For a counted window, the number of the key's tuples before it."""
    end: float
    """The first time or number that is not in it."""
    values: Sequence[Any]
    """Each input's named values, by time and then by arrival. Empty if the bolt defines `fold`."""
    revision: int
    """Above 0 if it has been emitted before, with fewer inputs. That takes `grace_secs`."""
    replaces: Sequence[tuple[float, float]] = ()
    """For a revision, the `start` and `end` of each earlier result of this key that it replaces."""
    accumulator: Any = None
    """What `fold` has made of its inputs."""


class WindowHooks(DurableBolt):
    window: Shape
    """A `Tumbling`, `Sliding` or `Session`."""
    time_field: str | None = None
    """The field with a tuple's event time. Unset: the time at which it arrives."""
    time_unit = "s"
    """Of event times that are numbers: `s` or `ms`."""
    lag_secs: float = 5
    """How far event times may be out of order within one file or partition."""
    idle_secs: float | None = None
    """A source that is silent this long holds no window back. Unset: windows wait for it."""
    grace_secs: float | None = None
    """For this much event time after a window has been emitted, it still takes tuples, and is
    emitted again. Unset: each result is final."""

    @placeholder
    def process_window(self, window: Window) -> None:
        """Emit the window's results. If it raises, the window's inputs become dead letters."""
        raise NotImplementedError

    def process_late(self, tup: Tuple) -> None:
        """For an input whose window has closed. It emits `time`, and `values` as a dict, on `late`.
        If no bolt takes that stream, it makes the input a dead letter."""
        raise NotImplementedError

    def initial(self) -> Any:
        """Return a new accumulator, for `fold` to begin with."""

    def fold(self, accumulator: Any, tup: Tuple) -> Any:
        """Return the accumulator with this input added. If you define it, inputs are not stored."""

    def merge(self, accumulator: Any, later: Any) -> Any:
        """Return the two accumulators as one. Sliding windows and sessions need it to `fold`."""
