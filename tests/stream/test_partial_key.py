"""Partial key grouping."""

from collections import Counter

import pytest

from squall.stream.groupings import chooser
from squall.stream.topology import Grouping, Input


@pytest.mark.parametrize(("fields", "key_position"), [(("key",), 1), ((), 0)])
@pytest.mark.parametrize("key", ["hot", 7, None, [1]])
def test_a_hot_key_is_shared_evenly_by_two_tasks(fields, key_position, key):
    choose = chooser(
        Input("s", "default", Grouping.PARTIAL_KEY, fields), ["n", "key"], (3, 4, 5, 6)
    )
    rows = [[n, key] if key_position else [key, n] for n in range(100)]
    assert list(Counter(map(choose, rows)).values()) == [50, 50]


def test_many_keys_load_the_tasks_evenly_and_each_stays_on_two():
    choose = chooser(Input("s", "default", Grouping.PARTIAL_KEY), ["key"], (3, 4, 5, 6))
    chosen = [(n % 50, choose([n % 50])) for n in range(4000)]
    assert max(Counter(key for key, _ in set(chosen)).values()) == 2
    assert all(990 <= load <= 1010 for load in Counter(task for _, task in chosen).values())
