"""Where executors are placed."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from records import slots
from squall.nimbus.scheduler import FreeSlots, schedule
from squall.stream.layout import lay_out

counts = st.dictionaries(st.sampled_from("abcd"), st.integers(1, 9), min_size=1)


def homes(placements):
    return {executor: each.slot for each in placements for executor in each.executors}


@given(counts, st.integers(1, 9), st.integers(1, 3))
def test_executors_components_and_workers_are_spread_evenly(sizes, workers, hosts):
    executors = lay_out(sizes, sizes)
    placements = schedule(executors, workers, [], FreeSlots(slots(hosts, 3)))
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
    lost, *kept = schedule(executors, workers, [], FreeSlots(available[:6]))
    after = schedule(executors, workers, kept, FreeSlots(available[6 : 6 + spare]))
    assert homes(kept).items() <= homes(after).items()
    assert set(lost.executors) <= set(homes(after)) or not (kept or spare)


@given(counts, st.integers(1, 6), st.integers(1, 6))
def test_a_rebalance_moves_no_more_than_evenness_needs(sizes, before, after):
    executors, available = lay_out(sizes, sizes), slots(2, 3)
    old = schedule(executors, before, [], FreeSlots(available))
    new = schedule(executors, after, old, FreeSlots(set(available) - set(homes(old).values())))
    loads = [sorted((len(each.executors) for each in side), reverse=True) for side in (old, new)]
    assert loads[1][0] - loads[1][-1] <= 1
    assert len(homes(old).items() & homes(new).items()) == sum(map(min, *loads))


def test_an_executor_that_is_cut_in_two_stays_where_it_was():
    old = schedule(lay_out({"a": 4}, {"a": 2}), 2, [], FreeSlots(slots(1, 2)))
    new = schedule(lay_out({"a": 4}, {"a": 4}), 2, old, FreeSlots([]))
    assert [[e.first for e in each.executors] for each in new] == [[1, 2], [3, 4]]


def test_topologies_fill_hosts_evenly():
    free = FreeSlots(slots(5, 4))
    taken = [slot for _ in range(5) for slot in free.take(2, beside=[])]
    assert set(Counter(slot.supervisor for slot in taken).values()) == {2}
    assert len(free) == 10 == len(free.take(99, beside=taken))
