"""What Nimbus and the supervisor decide to do, with time passed in."""

from collections import defaultdict

import pytest
from msgspec.structs import replace

from records import deployment, program, slots
from squall.checkpoints.messages import Progress
from squall.cluster.protocol.messages import Built, Report, SupervisorHello, WorkerSpec
from squall.cluster.settings.keys import ClusterSettings
from squall.cluster.store.records import Assignment, Outcome, Placement, Status
from squall.nimbus import lifecycle, programs
from squall.nimbus.master import describe_changes
from squall.nimbus.reconcile import Observed, Remove, reconcile
from squall.nimbus.stats.topology import TopologyStats
from squall.nimbus.submission import program_of
from squall.nimbus.supervisors import Registration, Supervisors
from squall.stream.errors import SquallError
from squall.stream.topology import Component, Input, Stream, Topology
from squall.supervisor.plan import Launch, Stop, Update, plan

A, B, C = slots(3, 1)


class World:
    def __init__(self, offered=(A, B), **settings):
        self.offered, self.lost = set(offered), set()
        self.settings = ClusterSettings(**settings)
        self.builds = {slot.supervisor: {} for slot in offered}
        self.stats = defaultdict(TopologyStats)
        self.topology = deployment()
        self.step()

    def step(self, now=0, leading_secs=1000):
        seen = Observed(
            self.offered,
            self.lost.__contains__,
            self.stats,
            {},
            self.settings,
            now,
            leading_secs,
            builds=self.builds,
        )
        for action in reconcile([self.topology], seen):
            self.topology = None if isinstance(action, Remove) else action.deployment
        return self.topology

    def report(self, now=0, only=None, **fields):
        for slot in [only] if only else self.topology.slots:
            epoch = self.topology.assignment.epoch
            report = Report(topology_id="", epoch=epoch, slot=slot, started_at=0, **fields)
            self.stats[self.topology.id].record(report, now)


@pytest.mark.parametrize("drained", [True, False])
def test_a_killed_topology_goes_when_drained_or_at_its_deadline(drained):
    world = World()
    world.topology = lifecycle.kill(world.topology, None, now=100)
    assert world.step(129)
    world.report(drained={} if drained else None)
    assert world.step(129 if drained else 130) is None


def test_executors_leave_a_lost_host_unless_reassignment_is_off():
    for reassign, expected in (True, [A, C]), (False, [A, B]):
        world = World(reassign=reassign)
        world.offered, world.lost = {A, C}, {B}
        assert world.step().slots == expected


@pytest.mark.parametrize(("had_run", "allowed"), [(True, 30), (False, 120)])
def test_a_slot_whose_worker_cannot_start_is_left_for_a_free_one(had_run, allowed):
    world = World()
    if had_run:
        world.report()
    for now in 1000, 1010:
        world.report(now, only=B, alive=False)
    assert world.step(5000).slots == [A, B]
    world.offered.add(C)
    assert world.step(1000 + allowed - 1).slots == [A, B]
    assert world.step(1000 + allowed).slots == [A, C]


def test_a_short_topology_drains_before_it_spreads():
    world = World(offered=[A])
    world.offered.add(B)
    assert world.step().draining and world.step().slots == [A]
    world.report(drained={})
    assert not world.step().changing and world.topology.slots == [A, B]


@pytest.mark.parametrize(
    ("report", "now", "code", "rollback_reason"),
    [
        ({"ready": frozenset([1, 2])}, 1, "new", None),
        ({"crash": "boom"}, 1, "00", "boom"),
        ({"ready": frozenset([1])}, 999, "00", "Its tasks did not all start in time."),
    ],
)
def test_an_update_is_on_trial_until_its_tasks_have_started(report, now, code, rollback_reason):
    world = World()
    world.report(crash="of the old version")
    world.topology = lifecycle.restart(world.topology, program(code="new"), 0, now=0)
    assert world.step().trial and world.step().program.code == "new"
    with pytest.raises(SquallError, match="already being"):
        lifecycle.change(world.topology, program(), 0, now=0)
    world.report(**report)
    after = world.step(now)
    assert (after.changing, after.program.code, after.rollback_reason) == (
        False,
        code,
        rollback_reason,
    )


def test_a_new_leader_hears_the_workers_before_it_judges_a_trial():
    world = World()
    world.topology = lifecycle.restart(world.topology, program(code="new"), 0, now=0)
    world.step()
    assert world.step(now=999, leading_secs=1).trial
    world.report(ready=frozenset([1, 2]))
    assert (world.step(now=999).program.code, world.topology.changing) == ("new", False)


def test_workers_are_not_stopped_for_an_update_that_nobody_can_start():
    world = World()
    before = world.topology.assignment
    world.topology = lifecycle.restart(world.topology, program(code="new"), 0, now=0)
    world.offered = set()
    assert world.step(leading_secs=1).change
    after = world.step()
    assert (after.assignment, after.program.code, after.changing) == (before, "00", False)
    assert "No supervisor" in after.rollback_reason


def places(topology):
    workers = topology.assignment.workers
    return {(e.component, e.first): each.slot for each in workers for e in each.executors}


@pytest.mark.parametrize("has_crashed", [False, True])
def test_a_new_task_count_is_on_trial_and_moves_no_other_task(has_crashed):
    world, streams = World(), {"default": Stream(("n",))}
    source = Component("spout", "spout", ("x",), streams, parallelism=3)
    parts = source, Component("bolt", "bolt", ("x",), {}, (Input("spout"),), parallelism=3)
    old = program_of(Topology(parts), {"topology.workers": 2}, "00")
    executors = old.executors
    uneven = Assignment(1, (Placement(A, executors[3:]), Placement(B, executors[:3])))
    world.topology = deployment(program=old, assignment=uneven)
    new = programs.rebalanced(old, None, {}, {"bolt": 1}, {})
    assert new.identity == old.identity
    world.topology = lifecycle.change(world.topology, new, 0, now=0)
    spouts = {("spout", task): A for task in (4, 5, 6)}
    assert places(world.step()) == spouts | {("bolt", 7): B} and world.topology.trial

    world.report(ready=frozenset([4, 5, 6, 7]), crash="boom" if has_crashed else None)

    bolts = (1, 2, 3) if has_crashed else (7,)
    assert places(world.step()) == spouts | {("bolt", task): B for task in bolts}
    assert not world.step().changing
    again = programs.rebalanced(world.topology.program, None, {}, {"bolt": 2}, {})
    assert [each.first for each in again.executors] == [4, 5, 6, 8, 9]


def staged_world():
    world = World()
    world.topology = lifecycle.stage(world.topology, program(code="new"), 7, now=5)
    world.builds[A.supervisor] = {world.topology.id: Built(world.topology.id, 5, None)}
    return world


def test_an_update_drains_only_when_every_host_has_built_it():
    world = staged_world()
    id_ = world.topology.id
    world.builds[B.supervisor] = {id_: Built(id_, 4, "of an earlier update")}
    assert world.step(100).changing and not world.topology.draining
    with pytest.raises(SquallError, match="already being"):
        lifecycle.change(world.topology, program(), 0, now=0)
    world.builds[B.supervisor] = {id_: Built(id_, 5, None)}
    assert (world.step(100).change.deadline, world.topology.staged) == (107, None)


@pytest.mark.parametrize(("problem", "reason"), [("no uv", "host1: no uv"), (None, "within 180 s")])
def test_an_update_that_is_not_built_pauses_nothing(problem, reason):
    world = staged_world()
    before = world.topology
    if problem:
        world.builds[B.supervisor] = {before.id: Built(before.id, 5, problem)}
    after = world.step(185)
    assert reason in after.rollback_reason
    assert after == replace(before, staged=None, rollback_reason=after.rollback_reason)


def test_an_update_waits_for_an_absent_supervisor_only_just_after_a_failover():
    world = staged_world()
    world.offered.remove(B)
    del world.builds[B.supervisor]
    assert world.step(10, leading_secs=1).staged
    assert world.step(10).draining


def test_a_slot_is_lost_only_when_its_supervisor_and_its_worker_are_silent():
    supervisors = Supervisors(timeout=60, now=0)
    assert [supervisors.is_lost(A, now) for now in (59, 60)] == [False, True]
    hello = SupervisorHello(A.supervisor, A.host, (A.port,), 0)
    supervisors.join(Registration(hello, 100, None))
    supervisors.join(Registration(replace(hello, is_proxy=True), 130, None))
    assert [supervisors.is_lost(A, now) for now in (189, 190)] == [False, True]
    supervisors.reset_timeouts(500)
    assert [supervisors.is_lost(A, now) for now in (559, 560)] == [False, True]


def test_a_worker_is_restarted_only_for_another_program():
    old = WorkerSpec(deployment(), A, "{}", "", "")
    wider = program(workers_wanted=5)
    told = replace(
        old, deployment=deployment(status=Status.INACTIVE, assignment=Assignment(5), program=wider)
    )
    other = replace(old, deployment=deployment(program=program(restarts=1)))
    assert plan({1: old}, {}) == [Launch(old)]
    assert plan({1: old}, {1: old}) == plan({1: other}, {1: None}) == []
    assert list(map(type, plan({1: told, 2: other}, {1: old, 2: old, 3: old}))) == [
        Update,
        Stop,
        Stop,
    ]


def test_a_finished_job_is_killed_with_its_outcome_on_record():
    world = World()
    world.report(checkpoints=Progress(new_dead_letters=2))
    assert world.step().status is Status.ACTIVE
    world.report(checkpoints=Progress(new_dead_letters=3, is_finished=True))
    assert world.step().status is Status.KILLED
    world.stats.clear()  # as after a failover
    world.report(checkpoints=Progress())  # of a worker that has restarted
    assert world.step().outcome == Outcome(is_finished=True, set_aside=3, open_windows=0)
    world.report(drained={})
    assert world.step() is None


def test_a_rollback_takes_one_line_of_the_log():
    before = deployment()
    after = replace(before, rollback_reason="Task 1 exited.\nTraceback (most recent call last):")
    assert describe_changes(before, after) == ["goes back to its old version: Task 1 exited."]
