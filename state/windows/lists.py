"""A stock bolt that emits each window as a list, for a bolt in any language to work on."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from squall.sdk.component import any_parameter_names
from squall.sdk.options import ConfigurableBolt, Feed, OptionError
from squall.sdk.specs import Stream
from squall.state.durable import listed
from squall.state.keyed.aggregate import KeyedOptions
from squall.state.windows.bolt import WindowedBolt
from squall.state.windows.checks import check_timing
from squall.state.windows.shapes import Session, Shape, Sliding
from squall.state.windows.window import LATE_FIELDS, LATE_STREAM, Window

_REPLACED_STREAM = "replaced"
_SHARED = (
    *("record_id", "dedupe_secs", "time_field", "time_unit"),
    *("lag_secs", "idle_secs", "grace_secs"),
)


class WindowOptions(KeyedOptions, frozen=True, kw_only=True):
    prefix = "window"

    secs: Annotated[float | None, "The length of a window in time,"] = None
    count: Annotated[int | None, "or in tuples of its key,"] = None
    gap_secs: Annotated[float | None, "or the silence that ends a session."] = None
    every: Annotated[int | float | None, "The slide, in the length's unit. Unset: tumbling."] = None
    select: Annotated[
        str | tuple[str, ...],
        "What the list has of each input: one field's value, or a list of fields as an object. "
        "Unset: all fields.",
    ] = ()
    time_field: Annotated[str | None, "The field with the event time. Unset: its arrival."] = None
    time_unit: Annotated[Literal["s", "ms"], "Of event times that are numbers."] = "s"
    lag_secs: Annotated[float, "How far event times may be out of order."] = WindowedBolt.lag_secs
    idle_secs: Annotated[float | None, "A source that is silent this long is not waited for."] = (
        None
    )
    grace_secs: Annotated[
        float | None,
        "For this much event time, a window that has been emitted is still revised. The stream "
        "`replaced` then has the key, `start` and `end` of each result that no longer holds.",
    ] = None

    @property
    def shape(self) -> Shape:
        if [self.secs, self.count, self.gap_secs].count(None) != 2:
            raise OptionError("one of the options secs, count and gap_secs must be set")
        if self.gap_secs is not None and self.every is not None:
            raise OptionError("a session takes no `every`")
        try:
            if self.gap_secs is not None:
                return Session(gap_secs=self.gap_secs)
            length = self.count or self.secs or 0
            every = length if self.every is None else self.every
            return Sliding(secs=self.secs, count=self.count, every=every)
        except ValueError as error:
            raise OptionError(str(error)) from None

    def outputs(self) -> Sequence[str | Stream]:
        bounds = [*listed(self.key), "start", "end"]
        replaced = [Stream(bounds, _REPLACED_STREAM)] if self.grace_secs else []
        return [*bounds, "values", Stream(LATE_FIELDS, LATE_STREAM), *replaced]

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        super().check(feeds, conf)
        check_timing(self, self.shape, feeds)
        for feed in feeds:
            feed.positions(listed(self.select), "select")


class WindowBolt(ConfigurableBolt[WindowOptions], WindowedBolt):
    """For each window, emits its key, `start`, `end`, and a list of its inputs as `values`."""

    options_type = WindowOptions

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.window = self.options.shape
        for name in _SHARED:
            setattr(self, name, getattr(self.options, name))

    def process_window(self, window: Window) -> None:
        select = self.options.select
        items: list[Any] = [dict(zip(row._declared, row, strict=False)) for row in window.values]
        if isinstance(select, str):
            items = [each.get(select) for each in items]
        elif select:
            items = [{name: each.get(name) for name in select} for each in items]
        for bounds in window.replaces if self.grace_secs else ():
            self.emit([*window.key, *bounds], stream=_REPLACED_STREAM)
        self.emit([*window.key, window.start, window.end, items])
