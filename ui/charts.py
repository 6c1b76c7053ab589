"""Figures over time, as SVG that the style sheet colours."""

from collections.abc import Callable
from math import floor, log10
from typing import Any, NamedTuple

import pygal
from markupsafe import Markup

from squall.cluster.protocol.questions import Figures, Points
from squall.ui import formats

_SPANS = 60, 120, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400


class _Kind(NamedTuple):
    title: str
    series: dict[str, str]  # each field of `Figures`, and its name
    show: Callable[[Any], str]
    least: float  # for the top of the axis


class Chart(NamedTuple):
    title: str
    legend: list[tuple[str, str]]  # each line's name, and its value now
    svg: Markup | None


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
    """`role` is a component's, or None for a topology."""
    return [
        Chart(
            kind.title,
            [(name, kind.show(getattr(latest, field))) for field, name in kind.series.items()],
            _draw(kind, points, now) if len(points) > 1 else None,
        )
        for kind in _kinds(role)
    ]


def _draw(kind: _Kind, points: Points, now: float) -> Markup:
    span = next((each for each in _SPANS if each >= now - points[0][0]), _SPANS[-1])
    lines = [
        [(min(0, at - now), getattr(figures, field)) for at, figures in points]
        for field in kind.series
    ]
    top = _round_up(max([kind.least, *(y for line in lines for _, y in line if y)]))
    chart = pygal.XY(
        width=400,
        height=190,
        margin=6,
        css=[],
        js=[],
        show_legend=False,
        show_dots=False,
        allow_interruptions=True,
        disable_xml_declaration=True,
        truncate_label=-1,
        style=pygal.style.Style(label_font_size=14, major_label_font_size=14),
        range=(0, top),
        xrange=(-span, 0),
        y_labels=[{"value": y, "label": kind.show(y)} for y in (0, top / 2, top)],
        x_labels=[{"value": -ago, "label": _ago(ago)} for ago in (span, span // 2, 0)],
    )
    for line in lines:
        chart.add("", _with_dots(line))
    chart.add_xml_filter(_only_the_drawing)
    return Markup(chart.render())  # it holds none of the users' text


def _with_dots(line: list[tuple[float, float | None]]) -> list[tuple[float, float | None]]:
    """A lone point between gaps is drawn only as a line from itself to itself."""
    after_gap = [True, *(y is None for _, y in line)]
    return [each for each, twice in zip(line, after_gap, strict=False) for _ in range(1 + twice)]


def _round_up(value: float) -> float:
    power: float = 10.0 ** floor(log10(value))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= value)


def _ago(seconds: int) -> str:
    words = [each for each in formats.uptime(seconds).split() if not each.startswith("0")]
    return f"\N{MINUS SIGN}{' '.join(words)}" if words else "now"


def _only_the_drawing(root: Any) -> Any:
    """Without pygal's script, styles and tooltips, which the pages' security policy forbids."""
    for parent in list(root.iter()):
        for child in list(parent):
            if child.tag in ("defs", "title") or "overlay" in (child.get("class") or ""):
                parent.remove(child)
    return root
