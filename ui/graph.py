"""Lays out a topology's graph from left to right. `templates/graph.html` draws it.

graphlay positions the nodes and routes the edges. The layout depends only on the graph's shape, so
it is cached, and nothing moves when the page refreshes. A graph that is too wide is wrapped.
"""

from functools import lru_cache
from typing import NamedTuple

import graphlay

from squall.cluster.protocol.questions import ComponentState, Edge, TopologyState

WIDTH, HEIGHT = 176, 78
_LABEL_WIDTH, _LABEL_HEIGHT = 72, 32
_MARGIN = 14
WIDEST = 1700  # in pixels; a wider graph is unreadable when it is scaled to fit the page
_OPTIONS = {
    "direction": "leftright",
    "spacing": {"layer_gap": 28, "node_gap": 24},
    "effort": "fast",
}
Point = tuple[int, int]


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


def graph(topology: TopologyState) -> Graph:
    components = topology.components
    index = {each.id: number for number, each in enumerate(components)}
    edges = [(target, edge) for target in components for edge in target.edges]
    ends = tuple((index[edge.input.component], index[target.id]) for target, edge in edges)
    layout = _lay_out(len(components), ends)
    drawn = zip(edges, layout.routes, layout.labels, strict=True)
    return Graph(
        layout.width,
        layout.height,
        list(zip(components, layout.corners, strict=True)),
        [(target, edge, route, label) for (target, edge), route, label in drawn],
    )


@lru_cache(maxsize=256)
def _lay_out(nodes: int, edges: tuple[tuple[int, int], ...]) -> _Layout:
    shape = graphlay.Graph()
    for _ in range(nodes):
        shape.node(width=WIDTH, height=HEIGHT)
    for source, target in edges:
        # Each label is a node in the middle of its edge, because in a dense graph graphlay puts
        # edge labels far from their edges.
        label = shape.node(width=_LABEL_WIDTH, height=_LABEL_HEIGHT)
        shape.edge(source, label)
        shape.edge(label, target)
    drawing = graphlay.layout(shape, options=_OPTIONS)
    if drawing.bounds["max"]["x"] - drawing.bounds["min"]["x"] > WIDEST:
        drawing = graphlay.layout(shape, options=_OPTIONS | {"wrap": {"viewport_aspect": 3}})
    low, high = drawing.bounds["min"], drawing.bounds["max"]

    def shifted(point: dict[str, float], left: float = 0, up: float = 0) -> Point:
        x, y = point["x"] - low["x"] - left, point["y"] - low["y"] - up
        return round(x) + _MARGIN, round(y) + _MARGIN

    labels = [shifted(each["center"]) for each in drawing.nodes[nodes:]]
    halves = [list(map(shifted, each["points"])) for each in drawing.edges]
    return _Layout(
        *shifted(high, -_MARGIN, -_MARGIN),
        [shifted(each["center"], WIDTH / 2, HEIGHT / 2) for each in drawing.nodes[:nodes]],
        [[*halves[2 * i], label, *halves[2 * i + 1]] for i, label in enumerate(labels)],
        labels,
    )
