"""Custom groupings. To the cluster each is a direct one, so they work in both dialects."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from squall.runtime.context import Anchors, Emit, Port
from squall.sdk.specs import Choice
from squall.sdk.topology import GROUPINGS_KEY
from squall.stream.topology import DEFAULT_STREAM


def with_custom_groupings(
    port: Port, conf: dict[str, Any], context: dict[str, Any], resolve: Callable[[str], Choice]
) -> Emit:
    choices: dict[str, list[tuple[Choice, tuple[int, ...]]]] = {}
    for stream, bolt, function in conf[GROUPINGS_KEY]:
        tasks = sorted(int(task) for task, id_ in context["task->component"].items() if id_ == bolt)
        choices.setdefault(stream, []).append((resolve(function), tuple(tasks)))
    shared = {
        stream
        for stream, groupings in context["stream->target->grouping"].items()
        if any(each["type"] != "DIRECT" for each in groupings.values())
    }

    def route(
        tup: Sequence[Any], stream: str | None, anchors: Anchors, direct: int | None, need_ids: bool
    ) -> list[int] | None:
        stream = stream or DEFAULT_STREAM
        if stream not in choices or direct is not None:
            return port.emit(tup, stream, anchors, direct, need_ids)
        chosen = [task for choice, tasks in choices[stream] for task in _ask(choice, tup, tasks)]
        routed = [None] if stream in shared else []
        return port.emit_to(tup, stream, port.origin_of(anchors), [*chosen, *routed], need_ids)

    return route


def _ask(choice: Choice, values: Sequence[Any], tasks: tuple[int, ...]) -> list[int]:
    answer = choice(values, tasks)
    chosen = list(answer) if isinstance(answer, Iterable) else [answer]
    if not all(type(each) is int and each in tasks for each in chosen):
        raise ValueError(f"The grouping {choice!r} chose {answer!r}, and the tasks are {tasks}")
    return chosen
