"""The programs of state.md on timers and folding."""

from squall.testing import BoltTester


def test_unpaid_emits_the_orders_that_are_not_paid_in_time(block):
    program = block("docs/state.md", "class Unpaid(").run()
    with BoltTester(program["Unpaid"], fields=["order", "event", "time"], key=["order"]) as unpaid:
        unpaid.send([1, "placed", 0], [2, "placed", 10], [1, "paid", 800], [3, "placed", 850])
        unpaid.restart()
        assert unpaid.emitted() == []
        unpaid.send([4, "placed", 920], [4, "paid", 930])
        assert unpaid.emitted() == [(2,)]
        unpaid.send([3, "paid", 5000], [4, "sent", 5001])
        assert unpaid.emitted()[-1] == (3,)


def test_revenue_sums_the_last_hour_each_minute(block):
    program = block("docs/state.md", "class Revenue(").run()
    with BoltTester(program["Revenue"], fields=["shop", "time", "cents"], key=["shop"]) as revenue:
        revenue.send(["a", 10, 100], ["a", 70, 20], ["a", 3700, 3], ["a", 3701, 4])
        both = [("a", end, 120) for end in range(120, 3660, 60)]
        assert revenue.emitted() == [("a", 60, 100), *both, ("a", 3660, 20)]
