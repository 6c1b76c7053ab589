"""How much work is put before a task, with a clock that the test moves."""

from unittest.mock import Mock

import pytest

from chains import Sink, Source, chain
from squall.worker import waiter


def turns_of(cost, conf, par=1):
    """The tuples that a spout sends in each request, and the most requests that wait for it."""
    sizes = []

    class Steady(Source):
        def next_tuple(self):
            cluster.now += cost
            self.emit([0], tup_id=0)
            sizes[-1] += 1

    cluster = chain(Steady, Sink, par=par, conf=conf)
    (run,) = cluster._runs_of("c0")
    ask, run.child.ask = run.child.ask, lambda wanted: sizes.append(0) or ask(wanted)
    cluster._tasks[run._session.task.id].flowing = True
    ahead = []
    for _ in range(80):
        for _ in range(3):
            run._session.pump(cluster.now, True)
        ahead.append(run._session._unanswered)
        cluster._exchange.settle()
        for each in cluster._runs.values():
            each.turn()
    return [each for each in sizes if each], max(ahead[1:])


@pytest.mark.parametrize(("tasks", "largest"), [(1, 200), (8, 512)])
def test_a_quick_spout_fills_its_window_in_batches_that_suit_its_bolts(tasks, largest):
    sizes, most_ahead = turns_of(0, {"topology.max.spout.pending": 800}, tasks)
    assert (max(sizes), most_ahead) == (largest, 2)


def test_a_spout_that_waits_for_its_source_sends_each_tuple_at_once_and_hears_between():
    sizes, most_ahead = turns_of(0.004, {})
    assert (set(sizes), most_ahead) == ({1}, 1)


@pytest.mark.parametrize(("delay", "least", "most"), [(0.00005, 0.99, 1), (0.001, 0, 0)])
def test_a_worker_stays_awake_only_for_quick_answers(monkeypatch, delay, least, most):
    assert least <= awake_share(monkeypatch, delay, needs_our_processor=False) <= most


def test_a_worker_seldom_stays_awake_if_that_holds_the_child_up(monkeypatch):
    assert awake_share(monkeypatch, 0.00005, needs_our_processor=True) < 0.1


def awake_share(monkeypatch, delay, needs_our_processor):
    clock, awake = Mock(now=0.0), set()

    def poll(millis):
        if millis:
            clock.now += delay
            return ["answer"]
        awake.add(number)
        clock.now += 0.00001
        return [] if needs_our_processor or clock.now < began + delay else ["answer"]

    monkeypatch.setattr(waiter, "monotonic", lambda: clock.now)
    own = waiter.Waiter()
    for number in range(1000):  # noqa: B007
        began = clock.now
        assert own.wait(Mock(poll=poll), 1) == ["answer"]
    return len(awake) / 1000
