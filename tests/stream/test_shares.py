"""A shuffle gives fewer tuples to a task that holds the others up, and is otherwise even."""

from collections import Counter

import pytest

from squall.stream.batch import BatchQueue
from squall.stream.groupings import Shares, chooser
from squall.stream.topology import Input

STEPS = 50  # in a second


class Shuffle:
    """A sender with endless tuples, which waits while any queue is full."""

    def __init__(self, rates):
        self.rates, self.shares = rates, Shares()
        self.queues = {task: BatchQueue() for task in range(len(rates))}
        self.choose = chooser(Input("spout"), [], tuple(self.queues), shares=self.shares)

    def run(self, seconds):
        """Return the tuples a second that each task has finished."""
        done = Counter()
        for step in range(1, seconds * STEPS + 1):
            for task, queue in self.queues.items():
                queue.limit = self.rates[task] // 4
            while not any(each.full for each in self.queues.values()):
                self.queues[self.choose([])[0]].count += 1
            for task, queue in self.queues.items():
                done[task] += (finished := min(queue.count, self.rates[task] // STEPS))
                queue.count -= finished
            if step % STEPS == 0:
                self.shares.pulse([tuple(self.queues)], self.queues)
        return [done[task] / seconds for task in self.queues]


@pytest.mark.parametrize("slow", [50, 250, 500])
def test_one_slow_task_does_not_hold_the_others_to_its_rate(slow):
    shuffle = Shuffle([1000, 1000, 1000, slow])
    shuffle.run(10)
    assert sum(shuffle.run(20)) > 0.85 * sum(shuffle.rates)


def test_a_task_that_has_recovered_gets_its_turns_back():
    shuffle = Shuffle([1000, 1000, 50])
    shuffle.run(10)
    shuffle.rates[2] = 1000
    shuffle.run(25)
    assert not shuffle.shares.reduced


def test_tasks_of_equal_speed_get_equal_shares():
    assert Shuffle([1000] * 3).run(10) == [1000] * 3


def test_a_short_lag_or_a_task_that_is_restarting_changes_no_share():
    shuffle = Shuffle([1000, 50])
    shuffle.run(2)
    shuffle.rates[1] = 0
    shuffle.run(10)
    assert not shuffle.shares.reduced
