"""Tasks and executors, numbered and divided as Storm does it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from squall.stream.errors import InvalidTopologyError
from squall.stream.ledger import TASK_MASK


class Executor(Struct, frozen=True, order=True, array_like=True):
    """A range of one component's tasks: the unit that the scheduler places."""

    first: int
    last: int
    component: str

    @property
    def tasks(self) -> range:
        return range(self.first, self.last + 1)


def even_shares(total: int, parts: int) -> list[int]:
    """`total` split into `parts` sizes that differ by at most one, the larger first."""
    return [total // parts + (index < total % parts) for index in range(parts)]


def lay_out(tasks: Mapping[str, int], executors: Mapping[str, int]) -> tuple[Executor, ...]:
    """Number each component's tasks from 1, and divide them among at most as many executors.

    A component that is not in `executors` only takes up its ids.
    """
    result: list[Executor] = []
    first = 1
    for component in sorted(tasks, key=lambda name: name.encode("utf-16-be")):  # Java's order
        if component in executors:
            result += _divided(component, first, tasks[component], executors[component])
        first += tasks[component]
    return tuple(result)


def _divided(component: str, first: int, tasks: int, executors: int) -> Iterator[Executor]:
    for size in even_shares(tasks, min(executors, tasks)):
        yield Executor(first, first + size - 1, component)
        first += size


def lay_out_again(
    before: Iterable[Executor], last_id: int, tasks: Mapping[str, int], executors: Mapping[str, int]
) -> tuple[tuple[Executor, ...], int]:
    """Like `lay_out`, but a component keeps its ids if it keeps its number of tasks.

    Any other takes the next free range after `last_id`, the id that was given out last. So an id
    is used again only long after it was given up. Also returns the new `last_id`.
    """
    components = components_by_task(before)
    old, taken = tasks_by_name(components), set(components)
    result: list[Executor] = []
    last_id = last_id or max(taken, default=0)
    for name, count in sorted(tasks.items()):
        ids: Sequence[int] = old.get(name, ())
        if len(ids) != count:
            ids = _free_range(taken, last_id, count)
            taken.update(ids)
            last_id = ids[-1]
        result += _divided(name, ids[0], count, executors[name])
    return tuple(sorted(result)), last_id


def _free_range(taken: set[int], last_id: int, count: int) -> range:
    for start in last_id + 1, 1:
        first = start
        for task in range(start, TASK_MASK + 1):
            if task in taken:
                first = task + 1
            elif task - first + 1 == count:
                return range(first, task + 1)
    raise InvalidTopologyError(f"No {count:,} task ids in a row are free. An update renumbers all.")


def components_by_task(executors: Iterable[Executor]) -> dict[int, str]:
    return {task: each.component for each in sorted(executors) for task in each.tasks}


def tasks_by_name(components: Mapping[int, str]) -> dict[str, list[int]]:
    """The tasks, in order, of each component that has any."""
    tasks: dict[str, list[int]] = {}
    for task, name in sorted(components.items()):
        tasks.setdefault(name, []).append(task)
    return tasks
