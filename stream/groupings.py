"""Which of a bolt's tasks receive a tuple."""

import random
import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import cycle
from typing import Any

from squall.stream.batch import BatchQueue
from squall.stream.errors import BadMessageError
from squall.stream.topology import Grouping, Input
from squall.stream.values import stable_hash

Targets = tuple[int, ...]
Chooser = Callable[[list[Any]], Targets]
_Hash = Callable[[list[Any]], int]
# A user's custom grouping. It takes a tuple's values and the bolt's tasks, and picks among those.
Choice = Callable[[Sequence[Any], Sequence[int]], int | Iterable[int]]
_MASK, _SIGN = (1 << 32) - 1, 1 << 31
SHUFFLES = Grouping.SHUFFLE, Grouping.NONE, Grouping.LOCAL_OR_SHUFFLE
_LAGGING_SECS = 3  # in a row, before a task's share is cut; a shorter lag may be chance
# A queue's limit shows its task's speed, unless it is only a few tuples.
_SLOWER, _FEW_TUPLES = 0.7, 4
_SHARE_CUT, _SHARE_GROWTH, _LEAST_SHARE = 0.5, 1.25, 0.01  # the first two are by the second


class Shares:
    """The share of its turns in a shuffle that each task gets.

    A sender waits for its fullest queue, so one slow task would hold all the others to its own
    rate. A task *lags* while its queue is at least half full, and that of a quicker task with a
    whole share is empty. Its share then falls, and grows back once it has caught up.
    """

    def __init__(self) -> None:
        self.reduced: dict[int, float] = {}  # by task; any other gets every turn
        self._lagging_secs: dict[int, int] = {}

    def pulse(self, shuffles: Iterable[Targets], queues: Mapping[int, BatchQueue]) -> None:
        """Call once a second, with the tasks of each of the sender's shuffles."""
        before, lagging = self.reduced, set[int]()
        for tasks in shuffles:
            running = {task: queues[task] for task in tasks if queues[task].limit}
            if idle := [e.limit for task, e in running.items() if not (e.count or task in before)]:
                most = max(_FEW_TUPLES, _SLOWER * max(idle))
                lagging.update(t for t, e in running.items() if e.is_half_full and e.limit <= most)
        self._lagging_secs = {task: self._lagging_secs.get(task, 0) + 1 for task in lagging}
        shares = {
            task: share if queues[task].is_half_full else share * _SHARE_GROWTH
            for task, share in before.items()
        }
        for task, seconds in self._lagging_secs.items():
            if task in before or seconds >= _LAGGING_SECS:
                shares[task] = max(_LEAST_SHARE, before.get(task, 1.0) * _SHARE_CUT)
        self.reduced = {task: share for task, share in shares.items() if share < 1}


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
    subscription: Input,
    stream_fields: Sequence[str],
    tasks: Targets,
    is_to_java: bool = False,
    shares: Shares | None = None,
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
    return _in_turn(singles, shares or Shares())


def _in_turn(singles: list[Targets], shares: Shares) -> Chooser:
    # Each sender deals in its own order, so that they do not all start on the same task.
    random.shuffle(singles)
    turns = cycle(singles)

    def choose(values: list[Any]) -> Targets:
        chosen = next(turns)
        while shares.reduced and random.random() >= shares.reduced.get(chosen[0], 1.0):
            chosen = next(turns)
        return chosen

    return choose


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


def java_hash(key: list[Any]) -> int:
    """`Arrays.deepHashCode` of the key as Java reads it from JSON, as a signed number.

    A Java bolt's fields grouping uses it, whatever language the senders are in. Each key then
    reaches the task that it reached on Storm, which may have stored state for it.
    """
    return (_hash_code(key) ^ _SIGN) - _SIGN


def _hash_code(value: Any) -> int:
    if isinstance(value, str):
        return _short_text_hash(value) if len(value) <= 100 else _text_hash(value)
    if isinstance(value, list):
        return _polynomial(1, map(_hash_code, value))
    if isinstance(value, bool):
        return 1231 if value else 1237
    if isinstance(value, float):
        return _folded(struct.unpack(">Q", struct.pack(">d", value))[0])
    if isinstance(value, int):
        return value & _MASK if -_SIGN <= value < _SIGN else _folded(value)
    if isinstance(value, dict):
        return sum(_hash_code(name) ^ _hash_code(each) for name, each in value.items()) & _MASK
    return 0


def _folded(bits: int) -> int:
    return (bits ^ bits >> 32) & _MASK


def _polynomial(result: int, terms: Iterable[int]) -> int:
    for term in terms:
        result = (31 * result + term) & _MASK
    return result


def _text_hash(text: str) -> int:
    return _polynomial(0, memoryview(text.encode("utf-16", "surrogatepass")).cast("H")[1:])


_short_text_hash = lru_cache(maxsize=16_384)(_text_hash)
