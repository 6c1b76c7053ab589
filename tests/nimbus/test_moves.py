"""Taking hosts out, putting them back, and upgrading them one by one."""

import pytest

from scheduling import CPU, Planned, chain
from squall.cluster.protocol.messages import SupervisorHello
from squall.cluster.store.records import FIRST_RELEASE, RELEASE, Release
from squall.nimbus import lifecycle, programs
from squall.nimbus.supervisors import Registration, Supervisors

asking = pytest.mark.parametrize("asked", [{}, {CPU: 10}], ids=["slots", "resources"])


def cluster(hosts, slots, release=RELEASE):
    planned = Planned()
    for name in hosts:
        planned.add_host(name, {CPU: 100}, slots, release)
    return planned


@asking
def test_a_topology_drains_and_then_only_the_hosts_own_executors_move(asked):
    planned = cluster("xyz", slots=1)
    before = planned.submit("t", chain(2, a=(4, asked)))
    others = {e: slot for e, slot in planned.homes("t").items() if slot.host != "x"}
    planned.drain("x", wait_secs=7)
    planned.step()
    assert not planned.step()
    draining = planned.topologies["t"]
    assert (draining.assignment, draining.change.deadline) == (before.assignment, 7)
    planned.settle()
    assert planned.workers_by_host("t") == {"y": 1, "z": 1}
    assert others.items() < planned.homes("t").items()
    assert not planned.submit("u", chain(a=(1, asked))).slots


@asking
def test_without_a_free_slot_its_other_workers_take_them_until_the_host_is_back(asked):
    planned = cluster("xy", slots=1)
    planned.submit("t", chain(2, a=(4, asked)))
    planned.drain("x")
    planned.settle()
    assert (planned.workers_by_host("t"), planned.contents("t")) == ({"y": 1}, ["aaaa"])
    planned.drains.clear()
    planned.settle()
    assert (planned.contents("t"), planned.shortages) == (["aa", "aa"], {})


def test_a_topology_with_nowhere_to_go_runs_on_unless_its_supervisor_is_stopping():
    planned = cluster("xy", slots=1)
    before = planned.submit("t", chain(a=(3, {CPU: 50})))
    planned.drain("x")
    assert planned.settle()["t"] == before
    assert planned.shortages["t"] == "It cannot leave x: it asks for 150% CPU, and lacks 50% CPU"
    planned.hosts["x"] = planned.hosts["x"]._replace(is_stopping=True)
    planned.step()
    assert planned.topologies["t"].draining and planned.topologies["t"].slots == before.slots
    assert planned.settle()["t"].slots == []


def test_two_topologies_do_not_drain_for_the_same_slot():
    planned = cluster("x", slots=2)
    for name in "tu":
        planned.submit(name, chain(a=(1, {})))
    planned.add_host("y", slots=1).drain("x")
    planned.step()
    assert [each.draining for each in planned.topologies.values()] == [True, False]
    assert planned.shortages == {"u": "It cannot leave x: too few free slots"}


@asking
def test_a_plain_rebalance_spreads_workers_over_a_host_that_is_back(asked):
    planned = cluster("x", slots=4)
    running = planned.submit("t", chain(4, a=(8, asked)))
    assert planned.add_host("y", {CPU: 100}).settle()["t"] == running
    planned.change("t", running.program)
    planned.settle()
    assert planned.workers_by_host("t") == {"x": 2, "y": 2}


def resize(planned, **counts):
    planned.change("t", programs.rebalanced(planned.topologies["t"].program, None, {}, counts, {}))
    planned.settle()


def test_the_workers_that_a_new_task_count_empties_are_not_filled_with_other_tasks():
    planned = cluster("x", slots=4)
    planned.submit("t", chain(4, a=(1, {}), b=(3, {}), c=(1, {})))
    assert planned.contents("t") == ["ac", "b", "b", "b"]
    resize(planned, b=1)
    assert (planned.contents("t"), planned.shortages) == (["ac", "b"], {})
    resize(planned, b=6)
    assert planned.contents("t") == ["ac", "bb", "bb", "bb"]


@pytest.mark.parametrize("how", ["lost", "drained"])
def test_uneven_shares_stay_when_another_worker_moves(how):
    planned = cluster("vwxyz", slots=1)
    planned.submit("t", chain(4, a=(1, {}), b=(3, {}), c=(1, {})))
    resize(planned, b=1)
    [host] = (slot.host for each, slot in planned.homes("t").items() if each.component == "b")
    planned.lost.add(host) if how == "lost" else planned.drain(host)
    planned.settle()
    assert planned.contents("t") == ["ac", "b"] and host not in planned.workers_by_host("t")


def test_a_topology_that_lacked_workers_before_a_new_task_count_still_gets_them():
    planned = cluster("x", slots=1)
    planned.submit("t", chain(2, a=(1, {}), b=(3, {})))
    resize(planned, b=2)
    planned.add_host("y").settle()
    assert planned.workers_by_host("t") == {"x": 1, "y": 1}


def test_a_supervisor_that_has_said_it_is_stopping_is_not_waited_for_once_it_has_gone():
    supervisors = Supervisors(timeout=60, now=0)
    registration = Registration(SupervisorHello("s", "h", (1,), 0), 0, print, is_stopping=True)
    supervisors.join(registration)
    assert not supervisors.is_lost(registration.slots[0], 1)
    registration.send = None
    assert supervisors.is_lost(registration.slots[0], 1) and not supervisors.live(1)
    assert not supervisors.absent(1)


def releases(planned, name):
    return {planned.hosts[slot.host].release for slot in planned.topologies[name].slots}


@asking
@pytest.mark.parametrize("slots", [1, 2, 4])
def test_through_an_upgrade_a_topology_always_runs_and_on_one_release(asked, slots):
    planned = cluster("wxyz", slots, FIRST_RELEASE)
    planned.submit("t", chain(3, a=(6, asked)), release=FIRST_RELEASE)
    seen = []
    for name in "wxyz":
        planned.drain(name)
        planned.settle()
        assert name not in planned.workers_by_host("t")
        seen += releases(planned, "t")
        planned.add_host(name, {CPU: 100}, slots).drains.clear()
        assert releases(planned, "t") == {planned.topologies["t"].release}
        planned.settle()
        seen += releases(planned, "t")
    assert (
        len(seen) == 8 and seen == sorted(seen) and (seen[0], seen[-1]) == (FIRST_RELEASE, RELEASE)
    )
    assert len(planned.topologies["t"].slots) == 3


def test_a_host_that_is_upgraded_under_a_topology_is_left_at_once():
    planned = cluster("xyz", 1, FIRST_RELEASE)
    planned.submit("t", chain(3, a=(3, {})), release=FIRST_RELEASE)
    planned.add_host("x", slots=1).step()
    assert planned.workers_by_host("t") == {"y": 1, "z": 1}
    planned.add_host("y", slots=1).step()
    assert planned.workers_by_host("t") == {"x": 1, "y": 1}


def test_a_new_or_changed_program_runs_only_on_this_release_and_never_goes_back():
    planned = cluster("x", 4, FIRST_RELEASE).add_host("next", release=Release(RELEASE.major + 1, 0))
    assert not planned.submit("new", chain(a=(1, {}))).slots
    assert planned.shortages["new"].endswith(f"too few free slots on hosts with Squall {RELEASE}")
    old = planned.submit("old", chain(a=(1, {})), release=FIRST_RELEASE)
    planned.change("old", old.program, lifecycle.restart)
    planned.step()
    refused = planned.topologies["old"]
    assert refused.assignment == old.assignment and f"Squall {RELEASE}" in refused.rollback_reason
    planned.add_host("y").change("old", old.program, lifecycle.restart)
    planned.settle()
    assert planned.workers_by_host("old") == planned.workers_by_host("new") == {"y": 1}
    planned.lost.add("y")
    assert not planned.settle()["old"].slots
