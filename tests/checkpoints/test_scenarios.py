"""Chosen situations in the simulated cluster, which random faults would seldom or never reach."""

import pytest

from simulation import jobs
from simulation.cluster import Assignment
from simulation.runs import checked_result, keep_asking, run_to_end, run_to_rest, simulated
from squall.checkpoints.participant import Phase
from squall.state.checkpoints.commits import CheckpointTables


def test_no_checkpoints_are_made_while_idle():
    with simulated(jobs.rewinding) as (cluster, outside):
        run_to_rest(jobs.rewinding, cluster, outside)
        cluster.run_for(2)
        before = cluster.progress
        cluster.run_for(30)
        assert cluster.progress == before


def test_a_spout_at_its_pending_limit_brings_the_checkpoint_forward():
    def job(add):
        return add(jobs.Key, add(jobs.Queue))

    with simulated(job, conf={"topology.checkpoint.interval.secs": 3600}) as (cluster, outside):
        # Only each task's last records, which do not reach its limit of 4, may wait for the hour.
        assert cluster.run_until(lambda: len(outside.readers) == jobs.RECORDS, 30)
        assert len(outside.acked) >= jobs.RECORDS - 4 * len(cluster.participants("Queue"))


def test_a_job_does_not_end_while_its_spout_waits_to_replay():
    class Wary(jobs.Queue):
        config = None

        def fail(self, tup_id):
            self.failed_tuples[tup_id] = 6  # so it pauses for some seconds
            super().fail(tup_id)

    def job(add):
        return add(jobs.Key, add(Wary))

    conf = {"topology.until.done": True, "topology.checkpoint.interval.secs": 0.5}
    with simulated(job, conf=conf) as (cluster, outside):
        assert cluster.run_until(lambda: len(outside.readers) == jobs.RECORDS, 10)
        cluster.children("Count")[0].kill()
        run_to_end(cluster)
        assert sorted(row[0] for row in outside.rows) == list(range(jobs.RECORDS))


def test_sources_wait_at_the_bound_on_dead_letters_until_some_are_cleared(monkeypatch):
    monkeypatch.setattr(jobs, "RECORDS", 600)
    with simulated(jobs.poison, conf={"topology.dead.letters.max": 1}) as (cluster, outside):
        assert cluster.run_until(lambda: outside.rows and cluster.progress.problem, 30)
        cluster.run_for(2)
        written = len(outside.rows)
        cluster.run_for(10)
        assert len(outside.rows) == written < 500
        assert "The sources wait" in cluster.progress.problem
        assert any("topology.dead.letters.max" in each for each in cluster.journal.errors)
        cluster.clear_letters()
        assert cluster.run_until(lambda: len(outside.rows) > written, 5)


def test_sources_wait_at_the_bound_on_unacked_inputs_until_they_are_acked(monkeypatch):
    monkeypatch.setattr(jobs, "RECORDS", 600)
    held, acks = [], []

    class Hoards(jobs.Key):
        auto_ack = False
        config = {"topology.tick.tuple.freq.secs": 1}

        def process(self, tup):
            super().process(tup)
            held.append((self, tup))

        def process_tick(self, _):
            for each in [each for each in held if acks and each[0] is self]:
                held.remove(each)
                self.ack(each[1])

    def job(add):
        return add(Hoards, add(jobs.Log))

    with simulated(job, conf={"topology.max.unacked.bytes": 3000}) as (cluster, outside):
        assert cluster.run_until(lambda: held and "[Hoards] holds" in cluster.progress.problem, 30)
        cluster.run_for(2)
        given = len(held)
        cluster.run_for(10)
        assert len(held) == given < 200
        assert any("topology.max.unacked.bytes" in each for each in cluster.journal.errors)
        acks.append(True)
        assert cluster.run_until(lambda: len(outside.rows) >= jobs.RECORDS, 120)
        assert sorted(row[0] for row in outside.rows) == list(range(jobs.RECORDS))


def test_records_that_kill_a_task_are_set_aside_again_after_a_replay():
    with simulated(jobs.poison) as (cluster, outside):
        run_to_rest(jobs.poison, cluster, outside)
        first = {each.id for each in cluster.dead_letters()}
        cluster.rescale()  # the new workers know nothing of those records
        cluster.replay_letters()
        cluster.run_for(15)
        assert first.isdisjoint(each.id for each in cluster.dead_letters())
        assert all("crashed while it had this tuple" in e.reason for e in cluster.dead_letters())
        checked_result(jobs.poison, cluster, outside)


@pytest.mark.parametrize("seed", range(2))
def test_requests_are_answered_while_a_checkpoint_waits_for_the_database(seed):
    with simulated(jobs.requests, seed) as (cluster, outside):
        assert cluster.run_until(lambda: outside.rows, 10)
        asked = keep_asking(cluster)
        for worker in cluster.workers.values():
            worker.storage.stdin.delay(20)
        cluster.run_for(5)
        expected = {id_: text.upper() for id_, text in asked.items()}
        cluster.run_for(2)
        assert {each.phase for each in cluster.participants("Relay")} == {Phase.CUT}
        assert len(expected) > 5 and cluster.answers.items() >= expected.items()


def test_a_request_does_not_wait_with_the_records_in_its_batch():
    class Relay(jobs.Holds):
        outputs = jobs.Relay.outputs

        def process_batch(self, key, tups):
            for tup in tups:
                self.emit([*tup.values, None][:2], anchors=[tup])

    def job(add):
        return jobs.requests(add, Relay)

    with simulated(job) as (cluster, _):
        cluster.run_for(0.7)  # the bolt holds some records until its first tick
        for worker in cluster.workers.values():
            worker.storage.stdin.delay(20)
        ids = [cluster.request("word") for _ in range(6)]
        cluster.run_for(10)
        assert cluster.answers == dict.fromkeys(ids, "WORD")


def test_a_task_may_emit_more_than_its_gate_holds_while_it_restores():
    class Chatty(jobs.Table):
        outputs = ["n"]

        def abort(self):
            super().abort()
            self.emit_all([[n] for n in range(10)])
            self.runtime_context.flush()

    def job(add):
        return add(jobs.Key, add(Chatty, add(jobs.Log)))

    with simulated(job) as (cluster, outside):
        assert cluster.run_until(lambda: outside.rows, 10)


def test_a_spout_that_has_missed_an_assignment_does_not_ack_what_others_have_not_committed():
    def job(add):
        return add(jobs.Key, add(jobs.Queue))

    def assign(slot):
        epoch, program = cluster.assignment.epoch + 1, cluster.assignment.program
        cluster.assignment = Assignment(
            epoch, program, [slot], dict.fromkeys(program.components, 0)
        )
        cluster.tell(slot)

    with simulated(job) as (cluster, outside):
        assign(100)
        assert cluster.run_until(lambda: outside.acked and is_running(cluster), 10)
        cluster.workers[100].storage.stdin.delay(3)
        cluster.run_for(0.5)
        number = cluster.workers[100].agent.coordinator.directive.checkpoint
        assign(101)
        assert cluster.run_until(lambda: cluster.current_workers()[0].children, 1)
        for task in cluster.workers[101].tasks.values():
            task.flowing = False
        assert cluster.run_until(lambda: cluster.progress.checkpoint >= number, 2)
        assign(100)
        assert cluster.run_until(lambda: len(outside.acked) == jobs.RECORDS, 60)
        cluster.run_for(1)
        assert {row[0] for row in outside.rows} == set(range(jobs.RECORDS))


def is_running(cluster):
    return all(each.phase is Phase.RUNNING for each in cluster.participants("Queue"))


def test_a_rollback_is_not_reported_as_a_failure_of_the_database():
    with simulated(jobs.cycle) as (cluster, outside):
        assert cluster.run_until(lambda: outside.rows, 10)
        coordinator, other = cluster.current_workers()[:2]
        other.storage.stdin.delay(1)
        cluster.run_for(0.9)
        cluster.cut_off(coordinator.slot, other.slot, 0.5)
        coordinator.agent.roll_back("a task has restarted")
        run_to_rest(jobs.cycle, cluster, outside)
        assert cluster.journal.errors == []


def test_a_database_that_keeps_failing_is_reported_and_loses_nothing(monkeypatch):
    with simulated(jobs.cycle) as (cluster, outside):
        assert cluster.run_until(lambda: outside.rows, 10)
        with monkeypatch.context() as patch:
            patch.setattr(CheckpointTables, "add_parts", lambda *_: 1 / 0)
            cluster.run_for(5)
        assert any("ZeroDivisionError" in each for each in cluster.journal.errors)
        run_to_rest(jobs.cycle, cluster, outside)
        checked_result(jobs.cycle, cluster, outside)
