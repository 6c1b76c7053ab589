"""`squall state copy`, and commands on rows that a component keeps in a database of its own."""

import json
import sqlite3
import time
from collections import Counter
from contextlib import closing

import msgspec
import pytest

from projects import write
from squall.checkpoints import messages as m
from squall.checkpoints.layout import StateChanges
from squall.checkpoints.plan import ENABLE_KEY, ROLE_KEY
from squall.checkpoints.records import DeadLetter, Part, StoredInputs
from squall.cluster.host.state_location import Address, StateLocation, StorageSetup
from squall.cluster.settings.masking import without_password
from squall.state.checkpoints import copying
from squall.state.checkpoints.storage import Storage
from squall.state.checkpoints.stored import StoredState
from squall.state.store import codec
from squall.state.store.database import Sqlite, StateError, connect
from squall.state.store.scope import Changes, Scope, TaskShare
from squall.stream.topology import Component, Grouping, Input, Stream, Topology
from waiting import until

UNACKED = [StoredInputs("in", "default", [b'["z"]\n'])]
LONG = "k" * 300


def component(id_, kind, role, **rest):
    conf = json.dumps({ROLE_KEY: role, ENABLE_KEY: True})
    return Component(id_, kind, ("run",), json_conf=conf, **rest)


FEED = (Input("in", grouping=Grouping.FIELDS, fields=("key",)),)
MODEL = Topology(
    (
        component("in", "spout", "source", streams={"default": Stream(("key",))}),
        component("count", "bolt", "state", inputs=FEED),
        component("out", "bolt", "sink", inputs=FEED),
    )
)


def changes(values, **rest):
    keys = codec.keys_of([[each] for each in values])
    put = zip(keys, map(codec.hash_of, keys), map(codec.pack, values.values()), strict=True)
    return Changes(list(put), **rest)


def located(place):
    if isinstance(place, StateLocation):
        return place, Address(None, "t")
    return StateLocation(one_host=True), Address(place, "t")


class Worker:
    """Does to the databases what a topology's one worker would."""

    def __init__(self, place, addresses=()):
        tasks = {1: "in", 2: "count", 3: "out"}
        setup = StorageSetup(MODEL, tasks, *located(place), dict(addresses), "t-1", StateChanges())
        self.storage = Storage(setup)
        self.found = found = self.storage.answer(m.Recover(0, 0))
        if isinstance(found, m.Recovered):
            self.checkpoint = found.checkpoint
            names = {each: each for each in tasks.values()}
            at = found.attempt, {}, "", names, found.previous, found.checkpoint, found.checkpoint
            self.restored = self.storage.answer(m.Load(m.Directive(*at), list(tasks))).tasks

    def write(self, values, letters=0, **rest):
        self.checkpoint += 1
        parts = {
            1: Part(b'{"file":%d}' % self.checkpoint),
            2: Part(b"", msgspec.msgpack.encode(changes(values, **rest)), UNACKED),
            3: Part(b"output %d" % self.checkpoint),
        }
        letter = DeadLetter(source="in", stream="default", payload=b"[1]\n", reason="bad\0")
        at = self.found.attempt, self.checkpoint
        return self.storage.answer(m.Write(*at, parts, [letter] * letters, [], []))

    def commit(self, values, fold=True, **rest):
        self.write(values, **rest)
        at = self.found.attempt, self.checkpoint
        reply = self.storage.answer(m.StoreCommit(*at, self.found.commit, {}))
        if fold:
            self.storage.answer(m.Fold(at[0]))
        return isinstance(reply, m.CommitStored)


@pytest.fixture
def start():
    workers = []
    yield lambda *given: workers.append(Worker(*given)) or workers[-1]
    for each in workers:
        each.storage.close()


@pytest.fixture
def folder(tmp_path):
    return StateLocation(str(tmp_path / "state"), True)


def stored(place):
    return closing(StoredState(*located(place)))


def values(place, name="count"):
    with stored(place) as state:
        return {json.loads(key)[0]: value for key, value in state.entries(name)}


def test_everything_survives_a_round_through_every_kind_of_place(
    start, folder, tmp_path, database, pooled
):
    worker, many = start(folder), {f"key{n}": n for n in range(4500)} | {LONG: -1}
    chunks = [(b"w", n // 2, n, b"chunk") for n in range(450)]
    worker.commit(many, letters=450, chunks=chunks, seen=[b"id"], keep_ids_secs=100)
    worker.commit({"key0": "not folded"}, fold=False)
    with closing(connect(folder.url(None, "t", "own"))) as own:
        Scope(own, TaskShare("t", "own", 0, 1), time.time).commit(changes({"a": 1}))
    (tmp_path / "other").mkdir()
    last = StateLocation(str(tmp_path / "other/state"), True)
    places = [folder, database.url, tmp_path / "a b?.bak", f"sqlite:///{tmp_path}/one", last]
    copying.copy("t", folder, pooled)
    for source, target in zip([pooled, *places[2:]], places[2:], strict=False):
        assert copying.copy("t", source, target) == (2, 4501 + 450 + 1 + 1, 450, [])
    assert [each.name for each in tmp_path.glob("a b*")] == ["a b?.bak"]
    assert places[2].stat().st_mode & 0o777 == 0o600

    heir = start(last)
    assert heir.restored[1].snapshots == {0: b'{"file":2}'}
    assert heir.restored[2].inputs == UNACKED and heir.restored[3].snapshots == {0: b"output 2"}
    assert heir.found.commit.copied_from == worker.found.commit.state_id
    assert heir.commit({"new": 1}, letters=1)
    assert values(last) == many | {"key0": "not folded", "new": 1}
    assert values(last, "own") == {"a": 1}
    with stored(last) as state:
        assert state.sizes("count") == (4502, 1, 450)
        assert [each.id for each in state.dead_letters.read()] == list(range(1, 452))
    assert not start(last).found.commit.copied_from


@pytest.mark.parametrize("step", range(2))
def test_a_backup_is_of_one_checkpoint_whenever_the_next_is_committed(
    start, folder, tmp_path, monkeypatch, step
):
    worker, snapshot, calls = start(folder), Sqlite.snapshot, iter(range(100))
    worker.commit({"n": 1, "first": 1})

    def after_two_commits(database):
        if next(calls) == step:
            worker.commit({"n": 2, "second": 1})
            worker.commit({"n": 3})
        return snapshot(database)

    def pages(*arguments, real=copying._pages):
        worker.commit({"n": 99, "later": 1})
        return real(*arguments)

    monkeypatch.setattr(Sqlite, "snapshot", after_two_commits)
    monkeypatch.setattr(copying, "_pages", pages)
    assert copying.copy("t", folder, tmp_path / "backup").checkpoint == 3
    assert values(f"sqlite:///{tmp_path}/backup") == {"n": 3, "first": 1, "second": 1}


@pytest.mark.parametrize("kind", ["folder", "database"])
def test_a_target_is_replaced_only_on_request_and_wholly_or_not_at_all(
    start, folder, tmp_path, monkeypatch, request, kind
):
    target = folder if kind == "folder" else request.getfixturevalue("database").url
    source = f"sqlite:///{tmp_path}/source"
    mover, stale = start(source), start(target)
    mover.commit({"a": 1})
    stale.commit({"b": 1}, letters=1)
    with pytest.raises(StateError, match="add --replace"):
        copying.copy("t", source, target)

    def pages(*arguments, real=copying._pages):
        mover.commit({"a": 2})
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(copying, "_pages", pages)
        with pytest.raises(StateError, match="still changing"):
            copying.copy("t", source, target, overwrite=True)
    assert values(target) == {"b": 1}
    assert copying.copy("t", source, target, overwrite=True).letters == 0
    stale.commit({"c": 1})
    assert values(target) == {"a": 2} and not list(tmp_path.rglob(".copy-*"))
    with stored(target) as state:
        state.clear(None)
    copying.copy("t", source, target)


def test_rows_in_a_components_own_database_are_shown_copied_and_cleared(
    start, folder, tmp_path, database
):
    own = {"count": Address(database.url.replace("@", ":hunter2@"), "other")}
    worker, copy = start(folder, own), f"sqlite:///{tmp_path}/copy"
    worker.commit({"a": 1})
    worker.commit({"b": 1})
    assert values(folder) == {"a": 1, "b": 1}
    assert copying.copy("t", folder, copy).gathered == ["count"]
    assert not any(b"hunter2" in each.read_bytes() for each in tmp_path.rglob("*.sqlite*"))
    with stored(folder) as state:
        state.clear("count")
    assert database.execute("SELECT count(*) FROM squall_state") == [(0,)]
    assert "not for a component" in start(copy, own).found.text
    assert start(copy).commit({}) and values(copy) == {"a": 1, "b": 1}


def test_what_cannot_be_copied_is_refused_and_leaves_nothing(start, folder, tmp_path):
    start(folder).commit({f"key{n}": n for n in range(2000)})
    backup, bad, target = tmp_path / "backup", tmp_path / "bad", tmp_path / "target"
    copying.copy("t", folder, backup)

    def refusal(source, target=target, namespace="t", **options):
        with pytest.raises(StateError) as caught:
            copying.copy(namespace, source, target, **options)
        return str(caught.value)

    for content in b"", b"some text" * 100, backup.read_bytes()[:-5000]:
        bad.write_bytes(content)
        assert "is not a whole backup" in refusal(bad)
    bad.write_bytes(backup.read_bytes())
    with closing(sqlite3.connect(bad)) as later, later:
        later.execute("UPDATE squall_format SET version = 99")
    assert "has format 99" in refusal(bad)
    assert "Found no state of u" in refusal(backup, namespace="u")
    assert "add --replace" in refusal(folder, backup)
    assert "is a folder" in refusal(folder, tmp_path)
    assert "no folder" in refusal(folder, target / "file")
    assert "on its host" in refusal(backup, StateLocation(str(target / "state")))
    rows = folder.folder_of("t") / "count.sqlite"
    assert "is not a backup" in refusal(backup, rows, overwrite=True)
    rows.unlink()
    assert "Cannot find the rows of [count]" in refusal(folder)
    assert not target.exists()


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("postgresql://me:p%40#ss@db/x", "postgresql://me@db/x"),
        ("postgresql://db/x?password=a&sslmode=require", "postgresql://db/x?sslmode=require"),
        ("postgresql://db/x?user=me&password=a", "postgresql://db/x?user=me"),
        ("postgresql://me:*****@db:5/x", "postgresql://me@db:5/x"),
        ("postgresql://me@db/x", "postgresql://me@db/x"),
        ("sqlite:////a b/c", "sqlite:////a b/c"),
    ],
)
def test_a_url_is_recorded_without_its_password(url, public):
    assert without_password(url) == public


TOPOLOGY = """
    import sqlite3
    from pathlib import Path

    from squall import Grouping, Spout, Topology
    from squall.state import StatefulBolt, TransactionalBolt

    FOLDER = Path({folder!r})

    class Numbers(Spout):
        outputs = ["number", "third"]

        def restore(self, positions):
            self.next = positions.get("next", 0)

        def snapshot(self):
            return {{"next": self.next}}

        def next_tuple(self):
            if self.next < 100 * len(list(FOLDER.glob("more-*"))):
                self.emit([self.next, self.next % 3])
                self.next += 1

    class Count(StatefulBolt):
        def update(self, state, tup):
            state["n"] = state.get("n", 0) + 1

    class Keep(TransactionalBolt):
        def abort(self):
            self.numbers = []

        def process(self, tup):
            self.numbers.append(tup.values.number)

        def prepare(self):
            numbers, self.numbers = self.numbers, []
            return numbers

        def commit(self, numbers, transaction):
            with sqlite3.connect(FOLDER / "sink") as sink:
                query = "SELECT 1 FROM kept WHERE writer = ? AND checkpoint >= ?"
                if not sink.execute(query, transaction).fetchall():
                    rows = [(*transaction, each) for each in numbers]
                    sink.executemany("INSERT INTO kept VALUES (?, ?, ?)", rows)
            if 199 in numbers and not (FOLDER / "go-on").exists():
                raise RuntimeError("The checkpoint still holds this output")

    class Counting(Topology):
        numbers = Numbers.spec()
        count = Count.spec(inputs={{numbers: Grouping.fields("third")}}, config={own!r})
        keep = Keep.spec(inputs=[numbers])
"""


def test_a_topology_is_backed_up_while_it_runs_restored_and_moved(cluster, tmp_path, database):
    name, backup, own = "copied", tmp_path / "backup", f"sqlite:///{tmp_path}/own"
    with closing(sqlite3.connect(tmp_path / "sink")) as sink:
        sink.execute("CREATE TABLE kept (writer, checkpoint, number)")

    def kept():
        with closing(sqlite3.connect(tmp_path / "sink")) as sink:
            return Counter(each for (each,) in sink.execute("SELECT number FROM kept"))

    def ok(*words):
        result = cluster.squall(*words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def submit(config, *words):
        write(tmp_path / "code", {"t.py": TOPOLOGY.format(folder=str(tmp_path), own=config)})
        ok("submit", tmp_path / "code/t.py", "-n", name, *words)

    def kill():
        cluster.squall("kill", name, "-w", "5")
        until(lambda: not cluster.summary(name))

    def feed(hundreds):
        (tmp_path / f"more-{hundreds}").touch()
        until(lambda: hundreds * 100 - 1 in kept())

    try:
        submit({"topology.state.url": own})
        feed(1)
        assert ok("state", "show", name, "count").startswith("[0] {'n': 34}")
        feed(2)
        assert "the rows of" not in ok("state", "copy", name, "--to", backup)
        assert "is running" in cluster.squall("state", "copy", name, "--to", database.url).stderr
        (tmp_path / "go-on").touch()
        feed(3)
        feed(4)
        kill()
        assert ok("state", "show", name, "count").startswith("[0] {'n': 134}")

        # The sink has output and markers of later checkpoints than the backup's.
        ok("state", "copy", name, "--from", backup, "--to", database.url)
        submit({}, "-c", f"topology.state.url={database.url}")
        until(lambda: kept() == Counter([*range(400), *range(200, 400)]))
        assert ok("state", "show", name, "count").startswith("[0] {'n': 134}")
        kill()

        ok("state", "copy", name, "--from", database.url)
        in_files = ok("state", "show", name, "count", "-c", "topology.state.url=null")
        assert in_files.startswith("[0] {'n': 134}")
        submit({})
        feed(5)
        assert kept() == Counter([*range(500), *range(200, 400)])
        assert ok("state", "show", name, "count").startswith("[0] {'n': 167}")
    finally:
        kill()


STORES = """
    from squall import Spout, Topology
    from squall.state import Store

    class Starts(Spout):
        outputs = ["nothing"]

        def initialize(self, conf, context):
            store = Store(self)
            store.save({{"starts": store.load().get("starts", 0) + 1}})

        def next_tuple(self):
            pass

    class Stores(Topology):
        own = Starts.spec(config={{"topology.state.url": {url!r}}})
        usual = Starts.spec()
"""


def test_a_components_url_is_found_after_a_kill_and_a_restart(own_cluster, tmp_path, database):
    """These have no checkpoint to record it, and a copy must not leave either out."""
    url = database.url.replace("@", ":hunter2@")
    write(tmp_path / "code", {"t.py": STORES.format(url=url)})
    dev = own_cluster.start("dev")

    def state(verb, *words, **options):
        return own_cluster.squall("state", verb, "stores", *words, **options).stdout

    own_cluster.squall("submit", tmp_path / "code/t.py", "-n", "stores")
    until(lambda: state("show", "own") == state("show", "usual") != "")
    own_cluster.squall("kill", "stores", "-w", "0")
    until(lambda: not own_cluster.summary("stores"))
    dev.stop()
    own_cluster.start("dev")
    assert "2 row(s)" in state("copy", "--to", tmp_path / "backup")
    question = state("clear", input="y\n")
    assert f"at {database.url}, clear [own], [usual]?" in question
    assert database.execute("SELECT count(*) FROM squall_state") == [(0,)]
    assert f"to {database.url}: " in state("copy", "--from", tmp_path / "backup")
    assert database.execute("SELECT count(*) FROM squall_state") == [(2,)]
