"""Acking is right for any tree, and any order in which its updates arrive."""

import random

import pytest

from squall.stream.anchors import HeldInputs, Receipt
from squall.stream.batch import Batch
from squall.stream.ledger import (
    REPLAY,
    SUSPECT,
    Cause,
    Failure,
    Ledger,
    RootIds,
    Updates,
    exception_in,
)

TRACEBACK = 'Traceback (most recent call last):\n  File "bolt.py", line 3, in process\n    f()\n'


class Forest:
    """Random trees with shared branches, beside a plain model of which tuples are in which."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.ledger = Ledger(task=3)
        self.updates = Updates()
        self.held = HeldInputs(self.updates, task=2)
        self.trees = {}  # tuple id -> the names of its trees
        self.finished = set()
        self.doomed = set()
        self.under_way = []  # (root, edges or None for a fail, the tuple that it finishes)

    def deliver(self, roots, trees):
        edges = [self.random.getrandbits(64) for _ in range(self.random.randint(1, 2))]
        total = 0
        for edge in edges:
            tuple_id = str(len(self.trees))
            self.trees[tuple_id] = trees
            self.held.hold(
                [tuple_id], Batch(1, 2, "s", [b"[]"], [roots], [edge]), Receipt("c", "s", 0)
            )
            total ^= edge
        return total

    def plant(self, name):
        root = self.ledger.new_root(name)
        self.ledger.open(root, self.deliver((root,), {name}), name, "s", 0)

    def emit(self):
        anchors = self.random.choices(list(self.trees), k=self.random.randint(1, 4))
        trees = {name for each in anchors if each not in self.finished for name in self.trees[each]}
        self.held.anchor(anchors, self.deliver(self.held.roots(anchors), trees))

    def finish(self, tuple_id, fail):
        (self.held.fail if fail else self.held.ack)(tuple_id)
        if fail and tuple_id not in self.finished:
            self.doomed |= self.trees[tuple_id]
        self.finished.add(tuple_id)
        self.under_way += [
            *self.updates.acks.items(),
            *((root, None) for root in self.updates.fails),
        ]
        self.updates.acks.clear()
        self.updates.fails.clear()

    def arrive(self, lost=False):
        root, edges = self.under_way.pop(self.random.randrange(len(self.under_way)))
        if lost:
            return
        if edges is None:
            self.ledger.fail(root, Failure(Cause.FAILED))
        else:
            self.ledger.update({root: edges})
        unfinished = {
            name
            for each, names in self.trees.items()
            if each not in self.finished
            for name in names
        }
        acked = {verdict.message_id for verdict in self.ledger.verdicts if not verdict.failure}
        assert not acked & (unfinished | self.doomed)


@pytest.mark.parametrize("loss", [0, 0.1])
def test_a_tree_is_acked_just_when_all_of_it_was(loss):
    outcomes = set()
    for seed in range(400):
        forest = Forest(seed)
        chance = forest.random.random
        names = [b"a", b"b", b"c", b"d"]
        for name in names:
            forest.plant(name)
        for _ in range(30):
            if chance() < 0.5:
                forest.emit()
            else:  # may well name a tuple that is finished
                forest.finish(forest.random.choice(list(forest.trees)), fail=chance() < 0.05)
            if forest.under_way and chance() < 0.3:
                forest.arrive(lost=chance() < loss)
        for tuple_id in forest.trees:
            forest.finish(tuple_id, fail=False)
        while forest.under_way:
            forest.arrive(lost=chance() < loss)

        if loss:
            forest.ledger.fail_older_than(1, Cause.TIMEOUT)
        verdicts = sorted((each.message_id, not each.failure) for each in forest.ledger.verdicts)
        assert [name for name, _ in verdicts] == names
        assert loss or verdicts == [(name, name not in forest.doomed) for name in names]
        outcomes |= {acked for _, acked in verdicts}
    assert outcomes == {True, False}


def test_only_old_trees_time_out():
    ledger = Ledger(1)
    for time in 1, 2, 3:
        ledger.open(ledger.new_root(b"x"), 5, b"%d" % time, "s", time)
    assert ledger.fail_older_than(2.5, Cause.TIMEOUT) == 2
    assert [each.message_id for each in ledger.verdicts] == [b"1", b"2"]


def test_a_replay_is_suspect_from_a_crash_until_its_ack():
    ledger = Ledger(1)

    def emit():
        root = ledger.new_root(b"x")
        ledger.open(root, 5, b"x", "s", 0)
        return root

    ledger.fail(emit(), Failure(Cause.FAILED))
    plain = emit()
    ledger.fail(plain, Failure(Cause.CRASHED))
    replay = emit()
    ledger.update({replay: 5})
    assert [bool(root & SUSPECT) for root in (plain, replay, emit())] == [False, True, False]


def test_timeouts_leave_little_behind_unless_the_spout_replays():
    ids = RootIds(1)
    for number in range(5000):
        ids.note(number, Failure(Cause.TIMEOUT))
    ids.note("poison", Failure(Cause.CRASHED))
    assert len(ids.marks) == 1001 and ids.new("poison") & SUSPECT
    ids.note(5000, Failure(Cause.TIMEOUT))
    assert ids.new(5000) & REPLAY


def test_a_renewed_tree_times_out_later_and_can_still_fail():
    ledger, updates = Ledger(1), Updates()
    renewed, other, failed = roots = [ledger.new_root(each) for each in "abc"]
    for root in roots:
        ledger.open(root, 5, b"%d" % root, "default", 0.0)
    updates.fail([(renewed, failed)], Failure(Cause.RENEWED))
    updates.fail([(failed,)], Failure(Cause.FAILED))
    updates.fail([(failed,)], Failure(Cause.RENEWED))
    for root, failure in updates.fails.items():
        ledger.fail(root, failure)
    ledger.renew(10.0)
    ledger.fail_older_than(5.0, Cause.TIMEOUT)
    outcomes = [(int(each.message_id), each.failure.cause) for each in ledger.take()]
    assert outcomes == [(failed, Cause.FAILED), (other, Cause.TIMEOUT)]
    assert ledger.fail_older_than(11.0, Cause.TIMEOUT) == 1


@pytest.mark.parametrize(
    ("report", "exception"),
    [
        ("Error: no row\n    at lookup (/app/bolt.js:3:9)", "Error: no row"),
        (f"Python KeyError raised\n{TRACEBACK}KeyError: 'x'\n", "KeyError: 'x'"),
        (f"{TRACEBACK}OSError: first\n\nThen:\n\n{TRACEBACK}E: two\n lines\n", "E: two\n lines"),
        (f"{TRACEBACK}E: \ud800", "E: \\ud800"),
        (f"{TRACEBACK}E: {'word ' * 98}secret-to-be-split", f"E: {'word ' * 98}..."),
        ("", ""),
    ],
)
def test_the_exception_is_found_in_a_report_of_any_language(report, exception):
    assert exception_in(report) == exception
