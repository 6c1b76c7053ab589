"""Lays out a topology's graph from left to right, or downwards. `templates/graph.html` draws it.

graphlay positions the nodes and routes the edges. The layout depends only on the graph's shape and
names, so it is cached, and nothing moves when the page refreshes. A graph that is too wide is
wrapped. No name is cut: it is broken into lines, and its box grows to hold them.
"""

import re
from functools import lru_cache
from typing import NamedTuple
from unicodedata import east_asian_width

import graphlay

from squall.cluster.protocol.questions import ComponentState, Edge, TopologyState
from squall.stream.topology import DEFAULT_STREAM, Input

WIDTH, HEIGHT = 176, 78  # of a node with a short name
LINE = 15
_LABEL_WIDTH = 72
_CHARACTER = 7.3  # the width of one, in the names' monospace font
_LINE_CHARACTERS = 24
_BESIDE_NAME = 68  # a node's padding, and its count of tasks
# As much as fits a line: up to the last break between words, or else to the limit.
_LINES = re.compile(
    rf".{{1,{_LINE_CHARACTERS}}}(?:\Z|(?<=[\W_])|(?<=[a-z])(?=[A-Z]))|.{{{_LINE_CHARACTERS}}}", re.S
)
_MARGIN = 14
_WIDEST = 1700  # in pixels; a wider graph is unreadable when it is scaled to fit the page
_OPTIONS = {
    "spacing": {"layer_gap": 28, "node_gap": 24},
    "effort": "fast",
}
Point = tuple[int, int]


class Box(NamedTuple):
    """The size of a node or of an edge's label, and the lines of its name."""

    width: int
    height: int
    lines: tuple[str, ...]


class _Layout(NamedTuple):
    width: int
    height: int
    corners: list[Point]
    routes: list[list[Point]]
    labels: list[Point]


class Graph(NamedTuple):
    """A topology's components and streams, with their coordinates in pixels."""

    width: int
    height: int
    nodes: list[tuple[ComponentState, Point]]
    edges: list[tuple[ComponentState, Edge, list[Point], Point]]  # target, route and label


def _wrapped(name: str) -> tuple[tuple[str, ...], int]:
    """The name's lines, and the width of the widest."""
    lines = tuple(_LINES.findall(name)) or ("",)
    cells = max(sum(2 if east_asian_width(c) in "WF" else 1 for c in line) for line in lines)
    return lines, round(cells * _CHARACTER)


@lru_cache(maxsize=4096)
def node_box(name: str) -> Box:
    lines, width = _wrapped(name)
    return Box(max(WIDTH, width + _BESIDE_NAME), HEIGHT + LINE * (len(lines) - 1), lines)


def grouping(source: Input) -> str:
    return source.grouping.lower().replace("_", " ")


def edge_label(source: Input) -> Box:
    """The name is below the edge, which runs through the middle of the box."""
    lines, width = _wrapped(grouping(source) if source.stream == DEFAULT_STREAM else source.stream)
    return Box(max(_LABEL_WIDTH, width), 2 * LINE * len(lines) + 2, lines)


def graph(topology: TopologyState, downwards: bool = False) -> Graph:
    components = topology.components
    index = {each.id: number for number, each in enumerate(components)}
    edges = [(target, edge) for target in components for edge in target.edges]
    ends = tuple(
        (index[edge.input.component], index[target.id], edge_label(edge.input))
        for target, edge in edges
    )
    layout = _lay_out(tuple(node_box(each.id) for each in components), ends, downwards)
    drawn = zip(edges, layout.routes, layout.labels, strict=True)
    return Graph(
        layout.width,
        layout.height,
        list(zip(components, layout.corners, strict=True)),
        [(target, edge, route, label) for (target, edge), route, label in drawn],
    )


@lru_cache(maxsize=256)
def _lay_out(
    nodes: tuple[Box, ...], edges: tuple[tuple[int, int, Box], ...], downwards: bool
) -> _Layout:
    shape = graphlay.Graph()
    for box in nodes:
        shape.node(width=box.width, height=box.height)
    for source, target, box in edges:
        # Each label is a node in the middle of its edge, because in a dense graph graphlay puts
        # edge labels far from their edges.
        label = shape.node(width=box.width, height=box.height)
        shape.edge(source, label)
        shape.edge(label, target)
    options = _OPTIONS | {"direction": "topbottom" if downwards else "leftright"}
    drawing = graphlay.layout(shape, options=options)
    if not downwards and drawing.bounds["max"]["x"] - drawing.bounds["min"]["x"] > _WIDEST:
        drawing = graphlay.layout(shape, options=options | {"wrap": {"viewport_aspect": 3}})
    low, high = drawing.bounds["min"], drawing.bounds["max"]

    def shifted(point: dict[str, float], left: float = 0, up: float = 0) -> Point:
        x, y = point["x"] - low["x"] - left, point["y"] - low["y"] - up
        return round(x) + _MARGIN, round(y) + _MARGIN

    labels = [shifted(each["center"]) for each in drawing.nodes[len(nodes) :]]
    halves = [list(map(shifted, each["points"])) for each in drawing.edges]
    return _Layout(
        *shifted(high, -_MARGIN, -_MARGIN),
        [
            shifted(each["center"], box.width / 2, box.height / 2)
            for each, box in zip(drawing.nodes, nodes, strict=False)
        ],
        [[*halves[2 * i], label, *halves[2 * i + 1]] for i, label in enumerate(labels)],
        labels,
    )
