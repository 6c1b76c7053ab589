"""The time that a child is said to have worked, when the worker has not been watching."""

import pytest

from squall.multilang.backlog import Backlog
from squall.stream.anchors import Receipt
from squall.stream.counters import new_counters
from squall.worker.child.work_time import WorkTime

GAP = 0.002  # between the turns of a busy worker


def worked(turns_for_each, runnable, always_one_more=False):
    """The share of 1,000 turns, in which a tuple is finished and another sent every so many."""
    counters, now = new_counters(), 0.0
    backlog = Backlog(counters, now)
    for _ in range(1000 // turns_for_each):
        receipt = Receipt("spout", "default", now)
        backlog.add([b"[]"] * (1 + (always_one_more and not backlog)), receipt)
        for _ in range(turns_for_each):
            before, now = now, now + GAP
        backlog.advance(backlog.consumed + 1, now, now - before)
    WorkTime().settle(counters, runnable * now)
    assert {key[0] for key in counters} == {"executed", "execute_secs"}
    return counters["execute_secs", "spout", "default"] / now


def test_a_child_that_is_done_at_each_look_has_worked_only_while_it_ran():
    assert worked(1, runnable=0.05) == pytest.approx(0.05)


def test_one_that_always_has_work_is_busy_even_if_it_only_waits_for_a_server():
    assert worked(1, runnable=0.05, always_one_more=True) == pytest.approx(1)


def test_one_that_outlasts_some_looks_has_worked_until_halfway_to_the_last():
    assert worked(5, runnable=0.05) == pytest.approx(4.5 / 5)


def test_no_more_is_granted_than_was_in_doubt():
    assert worked(1, runnable=3) == pytest.approx(1)
