"""With checkpoints, what a failed call has emitted never leaves, however it was emitted."""

from contextlib import suppress

import pytest

from chains import Source, chain, rows
from squall import Bolt, Spout

CHECKPOINTS = {"topology.checkpoints": True}


class FlushingLock:
    """Flushes each time the task lets go of its lock, as the flusher thread might."""

    def __init__(self, task):
        self._task, self._depth = task, 0

    def acquire(self):
        self._depth += 1

    def release(self, *_):
        if self._depth == 1:
            self._task.flush()
        self._depth -= 1

    __enter__, __exit__ = acquire, release


def delivered(bolt, values):
    seen = []

    class Sink(Bolt):
        def process(self, tup):
            seen.append(tup.values.value)

    with chain(Source, bolt, Sink, conf=CHECKPOINTS, raise_errors=False) as cluster:
        cluster.feed("c0", *rows(values))
        cluster.advance(60)
        assert cluster.dead_letters("c1") == []
    return seen


@pytest.mark.parametrize("is_routed_alone", [False, True])
@pytest.mark.parametrize("flushes_often", [False, True])
def test_an_anchor_that_was_acked_before_the_emit_does_not_release_it(
    is_routed_alone, flushes_often
):
    failures = {3, 6}

    class Join(Bolt):
        outputs = ["value"]
        first = None

        def initialize(self, conf, context):
            if flushes_often:
                self.runtime_context.lock = FlushingLock(self.runtime_context)

        def process(self, tup):
            self.first = self.first or tup
            self.emit(tup.values, anchors=[self.first, tup], need_task_ids=is_routed_alone)
            if tup.values.value in failures:
                failures.remove(tup.values.value)
                raise ConnectionError

    assert sorted(delivered(Join, range(10))) == list(range(10))


def test_a_flush_cannot_release_the_emits_of_an_own_call_that_raises():
    class Timed(Bolt):
        outputs = ["value"]

        def process(self, tup):
            self.set_timer(1)

        def process_timer(self):
            task = self.runtime_context
            with suppress(ConnectionError), task.own_call():
                self.emit(["dropped"])
                task.lock = FlushingLock(task)
                raise ConnectionError
            with task.own_call():
                self.emit(["kept"])

    assert delivered(Timed, [1]) == ["kept"]


@pytest.mark.parametrize("is_routed_alone", [False, True])
@pytest.mark.parametrize("acks", [True, False])
def test_an_untracked_input_holds_its_emits_if_the_bolt_is_sure_to_ack(is_routed_alone, acks):
    seen, failures = [], {2} if acks else set()

    class WithoutIds(Spout):
        outputs = ["value"]
        last = 0

        def next_tuple(self):
            if self.last < 3:
                self.last += 1
                self.emit([self.last])

    class Flaky(Bolt):
        outputs = ["value"]
        auto_ack = acks

        def process(self, tup):
            self.emit(tup.values, need_task_ids=is_routed_alone)
            if tup.values.value in failures:
                failures.clear()
                raise ConnectionError

    class Sink(Bolt):
        def process(self, tup):
            seen.append(tup.values.value)

    with chain(WithoutIds, Flaky, Sink, conf=CHECKPOINTS, raise_errors=False) as cluster:
        cluster.next_tuple("c0", times=3)
        cluster.advance(10)
        assert sorted(seen) == [1, 2, 3]


def test_emits_that_are_released_together_travel_together():
    sizes, seen = [], []

    class Holding(Bolt):
        outputs, auto_ack = ["value"], False

        def initialize(self, conf, context):
            self.held = []

        def process(self, tup):
            self.emit(tup.values)
            self.held.append(tup)
            if len(self.held) == 50:
                self.runtime_context.flush()
                self.ack_all(self.held)

    class Sink(Bolt):
        def process_all(self, tups):
            sizes.append(len(tups))
            seen.extend(tups.column("value"))

    with chain(Source, Holding, Sink, conf=CHECKPOINTS) as cluster:
        cluster.feed("c0", *rows(range(50)))
    assert seen == list(range(50)) and len(sizes) < 10
