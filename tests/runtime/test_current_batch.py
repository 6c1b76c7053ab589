"""However a bolt acks and flushes, a tree is acked just when all of it is."""

import random

import pytest

from chains import Holder, Source, chain, rows
from squall import Bolt
from squall.runtime.python.batched.current_batch import CurrentBatch
from squall.stream.anchors import Receipt
from squall.stream.batch import Batch
from squall.stream.ledger import Updates


class Twice(Bolt):
    outputs = ["value"]

    def process(self, tup):
        for _ in range(1 + tup.values.value % 3):  # so that the next bolt gets runs
            self.emit(tup.values)


@pytest.mark.parametrize("has_runs", [False, True])
def test_a_tree_waits_for_every_input_and_every_emit(has_runs):
    for seed in range(60):
        chance, kept, failed = random.Random(seed).random, [], set()
        order = 1 if seed % 2 else 0.93

        class Middle(Bolt):
            outputs = ["value"]
            auto_ack = False

            def process(self, tup, chance=chance, kept=kept, failed=failed, order=order):
                while chance() < 0.5:
                    self.emit(tup.values)
                    if chance() < 0.2:
                        self.runtime_context.flush()
                if chance() < order:
                    self.ack(tup)
                elif chance() < 0.7:
                    kept.append(tup)
                else:
                    self.fail(tup)
                    failed.add(tup.values.value)
                if chance() < 0.3:  # as the flusher's thread may at any moment
                    self.runtime_context.flush()

        bolts = [Twice, Middle, Holder] if has_runs else [Middle, Holder]
        with chain(Source, *bolts) as cluster:
            cluster.feed("c0", *rows(range(40)))
            (middle,), (last,) = (cluster.instances(f"c{len(bolts) - n}") for n in (1, 0))
            unfinished = [(middle, tup) for tup in kept] + [(last, tup) for tup in last.got]
            random.Random(seed).shuffle(unfinished)
            while True:
                waiting = {tup.values.value for _, tup in unfinished}
                assert sorted(cluster.acked("c0")) == sorted(set(range(40)) - waiting - failed)
                assert sorted(cluster.failed("c0")) == sorted(failed)
                if not unfinished:
                    break
                for bolt, tup in unfinished[:9]:
                    bolt.ack(tup)
                del unfinished[:9]
                cluster.advance(0)


def test_a_batch_of_which_a_part_is_acked_can_still_be_an_anchor():
    class Early(Bolt):
        outputs = ["value"]

        def process_all(self, tups):
            self.ack(tups[0])
            self.runtime_context.flush()
            self.emit([[each.values.value for each in tups[1:]]])

    with chain(Source, Early, Holder) as cluster:
        cluster.feed("c0", *rows(range(40)))
        (last,) = cluster.instances("c2")
        anchored = {value for tup in last.got for value in tup.values.value}
        assert anchored and set(cluster.acked("c0")) == set(range(40)) - anchored
        last.ack_all(last.got)
        cluster.advance(0)
        assert sorted(cluster.acked("c0")) == list(range(40))


def test_the_rest_of_a_batch_is_not_taken_for_all_of_it():
    batch = Batch(1, 2, "default", [b"[1]", b"[2]"], roots=[(10,), (20,)], edges=[1, 2])
    current = CurrentBatch(range(2), batch, Receipt("c0", "default", 0))
    assert current.is_whole(range(2))
    current.ack(1, Updates())
    assert not current.is_whole(range(1, 2))
