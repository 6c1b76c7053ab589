"""Tasks and executors, numbered and divided as Storm does it."""

from collections.abc import Iterable, Mapping

from msgspec import Struct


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
    result = []
    first = 1
    for component in sorted(tasks, key=lambda name: name.encode("utf-16-be")):  # Java's order
        if component not in executors:
            first += tasks[component]
            continue
        for size in even_shares(tasks[component], min(executors[component], tasks[component])):
            result.append(Executor(first, first + size - 1, component))
            first += size
    return tuple(result)


def components_by_task(executors: Iterable[Executor]) -> dict[int, str]:
    return {task: each.component for each in sorted(executors) for task in each.tasks}
