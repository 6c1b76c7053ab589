"""Where executors are placed."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from records import slots
from squall.nimbus.scheduling.even import spread_evenly
from squall.nimbus.scheduling.pool import Pool
from squall.stream.layout import Executor, lay_out

counts = st.dictionaries(st.sampled_from("abcd"), st.integers(1, 9), min_size=1)


def homes(placements):
    return {executor: each.slot for each in placements for executor in each.executors}


@given(counts, st.integers(1, 9), st.integers(1, 3))
def test_executors_components_and_workers_are_spread_evenly(sizes, workers, hosts):
    executors = lay_out(sizes, sizes)
    placements = spread_evenly(executors, workers, [], Pool(slots(hosts, 3)))
    assert sorted(homes(placements)) == list(executors)
    assert len(placements) == min(workers, len(executors), 3 * hosts)
    for name in sizes:
        shares = [sum(e.component == name for e in each.executors) for each in placements]
        assert max(shares) - min(shares) <= 1
    per_host = Counter(each.slot.supervisor for each in placements).values()
    assert max(per_host) - min(per_host) <= 1 and len(per_host) == min(hosts, len(placements))


@given(counts, st.integers(1, 6), st.integers(0, 1))
def test_only_a_lost_workers_executors_move(sizes, workers, spare):
    executors, available = lay_out(sizes, sizes), slots(1, 7)
    lost, *kept = spread_evenly(executors, workers, [], Pool(available[:6]))
    after = spread_evenly(executors, workers, kept, Pool(available[6 : 6 + spare]))
    assert homes(kept).items() <= homes(after).items()
    assert set(lost.executors) <= set(homes(after)) or not (kept or spare)


@given(counts, st.integers(1, 6), st.integers(1, 6))
def test_a_rebalance_moves_no_more_than_evenness_needs(sizes, before, after):
    executors, available = lay_out(sizes, sizes), slots(2, 3)
    old = spread_evenly(executors, before, [], Pool(available))
    new = spread_evenly(executors, after, old, Pool(set(available) - set(homes(old).values())))
    loads = [sorted((len(each.executors) for each in side), reverse=True) for side in (old, new)]
    assert loads[1][0] - loads[1][-1] <= 1
    assert len(homes(old).items() & homes(new).items()) == sum(map(min, *loads))


def test_an_executor_that_is_cut_in_two_stays_where_it_was():
    old = spread_evenly(lay_out({"a": 4}, {"a": 2}), 2, [], Pool(slots(1, 2)))
    new = spread_evenly(lay_out({"a": 4}, {"a": 4}), 2, old, Pool([]))
    assert [[e.first for e in each.executors] for each in new] == [[1, 2], [3, 4]]


def test_topologies_fill_hosts_evenly():
    free = Pool(slots(5, 4))
    taken = []
    for _ in range(5):
        for slot in free.spread(2, beside=[]):
            free.take(slot, {})
            taken.append(slot)
    assert set(Counter(slot.supervisor for slot in taken).values()) == {2}
    assert len(free) == 10 == len(set(free.spread(99, beside=taken)) - set(taken))


@given(counts, st.integers(1, 6), st.integers(1, 9))
def test_pinned_executors_stay_while_another_component_changes(sizes, workers, count):
    available = slots(2, 3)
    old = spread_evenly(lay_out(sizes | {"z": 3}, sizes | {"z": 3}), workers, [], Pool(available))
    others = {e: slot for e, slot in homes(old).items() if e.component != "z"}
    executors = [*sorted(others), *(Executor(100 + n, 100 + n, "z") for n in range(count))]
    free = Pool(set(available) - {each.slot for each in old})
    new = spread_evenly(executors, workers, old, free, pinned=True)
    assert others.items() <= homes(new).items() and sorted(homes(new)) == executors
    fewest = min(len(each.executors) for each in new)
    assert all(len(each.executors) <= fewest + 1 for each in new if each.executors[-1].first >= 100)
