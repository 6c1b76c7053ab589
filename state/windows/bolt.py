"""Bolts that gather their inputs into stored windows."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.specs import Config, Inputs, Parallelism, Spec, mistake
from squall.state.durable import DurableBolt
from squall.state.windows.shapes import Shape
from squall.stream.topology import Stream

if TYPE_CHECKING:
    from squall.state.windows.windowing import Windowing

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


class WindowedBolt(DurableBolt):
    """Acks an input when it is stored, and emits each window until that has been acked."""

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

    _squall_hooks = ("process_window",)

    @classmethod
    def spec(
        cls,
        name: str | None = None,
        inputs: Inputs | None = None,
        par: Parallelism | None = None,
        config: Config | None = None,
    ) -> Spec:
        spec = super().spec(name, inputs, par, config)
        if not isinstance(getattr(cls, "window", Shape(1, 1)), Shape):
            raise mistake(f"{cls.__name__}.window must be a Tumbling, Sliding or Session")
        spec.streams.setdefault(LATE_STREAM, Stream(LATE_FIELDS))
        return spec

    def process_window(self, window: Window) -> None:
        """Emit the window's results. It is called again if any of them fails."""
        raise NotImplementedError

    process_window.is_placeholder = True  # type: ignore[attr-defined]

    def process_late(self, tup: Tuple) -> None:
        """For an input that no window takes. It emits `time`, and `values` as a dict, on `late`."""
        self._squall_windowing.pass_on(tup)

    def process_all(self, tups: Tuples) -> None:
        self._squall_windowing.take(tups)

    def process_timer(self) -> None:
        self._squall_windowing.settle()

    def _squall_start(self) -> None:
        self._squall_windowing.settle()

    @cached_property
    def _squall_windowing(self) -> "Windowing":
        from squall.state.windows.windowing import Windowing  # which imports this module

        return Windowing(self)
