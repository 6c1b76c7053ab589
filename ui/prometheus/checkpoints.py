"""The metrics of checkpoints, dead letters, jobs, watermarks and splits."""

from collections.abc import Callable, Iterator

from squall.checkpoints.messages import Progress, SplitProgress
from squall.checkpoints.records import MICROS
from squall.cluster.protocol.questions import TopologyState
from squall.ui.prometheus.text import counter, gauge, header, label, lines

_GAUGES: dict[str, tuple[str, Callable[[Progress], float | None]]] = {
    "checkpoint_number": ("The last checkpoint that was committed.", lambda each: each.checkpoint),
    "checkpoint_timestamp_seconds": (
        "When that was.",
        lambda each: each.recent[-1].time if each.recent else None,
    ),
    "dead_letters": ("Dead letters that are stored.", lambda each: each.dead_letters),
    "open_windows": ("Windows that have yet to give a result.", lambda each: each.open_windows),
}
_COUNTERS: dict[str, tuple[str, Callable[[Progress], float]]] = {
    "checkpoint_attempts": ("Starts and rollbacks on this state.", lambda each: each.attempt),
    "tuples_set_aside": ("Dead letters that it has added.", lambda each: each.new_dead_letters),
}
_DURATION = "checkpoint_duration_seconds"

_Parts = list[tuple[str, Progress]]  # each topology's progress, after its labels


def of_checkpoints(topologies: list[TopologyState]) -> Iterator[str]:
    known = [(label("topology", t.name), t.progress, t.is_job) for t in topologies if t.progress]
    running = ((labels, each.running_secs) for labels, each, _ in known)
    text = "How long the checkpoint or recovery that is in progress has taken so far."
    yield gauge("checkpoint_running_seconds", text, running)
    problems = ((labels, bool(each.problem)) for labels, each, _ in known)
    yield gauge("checkpoint_problem", "1 if the stream waits. Its page says why.", problems)
    # Until it has recovered, a coordinator has only zeros, which would look like counters' resets.
    parts = [(labels, each) for labels, each, _ in known if each.attempt]
    for name, (text, value_of) in _GAUGES.items():
        yield gauge(name, text, ((labels, value_of(each)) for labels, each in parts))
    for name, (text, count_of) in _COUNTERS.items():
        yield counter(name, text, ((labels, count_of(each)) for labels, each in parts))
    yield header(_DURATION, "summary", "Time from the start of a checkpoint to its commit.")
    yield lines(f"{_DURATION}_count", ((labels, each.commits) for labels, each in parts))
    yield lines(f"{_DURATION}_sum", ((labels, each.commit_secs) for labels, each in parts))
    jobs = ((own, each.done / each.total) for own, each, is_job in known if is_job and each.total)
    yield gauge("job_progress_ratio", "The share of its input that a job has read.", jobs)
    yield from _of_components(parts)
    yield from _of_splits(parts)


def _of_components(parts: _Parts) -> Iterator[str]:
    times = (
        (f"{labels},{label('component', name)}", time / MICROS)
        for labels, each in parts
        for name, time in each.watermarks.items()
    )
    yield gauge("watermark_timestamp_seconds", "The component's event time.", times)
    lags = (
        (f"{labels},{label('component', source)},{label('unit', unit)}", lag)
        for labels, each in parts
        for source, unit, lag in each.lags
    )
    yield gauge("source_lag", "How much the source has yet to read, in all its splits.", lags)


def _of_splits(parts: _Parts) -> Iterator[str]:
    # Prometheus refuses a series that comes twice, as it would if two tasks gave a split one name.
    splits: dict[str, SplitProgress] = {
        f"{labels},{label('component', each.source)},{label('split', each.split.name)}": each
        for labels, progress in parts
        for each in reversed(progress.splits)
    }
    lags = (
        (f"{labels},{label('unit', each.split.lag_unit)}", each.split.lag)
        for labels, each in splits.items()
    )
    yield gauge("split_lag", "How much of the split is yet to be read.", lags)
    times = ((own, each.time / MICROS) for own, each in splits.items() if each.time is not None)
    yield gauge("split_timestamp_seconds", "The event time that the split has reached.", times)
    holding = ((labels, bool(each.holds_back)) for labels, each in splits.items())
    yield gauge("split_holds_time_back", "1 if a watermark waits for the split.", holding)
