"""Which of a bolt's tasks receive a tuple."""

import random
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import cycle
from typing import Any

from squall.stream.errors import BadMessageError
from squall.stream.java_hash import java_hash
from squall.stream.topology import Grouping, Input
from squall.stream.values import stable_hash

Targets = tuple[int, ...]
Chooser = Callable[[list[Any]], Targets]
_Hash = Callable[[list[Any]], int]
# A user's custom grouping. It takes a tuple's values and the bolt's tasks, and picks among those.
Choice = Callable[[Sequence[Any], Sequence[int]], int | Iterable[int]]


def candidates(grouping: Grouping, tasks: Sequence[int], local: Collection[int]) -> Targets:
    """The tasks that a sender in a worker with the `local` tasks can ever pick."""
    if grouping is Grouping.GLOBAL:
        return tuple(tasks[:1])
    if grouping is Grouping.LOCAL_OR_SHUFFLE:
        return tuple([task for task in tasks if task in local] or tasks)
    return tuple(tasks)


def ignores_values(grouping: Grouping, tasks: Targets) -> bool:
    return len(tasks) <= 1 or grouping not in (Grouping.FIELDS, Grouping.PARTIAL_KEY)


def chooser(
    subscription: Input, stream_fields: Sequence[str], tasks: Targets, is_to_java: bool = False
) -> Chooser:
    """Pick among the candidate `tasks`. Direct grouping has no chooser: the sender picks."""
    if subscription.grouping is Grouping.ALL or len(tasks) <= 1:
        return lambda values: tasks
    singles: list[Targets] = [(task,) for task in tasks]
    positions = [stream_fields.index(name) for name in subscription.fields]
    if subscription.grouping is Grouping.FIELDS:
        return _by_hash(positions, singles, java_hash if is_to_java else stable_hash)
    if subscription.grouping is Grouping.PARTIAL_KEY:
        return _less_used_of_two(positions or [0], singles)
    # Each sender deals in its own order, so that they do not all start on the same task.
    random.shuffle(singles)
    turns = cycle(singles)
    return lambda values: next(turns)


def _hash_of(values: list[Any], positions: list[int], hash_key: _Hash = stable_hash) -> int:
    try:
        return hash_key([values[position] for position in positions])
    except IndexError:
        raise BadMessageError("the tuple lacks a field that its stream is grouped by") from None


def _by_hash(positions: list[int], singles: list[Targets], hash_key: _Hash) -> Chooser:
    first, after, count = positions[0], positions[0] + 1, len(singles)

    def by_one(values: list[Any]) -> Targets:
        key = values[first:after]
        return singles[(hash_key(key) if key else _hash_of(values, positions)) % count]

    if len(positions) == 1:  # the usual case, with a call less
        return by_one
    return lambda values: singles[_hash_of(values, positions, hash_key) % count]


def _less_used_of_two(positions: list[int], singles: list[Targets]) -> Chooser:
    """A hot key is shared by two tasks, and no more."""
    used = [0] * len(singles)

    def choose(values: list[Any]) -> Targets:
        rest, first = divmod(_hash_of(values, positions), len(singles))
        second = (first + 1 + rest % (len(singles) - 1)) % len(singles)
        chosen = first if used[first] <= used[second] else second
        used[chosen] += 1
        return singles[chosen]

    return choose
