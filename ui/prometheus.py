"""The cluster's state as Prometheus metrics."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from squall.cluster.protocol.questions import ComponentState, TopologyState
from squall.stream import counters

_OUTPUTS: dict[counters.Metric, str] = {
    "emitted": "Tuples emitted.",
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
_LABELS = ["topology", "component"]


class Scrape(NamedTuple):
    """A Prometheus collector for one scrape. `cluster` is None if Nimbus is down."""

    cluster: Any | None
    topologies: list[TopologyState]

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("squall_nimbus_up", "1 if there is a leader.", bool(self.cluster))
        if self.cluster:
            yield from _of_cluster(self.cluster)
            yield from _of_topologies(self.topologies)
            parts = [([t.name, each.id], each) for t in self.topologies for each in t.components]
            yield from _of_streams(parts)
            yield from _of_components(parts)


_Parts = list[tuple[list[str], ComponentState]]  # each component, after its label values


def _of_cluster(cluster: Any) -> Iterator[Metric]:
    supervisors = cluster.supervisors
    for name, text, value in [
        ("nimbuses", "Nimbuses, including the leader.", len(cluster.nimbuses)),
        ("supervisors", "Live supervisors.", len(supervisors)),
        ("slots", "Slots of live supervisors.", sum(each.num_workers for each in supervisors)),
        ("slots_used", "Slots in use.", sum(each.num_used_workers for each in supervisors)),
    ]:
        yield GaugeMetricFamily(f"squall_{name}", text, value)


def _of_topologies(topologies: list[TopologyState]) -> Iterator[Metric]:
    status = GaugeMetricFamily("squall_topology_status", "Always 1.", labels=["topology", "status"])
    for each in topologies:
        status.add_metric([each.name, each.status], 1)
    yield status
    for name, text, field in [
        ("workers", "Workers assigned.", "workers"),
        ("workers_wanted", "Workers asked for.", "workers_wanted"),
        ("uptime_seconds", "Time since the topology was submitted.", "uptime"),
    ]:
        family = GaugeMetricFamily(f"squall_topology_{name}", text, labels=["topology"])
        for each in topologies:
            family.add_metric([each.name], getattr(each, field))
        yield family


def _of_streams(parts: _Parts) -> Iterator[Metric]:
    """Every declared stream has a series from the start, or `increase()` misses its first count."""
    for metric, text in _OUTPUTS.items():
        family = CounterMetricFamily(f"squall_tuples_{metric}", text, labels=[*_LABELS, "stream"])
        for labels, each in parts:
            for stream in each.streams:
                family.add_metric([*labels, stream], each.totals.get((metric, "", stream), 0))
        yield family
    for metric, text in _OUTCOMES.items():
        names = [*_LABELS, "source", "stream"]
        family = CounterMetricFamily(f"squall_tuples_{metric}", text, labels=names)
        for labels, each in parts:
            streams = [(edge.input.component, edge.input.stream) for edge in each.edges]
            if each.role == "spout" and metric != "executed":
                streams = [("", stream) for stream in each.streams]
            for source, stream in streams:
                value = each.totals.get((metric, source, stream), 0)
                family.add_metric([*labels, source, stream], value)
        yield family


def _of_components(parts: _Parts) -> Iterator[Metric]:
    for metric, (name, text) in _SUMS.items():
        counter = CounterMetricFamily(f"squall_{name}", text, labels=_LABELS)
        for labels, each in parts:
            counter.add_metric(labels, each.total(metric))
        yield counter
    for name, (text, value_of) in _GAUGES.items():
        gauge = GaugeMetricFamily(f"squall_{name}", text, labels=_LABELS)
        for labels, each in parts:
            gauge.add_metric(labels, value_of(each))
        yield gauge
    text = "Time from a spout's emit, or a bolt's receipt, to the ack."
    latency = HistogramMetricFamily("squall_ack_latency_seconds", text, labels=_LABELS)
    text = "The latest value that a task has reported under this name."
    own = GaugeMetricFamily("squall_component_metric", text, labels=[*_LABELS, "task", "name"])
    for labels, each in parts:
        latency.add_metric(labels, _buckets(each), each.total("ack_secs"))
        for task in each.tasks:
            for name, value in task.metrics.items():
                own.add_metric([*labels, str(task.id), name], value)
    yield from (latency, own)


def _buckets(component: ComponentState) -> list[tuple[str, float]]:
    """Export every second bucket of the histogram, so that each bound is twice the one before."""
    bounds = counters.LATENCY_BOUNDS
    counts = (component.totals.get(("acked_within", str(i), ""), 0) for i in range(len(bounds)))
    names = (floatToGoString(round(each, 6)) for each in bounds)  # type: ignore[no-untyped-call]
    every = list(zip(names, accumulate(counts), strict=True))
    return [*every[:-1:2], every[-1]]
