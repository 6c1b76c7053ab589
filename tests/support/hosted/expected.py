"""Storm's rules for task ids and for a fields grouping, written from its source."""

from itertools import count


def task_ids(sizes):
    """Each component's tasks. `sizes` must include the components that Storm adds."""
    ids = count(1)
    return {name: [next(ids) for _ in range(sizes[name])] for name in sorted(sizes)}


def task_for(key, tasks):
    """By Java's hash of a list with one string, whose characters each fit in 16 bits."""
    code = 0
    for character in key:
        code = 31 * code + ord(character)
    signed = (31 + code + 2**31) % 2**32 - 2**31
    return tasks[signed % len(tasks)]
