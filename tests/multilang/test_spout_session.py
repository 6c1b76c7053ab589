"""What a spout's session learns of its child, with a clock that the test moves."""

import json
from itertools import permutations
from unittest.mock import Mock

import pytest

from squall.cluster.settings.keys import TopologySettings
from squall.multilang.shell.spout import ShellSpoutSession
from squall.multilang.shell.spout_quirks import SpoutQuirks
from squall.multilang.task import Task
from squall.stream.counters import new_counters
from squall.stream.exchange import Exchange
from squall.stream.router import Router
from squall.stream.topology import Component, Stream, Topology

SPOUT = Component("spout", "spout", ("x",), {"default": Stream(("n",))})
TASKS = {1: "spout"}
STEP = 0.01


class Bench:
    """Plays an asynchronous child, which reads at once and syncs after `delays`, or never."""

    def __init__(self, delays, quirks=None, emits=True, **settings):
        topology = Topology((SPOUT,))
        exchange = Exchange(topology, TASKS, pytest.fail)
        router = Router(1, SPOUT, 999, new_counters(), pytest.fail)
        router.connect(topology, TASKS, TASKS)
        self.task = Task(
            1, TASKS, TopologySettings(**settings), exchange, router, new_counters(), Mock()
        )
        self.task.active = self.task.flowing = True
        self.delays, self.emits = {"next": 0.05} | delays, emits
        self.now, self.got, self.syncs = 0.0, [], []
        self.overlapped_at = None  # when a command last came while another was under way
        self.session = ShellSpoutSession(self.task, b"", self.now, quirks or SpoutQuirks())
        self.say(pid=1)

    def say(self, **message):
        self.session.receive(json.dumps(message).encode() + b"\nend\n", self.now)

    def run(self, seconds):
        session = self.session
        for _ in range(round(seconds / STEP)):
            self.now += STEP
            for due in [each for each in self.syncs if each <= self.now]:
                self.syncs.remove(due)
                self.say(command="sync")
            if self.now >= session.check_at:
                session.check(True, self.now)
            if self.now % 1 < STEP:
                session.pulse(self.now)
            session.pump(self.now, True)
            frames = b"".join(session.outgoing).split(b"\nend\n")[:-1]
            session.outgoing.clear()
            for frame in frames:
                self.take(json.loads(frame)["command"])
        return self

    def take(self, command):
        self.got.append(command)
        self.overlapped_at = self.now if self.syncs else self.overlapped_at
        if command == "next" and self.emits:
            self.say(command="emit", id=len(self.got), tuple=[0], need_task_ids=False)
        if command in self.delays:
            self.syncs.append(self.now + self.delays[command])


def test_a_spout_that_syncs_only_for_next_is_waited_for_once_and_drains():
    bench = Bench({}).run(13.1)
    assert bench.got.count("next") > 150 and bench.overlapped_at is None
    bench.task.active = False
    assert bench.run(1.2).session.drained
    assert bench.got.count("ack") == bench.got.count("next")


def test_a_spout_that_has_answered_everything_may_take_its_time():
    bench = Bench({"activate": 1.5, "ack": 0}).run(3)
    bench.delays["ack"] = 25
    assert bench.run(60).overlapped_at is None
    del bench.delays["ack"]
    assert '{"command":"ack"' in bench.run(60).session.hang(bench.now)


@pytest.mark.parametrize("delays", [{"ack": 3}, {"activate": 0, "ack": 3}, {"activate": 5}])
def test_a_slow_answer_is_mistaken_for_none_only_for_a_while(delays):
    bench = Bench(delays).run(20)
    bench.task.flowing = False  # any pause shows that syncs are left over
    bench.run(10).task.flowing = True
    bench.run(20).task.flowing = False
    bench.run(10).task.flowing = True
    before = len(bench.got)
    assert bench.run(60).overlapped_at < 60
    assert len(bench.got) > before + 30


def test_with_pipelining_set_either_way_every_sync_is_waited_for():
    assert Bench({}, pipelined=False).run(20).got == ["activate"]


def die_twice_of_activate():
    quirks = SpoutQuirks()
    for _ in range(2):
        assert Bench({}, quirks).run(0.1).session.note_death(has_read_all=True)
    return quirks


def test_a_spout_that_emits_without_activate_never_gets_it_again():
    quirks = die_twice_of_activate()
    for emits in True, False:
        bench = Bench({"ack": 0}, quirks, emits).run(30)
        bench.task.active = False
        assert bench.run(1).session.drained
        assert set(bench.got) <= {"next", "ack"} and not bench.session.note_death(True)


def test_a_spout_that_idles_or_dies_without_activate_gets_it_after_all():
    bench = Bench({"activate": 0}, die_twice_of_activate(), emits=False)
    assert set(bench.run(9).got) == {"next"}
    assert bench.run(60).got.count("activate") == 1

    quirks = die_twice_of_activate()
    Bench({}, quirks, emits=False).run(1).session.note_death(has_read_all=True)
    assert Bench({}, quirks).run(1).got == ["activate"]


def test_a_spout_that_reports_its_error_knows_activate():
    bench = Bench({}).run(0.1)
    bench.say(command="error", msg="no database")
    assert not bench.session.note_death(has_read_all=True)


@pytest.mark.parametrize("killed", [False, True])
def test_a_spout_that_is_slow_to_die_of_activate_leaves_the_space_unread(killed):
    session = Bench({}).run(0.6).session
    session.check(False, 1.0)
    assert session.note_death(has_read_all=False, killed=killed) != killed


class Sequential(Bench):
    def take(self, command):
        before = max([self.now, *self.syncs])
        super().take(command)
        self.syncs[-1] += before - self.now


def test_a_pipelined_spout_that_was_quick_before_a_pause_may_be_slow_after_it():
    bench = Sequential({"activate": 0, "ack": 0, "next": 0}, pipelined=True).run(1)
    bench.session._next_pace.record(100_000, 0.1)
    bench.emits = False
    bench.run(0.1)
    bench.emits, bench.delays["next"] = True, 0.05
    for _ in range(50):
        assert max(bench.run(STEP).syncs, default=0) - bench.now < 0.11  # an ack's wait


@pytest.mark.parametrize("keys", list(permutations(["command", "id", "tuple"])))
@pytest.mark.parametrize("size", [5000, 3 << 20], ids=["for a tuple", "for a message"])
def test_an_emit_that_is_too_long_is_failed(keys, size):
    bench = Bench({"activate": 0, "fail": 0}, emits=False, max_tuple_bytes=999).run(0.2)
    decoy = {"list": [], "id": "other"}
    emit = {"command": "emit", "id": ["mine", 1], "tuple": [decoy, "x" * size, decoy]}
    data = json.dumps({key: emit[key] for key in keys}).encode() + b"\nend\n"
    for start in range(0, len(data), 1 << 16):
        bench.session.receive(data[start : start + (1 << 16)], bench.now)
    (verdict,) = bench.task.exchange.ledgers[1].verdicts
    assert verdict.failure and json.loads(verdict.message_id) == ["mine", 1]
