"""Figures over time, in a fixed amount of memory. Longer spans are kept at lower resolution."""

from array import array
from collections import defaultdict, deque
from math import isnan, nan

from msgspec.structs import astuple

from squall.cluster.protocol.questions import Figures, Points
from squall.nimbus.stats.meter import Summary, figures

_POINTS = 200
_SPANS = 600.0, 10_800.0, 86_400.0
STEP_SECS = _SPANS[0] / _POINTS


class _Tier:
    """The last `span` seconds, as a fixed number of averaged points."""

    def __init__(self, span: float) -> None:
        self.span = span
        # Arrays take far less memory than `Figures` objects.
        self._points: deque[array[float]] = deque(maxlen=_POINTS)
        self._sum: Summary = defaultdict(float)
        self._samples = 0
        self._sampled_at = 0.0

    def add(self, summary: Summary, now: float) -> None:
        step = self.span / _POINTS
        if self._samples and now // step != self._sampled_at // step:
            values = (nan if each is None else each for each in astuple(self._mean()))
            self._points.append(array("d", [self._sampled_at, *values]))
            self._sum, self._samples = defaultdict(float), 0
        for key, value in summary.items():
            self._sum[key] += value
        self._samples += 1
        self._sampled_at = now

    def _mean(self) -> Figures:
        return figures({key: value / self._samples for key, value in self._sum.items()})

    def points(self) -> Points:
        closed = [(each[0], _unpacked(each[1:])) for each in self._points]
        return [*closed, (self._sampled_at, self._mean())] if self._samples else closed


def _unpacked(values: "array[float]") -> Figures:
    # Only the trailing fields can be None.
    return Figures(*(value for value in values if not isnan(value)))


class History:
    """The figures of one component or topology, for charts."""

    def __init__(self) -> None:
        self._tiers = [_Tier(span) for span in _SPANS]
        self._began_at: float | None = None

    def add(self, summary: Summary, now: float) -> None:
        self._began_at = now if self._began_at is None else self._began_at
        for tier in self._tiers:
            tier.add(summary, now)

    def points(self, seconds: float, now: float) -> Points:
        """The last `seconds`, from the finest tier that reaches back that far."""
        needed = min(seconds, now - (self._began_at or 0))
        tier = next((each for each in self._tiers if each.span >= needed), self._tiers[-1])
        return [point for point in tier.points() if now - point[0] <= seconds]
