"""The metrics of components, their streams and their tasks."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate, repeat

from squall.cluster.protocol.questions import ComponentState, TopologyState
from squall.stream import counters
from squall.ui.paths import path_of
from squall.ui.prometheus.text import Samples, counter, gauge, header, label, lines

_OUTPUTS: dict[counters.Metric, str] = {
    "emitted": "Tuples emitted, or the results of a flow's step.",
    "transferred": "Tuples sent, counted once for each task that receives them.",
}
_OUTCOMES: dict[counters.Metric, str] = {
    "executed": "Tuples that a bolt has executed.",
    "acked": "Tuples that a bolt has acked, or a spout's trees that have completed.",
    "failed": "Tuples that a bolt has failed, or a spout's trees that have failed.",
}
_SUMS: dict[counters.Metric, tuple[str, str]] = {
    "execute_secs": ("busy_seconds", "Time that the component's tasks have spent working."),
    "blocked_secs": ("blocked_seconds", "Time that its tasks have been held back by full queues."),
    "restarts": ("restarts", "Restarts of the component's task processes."),
}
_GAUGES: dict[str, tuple[str, Callable[[ComponentState], float]]] = {
    "tasks": ("The component's tasks.", lambda each: len(each.tasks)),
    "tasks_running": (
        "The component's tasks whose process has started.",
        lambda each: each.running,
    ),
    "queued_tuples": ("Tuples that wait in the component's queues.", lambda each: each.queued),
    "busy_ratio": (
        "Share of the last 5 s for which the component's busiest task was working.",
        lambda each: each.figures.busy,
    ),
}
_LATENCY = "ack_latency_seconds"
# Every second bucket is exported, so that each bound is twice the one before. The last has none.
_BOUNDS = [*(str(round(each, 6)) for each in counters.LATENCY_BOUNDS[:-1:2]), "+Inf"]
_LABELS_MARK = "\0"
_BUCKET_LINES = "".join(
    [f'squall_{_LATENCY}_bucket{{{_LABELS_MARK},le="{each}"}} %d\n' for each in _BOUNDS]
    + [f"squall_{_LATENCY}_count{{{_LABELS_MARK}}} %d\n"]
)

_Parts = list[tuple[str, ComponentState]]  # each component, after its labels


def of_components(topologies: list[TopologyState]) -> Iterator[str]:
    parts = [
        (f"{label('topology', topology.name)},{label('component', each.id)}", each)
        for topology in topologies
        for each in topology.components
    ]
    yield from _of_streams(parts)
    sums = [(labels, _sums(each)) for labels, each in parts]
    for metric, (name, text) in _SUMS.items():
        yield counter(name, text, ((labels, each.get(metric, 0)) for labels, each in sums))
    for name, (text, value_of) in _GAUGES.items():
        yield gauge(name, text, ((labels, value_of(each)) for labels, each in parts))
    yield header(
        _LATENCY, "histogram", "Time from a spout's emit, or a bolt's receipt, to the ack."
    )
    yield from (_buckets(labels, each) for labels, each in parts)
    yield lines(f"{_LATENCY}_sum", ((labels, each.get("ack_secs", 0)) for labels, each in sums))
    yield gauge("tasks_by_path", "The component's tasks that take this path.", _paths(parts))
    yield from _of_scaling(parts)
    own = (
        (f'{labels},task="{task.id}",{label("name", name)}', value)
        for labels, each in parts
        for task in each.tasks
        for name, value in task.metrics.items()
    )
    yield gauge("component_metric", "The latest value that a task has reported by this name.", own)


def _of_streams(parts: _Parts) -> Iterator[str]:
    """Every declared stream has a series from the start, or `increase()` misses its first count."""
    outputs = [
        (f"{labels},{label('stream', stream)}", each.totals, stream)
        for labels, each in parts
        for stream in each.streams
    ]
    for metric, text in _OUTPUTS.items():
        samples = ((own, totals.get((metric, "", stream), 0)) for own, totals, stream in outputs)
        yield counter(f"tuples_{metric}", text, samples)
    inputs = [
        (f"{labels},{label('source', source)},{label('stream', stream)}", each, source, stream)
        for labels, each in parts
        for source, stream in _acked_streams(each)
    ]
    for metric, text in _OUTCOMES.items():
        samples = (
            (own, each.totals.get((metric, source, stream), 0))
            for own, each, source, stream in inputs
            if each.role == "bolt" or metric != "executed"
        )
        yield counter(f"tuples_{metric}", text, samples)


def _of_scaling(parts: _Parts) -> Iterator[str]:
    advised = (
        (f"{labels},{label('cause', each.advice.cause)}", each.advice.after)
        for labels, each in parts
        if each.advice
    )
    yield gauge("tasks_advised", "The tasks that the autoscaler advises, and why.", advised)
    times = (
        (f"{labels},{label('cause', each.rescale.cause)}", each.rescale.time)
        for labels, each in parts
        if each.rescale
    )
    yield gauge("rescale_timestamp_seconds", "When it last changed their number, and why.", times)


def _acked_streams(component: ComponentState) -> list[tuple[str, str]]:
    if component.role == "spout":
        return [("", stream) for stream in component.streams]
    return [(edge.input.component, edge.input.stream) for edge in component.edges]


def _sums(component: ComponentState) -> dict[str, float]:
    sums: dict[str, float] = {}
    for (metric, _, _), value in component.totals.items():
        if metric != "acked_within":
            sums[metric] = sums.get(metric, 0) + value
    return sums


def _buckets(labels: str, component: ComponentState) -> str:
    counts = list(accumulate(map(component.totals.get, counters.BUCKETS, repeat(0.0))))
    shown = *counts[:-1:2], counts[-1], counts[-1]
    return (_BUCKET_LINES % shown).replace(_LABELS_MARK, labels)


def _paths(parts: _Parts) -> Samples:
    counts = Counter((own, path_of(each, task)) for own, each in parts for task in each.tasks)
    return ((f'{own},path="{path}"', count) for (own, path), count in counts.items() if path)
