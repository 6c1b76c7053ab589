"""Scheduling by what components ask for."""

import json
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from scheduling import CPU, GPU, MEMORY, Planned, chain
from squall.cluster.protocol.messages import Report
from squall.cluster.settings.keys import SettingError
from squall.cluster.settings.resources import requested_in
from squall.nimbus import lifecycle, programs, submission
from squall.stream.errors import InvalidTopologyError
from squall.stream.topology import Grouping

ON_HEAP, OFF_HEAP = "onheap.memory.mb", "offheap.memory.mb"
MAP = "topology.component.resources.map"
# What Storm's client sends for setCPULoad(50).setMemoryLoad(256, 64).addResource("gpu.count", 1).
FROM_JAVA = {
    "topology.component.cpu.pcore.percent": 50,
    "topology.component.resources.onheap.memory.mb": 256.0,
    "topology.component.resources.offheap.memory.mb": 64.0,
    MAP: {
        "topology.component.cpu.pcore.percent": 50.0,
        "topology.component.resources.onheap.memory.mb": 256.0,
        "topology.component.resources.offheap.memory.mb": 64.0,
        "gpu.count": 1.0,
    },
}
LITTLE = {CPU: 1}


def cluster(*cpus, slots=4):
    planned = Planned()
    for number, cpu in enumerate(cpus):
        planned.add_host(f"h{number}", {CPU: cpu, MEMORY: 1000}, slots)
    return planned


def test_storms_keys_are_counted_once_and_a_component_overrides_its_topology():
    assert requested_in(FROM_JAVA) == {CPU: 50, ON_HEAP: 256, OFF_HEAP: 64, GPU: 1}
    own = {"topology.component.cpu.pcore.percent": "5", MAP: {GPU: 0}}
    assert requested_in(FROM_JAVA, own) == {CPU: 5, ON_HEAP: 256, OFF_HEAP: 64, GPU: 0}


@pytest.mark.parametrize("value", [-1, "much", [1], float("nan"), 1e300])
def test_a_bad_request_is_refused_but_one_that_is_stored_asks_for_nothing(value):
    for conf in {"topology.component.cpu.pcore.percent": value}, {MAP: {GPU: value}}:
        with pytest.raises(InvalidTopologyError, match=next(iter(conf))):
            submission.topology_conf({}, json.dumps(conf))
        assert replace(chain(a=(1, {})), json_conf=json.dumps(conf)).requests == {}


def test_a_rebalance_changes_only_the_requests_that_it_names():
    before = chain(a=(1, FROM_JAVA[MAP]))
    after = programs.rebalanced(before, None, {}, {}, {}, {"a": {CPU: 75}})
    assert after.requests == {"a": {CPU: 75, ON_HEAP: 256, OFF_HEAP: 64, GPU: 1}}
    with pytest.raises(InvalidTopologyError, match="Invalid component b"):
        programs.rebalanced(before, None, {}, {}, {}, {"b": {CPU: 75}})
    with pytest.raises(SettingError, match="cannot be"):
        programs.rebalanced(before, None, {}, {}, {}, {"a": {CPU: -75}})


def test_a_topology_that_asks_for_nothing_is_dealt_out_whatever_the_hosts_have():
    planned = cluster(0, 0)
    planned.submit("t", chain(2, a=(1, {}), b=(1, {}), c=(1, {CPU: 0}), d=(1, {})))
    assert (planned.contents("t"), planned.shortages) == (["ac", "bd"], {})


def test_requests_do_not_count_on_hosts_whose_capacity_does_not():
    assert Planned().add_host("h").submit("t", chain(a=(1, {GPU: 8}))).slots


def test_what_does_not_fit_waits_says_what_it_lacks_and_starts_when_there_is_room():
    planned = cluster(200)
    waiting = planned.submit("t", chain(a=(3, {CPU: 100}), b=(2, {ON_HEAP: 600, OFF_HEAP: 50})))
    assert waiting.assignment.workers == ()
    assert planned.shortages["t"] == (
        "Running on 0 of 1 workers: it asks for 300% CPU and 1,300 MB of memory, "
        "and lacks 100% CPU and 300 MB of memory"
    )
    assert planned.submit("small", chain(a=(1, {CPU: 100}))).slots
    planned.add_host("h1", {CPU: 200, MEMORY: 1000}).settle()
    assert (planned.workers_by_host("t"), planned.shortages) == ({"h0": 1, "h1": 1}, {})


def test_an_executor_that_is_too_large_for_any_one_host_is_named():
    planned = cluster(200, 200)
    planned.submit("t", chain(a=(1, LITTLE), big=(1, {CPU: 250})))
    assert planned.shortages["t"].endswith("room for one more executor of big: 250% CPU")


def test_a_named_resource_draws_its_executors_to_the_hosts_that_have_it():
    planned = cluster(800, 800).add_host("gpu", {CPU: 100, GPU: 1}, slots=1)
    planned.submit("t", chain(3, a=(6, {CPU: 50}), m=(10, {GPU: 0.1})))
    assert {slot.host for e, slot in planned.homes("t").items() if e.component == "m"} == {"gpu"}
    planned.submit("u", chain(a=(1, {GPU: 0.5})))
    assert planned.shortages["u"].endswith("lacks 0.5 gpu.count")


@pytest.mark.parametrize(
    ("cpus", "sizes"),
    [((100, 100), (60, 60, 40, 40)), ((100, 60), (50, 60, 50)), ((70, 30), (10, 70, 20))],
)
@pytest.mark.parametrize("workers", [1, 2])
def test_executors_that_only_just_fit_are_placed(cpus, sizes, workers):
    parts = {f"c{index}": (1, {CPU: size}) for index, size in enumerate(sizes)}
    assert cluster(*cpus).submit("t", chain(workers, **parts)).slots


def test_neighbours_in_the_stream_share_a_worker():
    planned = cluster(100, 100)
    planned.submit("t", chain(2, **dict.fromkeys("adbc", (1, LITTLE))))
    assert planned.contents("t") == ["ad", "bc"]


@pytest.mark.parametrize(("workers", "cpu"), [(2, 1), (1, 20)])
def test_a_restart_brings_together_the_components_that_have_talked_most(workers, cpu):
    """With one worker wanted, it is the hosts' room that splits the topology."""
    planned = cluster(100, 100)
    running = planned.submit("t", chain(workers, **dict.fromkeys("abcd", (2, {CPU: cpu}))))
    assert planned.contents("t") == ["aabb", "ccdd"]
    tuples = {"b": 10, "c": 9000, "d": 10}
    counters = {
        e.first: {("executed", sender, "default"): tuples[bolt]}
        for sender, bolt in pairwise("abcd")
        for e in running.program.executors
        if e.component == bolt
    }
    facts = {"epoch": running.assignment.epoch, "slot": running.slots[0], "started_at": 0}
    planned.stats["t"].record(Report(topology_id="t", counters=counters, **facts), 0)
    planned.change("t", running.program, lifecycle.restart)
    planned.settle()
    assert planned.contents("t") == ["aadd", "bbcc"]


def test_each_receiver_of_a_local_shuffle_has_a_sender_beside_it():
    planned = cluster(100, 100)
    planned.submit("t", chain(4, Grouping.LOCAL_OR_SHUFFLE, **dict.fromkeys("abc", (4, LITTLE))))
    assert planned.contents("t") == ["abc"] * 4


def test_a_change_that_does_not_fit_is_refused_before_anything_pauses():
    planned = cluster(200)
    before = planned.submit("t", chain(a=(2, {CPU: 100})))
    planned.change("t", chain(a=(2, {CPU: 125})))
    planned.step()
    reason = "It does not fit: it asks for 250% CPU, and lacks 50% CPU."
    assert planned.topologies["t"] == replace(before, rollback_reason=reason)


@pytest.mark.parametrize("has_crashed", [False, True])
def test_an_update_that_needs_less_keeps_the_room_for_a_rollback(has_crashed):
    planned = cluster(100, 100, slots=1)
    before = planned.submit("t", chain(a=(2, {CPU: 100})))
    planned.submit("waiting", chain(a=(1, {CPU: 50})))
    planned.change("t", chain(a=(1, LITTLE)))
    planned.report("t", drained={})
    planned.step(), planned.step()
    assert len(planned.topologies["t"].slots) == 1 and not planned.topologies["waiting"].slots

    planned.report("t", crash="boom" if has_crashed else None)
    planned.step()

    after = planned.settle()
    assert (after["t"].assignment.workers == before.assignment.workers) == has_crashed
    assert bool(after["waiting"].slots) != has_crashed


def test_a_topology_keeps_and_can_restart_on_a_host_whose_capacity_has_shrunk():
    planned = cluster(200)
    before = planned.submit("t", chain(2, a=(2, {CPU: 100})))
    assert planned.add_host("h0", {CPU: 50}).settle()["t"] == before
    planned.change("t", before.program, lifecycle.restart)
    after = planned.settle()["t"]
    assert (after.slots, after.program.restarts) == (before.slots, 1)
    assert not planned.submit("u", chain(a=(1, LITTLE))).slots


def test_the_other_workers_are_left_alone_while_a_lost_ones_executors_fit_nowhere():
    planned = cluster(100, 100)
    before = planned.submit("t", chain(a=(2, {CPU: 100})))
    planned.lost.add("h1")
    assert planned.settle()["t"] == before
    assert planned.shortages["t"].startswith("The executors of a lost worker cannot move: it asks")
    planned.add_host("h2", {CPU: 100}).settle()
    assert planned.workers_by_host("t") == {"h0": 1, "h2": 1}


@pytest.mark.parametrize("workers", [1, 4])
def test_a_rebalance_changes_the_workers_of_a_topology_that_fills_its_host(workers):
    planned = cluster(400)
    before = planned.submit("t", chain(2, a=(4, {CPU: 100})))
    planned.change("t", replace(before.program, workers_wanted=workers))
    planned.settle()
    assert planned.contents("t") == ["a" * (4 // workers)] * workers


requests = st.dictionaries(st.sampled_from([CPU, ON_HEAP, OFF_HEAP, GPU]), st.integers(0, 4))
parts = st.dictionaries(st.sampled_from("abc"), st.tuples(st.integers(1, 5), requests), min_size=1)
wanted = st.builds(lambda workers, own: chain(workers, **own), st.integers(1, 4), parts)
capacities = st.fixed_dictionaries(dict.fromkeys([CPU, MEMORY, GPU], st.integers(0, 40)))
events = st.tuples(st.sampled_from(["lose", "drain", "back", "change"]), st.integers(0, 9), wanted)


@given(
    st.lists(st.tuples(capacities, st.integers(1, 4)), min_size=1, max_size=5),
    st.lists(wanted, min_size=1, max_size=4),
    st.lists(events, max_size=6),
)
def test_no_host_is_overloaded_and_no_topology_runs_in_part(hosts, submitted, happening):
    planned = Planned()
    for number, (capacity, slots) in enumerate(hosts):
        planned.add_host(f"h{number}", capacity, slots)
    for number, each in enumerate(submitted):
        planned.submit(f"t{number}", each)
    check(planned)
    for event, number, other in happening:
        host = f"h{number % len(hosts)}"
        if event == "change":
            planned.change(f"t{number % len(submitted)}", other)
        elif event == "back":
            planned.lost.discard(host)
            planned.drains.pop(host, None)
        else:
            planned.lost.add(host) if event == "lose" else planned.drain(host)
        planned.step()
        check(planned)
        planned.settle()
        check(planned)


def check(planned):
    used, slots = defaultdict(Counter), []
    for name, each in planned.topologies.items():
        slots += each.slots
        placed = [e for worker in each.assignment.workers for e in worker.executors]
        assert sorted(placed) == list(each.program.executors) or not each.slots
        assert all(worker.executors for worker in each.assignment.workers)
        assert len(each.slots) >= each.program.workers_usable or name in planned.shortages
        for executor, slot in planned.homes(name).items():
            conf = json.loads(each.program.topology.component(executor.component).json_conf)
            for resource, amount in conf[MAP].items():
                used[slot.host][MEMORY if "heap" in resource else resource] += amount
    assert len(slots) == len(set(slots))
    for host, amounts in used.items():
        assert all(each <= planned.hosts[host].capacity[name] for name, each in amounts.items())
