"""Bolts that handle many tuples at once."""

import asyncio
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chains import Holder, Picky, Reliable, Sink, Source, chain, rows
from squall import (
    BatchingBolt,
    Bolt,
    TicklessBatchingBolt,
)
from squall.stream.exchange import Exchange
from squall.testing import BoltTester


@pytest.mark.parametrize("fault", ["here", "downstream", "timeout"])
def test_a_poison_tuple_in_a_batch_takes_no_other_with_it(fault):
    class Bulk(Bolt):
        outputs = ["value"]
        exit_on_exception = False

        def process_all(self, tups):
            self.emit_all([[n if fault != "here" else 1 / n] for n in tups.column("value")])

    class Last(Picky):
        exit_on_exception = False
        auto_fail = fault != "timeout"

    class Impatient(Reliable):
        max_fails = 3

    cluster = chain(Impatient, Bulk, Last)
    cluster.feed("c0", *rows(range(1, 300)), tup_ids=range(-299, 0))
    cluster.feed("c0", *rows([3, 0, 5, 6]))
    cluster.advance(200)
    assert Counter(cluster.failed("c0")) == {0: 1, 1: 4, 2: 1, 3: 1}
    assert cluster.errors("c0") == ["Dropped tuple 1 after 3 replays: [0]"]


class Summing:
    outputs = ["key", "sum"]

    def group_key(self, tup):
        return tup.values.value % 2

    def process_batch(self, key, tups):
        self.emit([key, sum(each.values.value for each in tups)])


class Awaiting(Summing):
    async def process_batch(self, key, tups):
        await asyncio.sleep(0)
        super().process_batch(key, tups)


@pytest.mark.parametrize("hooks", [Summing, Awaiting])
@pytest.mark.parametrize(
    ("kind", "conf", "seconds"),
    [
        (BatchingBolt, {"topology.tick.tuple.freq.secs": 5}, 10),
        (BatchingBolt, {}, 2),
        (TicklessBatchingBolt, {"topology.tick.tuple.freq.secs": 0.5}, 2),
    ],
)
def test_batching_bolts_hold_their_groups_until_it_is_time(hooks, kind, conf, seconds):
    with chain(Source, type("Own", (hooks, kind), {}), Holder, conf=conf) as cluster:
        cluster.feed("c0", *rows(range(5)))
        cluster.advance(seconds - 0.01)
        assert cluster.emitted("c1") == []
        cluster.advance(0.02)
        assert cluster.emitted("c1") == [(0, 6), (1, 4)] and cluster.acked("c0") == []
        (holder,) = cluster.instances("c2")
        holder.ack(holder.got[1])
        cluster.advance(0)
        assert sorted(cluster.acked("c0")) == [1, 3]


def test_a_column_has_the_name_that_was_declared():
    class Ids(Bolt):
        def process_all(self, tups):
            self.got = tups.column("_id"), tups.column("user-id")

    tester = BoltTester(Ids, ["_id", "user-id"])
    tester.send([1, 2])
    assert tester.instance.got == ([1], [2])


def test_many_emits_with_many_anchors_carry_their_roots_once(monkeypatch):
    class Each(BatchingBolt):
        outputs = ["value"]

        def process_batch(self, key, tups):
            for tup in tups:
                self.emit(tup.values, need_task_ids=True)

    carried, deliver = [], Exchange.deliver

    def count_and_deliver(exchange, batches):
        carried.extend(len(roots) for each in batches for roots in each.roots)
        deliver(exchange, batches)

    monkeypatch.setattr(Exchange, "deliver", count_and_deliver)  # before the tasks bind it
    cluster = chain(Source, Each, Sink)
    cluster.feed("c0", *rows(range(500)))
    carried.clear()
    for _ in range(20):
        cluster.advance(0.1)
    assert carried == [500] and len(cluster.acked("c0")) == 500


def test_columns_agree_with_values():
    class Both(Bolt):
        def process_all(self, tups):
            self.got = [tups.column("a"), tups.column("b")], tups.values, tups.column("b")

    sent = [["]\n[", [[1], [2]]], [b"\0", {"x": []}], [10**30, None], [[], float("inf")]]
    tester = BoltTester(Both, ["a", "b"])
    tester.send(*[[0, 0]] * 20)  # after which it is given whole batches
    tester.send(*sent)
    columns, values, again = tester.instance.got
    assert list(map(list, zip(*columns, strict=True))) == sent == list(map(list, values))
    assert again == columns[1]


class Twice(Bolt):
    outputs = ["value"]

    def process(self, tup):
        self.emit(tup.values)
        self.emit(tup.values, anchors=[tup.id])


class Whole(Bolt):
    outputs = ["value"]

    def process_all(self, tups):
        self.emit_all(tups.values)


class Mixed(Whole):
    def process_all(self, tups):
        for tup in tups[1:]:
            self.emit(tup.values, anchors=[tup])
        self.emit(tups[0].values)
        self.ack(tups[0])


@given(st.lists(st.sampled_from([Twice, Whole, Mixed]), min_size=1, max_size=3), st.data())
@settings(max_examples=60)
def test_no_root_is_acked_before_all_that_came_of_it(relays, data):
    cluster = chain(Source, *relays, Holder)
    (holder,) = cluster.instances(f"c{len(relays) + 1}")
    cluster.feed("c0", *rows(range(50)), tup_ids=[None] * 50)  # as above
    holder.got.clear()
    for start in 0, 4:
        cluster.feed("c0", *rows(range(start, start + 4)))
    held = data.draw(st.permutations(holder.got))
    while held:
        assert {each.values.value for each in held}.isdisjoint(cluster.acked("c0"))
        holder.ack(held.pop())
        cluster.advance(0)
    assert sorted(cluster.acked("c0")) == list(range(8))
