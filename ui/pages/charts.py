"""Lays out the line charts of a topology or a component. `templates/chart.html` draws them."""

from collections.abc import Callable
from itertools import groupby
from math import floor, log10
from typing import Any, NamedTuple

from squall.cluster.protocol.questions import Figures, Points
from squall.ui import formats

# The lengths that the time axis may have, in seconds. A chart takes the shortest that fits.
_SPANS = 60, 120, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400
# The edges of the plotting area, within a picture of 400 by 190. The rest is for the axes' labels.
LEFT, RIGHT, TOP, BOTTOM = 62, 384, 10, 160


class _Kind(NamedTuple):
    title: str
    series: dict[str, str]  # a field of `Figures`, and its name in the legend
    show: Callable[[Any], str]
    lowest_top: float  # the y axis reaches at least this value


class Plot(NamedTuple):
    """A chart's contents, in the coordinates of its SVG."""

    paths: list[str]  # SVG path data, one for each series
    x_ticks: list[tuple[float, str]]  # a position and its label
    y_ticks: list[tuple[float, str]]


class Chart(NamedTuple):
    title: str
    legend: list[tuple[str, str]]  # each series' name and current value
    plot: Plot | None  # None until there are two points


def _kinds(role: str | None) -> list[_Kind]:
    rates = {"executed": "executed"} if role == "bolt" else {"acked": "acked"}
    pressure = {"blocked": "spouts held back", "busy": "busiest bolt"}
    if role:
        pressure = {"blocked": "held back"} | ({"busy": "busy"} if role == "bolt" else {})
    latency = "Process latency" if role == "bolt" else "Complete latency"
    return [
        _Kind("Tuples a second", {"emitted": "emitted"} | rates, formats.brief, 1),
        _Kind(latency, {each: each for each in ("p50", "p95", "p99")}, formats.duration, 0.001),
        _Kind("Failures a second", {"failed": "failed"}, formats.brief, 1),
        _Kind("Back pressure", pressure, formats.share, 1),
    ]


def charts(role: str | None, points: Points, latest: Figures, now: float) -> list[Chart]:
    """`role` is "spout" or "bolt" for a component's charts, and None for a topology's."""
    return [
        Chart(
            kind.title,
            [(name, kind.show(getattr(latest, field))) for field, name in kind.series.items()],
            _plot(kind, points, now) if len(points) > 1 else None,
        )
        for kind in _kinds(role)
    ]


def _plot(kind: _Kind, points: Points, now: float) -> Plot:
    span = next((each for each in _SPANS if each >= now - points[0][0]), _SPANS[-1])
    series = [[(now - at, getattr(each, field)) for at, each in points] for field in kind.series]
    top = _round_up(max([kind.lowest_top, *(value or 0 for each in series for _, value in each)]))

    def x(age: float) -> float:
        return round(RIGHT - (RIGHT - LEFT) * min(max(age / span, 0), 1), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * value / top, 1)

    def path(samples: list[tuple[float, Any]]) -> str:
        """A missing value breaks the line. `h0` makes a point between two gaps show as a dot."""
        return "".join(
            "M" + " ".join(f"{x(age):g},{y(value):g}" for age, value in stretch) + "h0"
            for is_gap, stretch in groupby(samples, key=lambda each: each[1] is None)
            if not is_gap
        )

    return Plot(
        list(map(path, series)),
        [(x(age), _ago(age)) for age in (span, span // 2, 0)],
        [(y(value), kind.show(value)) for value in (0, top / 2, top)],
    )


def _round_up(value: float) -> float:
    power: float = 10.0 ** floor(log10(value))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= value)


def _ago(seconds: int) -> str:
    words = [each for each in formats.uptime(seconds).split() if not each.startswith("0")]
    return f"\N{MINUS SIGN}{' '.join(words)}" if words else "now"
