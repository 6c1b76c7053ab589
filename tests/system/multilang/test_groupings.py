"""Where tuples go, within a worker and across two."""

import random
import time
from collections import Counter

import pytest

from probes import Bolt, Spout
from topologies import bolt, spout
from waiting import until

TWO_WORKERS = {"topology.workers": 2}


@pytest.fixture(params=["wire", pytest.param("native", marks=pytest.mark.heavy), "squall"])
def submit(submit, request):
    submit.library = "squall" if request.param == "squall" else "pystorm"
    submit.is_native = request.param != "wire"
    return submit


def test_word_counts_are_exact_on_two_workers(submit):
    class Split(Bolt):
        def process(self, tup):
            for word in tup.values.value.split():
                self.emit([word])

    generator = random.Random(1)
    words = [f"wörd{n}" for n in range(300)]
    sentences = [" ".join(generator.choices(words, k=10)) for _ in range(3000)]
    topology = submit(
        TWO_WORKERS,
        spout=spout(conf={"test.values": sentences}),
        split=bolt(Split, par=2),
        count=bolt(inputs={"split": ["value"]}, par=3),
    )

    assert sorted(topology.acked(3000)) == sorted(sentences)
    assert Counter(topology.notes("count", "got")) == Counter(" ".join(sentences).split())
    assert len({each.port for each in topology.info().executors}) == 2
    assert topology.failed() == []


def test_a_slow_task_does_not_hold_the_others_of_a_shuffle_to_its_rate(submit):
    class Uneven(Bolt):
        def process(self, tup):
            time.sleep(0.1 if self.task_id == 1 else 0)
            super().process(tup)

    topology = submit(TWO_WORKERS | {"test.count": 10**9}, spout=spout(), sink=bolt(Uneven, par=3))

    def is_uneven():
        got = Counter({task: len(each) for task, each in topology.by_task("sink", "got").items()})
        return got[1] > 20 and min(got[2], got[3]) > 3 * got[1]

    until(is_uneven, 60)
    assert topology.failed() == []


def received(submit, kind, count=120, **conf):
    topology = submit(
        TWO_WORKERS | {"test.count": count} | conf,
        spout=spout(),
        sink=bolt(inputs={"spout": kind}, par=4),
    )
    topology.acked(count)
    return topology, topology.by_task("sink", "got")


@pytest.mark.parametrize("kind", ["shuffle", "none"])
def test_shuffle_and_none_deal_evenly(submit, kind):
    _, got = received(submit, kind)
    assert [len(values) for values in got.values()] == [30] * 4
    assert sorted(value for values in got.values() for value in values) == list(range(120))


def test_all_reaches_every_task_in_order(submit):
    _, got = received(submit, "all")
    assert list(got.values()) == [list(range(120))] * 4


def test_global_is_the_lowest_task(submit):
    _, got = received(submit, [])
    assert got == {1: list(range(120))}


def test_local_or_shuffle_stays_in_the_worker(submit):
    topology, got = received(submit, "local_or_shuffle")
    ports = {each.executor_info.task_start: each.port for each in topology.info().executors}
    assert set(got) == {task for task in range(1, 5) if ports[task] == ports[5]}
    assert [len(values) for values in got.values()] == [60, 60]


def test_local_or_shuffle_leaves_when_it_must(submit):
    topology = submit(TWO_WORKERS, spout=spout(), sink=bolt(inputs={"spout": "local_or_shuffle"}))
    assert topology.acked(1) == topology.notes("sink", "got") == [0]


def test_fields_agree_between_senders_for_keys_of_any_type(submit):
    keys = [*range(20), "a", None, [1, 2], {"x": 1, "y": 2}, {"y": 2, "x": 1}, 2**70, 0.5, True]
    topology = submit(
        TWO_WORKERS,
        spout=spout(par=2, conf={"test.values": keys}),
        sink=bolt(inputs={"spout": ["value"]}, par=4),
    )
    topology.acked(2 * len(keys) - 2)  # pystorm leaves an id of None out
    topology.notes("sink", "got", 2 * len(keys))

    got = topology.by_task("sink", "got")
    assert len(got) == 4
    for key in keys:
        same = [
            t for t, values in got.items() if any(v == key and type(v) is type(key) for v in values)
        ]
        assert len(same) == 1, key


def test_direct_goes_to_the_named_task(submit):
    class Aim(Spout):
        def send(self, value):
            self.emit([value], tup_id=value, direct_task=1 + value % 3)

    class Forward(Bolt):
        def process(self, tup):
            self.emit([[self.task_id, tup.values.value]], direct_task=5 - self.task_id % 2)

    topology = submit(
        TWO_WORKERS | {"test.count": 6},
        spout=spout(Aim),
        first=bolt(Forward, {"spout": "direct"}, par=3),
        second=bolt(inputs={"first": "direct"}, par=2),
    )
    topology.acked(6)
    got = {task: sorted(values) for task, values in topology.by_task("second", "got").items()}
    assert got == {4: [[1, 0], [1, 3], [3, 2], [3, 5]], 5: [[2, 1], [2, 4]]}


def test_named_streams_reach_their_subscribers_and_keep_their_order(submit):
    class Parity(Spout):
        def send(self, value):
            self.emit([value], tup_id=value, stream=["even", "odd"][value % 2])

    topology = submit(
        TWO_WORKERS | {"test.count": 500},
        spout=spout(Parity, streams={"even": ["value"], "odd": ["value"]}),
        both=bolt(inputs={("spout", "even"): "shuffle", ("spout", "odd"): "shuffle"}),
        odd=bolt(inputs={("spout", "odd"): "shuffle"}),
    )
    topology.acked(500)
    assert topology.notes("both", "got") == list(range(500))
    assert topology.notes("odd", "got") == list(range(1, 500, 2))


def test_executors_and_tasks_are_laid_out_as_on_storm(submit):
    topology = submit(
        TWO_WORKERS,
        blue=spout(par=2),
        green=bolt(inputs={"blue": "shuffle"}, par=2, conf={"topology.tasks": 4}),
        yellow=bolt(inputs={"green": "shuffle"}, par=6, conf={"topology.max.task.parallelism": 2}),
        zed=bolt(inputs={"green": "shuffle"}, par=None),
    )
    executors = topology.info().executors
    assert [
        (e.component_id, e.executor_info.task_start, e.executor_info.task_end) for e in executors
    ] == [
        ("blue", 1, 1),
        ("blue", 2, 2),
        ("green", 3, 4),
        ("green", 5, 6),
        ("yellow", 7, 7),
        ("yellow", 8, 8),
        ("zed", 9, 9),
    ]
    assert len({executors[2].port, executors[3].port}) == 2
    assert len(set(topology.notes("green", "start", 4))) == 4
