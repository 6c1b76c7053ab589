"""Whole topologies through crashes, partitions and stale coordinators, in simulated time."""

import pytest

from hostile import SCALE
from simulation import jobs
from simulation.runs import (
    WrongResultError,
    checked_result,
    keep_asking,
    run_to_end,
    run_to_rest,
    simulated,
)
from squall.checkpoints.bolts import BoltParticipant
from squall.checkpoints.participant import BARRIER_STREAM, Participant, Phase
from squall.state.checkpoints.commits import CheckpointTables

SEEDS, FAULTS = 3, 12


def result_of(job, seed, faults):
    """With an odd seed the job ends, and its result must be whole at that moment."""
    until_done = seed % 2 == 1
    with simulated(job, seed, faults, {"topology.until.done": until_done}) as (cluster, outside):
        asked = keep_asking(cluster) if job is jobs.requests else {}
        if until_done:
            run_to_end(cluster)
        else:
            run_to_rest(job, cluster, outside)
            cluster.faults_left = 0
            cluster.rescale()  # what is wrong with the last checkpoint shows when it is restored
            run_to_rest(job, cluster, outside)
        assert all(answer in (None, asked[id_].upper()) for id_, answer in cluster.answers.items())
        return checked_result(job, cluster, outside)


@pytest.mark.parametrize("job", jobs.SET_ASIDE, ids=lambda job: job.__name__)
def test_fuzzed_faults_change_no_result(job):
    without_faults = result_of(job, 1, faults=0)
    for seed in range(SEEDS * SCALE):
        assert result_of(job, seed, FAULTS) == without_faults


@pytest.mark.parametrize("component", ["Log", "Picky", "Count", "Table"])
def test_a_new_task_count_restarts_only_that_component(component):
    job = jobs.rewinding
    with simulated(job, seed=2) as (cluster, outside):
        cluster.run_until(lambda: len(outside.rows) >= 10, 60)
        # Holds is left out, because it restarts at any rollback for the tuples that it holds.
        before = {name: cluster.children(name) for name in ("Log", "Picky", "Count", "Table")}
        cluster.resize(component, may_fail=False)
        run_to_rest(job, cluster, outside)
        restarted = [
            name for name, each in before.items() if set(each) != set(cluster.children(name))
        ]
        assert restarted == [component]
        checked_result(job, cluster, outside)


def break_fence(monkeypatch):
    commit = CheckpointTables.commit

    def commit_for_any_attempt(self, attempt, *rest):
        commit(self, self.head().attempt, *rest)

    monkeypatch.setattr(CheckpointTables, "commit", commit_for_any_attempt)


def break_count(monkeypatch):
    admit = BoltParticipant.admit

    def admit_any_barrier(self, batch):
        if batch.stream == BARRIER_STREAM:
            self._received[batch.source] = int(batch.payloads[0])
        return admit(self, batch)

    monkeypatch.setattr(BoltParticipant, "admit", admit_any_barrier)


def break_gate(monkeypatch):
    send = Participant.send

    def send_at_once(self, batches):
        send(self, batches)
        for batch in self._take_gate() if self.phase is Phase.CUT else ():
            self._release(batch)

    monkeypatch.setattr(Participant, "send", send_at_once)


@pytest.mark.parametrize("damage", [break_fence, break_count, break_gate])
def test_the_simulation_notices_a_broken_protocol(damage, monkeypatch):
    damage(monkeypatch)
    with pytest.raises(WrongResultError):
        for seed in range(200):
            result_of(jobs.rewinding, seed, FAULTS)
