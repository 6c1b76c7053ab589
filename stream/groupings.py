"""Which of a bolt's tasks receive a tuple."""

import random
from collections.abc import Callable, Collection, Sequence
from itertools import cycle
from typing import Any

from squall.stream.errors import BadMessageError
from squall.stream.topology import Grouping, Input
from squall.stream.values import stable_hash

Targets = tuple[int, ...]
Chooser = Callable[[list[Any]], Targets]


def candidates(grouping: Grouping, tasks: Sequence[int], local: Collection[int]) -> Targets:
    """The tasks that a sender in a worker with the `local` tasks can ever pick."""
    if grouping is Grouping.GLOBAL:
        return tuple(tasks[:1])
    if grouping is Grouping.LOCAL_OR_SHUFFLE:
        return tuple([task for task in tasks if task in local] or tasks)
    return tuple(tasks)


def chooser(subscription: Input, stream_fields: Sequence[str], tasks: Targets) -> Chooser:
    """Pick among the candidate `tasks`. Direct grouping has no chooser: the sender picks."""
    if subscription.grouping is Grouping.ALL or len(tasks) <= 1:
        return lambda values: tasks
    singles: list[Targets] = [(task,) for task in tasks]
    if subscription.grouping is Grouping.FIELDS:
        return _by_fields([stream_fields.index(name) for name in subscription.fields], singles)
    # Each sender deals in its own order, so that they do not all start on the same task.
    random.shuffle(singles)
    turns = cycle(singles)
    return lambda values: next(turns)


def _by_fields(positions: list[int], singles: list[Targets]) -> Chooser:
    def choose(values: list[Any]) -> Targets:
        try:
            key = [values[position] for position in positions]
        except IndexError:
            raise BadMessageError("the tuple lacks a field that its stream is grouped by") from None
        return singles[stable_hash(key) % len(singles)]

    return choose
