"""How long the coordinator waits between checkpoints, when the conf does not say."""

import pytest

from squall.checkpoints.coordinator import Coordinator
from squall.checkpoints.messages import CommitStored, Recovered, Status, Want
from squall.checkpoints.plan import Plan
from squall.checkpoints.records import Commit
from squall.stream.topology import Topology


def wait_after(durations):
    coordinator, now = Coordinator(Plan(Topology(()), {}), workers=1, epoch=0), 0.0

    def report(written):
        status = Status(1, 1, True, Want.SOON, written, {})
        coordinator.on_status(0, status)
        coordinator.pump(now, present=0)

    coordinator.may_run = True
    report(0)
    coordinator.on_recovered(Recovered(1, 0, Commit(state_id="id"), {}, 0), now)
    for number, seconds in enumerate(durations, 1):
        now += 100
        report(number - 1)
        now += seconds
        report(number)
        coordinator.on_commit_stored(CommitStored(1, number, None), now)
    report(len(durations))
    return coordinator.wake_at - now


def test_one_stall_does_not_put_off_the_next_checkpoint():
    assert wait_after([0.1, 0.1, 8]) == pytest.approx(0.5)


def test_checkpoints_that_stay_slow_come_less_often():
    assert wait_after([0.1, 2, 2]) == pytest.approx(6)
