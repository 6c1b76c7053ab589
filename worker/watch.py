"""What a worker tells those who are watching: tapped tuples, metrics and checkpoints' progress."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec.structs import replace
from orjson import Fragment

from squall.checkpoints.messages import Progress, SplitProgress
from squall.cluster.protocol.messages import Sample, Taps
from squall.cluster.settings.masking import redact
from squall.multilang.task import Task
from squall.stream.tap import Tap
from squall.stream.values import encode

# For each stream, shared among a component's tasks. Each task gives at least one.
_SAMPLES_A_SECOND = 20
_MAX_METRICS = 1000
_LONGEST_NAME = 200


def set_taps(tasks: Iterable[Task], taps: Taps) -> None:
    for task in tasks:
        component = task.components[task.id]
        streams = {stream for name, stream in taps if name == component}
        if streams != (task.tap.streams if task.tap else set()):
            peers = list(task.components.values()).count(component)
            task.set_tap(Tap(streams, max(1, _SAMPLES_A_SECOND // peers)) if streams else None)


def take_samples(tasks: Iterable[Task]) -> tuple[Sample, ...]:
    return tuple(
        Sample(task.components[task.id], task.id, stream, f"[{','.join(values)}]", values)
        for task in tasks
        if task.tap
        for stream, values in task.tap.take()
    )


def without_secrets(progress: Progress) -> Progress:
    """A spout may name a split by a URL with a password."""

    def masked(each: SplitProgress) -> SplitProgress:
        name, position = redact(each.split.name), redact(each.split.position)
        return replace(each, split=replace(each.split, name=name, position=position))

    return replace(
        progress,
        splits=list(map(masked, progress.splits)),
        held_by={component: redact(split) for component, split in progress.held_by.items()},
        problem=redact(progress.problem),
    )


def numbers(metrics: dict[str, Any]) -> dict[str, float]:
    """The members of a map become `name.key`. Whatever is not a number is only in the log."""
    return {
        name[:_LONGEST_NAME].encode(errors="backslashreplace").decode(): value
        for name, value in islice(_flattened(metrics), _MAX_METRICS)
    }


def _flattened(metrics: dict[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in metrics.items():
        members = value.items() if isinstance(value, dict) else [(None, value)]
        for key, each in members:
            with suppress(TypeError, ValueError, OverflowError):
                yield name if key is None else f"{name}.{key}", _number(each)


def _number(value: Any) -> float:
    """An integer stays one if a report can hold it, because a float has only 53 bits."""
    if isinstance(value, Fragment):  # NaN, an infinity or a long integer, as `decode` leaves it
        value = json.loads(encode(value))
    if not isinstance(value, int | float):
        raise TypeError
    return int(value) if isinstance(value, int) and -(2**63) <= value < 2**64 else float(value)
