"""Which splits the coordinator tells of."""

from types import SimpleNamespace

import msgspec

from squall.checkpoints.event_time import SplitRecord
from squall.checkpoints.messages import Split, SplitState
from squall.checkpoints.split_report import lags_of, most_telling


def test_of_many_splits_the_one_that_holds_time_back_comes_first_and_all_count_as_lag():
    listed = [Split(f"p{n}", SplitState.BEHIND, lag=n) for n in range(500)]
    listed += [Split("done", SplitState.FINISHED, lag=0, lag_unit="bytes"), Split("unknown")]
    splits = SimpleNamespace(records={n: SplitRecord("in", e, 0) for n, e in enumerate(listed)})
    watermarks = {
        name: SimpleNamespace(held_by=held_by, seen={3: SimpleNamespace(time=time)})
        for name, held_by, time in [("sums", "p3 of [in]", 7), ("joins", "[sums]", 5)]
    }
    first, *rest = most_telling(splits, watermarks)
    assert (first.split.name, first.time, first.holds_back) == ("p3", 5, ["sums"])
    assert [each.split.lag for each in rest] == list(range(499, 400, -1))
    assert lags_of(splits) == [("in", "records", sum(range(500))), ("in", "bytes", 0)]


def test_amounts_that_are_fractions_reach_the_worker():
    sent = msgspec.msgpack.encode(Split("feed", done=0.9, total=10.0, lag=2.7, lag_unit="seconds"))
    split = msgspec.msgpack.decode(sent, type=Split)
    assert (split.done, split.total, split.lag) == (1, 10, 3)
