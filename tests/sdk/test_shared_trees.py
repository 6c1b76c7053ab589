"""A spout's `emit_all`."""

import pytest

from squall import ReliableSpout, Spout
from squall.testing import SpoutTester


def spout_of(*rows, base=Spout):
    class Many(base):
        outputs = ["value"]

        def next_tuple(self):
            self.emit_all([[each] for each in rows], range(len(rows)))

    return Many


def test_its_tuples_are_acked_together_fail_together_and_are_replayed_apart():
    with SpoutTester(spout_of("a", "b")) as tester:
        acked, failed = tester.cluster.acked, tester.cluster.failed
        tester.next_tuple()
        tester.ack(["a"])
        assert acked("tested") == []
        tester.ack(["b"])
        assert acked("tested") == [0, 1]
        tester.next_tuple()
        tester.ack(["a"])
        tester.fail(["b"])
        assert failed("tested") == [0, 1]
        tester.next_tuple()
        tester.fail(["b"])
        tester.ack(["a"])
        assert (acked("tested"), failed("tested")) == ([0, 1, 0], [0, 1, 1])


def test_without_acking_each_id_is_acked_at_once():
    with SpoutTester(spout_of("a", "b"), {"topology.acker.executors": 0}) as tester:
        tester.next_tuple()
        assert tester.cluster.acked("tested") == [0, 1]


def test_a_reliable_spout_replays_them():
    with SpoutTester(spout_of("a", "b", base=ReliableSpout)) as tester:
        tester.next_tuple()
        tester.fail(["a"])
        assert tester.emitted() == [("a",), ("b",), ("a",)]


@pytest.mark.parametrize("bad", [object(), "x" * 5000], ids=["type", "size"])
def test_a_row_that_cannot_be_sent_is_named_and_the_rest_go(bad):
    with SpoutTester(spout_of("a", bad, "c"), {"topology.max.tuple.bytes": 4096}) as tester:
        with pytest.raises(ValueError, match="1 of the rows") as raised:
            tester.next_tuple()
        assert [tup_id for tup_id, _ in raised.value.errors] == [1]
        assert tester.emitted() == [("a",), ("c",)]
