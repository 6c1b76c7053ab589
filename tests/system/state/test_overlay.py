"""What a task reads through cuts, commits and rollbacks, against plain dicts."""

import random
from collections import Counter
from contextlib import closing
from copy import deepcopy

import msgspec
import pytest

from chains import Reliable, chain, rows
from squall import Grouping
from squall.cluster.host.state_location import Address, StateLocation
from squall.state import Sliding, StatefulBolt, WindowedBolt
from squall.state.checkpoints.stored import StoredState
from squall.state.store import scope
from squall.state.store.overlay import TaskState
from squall.state.store.scope import Changes
from squall.testing import BoltTester

KEYS = [b"%02d" % number for number in range(30)]


class Plain:
    def __init__(self):
        self.rows, self.seen, self.chunks = {}, set(), []


def change(state, plain, rng):
    for key in rng.sample(KEYS, rng.randrange(8)):
        value = rng.randbytes(3)
        if rng.random() < 0.4:
            state.delete(key)
            plain.rows.pop(key, None)
        else:
            state.put(key, 0, value)
            plain.rows[key] = value
        state.add_seen([value])
        plain.seen.add(value)
        state.append_chunk(b"window", rng.randrange(5), value)
        plain.chunks.append(value)


def check(state, plain, every_id):
    assert state.get(KEYS) == plain.rows
    assert sorted(row for page in state.scan() for row in page.items()) == sorted(
        plain.rows.items()
    )
    assert state.seen(list(every_id)) == plain.seen
    assert state.chunks(b"window", 0, 5) == plain.chunks
    found, last = [], b"05"
    while last != b"25":
        page, last = state.between(last, b"25", 4)
        found += page
    assert found == sorted(row for row in plain.rows.items() if b"05" < row[0] < b"25")


def test_a_task_reads_its_own_changes_however_late_they_are_folded(claim, monkeypatch):
    monkeypatch.setattr(scope, "_PAGE_ROWS", 7)
    rng, stored, every_id = random.Random(1), claim(), set()
    state, plain, committed, last, unfolded = TaskState(stored, 0), Plain(), Plain(), 0, b""

    def fold():
        if unfolded:
            stored.commit(msgspec.msgpack.decode(unfolded, type=Changes))

    def work():
        change(state, plain, rng)
        every_id.update(plain.seen)
        check(state, plain, every_id)

    for _ in range(25):
        work()
        changes, at_cut = state.cut(last + 1, 3600), deepcopy(plain)
        work()
        fold()  # the latest that storage may: just before it writes the next checkpoint
        work()
        if rng.random() < 0.8:
            committed, last, unfolded = at_cut, last + 1, changes
            state.on_commit()
            if rng.random() < 0.8:
                continue
        fold()  # as a recovery does, perhaps for the second time
        state, plain = TaskState(stored, last), deepcopy(committed)


class Count(StatefulBolt):
    outputs = ["value", "count"]
    cached_keys = 4

    def update(self, state, tup):
        state["n"] = state.get("n", 0) + 1


class Expiring(Count):
    expire_secs = 1000

    def process_expired(self, state, timer):
        self.emit([*timer.key, state["n"]])


@pytest.mark.parametrize("bolt", [Count, Expiring])
def test_state_larger_than_the_cache_is_exact_through_rollbacks(url, bolt):
    rng, expected = random.Random(2), Counter()
    conf = {"topology.state.url": url, "topology.checkpoint.interval.secs": 2}
    with chain(Reliable, bolt, par=2, grouping=Grouping.fields("value"), conf=conf) as cluster:
        for step in range(20):
            values = [rng.choice([rng.randrange(40), "long" * 100]) for _ in range(20)]
            expected.update(values)
            cluster.feed("c0", *rows(values))
            cluster.advance(rng.random() * 2)
            if step % 6 == 5:
                cluster.restart("c1")
        cluster.advance(30)
        assert cluster.failed("c0")
        found = {}
        for each in cluster.instances("c1"):
            each.for_each_state(lambda key, state: found.update({key[0]: state["n"]}))
        assert found == expected
        stored = StoredState(StateLocation(one_host=True), Address(url, "Chain"))
        with closing(stored):  # which leaves the rows of timers out
            assert stored.sizes("c1").entries == len(list(stored.entries("c1"))) == len(expected)
        cluster.end_input()
        assert Counter(dict(cluster.emitted("c1"))) == (expected if bolt is Expiring else Counter())
        assert len(cluster.emitted("c1")) <= len(expected)


@pytest.mark.parametrize("folds", [False, True])
def test_many_windows_are_read_back_from_the_database(url, folds):
    class Sums(WindowedBolt):
        outputs = ["key", "start", "sum"]
        window = Sliding(secs=20, every=10)
        time_field = "time"

        def process_window(self, window):
            total = window.accumulator if folds else sum(each.time for each in window.values)
            self.emit([*window.key, window.start, total])

    class Folded(Sums):
        def initial(self):
            return 0

        def fold(self, total, tup):
            return total + tup.values.time

        def merge(self, first, second):
            return first + second

    events = [(key, time) for time in (1, 12, 15) for key in range(300)]
    conf, expected = {"topology.state.url": url}, Counter()
    for key, time in events:
        expected.update(
            {(key, start): time for start in (-10, 0, 10) if start <= time < start + 20}
        )
    with BoltTester(Folded if folds else Sums, ["key", "time"], conf, key=["key"]) as tester:
        tester.send(*events)
        tester.restart()  # so that nothing is left in memory
        tester.end_input()
        assert sorted(tester.emitted()) == sorted((*each, n) for each, n in expected.items())
