"""Components with `async def` hooks."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from chains import AwaitedPicky, Holder, Source, chain, rows
from squall import (
    Bolt,
    Split,
    Spout,
    Tuples,
)
from squall.runtime.python.plain import PlainBolt, PlainSpout
from squall.testing import BoltTester
from waiting import until


def test_asynchronous_calls_overlap_up_to_the_limit_and_keep_their_anchors():
    class Fetch(Bolt):
        outputs = ["value"]
        concurrency = 5
        active = most = 0

        async def process(self, tup):
            self.active += 1
            self.most = max(self.most, self.active)
            for _ in range(20 + tup.values.value % 7):
                await asyncio.sleep(0)
            self.emit(tup.values)
            self.active -= 1

    class Judge(Bolt):
        def process(self, tup):
            if tup.values.value % 10 == 0:
                self.fail(tup)

    with chain(Source, Fetch, Judge) as cluster:
        cluster.feed("c0", *rows(range(100)))
        assert cluster.instances("c1")[0].most == 5
        assert sorted(cluster.failed("c0")) == list(range(0, 100, 10))
        assert len(cluster.acked("c0")) == 90


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, KeyboardInterrupt])
def test_whatever_ends_an_asynchronous_call_fails_its_tuple(error):
    class Abandoned(Bolt):
        exit_on_exception = False

        async def process(self, tup):
            raise error

    with BoltTester(Abandoned, ["value"]) as tester:
        tester.send([0])
        assert tester.failed() == [(0,)]


@pytest.mark.parametrize("way", ["executor", "thread"])
def test_an_asynchronous_calls_emit_from_another_thread_is_anchored(way):
    class Offloading(Bolt):
        outputs = ["value"]

        async def process(self, tup):
            if way == "executor":
                await asyncio.get_running_loop().run_in_executor(None, self.emit, tup.values)
            else:
                with ThreadPoolExecutor() as pool:
                    await asyncio.wrap_future(pool.submit(self.emit, tup.values))

    with chain(Source, Offloading, Holder) as cluster:
        cluster.feed("c0", [1])
        assert len(cluster.instances("c2")[0].got) == 1 and cluster.acked("c0") == []


def test_a_forgotten_tester_leaves_no_thread():
    before = set(threading.enumerate())
    BoltTester(AwaitedPicky, ["value"]).send([1])
    gc.collect()
    until(lambda: set(threading.enumerate()) <= before)


def test_a_coroutine_that_nothing_would_await_is_an_error():
    class Wrapped(Bolt):
        def process(self, tup):
            return asyncio.sleep(0)

    with pytest.raises(TypeError, match="async def"):
        BoltTester(Wrapped, ["value"]).send([1])


def test_calls_in_progress_are_cancelled_before_close():
    events = []

    class Waits(Bolt):
        async def process(self, tup):
            try:
                await asyncio.Event().wait()
            finally:
                events.append("call ended")

        async def close(self):
            events.append("close")

    operator = Waits().create_operator()
    task = PlainBolt(operator, iter([]), lambda message: None)
    task.start({"conf": {}, "context": {"taskid": 1, "task->component": {"1": "b"}}}, None, None)
    operator.process(Tuples(["1"], "source", "default", 2, [(1,)]))
    operator.close()
    assert events == ["call ended", "close"]
    task.call_closers()


def test_splits_may_be_the_only_async_hook():
    class Lists(Spout):
        async def splits(self):
            return [Split("only")]

    operator = Lists().create_operator()
    task = PlainSpout(operator, iter([]), lambda message: None)
    task.start({"conf": {}, "context": {"taskid": 1, "task->component": {"1": "s"}}}, None, None)
    assert operator.splits() == [Split("only")]
    task.call_closers()
