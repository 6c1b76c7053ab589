"""Stored state as commands and Nimbus see it, and what a recovery makes of it afterwards."""

import asyncio
import json
import socket
import time
import tracemalloc
from contextlib import ExitStack, closing

import msgspec
import pytest
from msgspec.structs import replace

from records import deployment, program
from squall.checkpoints import messages as m
from squall.checkpoints.layout import StateChanges, StateRefusedError
from squall.checkpoints.plan import ENABLE_KEY, ROLE_KEY
from squall.checkpoints.records import END_OF_TIME, DeadLetter, Part, StoredInputs
from squall.cluster.host.state_location import Address, StateLocation, StorageSetup
from squall.cluster.protocol.stored import AskLetters, AskState, ChangeLetters
from squall.nimbus import state_guard
from squall.nimbus.stored import keys, letters
from squall.state.checkpoints.databases import Databases
from squall.state.checkpoints.routing import replay_obstacle
from squall.state.checkpoints.storage import Storage
from squall.state.checkpoints.stored import StoredState
from squall.state.store import codec
from squall.state.store.scope import Changes, Scope, TaskShare
from squall.stream.topology import Component, Grouping, Input, Stream, Topology

NO_CHANGES, SUBMITTED = StateChanges(), 1000
UNACKED = [StoredInputs("in", "default", [b'["z"]\n'])]


def topology(bolt="count", role="state"):
    confs = [json.dumps({ROLE_KEY: each, ENABLE_KEY: True}) for each in ("source", role)]
    feed = Input("in", grouping=Grouping.FIELDS, fields=("key",))
    return Topology(
        (
            Component("in", "spout", ("run",), {"default": Stream(("key",))}, json_conf=confs[0]),
            Component(bolt, "bolt", ("run",), inputs=(feed,), json_conf=confs[1] if role else "{}"),
        )
    )


def changes(deleted=(), chunks=(), cleared=(), **values):
    names = codec.keys_of([[each] for each in values])
    put = zip(names, map(codec.hash_of, names), map(codec.pack, values.values()), strict=True)
    return Changes(list(put), codec.keys_of([[each] for each in deleted]), [*chunks], [*cleared])


class Namespace(ExitStack):
    """Does to the database what a topology's one worker would."""

    def __init__(self, folder, url):
        super().__init__()
        self.location, self.home = (
            StateLocation(str(folder), True, (SUBMITTED, 0)),
            Address(url, "t"),
        )

    def stored(self):
        return self.enter_context(closing(StoredState(self.location, self.home)))

    def values(self, component="count"):
        return {json.loads(key)[0]: value for key, value in self.stored().entries(component)}

    def recover(self, bolt="count", owner="t-1", asked=NO_CHANGES):
        tasks = {1: "in", 2: bolt}
        setup = StorageSetup(topology(bolt), tasks, self.location, self.home, {}, owner, asked)
        self.storage = self.enter_context(closing(Storage(setup)))
        found = self.last = self.storage.answer(m.Recover(0, 0))
        if isinstance(found, m.StorageFailed):
            raise StateRefusedError(found.text)
        self.checkpoint = found.checkpoint
        names = {id_: each.name for id_, each in found.commit.layout.items()}
        directive = m.Directive(
            found.attempt, {}, "", names, found.previous, *[self.checkpoint] * 2
        )
        return self.storage.answer(m.Load(directive, [1, 2])).tasks

    def commit(self, changed, set_aside=(), fold=False, **fields):
        self.checkpoint += 1
        at = self.last.attempt, self.checkpoint
        parts = {1: Part(b'{"file":7}'), 2: Part(b"", msgspec.msgpack.encode(changed), UNACKED)}
        self.storage.answer(m.Write(*at, parts, [*set_aside], [], []))
        reply = self.storage.answer(m.StoreCommit(*at, replace(self.last.commit, **fields), {}))
        if fold:
            self.storage.answer(m.Fold(at[0]))
        return isinstance(reply, m.CommitStored)

    def store_in_format_1(self, name, submitted):
        with closing(Databases(self.location)) as databases:
            share = TaskShare("t", name, 0, 1, (submitted, 0))
            Scope(databases.for_writing(self.home, name), share, time.time).commit(changes(a=1))

    def check_submit(self, model, **asked):
        conf = {"topology.state.url": self.home.url, "topology.state.changes": asked}
        new = program(topology=model, json_conf=json.dumps(conf))
        asyncio.run(state_guard.check_submit(self.location, "t", "t-2", new))


@pytest.fixture(params=["sqlite", "postgres"])
def namespace(request, tmp_path):
    url = request.getfixturevalue("database").url if request.param == "postgres" else None
    with Namespace(tmp_path, url) as made:
        yield made


@pytest.mark.parametrize("fold", [False, True])
def test_the_last_commit_is_shown_whether_or_not_it_is_folded(namespace, fold):
    namespace.recover()
    namespace.commit(
        changes(a=1, b=1, d=1, chunks=[(b"k", 1, 1, b""), (b"k", 5, 2, b"")]), fold=True
    )
    more = [(b"k", 2, 3, b""), (b"k", 6, 4, b""), (b"k", 7, 5, b"")]
    namespace.commit(changes(["b"], more, [(b"k", 0, 3)], a=2, c=1), fold=fold)
    assert list(namespace.values().items()) == [("a", 2), ("c", 1), ("d", 1)]
    assert namespace.stored().sizes("count") == (3, 0, 3)
    assert list(namespace.stored().entries("in")) == [("file", 7)]


def peak_bytes(call, *arguments):
    tracemalloc.start()
    try:
        return call(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_page_of_large_letters_takes_little_memory(namespace):
    def letter(component, payload):
        fields = {"source": "in", "stream": "default", "reason": ""}
        return DeadLetter(component=component, payload=json.dumps([payload]).encode(), **fields)

    namespace.recover()
    namespace.commit(changes(), [letter("count", "x" * 200_000)] * 200 + [letter("\ud800", 7)])
    stored = namespace.stored().dead_letters
    for step, ids in (None, range(1, 21)), ("\ud800", [201]), ("none", []):
        page, peak = peak_bytes(letters.page, stored, AskLetters("t", step), topology())
        assert [each.id for each in page.letters] == list(ids) and peak < 15e6  # of 40 MB
    assert [each.id for each in stored.read("id <> ?", 30)] == [*range(1, 30), *range(31, 202)]
    clear = ChangeLetters("t", "clear", "count", 2, 201)
    changed, peak = peak_bytes(letters.change, stored, clear, topology())
    assert (changed.count, stored.ids("1 = 1")) == (199, [1, 201]) and peak < 1e6


def test_a_search_of_large_states_reads_only_those_that_it_shows(namespace):
    namespace.recover()
    namespace.commit(changes(**{f"k{n:03}": "x" * 200_000 for n in range(100)}), fold=True)
    namespace.commit(changes(huge=10**5000))
    page, peak = peak_bytes(keys.page, namespace.stored(), AskState("t", "count", "k042"))
    assert [(e.key, e.value[:3], e.is_cut) for e in page.entries] == [('["k042"]', "'xx", True)]
    assert peak < 5e6  # of 20 MB
    [huge] = keys.page(namespace.stored(), AskState("t", "count", "huge")).entries
    assert "too large for Python to print" in huge.value


@pytest.mark.parametrize("record", ['{"a":NaN}', '"\\ud800"', "9" * 5000], ids=lambda e: e[:9])
def test_a_flows_letter_shows_only_its_record(record):
    payload = f'[{record},"for the replay"]\n'.encode()
    assert (
        DeadLetter(source="", stream="step", payload=payload, reason="").shown_values(None)
        == record
    )


def test_a_cleared_component_is_unsealed_and_stays_cleared(namespace):
    namespace.recover()
    namespace.commit(changes(a=1), fold=True)
    namespace.commit(changes(b=1), watermarks={"count": END_OF_TIME})
    state_id = namespace.last.commit.state_id
    with pytest.raises(StateRefusedError, match="cannot be resumed"):
        namespace.check_submit(topology())
    namespace.stored().clear("count")
    assert not namespace.commit(changes(c=1))
    namespace.check_submit(topology())
    restored = namespace.recover(owner="t-2")
    assert (restored[1].snapshots, restored[2].inputs) == ({0: b'{"file":7}'}, UNACKED)
    assert namespace.commit(changes(d=1), fold=True) and namespace.values() == {"d": 1}
    assert namespace.last.commit.state_id == state_id


def test_clearing_all_gives_a_new_state_and_repeats_no_rename(namespace):
    namespace.recover()
    namespace.commit(changes(a=1))
    rename = StateChanges({"count": "tally"}, id="1")
    namespace.recover("tally", asked=rename)
    namespace.commit(changes(b=1), [DeadLetter(source="in", stream="", payload=b"[]", reason="")])
    assert namespace.values("tally") == {"a": 1, "b": 1}
    state_id = namespace.last.commit.state_id
    namespace.stored().clear(None)
    assert not namespace.stored().components and not namespace.stored().dead_letters.count()
    assert namespace.recover("tally", asked=rename) == {1: m.Restored(), 2: m.Restored()}
    assert namespace.last.commit.state_id != state_id


@pytest.mark.parametrize(
    ("asked", "left"), [({"rename": {"count": "tally"}}, {"a": 1}), ({"drop": ["count"]}, {})]
)
def test_rows_of_format_1_are_guarded(namespace, asked, left):
    namespace.store_in_format_1("count", SUBMITTED - 1)
    namespace.check_submit(topology())
    with pytest.raises(StateRefusedError, match="--rename-state count=NEW"):
        namespace.check_submit(topology("tally"))
    with pytest.raises(StateRefusedError, match="--rename-state count=NEW"):
        namespace.recover("tally")
    namespace.check_submit(topology("tally"), **asked)
    assert namespace.recover("tally", asked=StateChanges(**asked))[2].snapshots is None
    namespace.commit(changes())
    assert namespace.values("tally") == left
    assert list(namespace.stored().components) == ["in", "tally"]


def test_an_upgraded_topology_does_not_stop_for_rows_that_it_left_long_ago(namespace):
    namespace.store_in_format_1("removed", SUBMITTED - 1)
    namespace.store_in_format_1("count", SUBMITTED)
    namespace.recover()
    namespace.recover()  # the first has replaced its leases
    assert namespace.commit(changes(b=1)) and namespace.values() == {"a": 1, "b": 1}


def test_a_role_that_is_not_yet_known_is_left_to_the_worker(tmp_path):
    with Namespace(tmp_path, None) as namespace:
        namespace.recover()
        namespace.commit(changes(a=1))
        namespace.check_submit(topology(role=None))
        with pytest.raises(StateRefusedError, match="now keeps open windows"):
            namespace.check_submit(topology(role="windows"))


def test_a_silent_database_leaves_the_running_program_to_compare_with(tmp_path, monkeypatch):
    monkeypatch.setattr(state_guard, "_READ_SECS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/db"
        conf = json.dumps({"topology.state.url": url})
        old, new = (program(topology=topology(each), json_conf=conf) for each in ("a", "b"))
        began, running = time.monotonic(), deployment(program=old)
        with pytest.raises(StateRefusedError, match="--drop-state a"):
            asyncio.run(state_guard.check_update(StateLocation(), running, new, True))
        assert time.monotonic() - began < 10  # the driver would wait for 20 s


def test_a_namespace_is_shared_only_in_the_same_database():
    def at(url):
        conf = {"topology.state.url": url, "topology.state.namespace": "shared"}
        return program(topology=topology(), json_conf=json.dumps(conf))

    live = [deployment(program=at("postgresql://me@db/one"))]
    state_guard.check_alone("other", at("postgresql://me@db/two"), live)
    with pytest.raises(StateRefusedError, match="t keeps its state in the namespace shared"):
        state_guard.check_alone("other", at("postgres://you@DB:5432/one?sslmode=require"), live)


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"source": ""}, "could not emit"),
        ({"component": "gone"}, "no longer takes"),
        ({"payload": b"[]\n"}, "fewer values"),
    ],
)
def test_why_a_letter_cannot_be_replayed(fields, why):
    letter = DeadLetter(
        component="count", source="in", stream="default", payload=b"[1]\n", reason=""
    )
    assert replay_obstacle(letter, topology()) is None
    assert why in replay_obstacle(replace(letter, **fields), topology())
