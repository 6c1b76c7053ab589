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
    """Each input's named values, by time and then by arrival."""
    revision: int
    """Above 0 if it has been emitted before, with fewer inputs."""


class WindowHooks(DurableBolt):
    window: Shape
    """A `Tumbling`, `Sliding` or `Session`."""
    time_field: str | None = None
    """The field with a tuple's event time. Unset: the time at which it arrives."""
    time_unit = "s"
    """Of event times that are numbers: `s` or `ms`."""
    lag_secs: float = 0
    """How far event times may be out of order."""
    idle_secs: float = 10
    """A sender that is silent this long holds no window back."""
    grace_secs: float | None = None
    """For this long on the clock, a window that has ended still takes tuples, and is emitted
    again. Unset: two message timeouts, or 0 if a bolt takes `late` and there is no `record_id`."""

    @placeholder
    def process_window(self, window: Window) -> None:
        """Emit the window's results. It is called again if any of them fails."""
        raise NotImplementedError

    def process_late(self, tup: Tuple) -> None:
        """For an input that no window takes. It emits `time`, and `values` as a dict, on `late`."""
        raise NotImplementedError
