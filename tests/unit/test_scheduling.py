"""Placement, and what Nimbus and the supervisor decide to do."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from records import deployment, slots
from squall.cluster.state import Assignment, Status
from squall.nimbus.lifecycle import Remove, kill, reconcile
from squall.nimbus.scheduler import FreeSlots, place
from squall.stream.layout import lay_out
from squall.supervisor.plan import Launch, Stop, Update, plan

counts = st.dictionaries(st.sampled_from("abcd"), st.integers(1, 9), min_size=1)


def homes(placements):
    return {executor: each.slot for each in placements for executor in each.executors}


@given(counts, st.integers(1, 9), st.integers(1, 3))
def test_executors_components_and_workers_are_spread_evenly(sizes, workers, hosts):
    executors = lay_out(sizes, sizes)
    placements = place(executors, workers, [], FreeSlots(slots(hosts, 3)))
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
    lost, *kept = place(executors, workers, [], FreeSlots(available[:6]))
    after = place(executors, workers, kept, FreeSlots(available[6 : 6 + spare]))
    assert homes(kept).items() <= homes(after).items()
    assert set(lost.executors) <= set(homes(after)) or not (kept or spare)


def decide(each, now=0, drained=False):
    return reconcile([each], slots(1, 2), lambda slot: False, lambda _: drained, now)


def test_a_killed_topology_goes_when_drained_or_at_its_deadline():
    [(running,)] = decide(deployment())
    killed = kill(running, 10, now=100)
    assert decide(running, drained=True) == decide(killed, now=109) == []
    assert decide(killed, now=110) == decide(killed, now=101, drained=True) == [Remove(killed)]
    assert kill(running, None, now=100).kill_at == 130


def test_a_worker_is_restarted_only_for_another_program():
    old = deployment()
    told = replace(old, status=Status.INACTIVE, assignment=Assignment(5))
    other = replace(old, id="other")
    actions = plan(
        {1: old, 2: told, 3: other, 4: other, 6: old}, {1: old, 2: old, 3: old, 4: None, 5: old}
    )
    assert [(type(each), each.port) for each in actions] == [
        (Launch, 6),
        (Update, 2),
        (Stop, 3),
        (Stop, 5),
    ]
