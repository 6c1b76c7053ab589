"""The rules of the Python API, shown through squall.testing."""

import random
from contextlib import suppress

import pytest

from chains import AwaitedPicky, Holder, Picky, Sink, Source, chain, rows
from squall import (
    Bolt,
    DRPCFunction,
    Grouping,
    ReliableSpout,
    ShellBolt,
    Stream,
    Topology,
)
from squall.drpc import DRPCError
from squall.stream.errors import SquallError
from squall.testing import BoltTester, LocalCluster, SpoutTester


@pytest.mark.parametrize("seed", range(25))
def test_a_tree_is_acked_just_when_all_of_it_was(seed):
    """Through every way to emit, and batches that are cut wherever the windows say."""
    chance = random.Random(seed)

    class Fan(Bolt):
        outputs = ["value"]

        def process(self, tup):
            for _ in range(chance.randrange(4)):
                way = chance.randrange(4)
                if way == 0:
                    self.emit_all([tup.values] * chance.randrange(3))
                else:
                    self.emit(tup.values, anchors=[tup] * (way - 1) or None, need_task_ids=way == 3)

    grouping = chance.choice([Grouping.SHUFFLE, Grouping.ALL, Grouping.fields("value")])
    conf = {"topology.shellbolt.max.pending": chance.choice([1, 3, 1000])}
    cluster = chain(
        Source, Fan, Fan, Holder, par=chance.randint(1, 3), grouping=grouping, conf=conf
    )
    cluster.feed("c0", *rows(range(8)))
    held = [(each, tup) for each in cluster.instances("c3") for tup in each.got]
    copies = len(cluster.instances("c3")) if grouping == Grouping.ALL else 1
    assert len(held) == copies * len(cluster.emitted("c2"))
    chance.shuffle(held)
    failed = set()
    while held:
        for _ in range(min(len(held), 1 + len(held) // 5)):
            holder, tup = held.pop()
            failed |= {tup.values.value} if chance.random() < 0.02 else set()
            (holder.fail if tup.values.value in failed else holder.ack)(tup)
        cluster.advance(0)
        unfinished = {tup.values.value for _, tup in held}
        assert sorted(cluster.acked("c0")) == sorted(set(range(8)) - unfinished - failed)
    assert sorted(cluster.failed("c0")) == sorted(failed)


def test_values_are_copied_as_they_are_emitted():
    class Reuser(Bolt):
        outputs = ["value"]

        def process(self, tup):
            row = [{"n": 0}]
            for row[0]["n"] in range(3):
                self.emit(row)
            self.emit_all(row for row[0]["n"] in [3, 4])

    cluster = chain(Source, Reuser, Sink)
    cluster.feed("c0", ["go"])
    assert cluster.instances("c2")[0].got == [{"n": n} for n in range(5)]


def test_order_holds_across_streams_and_ways_to_emit():
    class Mixer(Bolt):
        outputs = ["value", Stream(["value"], "other")]

        def process(self, tup):
            for n in range(60):
                stream = [None, "other", "default", None, None][n % 5]
                self.emit([n], stream=stream, need_task_ids=n % 7 == 0)

    class Job(Topology):
        source = Source.spec()
        mixer = Mixer.spec(inputs=source)
        sink = Sink.spec(inputs=[mixer, mixer["other"]])

    cluster = LocalCluster(Job)
    cluster.feed("source", ["go"])
    assert cluster.instances("sink")[0].got == list(range(60))


def test_shuffle_deals_evenly_and_fields_by_key():
    shuffled = chain(Source, Sink, par=3)
    keyed = chain(Source, Sink, par=3, grouping=Grouping.fields("value"))
    for cluster in shuffled, keyed:
        cluster.feed("c0", *rows([n % 20 for n in range(100)]))
    keyed.instances("c0")[0].emit([7], need_task_ids=True)  # routed by itself
    keyed.advance(0)
    assert sorted(len(each.got) for each in shuffled.instances("c1")) == [33, 33, 34]
    keys = [set(each.got) for each in keyed.instances("c1")]
    assert all(keys) and sum(map(len, keys)) == 20


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"tup": [1j]}, TypeError, "type builtins.complex"),
        ({"tup": "word"}, TypeError, "list of values"),
        ({"tup": [1], "stream": "nope"}, ValueError, r"stream \[nope\]"),
        ({"tup": ["x" * 2000]}, ValueError, "topology.max.tuple.bytes"),
    ],
)
def test_a_bad_emit_raises_in_the_hook_and_fails_the_input(arguments, error, text):
    class Bad(Bolt):
        outputs = ["value"]

        def process(self, tup):
            self.emit(**arguments)

    tester = BoltTester(Bad, ["value"], {"topology.max.tuple.bytes": 1000})
    with pytest.raises(error, match=text):
        tester.send([1])
    tester.advance(0)
    assert tester.failed() == [(1,)]


@pytest.mark.parametrize("kind", [Picky, AwaitedPicky])
@pytest.mark.parametrize("exits", [True, False])
def test_an_exception_fails_only_its_own_tuple(kind, exits):
    cluster = chain(Source, type("Own", (kind,), {"exit_on_exception": exits}), raise_errors=False)
    cluster.feed("c0", *rows(range(1, 300)), tup_ids=range(-299, 0))  # so that the window is wide
    first = cluster.instances("c1")
    cluster.feed("c0", *rows([1, 2, 0, 4, 5]))
    assert cluster.failed("c0") == [2] and cluster.acked("c0")[299:] == [0, 1, 3, 4]
    assert (cluster.instances("c1") != first) == exits
    (error,) = cluster.errors("c1")
    assert error.startswith("ZeroDivisionError") and "The input was [0] from [c0]" in error


def test_without_auto_fail_or_auto_ack_a_tuple_times_out():
    class Careless(Picky):
        auto_fail = exit_on_exception = False

        def process(self, tup):
            self.auto_ack = tup.values.value != 2
            super().process(tup)

    tester = BoltTester(Careless, ["value"], {"topology.message.timeout.secs": 5})
    tester.send([0], [1], [2])
    tester.advance(5)
    assert (tester.acked(), tester.failed()) == ([(1,)], [])
    tester.advance(1)
    assert tester.failed() == [(0,), (2,)]


def test_an_emit_that_is_not_anchored_cannot_fail_its_input():
    class Loose(Bolt):
        outputs = ["value"]

        def process(self, tup):
            self.auto_anchor = tup.values.value != "off"
            self.emit(tup.values, anchors=[] if tup.values.value == "none" else None)

    cluster = chain(Source, Loose, Holder)
    cluster.feed("c0", ["off"], ["on"], ["none"])
    assert sorted(cluster.acked("c0")) == [0, 2]


def test_a_class_may_have_helpers_of_its_own():
    class Own(Bolt):
        outputs = ["value"]

        def initialize(self, conf, context):
            self._port = 6379

        def process(self, tup):
            self.process_all(tup.values)

        def process_all(self, values):
            self._emit(values[0])

        def _emit(self, value):
            self.log(value)
            self.emit([value.upper()])

    tester = BoltTester(Own, ["value"])
    tester.send(["a"])
    assert tester.emitted() == [("A",)]


def test_what_has_been_acked_cannot_be_failed():
    class Late(Bolt):
        def process(self, tup):
            self.ack(tup)
            self.fail(tup)

    tester = BoltTester(Late, ["value"])
    tester.send([1])
    assert (tester.acked(), tester.failed()) == ([(1,)], [])


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_spout_gets_its_own_ids_back_and_replays(asynchronous):
    class Letters(ReliableSpout):
        outputs = ["letter"]
        letters = "ab"

        def next_tuple(self):
            letter, self.letters = self.letters[:1], self.letters[1:]
            if letter:
                self.emit([letter], tup_id=("part", letter))

    class Awaited(Letters):
        async def next_tuple(self):
            super().next_tuple()

    with SpoutTester(Awaited if asynchronous else Letters) as tester:
        tester.next_tuple(times=3)
        tester.ack(["a"])
        tester.fail(["b"])
        assert tester.emitted() == [("a",), ("b",), ("b",)]
        assert list(tester.instance.unacked_tuples) == [("part", "b")]


def test_without_ackers_a_tuple_is_acked_as_it_is_emitted():
    cluster = chain(Source, Holder, conf={"topology.acker.executors": 0})
    cluster.feed("c0", ["a"], ["b"])
    assert cluster.acked("c0") == [0, 1]


def test_a_custom_grouping_picks_any_number_of_tasks():
    class Job(Topology):
        source = Source.spec()
        first = Grouping.custom(lambda values, tasks: tasks[: values[0]])
        chosen = Holder.spec(inputs={source: first}, par=3)
        other = Sink.spec(inputs=source)

    cluster = LocalCluster(Job)
    cluster.feed("source", [0], [2])
    one, two, three = cluster.instances("chosen")
    assert (len(one.got), len(two.got), three.got) == (1, 1, [])
    assert cluster.instances("other")[0].got == [0, 2]
    for holder in one, two:
        assert cluster.acked("source") == [0]
        holder.ack(holder.got[0])
        cluster.advance(0)
    assert cluster.acked("source") == [0, 1]


def test_a_drpc_function_is_one_class():
    class Halve(DRPCFunction):
        def call(self, args):
            return {"half": int(args) / 2}

    class Shout(DRPCFunction):
        async def call(self, args):
            return args.upper()

    class Job(Topology):
        halve = Halve.spec(par=2)
        other = Shout.spec("shout")

    with LocalCluster(Job) as cluster:
        with pytest.raises(DRPCError, match=r"bolt \[halve\]: ValueError: "):
            cluster.call("halve", "three")
        assert (cluster.call("halve", "3"), cluster.call("shout", "hi")) == ('{"half":1.5}', "HI")


def test_a_shell_component_needs_a_stand_in():
    class Job(Topology):
        source = Source.spec()
        node = ShellBolt.spec(command="node", script="bolt.js", inputs=source)

    with pytest.raises(SquallError, match=r"bolt \[node\] is not a Python class"):
        LocalCluster(Job)
    cluster = LocalCluster(Job, replace={"node": Sink})
    cluster.feed("source", [b"\xff"])
    assert cluster.instances("node")[0].got == [b"\xff"]


def test_without_ackers_an_emit_that_raised_is_not_acked():
    class Careful(Source):
        def next_tuple(self):
            for text in "a", "x" * 5000, "b":
                with suppress(ValueError):
                    self.emit([text], text[0])
            with suppress(ValueError):
                self.emit(["c"], "c", stream="undeclared")

    conf = {"topology.acker.executors": 0, "topology.max.tuple.bytes": 4096}
    with chain(Careful, Holder, conf=conf) as cluster:
        cluster.next_tuple("c0")
        assert cluster.acked("c0") == ["a", "b"]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_close_is_called_at_a_stop_and_not_at_a_crash(asynchronous):
    closed = []

    class Closing(Holder):
        def close(self):
            closed.append(self)

    class Awaited(Holder):
        async def close(self):
            closed.append(self)

    with chain(Source, Awaited if asynchronous else Closing) as cluster:
        cluster.restart("c1")
        last = cluster.instances("c1")
    assert closed == last
