"""The autoscaler on simulated loads. By default an interval is 10 s, and the delay 300 s."""

import json
from math import pi, sin

import pytest
from msgspec.structs import replace

from hostile import SCALE
from simulation.scaling import AUTOMATIC, Simulation, Stage
from squall.cluster.store.records import Status
from squall.nimbus.autoscaling.autoscaler import Autoscaler, keeping_counts
from squall.nimbus.autoscaling.limits import limits_of
from squall.nimbus.programs import rebalanced
from squall.nimbus.stats.topology import tasks_by_component
from squall.nimbus.submission import program_of
from squall.stream.errors import InvalidTopologyError
from squall.stream.topology import Component, Grouping, Input, Stream, Topology

seeds = pytest.mark.parametrize("seed", range(2 * SCALE))
either_source = pytest.mark.parametrize("tells_backlog", [True, False])


def step(before, after, at=100):
    return lambda now: before if now < at else after


def is_settled(run):
    """Nothing waits, and each bolt's busiest task is neither overloaded nor mostly idle."""
    rate = run.arrivals(run.now)
    work = {name: rate * each.tuples * each.cost for name, each in run.stages.items()}
    work = {name: each * max(run.shares[name]) * run.counts[name] for name, each in work.items()}
    fits = (work[n] / 0.85 < run.counts[n] <= work[n] / 0.4 + 1 for n in work)
    return run.backlog < rate and all(fits)


def most_steps(run):
    return max(len(run.steps(name)) for name in run.stages)


@seeds
@either_source
def test_a_tenfold_rise_and_fall_each_take_at_most_three_steps(seed, tells_backlog):
    rate = (85, 129, 107)[seed % 3]  # from 50% to nearly 80% of what the bolts take at first
    run = Simulation(seed, step(rate, 10 * rate), tells_backlog=tells_backlog).run(99)
    assert not run.changes
    assert is_settled(run.run(900)), run.changes
    assert run.changes[0][0] < 135 and run.changes[0][1].keys() == {"parse", "store"}
    assert most_steps(run.run(600)) <= 3, run.changes
    run.changes.clear()
    run.arrivals = lambda now: rate
    assert is_settled(run.run(900)) and most_steps(run.run(600)) <= 3, run.changes


@seeds
def test_a_backlog_is_cleared_and_its_tasks_are_then_taken_away(seed):
    run = Simulation(seed, lambda now: 100, tells_backlog=True)
    run.backlog = 300_000  # the first tasks would need over an hour
    assert run.run(360).backlog < 100
    assert is_settled(run.run(900)) and most_steps(run) <= 3, run.changes
    assert run.causes("parse")[0] == "backlog"


@seeds
@either_source
@pytest.mark.parametrize("period", [60, 300, 1200])
def test_a_quick_wave_gets_the_tasks_for_its_crest_and_keeps_them(seed, tells_backlog, period):
    def wave(now):
        return 400 + 300 * sin(2 * pi * now / period)

    run = Simulation(seed, wave, tells_backlog=tells_backlog).run(600 + 4 * period)
    run.changes.clear()
    assert not run.run(600 + 2 * period).changes
    assert run.backlog < 700


@seeds
def test_a_slow_wave_is_followed_up_and_down(seed):
    def wave(now):
        return 550 - 450 * sin(pi / 2 + 2 * pi * now / 10_000)

    run, worst = Simulation(seed, wave), 0
    for _ in range(100):
        worst = max(worst, run.run(100).backlog / wave(run.now))
    counts = run.steps("parse")
    top = counts.index(max(counts))
    assert counts == sorted(counts[:top]) + sorted(counts[top:], reverse=True)
    assert 12 <= max(counts) <= 18 and counts[-1] <= 3
    assert worst < 10  # seconds


@seeds
def test_noise_at_any_steady_load_makes_nothing_flap(seed):
    """A count that is near a threshold may still change, once."""
    for rate in 130, 420, 910:
        run = Simulation(seed, lambda now, rate=rate: rate).run(900)
        run.changes.clear()
        assert most_steps(run.run(1200)) <= 1


@seeds
@either_source
def test_a_hot_key_gets_no_tasks_and_nor_does_the_bolt_that_it_holds_back(seed, tells_backlog):
    store = Stage(0.004, tuples=3, tasks=4, hot_share=0.6)
    run = Simulation(seed, lambda now: 1000, store=store, tells_backlog=tells_backlog).run(1500)
    assert not run.changes
    assert (run.causes("store"), run.causes("parse")) == (["hot key"], ["bottleneck"])
    assert (
        "a hot key is the cause"
        in run.deployment.decisions[-1].reason + run.deployment.decisions[0].reason
    )


@seeds
def test_a_mild_skew_is_sized_by_the_busiest_task(seed):
    store = Stage(0.004, tuples=3, hot_share=0.03)
    run = Simulation(seed, step(100, 700), store=store, tells_backlog=True).run(1500)
    assert run.backlog < 700 and run.loads["store"] < 0.95 and len(run.changes) <= 3


@seeds
def test_nothing_is_added_before_a_sink_that_is_not_autoscaled(seed):
    parse = Stage(0.005, conf=AUTOMATIC)
    run = Simulation(seed, lambda now: 1000, parse, conf={}).run(900)
    assert not run.changes and run.causes("store") == []
    [decision] = run.deployment.decisions
    assert "would only wait for [store]" in decision.reason
    assert run.autoscaler.advice["store"].after > 2


@seeds
@either_source
def test_tasks_that_share_a_slow_database_are_taken_back(seed, tells_backlog):
    store = Stage(0.004, tuples=3, shared_limit=450)
    run = Simulation(seed, lambda now: 600, Stage(0.005), store, tells_backlog=tells_backlog).run(
        3000
    )
    assert len(run.steps("store")) == 2 and run.counts["store"] == 2
    assert run.counts["parse"] <= 2 and run.causes("store")[1:] == ["no gain"]
    assert "such as a database" in run.autoscaler.advice["store"].reason
    assert len(run.run(7000).steps("store")) == 4  # it has tried once more, after an hour


@seeds
def test_tasks_that_have_helped_are_kept_through_a_short_stall(seed):
    run = Simulation(seed, lambda now: 1000, Stage(0.01), Stage(0.0001), tells_backlog=True)
    tasks = run.run(100).counts["parse"]
    run.stages["parse"].shared_limit = 200
    run.run(15).stages["parse"].shared_limit = float("inf")
    assert tasks > 10 and "no gain" not in run.run(30).causes("parse")


@seeds
def test_a_bolt_whose_calls_outlast_an_interval_is_sized_all_the_same(seed):
    parse = Stage(0.01, call_secs=45)
    run = Simulation(seed, lambda now: 1000, parse, Stage(0.0001), tells_backlog=True).run(1500)
    assert run.backlog < 1000 and 12 <= run.counts["parse"] <= 20 and most_steps(run) <= 3


def test_a_stuck_bolt_neither_gets_tasks_nor_loses_any():
    run = Simulation(0, lambda now: 1000, Stage(0.01, tasks=4, call_secs=10**9)).run(1500)
    assert not run.deployment.decisions


@seeds
def test_a_full_host_gets_no_tasks(seed):
    run = Simulation(seed, lambda now: 1000, Stage(0.01, tasks=4, cores=2), Stage(0.002, 3)).run(
        1500
    )
    assert not run.changes
    assert run.causes("parse") == ["full host"]


@pytest.mark.parametrize("may_regroup", [False, True])
@pytest.mark.parametrize(("tasks", "rate"), [(2, 400), (20, 100)])
def test_state_in_memory_is_regrouped_only_by_permission(may_regroup, tasks, rate):
    conf = {"topology.checkpoint.role": "", "topology.autoscale.regroup": may_regroup}
    run = Simulation(0, lambda now: rate, store=Stage(0.004, 3, tasks, conf=conf)).run(600)
    assert bool(run.steps("store")) == may_regroup
    if tasks == 2 and not may_regroup:
        assert "set topology.autoscale.regroup" in run.autoscaler.advice["store"].reason


def test_without_the_setting_the_same_advice_is_only_shown():
    automatic, manual = (Simulation(0, lambda now: 1000, conf=conf) for conf in (AUTOMATIC, {}))
    while not automatic.deployment.decisions:
        automatic.run(1), manual.run(1)
    assert tuple(manual.autoscaler.advice.values()) == automatic.deployment.decisions
    assert not manual.run(600).changes and not manual.deployment.decisions


def test_the_limits_and_the_target_hold():
    conf = {"topology.autoscale.max.tasks": 6, "topology.autoscale.min.tasks": 3}
    run = Simulation(0, step(5000, 0, at=200), conf=conf).run(199)
    assert run.counts == {"parse": 6, "store": 6} and run.causes("store")[-1] == "limit"
    run.backlog = 0
    assert run.run(600).counts == {"parse": 3, "store": 3}
    conf = AUTOMATIC | {"topology.autoscale.target.load": 0.25}
    assert Simulation(0, lambda now: 140, conf=conf).run(100).counts["parse"] == 6


def test_a_change_that_is_undone_is_recorded_and_not_repeated():
    run = Simulation(0, lambda now: 1000)
    run.refuses = "MemoryError: 2 GB of memory."
    assert run.run(3000).causes("store") == ["saturated", "undone"]
    assert "2 GB of memory" in run.autoscaler.advice["store"].reason


def asking(cost, **options):
    return Stage(cost, conf={"topology.component.cpu.pcore.percent": 100}, **options)


@either_source
def test_a_bolt_gets_the_tasks_that_fit_and_the_rest_as_soon_as_there_is_room(tells_backlog):
    run = Simulation(0, lambda now: 1000, parse=asking(0.01), tells_backlog=tells_backlog)
    run.capacity = {"cpu.pcore.percent": 300}
    assert run.run(600).counts["parse"] == 3 and run.causes("parse")[-1] == "full host"
    assert "lacks 100% CPU" in run.autoscaler.advice["parse"].reason
    settled = len(run.deployment.decisions)
    assert len(run.run(600).deployment.decisions) == settled
    run.capacity = {"cpu.pcore.percent": 10_000}
    assert run.run(30).counts["parse"] > 3


def test_two_bolts_do_not_count_on_the_same_room():
    run = Simulation(0, lambda now: 1000, parse=asking(0.01), store=asking(0.004, tuples=3))
    run.capacity = {"cpu.pcore.percent": 900}
    assert sum(run.run(100).counts.values()) == 9


def test_a_new_leader_goes_on_from_the_recorded_decisions():
    run = Simulation(0, lambda now: 600, Stage(0.001), Stage(0.004, 3, shared_limit=450))
    for _ in range(40):
        run.run(35).autoscaler = Autoscaler()
    assert run.causes("store") == ["saturated", "no gain"]


def test_an_inactive_topology_keeps_its_tasks():
    run = Simulation(0, lambda now: 0)
    run.deployment = replace(run.deployment, status=Status.INACTIVE)
    assert not run.run(1000).changes


def test_an_update_keeps_the_counts_of_autoscaled_bolts():
    run = Simulation(0, lambda now: 1000)
    submitted = run.deployment.program
    running = run.run(100).deployment.program
    assert (
        len(tasks_by_component(keeping_counts(running, submitted))["parse"])
        == run.counts["parse"]
        > 2
    )
    manual = replace(submitted, json_conf="{}")
    assert keeping_counts(running, manual) == manual


def two_components(grouping, conf=(), **options):
    streams, inputs = {"default": Stream(("key",))}, (Input("spout", "default", grouping),)
    bolt = Component("bolt", "bolt", ("x",), {}, inputs, 1, json.dumps(dict(conf)), **options)
    return program_of(Topology((Component("spout", "spout", ("x",), streams), bolt)), {}, "")


def test_what_else_is_at_risk():
    sink = {"topology.checkpoint.role": "eager"}
    assert limits_of(two_components(Grouping.SHUFFLE))["bolt"].state_at_risk is None
    assert (
        "restart [spout]" in limits_of(two_components(Grouping.DIRECT, sink))["bolt"].state_at_risk
    )
    java = two_components(
        Grouping.SHUFFLE, {"topology.autoscale.regroup": True}, stores_by_task=True
    )
    assert "under its task ids" in limits_of(java)["bolt"].state_at_risk
    with pytest.raises(InvalidTopologyError, match="would leave that state behind"):
        rebalanced(java, None, {}, {"bolt": 2}, {})


def test_a_shuffled_bolt_that_gets_ticks_may_be_adding_up_in_its_memory():
    ticks = {"topology.tick.tuple.freq.secs": 60}
    assert "memory" in limits_of(two_components(Grouping.SHUFFLE, ticks))["bolt"].state_at_risk
    for conf in {"topology.autoscale.regroup": True}, {"topology.checkpoint.role": "state"}:
        assert not limits_of(two_components(Grouping.SHUFFLE, ticks | conf))["bolt"].state_at_risk


def test_a_minimum_above_the_maximum_is_refused():
    conf = {"topology.autoscale.max.tasks": 2, "topology.autoscale.min.tasks": 3}
    with pytest.raises(InvalidTopologyError, match=r"min.tasks is 3, which is above"):
        two_components(Grouping.SHUFFLE, conf)
