"""Groupings that a user's function decides.

The function runs in the sender, which then emits directly to each task that it chose. The cluster
sees only a direct grouping, so this works on both protocols.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from squall.stream.groupings import Choice
from squall.stream.topology import DEFAULT_STREAM, GROUPINGS_KEY


class CustomGroupings:
    def __init__(
        self, conf: dict[str, Any], handshake: dict[str, Any], resolve: Callable[[str], Choice]
    ) -> None:
        # For each stream that has any: the function and the tasks of each such subscriber.
        self.streams: dict[str, list[tuple[Choice, tuple[int, ...]]]] = {}
        self._shared: set[str] = set()  # those that other bolts take with an ordinary grouping
        for stream, bolt, function in conf.get(GROUPINGS_KEY) or ():
            owners = handshake["task->component"].items()
            tasks = tuple(sorted(int(task) for task, owner in owners if owner == bolt))
            self.streams.setdefault(stream, []).append((resolve(function), tasks))
            groupings = handshake["stream->target->grouping"][stream].values()
            if any(each["type"] != "DIRECT" for each in groupings):
                self._shared.add(stream)

    def targets(
        self, values: Sequence[Any], stream: str | None, direct_task: int | None
    ) -> list[int | None]:
        """The tasks to emit to. None stands for those that the ordinary groupings pick."""
        stream = stream or DEFAULT_STREAM
        if direct_task is not None or stream not in self.streams:
            return [direct_task]
        choices = self.streams[stream]
        chosen = [task for choice, tasks in choices for task in _ask(choice, values, tasks)]
        return [*chosen, None] if stream in self._shared else [*chosen]


def _ask(choice: Choice, values: Sequence[Any], tasks: tuple[int, ...]) -> list[int]:
    answer = choice(values, tasks)
    chosen = list(answer) if isinstance(answer, Iterable) else [answer]
    if not all(type(each) is int and each in tasks for each in chosen):
        raise ValueError(f"The grouping {choice!r} chose {answer!r}, and the tasks are {tasks}")
    return chosen
