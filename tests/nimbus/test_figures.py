"""From workers' reports to rates, charts and findings, in simulated time."""

from collections import defaultdict
from itertools import combinations
from math import dist

import pytest
from msgspec.structs import replace

from records import slots
from squall.cluster.protocol.messages import ComponentError, Report, Sample
from squall.cluster.store.records import Assignment, Deployment, Placement, Program, Status
from squall.nimbus.stats.taps import TapLeases
from squall.nimbus.stats.topology import TopologyStats
from squall.nimbus.views.states import topology_state
from squall.nimbus.views.summaries import View
from squall.stream.counters import count_acks, new_counters
from squall.stream.layout import lay_out
from squall.stream.topology import FLOW_TASKS, PYTHON_COMMAND, Component, Input, Stream, Topology
from squall.ui.findings import findings, headline
from squall.ui.pages.graph import HEIGHT, WIDTH, graph, node_box

[SLOT] = slots(1, 1)
STREAMS = {"default": Stream(("value",))}
COMMAND = "m", "password=hunter2", "--api-key", "hunter2", "--token=hunter2", "file"
MIDDLE, SINK, OTHER_SINK, SPOUT = 1, 2, 3, 4


class Run:
    """spout -> middle -> sink, which has two tasks."""

    def __init__(self, command=("s",), streams=STREAMS):
        components = (
            Component("spout", "spout", command, streams),
            Component("middle", "bolt", COMMAND, STREAMS, (Input("spout"),)),
            Component("sink", "bolt", ("k",), STREAMS, (Input("middle"),)),
        )
        counts = {"spout": 1, "middle": 1, "sink": 2}
        executors = lay_out(counts, counts)
        self.deployment = Deployment(
            id="t-1-1",
            name="t",
            owner="",
            submitted_at=0,
            status=Status.ACTIVE,
            program=Program(
                code="",
                topology=Topology(components),
                json_conf="{}",
                executors=executors,
                workers_wanted=1,
            ),
            assignment=Assignment(1, (Placement(SLOT, executors),)),
        )
        self.stats, self.now = TopologyStats(), 0.0
        self.stats.follow(self.deployment)
        self.start_worker()

    def start_worker(self):
        self.counters, self.started_at = defaultdict(new_counters), self.now

    def go(self, seconds, rates=(), queued=(), latencies=(), step=1.0, timeouts=()):
        """`rates` is by task and metric. `latencies` are those of the spout's acks in a step."""
        for _ in range(round(seconds / step)):
            self.now += step
            for (task, metric), rate in dict(rates).items():
                source = {MIDDLE: "spout", SPOUT: ""}.get(task, "middle")
                stream = ("", "") if metric == "blocked_secs" else (source, "default")
                self.counters[task][metric, *stream] += rate * step
            for latency in latencies:
                count_acks(self.counters[SPOUT], "", "default", 1, latency)
            report = Report(
                topology_id="t-1-1",
                epoch=1,
                slot=SLOT,
                started_at=self.started_at,
                counters={task: dict(self.counters[task]) for task in range(1, 5)},
                ready=frozenset(range(1, 5)),
                queued=dict(queued),
                timed_out={task: rate * self.now for task, rate in dict(timeouts).items()},
            )
            self.stats.record(report, self.now)
            self.stats.update_histories(self.deployment.program, self.now)
        return self.state()

    def state(self):
        return topology_state(View(self.deployment, self.stats, 1, self.now))


def told(state):
    return " ".join(f"{each.title}. {each.detail}" for each in findings(state))


def test_rates_are_right_whatever_the_beat_and_across_a_restart_and_end_with_the_reports():
    run, rates = (
        Run(),
        {(SPOUT, "emitted"): 100, (SINK, "executed"): 60, (OTHER_SINK, "executed"): 40},
    )
    state = run.go(13, rates, step=1.3)
    assert state.figures.emitted == pytest.approx(100) == state.components[2].edges[0].rate
    run.start_worker()
    assert run.go(2, rates).figures.emitted == pytest.approx(100)
    run.now += 4
    assert run.state().figures.emitted == 0 and "not running" in told(run.state())


def test_a_flows_source_emits_each_record_once_however_many_steps_it_has():
    steps = dict.fromkeys(["read", "parse", "default"], Stream(("value",)))
    run = Run((PYTHON_COMMAND, f"{FLOW_TASKS}.sources:Source"), steps)
    for _ in range(5):
        for step, count in ("read", 100), ("parse", 90), ("default", 90):
            run.counters[SPOUT]["emitted", "", step] += count
        state = run.go(1)
    source = state.components[0]
    assert state.figures.emitted == source.figures.emitted == source.tasks[0].figures.emitted == 100
    assert source.steps["parse"] == 90


def test_percentiles_are_within_a_bucket_of_the_truth():
    figures = Run().go(6, latencies=[each / 1000 for each in range(1, 1001)]).figures
    assert (figures.p50, figures.p95, figures.p99) == pytest.approx((0.5, 0.95, 0.99), rel=0.2)


def test_charts_miss_no_burst_and_stay_small():
    run = Run()
    for offset in range(3):
        run.go(9 + offset)
        run.go(1, {(SPOUT, "failed"): 300})
    run.go(6)
    history = run.stats.histories[None]
    assert sum(3 * each.failed for _, each in history.points(600, run.now)) == pytest.approx(900)

    run.go(2 * 86_400, {(SPOUT, "emitted"): 10}, step=30)
    for seconds in 600, 10_800, 86_400:
        points = history.points(seconds, run.now)
        assert len(points) <= 201 and 0.9 * seconds <= run.now - points[0][0] <= seconds
        assert [each.emitted for _, each in points] == pytest.approx([10] * len(points))


def test_charts_show_an_outage():
    run = Run()
    run.go(10, {(SPOUT, "emitted"): 10})
    for now in range(11, 40):
        run.stats.update_histories(run.deployment.program, now)
    at, last = run.stats.histories[None].points(600, 40)[-1]
    assert at > 30 and last.emitted == 0


def test_a_stalled_task_is_fully_busy_in_the_charts_too():
    run = Run()
    state = run.go(12, queued={SINK: 7})
    assert state.figures.busy == run.stats.histories["sink"].points(600, run.now)[-1][1].busy == 1


def renumbered(deployment, epoch):
    """The spout takes the task id of the sink's second task."""
    counts = {"spout": 2, "middle": 1, "sink": 1}
    program = replace(deployment.program, executors=lay_out(counts, counts))
    return replace(deployment, program=program, assignment=Assignment(epoch))


@pytest.mark.parametrize("has_led_before", [False, True])
def test_a_new_leader_does_not_give_a_task_the_counts_of_its_ids_last_owner(has_led_before):
    run, rates = Run(), {(OTHER_SINK, "acked"): 10}
    run.go(3, rates)
    assert run.stats.totals([OTHER_SINK]) == {("acked", "middle", "default"): 30}
    run.stats = run.stats if has_led_before else TopologyStats()
    run.stats.begin_term(renumbered(run.deployment, 2))
    run.go(3, rates)  # from a worker that has not yet heard of the change
    assert not run.stats.totals([OTHER_SINK])


@pytest.mark.parametrize("event", ["renumbering", "new leader"])
def test_capacity_is_of_the_time_that_was_watched(event):
    run, rates = Run(), {(SINK, "execute_secs"): 0.9}
    run.go(450, step=10)
    run.go(150, rates, step=10)
    assert run.stats.capacity([SINK], run.now) == pytest.approx(0.9 / 4)
    if event == "renumbering":
        run.stats.follow(renumbered(run.deployment, 1))
        run.start_worker()
    else:
        run.stats = TopologyStats()
    run.go(20, rates)
    assert run.stats.capacity([SINK, OTHER_SINK], run.now) == pytest.approx(0.9)


def test_a_headline_says_nothing_twice():
    assert headline("KeyError: 1\nTraceback\nKeyError: 1") == "KeyError: 1"


BUSY = {(task, "execute_secs"): 0.95 for task in (SINK, OTHER_SINK)}


@pytest.mark.parametrize(
    ("rates", "queued", "expected"),
    [
        (BUSY, {}, "sink is the bottleneck. Its busiest task is working 95%"),
        (
            BUSY | {(MIDDLE, "execute_secs"): 1, (MIDDLE, "blocked_secs"): 0.9},
            {MIDDLE: 50},
            "sink is the bottleneck",
        ),
        (BUSY | {(OTHER_SINK, "execute_secs"): 0.1}, {}, "Task 2 is working 95% of the time, and"),
        ({(MIDDLE, "blocked_secs"): 1}, {MIDDLE: 9, SINK: 7}, "Task 2 has 7 tuples waiting"),
        ({(SPOUT, "failed"): 5, (SINK, "failed"): 5, (SINK, "acked"): 15}, {}, "sink fails 5 "),
        ({(SPOUT, "failed"): 5}, {}, "time out after 30 s"),
    ],
)
def test_the_one_cause_is_found(rates, queued, expected):
    state = Run().go(10, rates, queued)
    assert len(findings(state)) == 1 and expected in told(state)


@pytest.mark.parametrize(
    ("timeouts", "larger"),
    [
        ({SPOUT: 50, SINK: 20, OTHER_SINK: 30}, "sink neither acks nor fails 50 tuples a second"),
        ({SPOUT: 50}, "50 tuples a second from spout are not done in time"),
    ],
)
def test_timeouts_are_told_beside_a_bolt_that_fails_tuples(timeouts, larger):
    rates = {(SPOUT, "failed"): 75, (MIDDLE, "failed"): 25, (MIDDLE, "acked"): 75}
    state = Run().go(10, rates, timeouts=timeouts)
    assert [each.title for each in findings(state)] == [larger, "middle fails 25 tuples a second"]


@pytest.mark.parametrize(
    "name", ["orders_enrichment_stage_07_eu_west", "x" * 100, "aB" * 30, "a\nb"]
)
def test_a_name_in_the_graph_is_wrapped_and_never_cut(name):
    lines = node_box(name).lines
    assert "".join(lines) == name and max(map(len, lines)) <= 24


def test_the_death_of_a_worker_is_told_once():
    run = Run()
    run.go(10)
    errors = [ComponentError(10, name, "Worker exited.") for name in ("spout", "middle", "sink")]
    death = Report(topology_id="t-1-1", epoch=1, slot=SLOT, started_at=10, alive=False)
    run.stats.record(replace(death, errors=tuple(errors)), 10)
    assert told(run.state()) == (
        "spout, middle, sink had an error 0s ago, 4 of 4 tasks not running. Worker exited."
    )


def test_a_healthy_topology_has_no_findings_and_shows_no_secret():
    state = Run().go(10, {(SINK, "execute_secs"): 0.6, (SINK, "executed"): 100}, {SINK: 3})
    assert findings(state) == [] and "hunter2" not in repr(state)
    assert state.components[1].command.endswith(" file")


def test_loops_and_long_chains_are_laid_out_within_bounds_and_without_overlap():
    state = Run().go(1)
    first, middle, _ = state.components

    def bolt(number, *sources):
        edges = [replace(middle.edges[0], input=Input(str(each))) for each in sources]
        return replace(middle, id=str(number), edges=edges)

    chain = [bolt(number, number - 1) for number in range(2, 12)]
    drawn = graph(replace(state, components=[replace(first, id="0"), bolt(1, 0, 0, 1, 3), *chain]))
    corners = [corner for _, corner in drawn.nodes]
    assert len(drawn.edges) == 14 and drawn.width < 12 * WIDTH
    for index, (x, y) in enumerate(corners):
        assert 0 <= x <= drawn.width - WIDTH and 0 <= y <= drawn.height - HEIGHT
        assert all(abs(x - a) >= WIDTH or abs(y - b) >= HEIGHT for a, b in corners[:index])

    fan = [replace(first, id="0"), *(bolt(number, 0) for number in range(1, 9))]
    for each in drawn, graph(replace(state, components=fan)):
        labels = [label for *_, label in each.edges]
        assert all(label in route for *_, route, label in each.edges)
        assert all(dist(*pair) >= 32 for pair in combinations(labels, 2))


def test_a_tap_ends_when_no_one_asks_and_each_watcher_gets_each_tuple_once():
    tap_leases, sample = TapLeases(), Sample("spout", 4, "default", "[1]")
    assert tap_leases.watch("spout", ["default"], 0, 0) == []
    tap_leases.record([sample, Sample("spout", 4, "other", "[2]")], 1)
    assert tap_leases.watch("spout", ["default"], 0, 2) == [sample]
    assert tap_leases.watch("spout", ["default"], 2, 3) == []
    assert tap_leases.taps(7) == {("spout", "default")} and not tap_leases.taps(9)
