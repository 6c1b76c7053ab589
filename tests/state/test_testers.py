"""What `squall.testing` shows of a checkpointed topology."""

import pytest

from chains import Holder, Sink, Source, chain
from squall import Bolt, Grouping
from squall.connectors import FileSpout
from squall.state import Tumbling, WindowedBolt
from squall.stream.errors import SquallError
from squall.testing import BoltTester

CHECKPOINTS = {"topology.checkpoints": True}


class Positive(Bolt):
    auto_ack = False
    least = 1

    def process(self, tup):
        (self.ack if tup.values[0] >= self.least else self.fail)(tup)


class Count(WindowedBolt):
    outputs = ["start", "count"]
    window = Tumbling(secs=60)
    time_field = "time"

    def process_window(self, window):
        self.emit([window.start, len(window.values)])


@pytest.mark.parametrize(
    "conf", [{}, CHECKPOINTS, CHECKPOINTS | {"topology.checkpoint.interval.secs": 60}]
)
def test_acked_and_failed_are_what_the_bolt_did(conf):
    with BoltTester(Positive, ["n", "pair"], conf) as tester:
        tester.send([1, (1, 2)], [0, b"x"], [2, None])
        tester.send([0, b"x"])
        tester.advance(5)
        tester.restart()
        assert tester.acked() == [(1, (1, 2)), (2, None)]
        assert tester.failed() == [(0, b"x")] * 2


def test_an_input_that_is_held_is_not_acked_by_a_checkpoint():
    with BoltTester(Holder, ["n"], CHECKPOINTS) as tester:
        tester.send([1], [2])
        tester.instance.ack(tester.instance.got[1])
        tester.advance(1)
        assert (tester.acked(), tester.failed()) == ([(2,)], [])
        with pytest.raises(SquallError, match="never acks"):
            tester.end_input()


def test_a_replay_takes_the_letters_that_now_pass():
    with BoltTester(Positive, ["n"], CHECKPOINTS) as tester:
        tester.send([0], [-1])
        tester.advance(200)
        assert tester.dead_letters() == [(0,), (-1,)]
        tester.instance.least = 0
        tester.replay_dead_letters()
        assert tester.acked() == [(0,)]
        tester.end_input()
        assert tester.dead_letters() == [(-1,)]


def test_the_end_of_the_input_closes_windows_once():
    with BoltTester(Count, ["time"]) as tester:
        tester.send([1], [2], [61])
        assert tester.emitted() == []
        tester.end_input()
        tester.restart()
        assert tester.emitted() == [(0, 2), (60, 1)]
        with pytest.raises(SquallError, match="input has ended"):
            tester.send([3])


def test_it_also_ends_a_source_that_lists_its_splits(tmp_path):
    class Times(Bolt):
        outputs = ["time"]

        def process(self, tup):
            self.emit([int(tup.values.line)])

    class Lines:
        @classmethod
        def spec(cls):
            return FileSpout.spec(path=str(tmp_path / "log"))

    (tmp_path / "log").write_text("1\n2\n61\n")
    with chain(Lines, Times, Count, grouping=Grouping.GLOBAL) as cluster:
        cluster.next_tuple("c0", times=5)
        cluster.end_input()
        assert cluster.emitted("c2") == [(0, 2), (60, 1)]


def test_without_checkpoints_there_is_no_end_and_no_replay():
    with chain(Source, Sink) as cluster:
        for call in cluster.end_input, lambda: cluster.replay_dead_letters("c1"):
            with pytest.raises(SquallError, match=r"Set topology\.checkpoints"):
                call()


def test_advance_moves_the_clock_of_hooks():
    with BoltTester(Sink, ["n"]) as tester:
        tester.advance(2.5)
        assert tester.instance.now() == 2.5
