"""FileSpout through rollbacks, on event time, and in jobs that end."""

import gzip
from collections import Counter

import msgspec
import pytest

from squall import Bolt, Grouping, Topology
from squall.checkpoints.messages import SplitState
from squall.connectors import FileSpout
from squall.state import WindowBolt
from squall.testing import LocalCluster

UNTIL_DONE = {"topology.until.done": True}
KEEP_OPEN = UNTIL_DONE | {"topology.keep.open": True}


def splits(run):
    """By the names of their files."""
    found = [each for spout in run.cluster.instances("lines") for each in spout.splits()]
    return {each.name.partition("#")[0]: each for each in found}


def states(run):
    return {name: each.state.name for name, each in splits(run).items()}


@pytest.mark.parametrize("crashing", ["lines", "count"])
@pytest.mark.parametrize("options", [{}, {"record_start": r"\w"}])
def test_a_rollback_goes_back_to_the_commit_and_gives_the_same_ids(run, crashing, options):
    run.conf["topology.checkpoint.interval.secs"] = 10
    lines = {name: ["header", *(f"{name} {n}" for n in range(700))] for name in "ab"}
    for name, own in lines.items():
        run.add(*own, name=f"{name}.log")
    cluster = run.start("*.log", counted=True, **options).cluster
    cluster.next_tuple("lines", 2)
    cluster.advance(10)
    committed = len(run.got)
    cluster.next_tuple("lines", 3)
    undone = run.got[committed:]
    cluster.restart(crashing)
    run.read(10)
    kept = run.got[:committed] + run.got[committed + len(undone) :]
    assert committed and len({each.path for each in undone}) == 2
    assert Counter(each.line for each in kept) == Counter(lines["a"] + lines["b"])
    assert len({each.id for each in kept}) == len(kept) and set(undone) <= set(kept)


def test_each_file_is_a_split_until_it_is_rotated_and_read(run):
    run.add("a", name="a.log")
    run.add("b", name="app.log")
    assert states(run.start("*.log", par=2)) == {"a.log": "BEHIND", "app.log": "BEHIND"}
    run.read()
    assert states(run) == {"a.log": "CAUGHT_UP", "app.log": "CAUGHT_UP"}
    assert splits(run)["a.log"].position == "byte 2"
    run.rotate("rename")
    run.read()
    assert states(run)["app.log"] == "CAUGHT_UP"  # its writer may still add to it
    run.read(5)
    assert states(run).get("app.log", "FINISHED") == "FINISHED"
    assert states(run.start("*.log")).keys() >= {"a.log"}
    run.read(5)
    assert states(run) == {"a.log": "CAUGHT_UP"}


def test_a_rotated_file_that_is_found_before_its_successor_finishes_too(run):
    run.start()
    run.add("a", name="app.log.1")
    assert run.read(60) == ["a"] and states(run) == {"app.log": "CAUGHT_UP"}
    run.log.touch()
    run.read(60)
    assert set(states(run).values()) <= {"FINISHED"}


def test_an_archive_that_is_read_between_two_checkpoints_is_listed_at_the_second(run):
    run.conf["topology.checkpoint.interval.secs"] = 100
    run.start("*")
    (run.folder / "a.gz").write_bytes(gzip.compress(b"a\n"))
    assert run.read() == ["a"]
    (spout,) = run.cluster.instances("lines")
    spout.snapshot()
    assert states(run) == {"a": "FINISHED"}
    spout.snapshot()
    assert states(run) == {}


def test_a_backlog_is_read_least_advanced_first_and_no_line_is_late(tmp_path):
    seen = []

    class Parse(Bolt):
        outputs = ["time"]

        def process(self, tup):
            seen.append(int(tup.values.line.split()[0]))
            self.emit([seen[-1]])

    class Hours(Topology):
        lines = FileSpout.spec(path=f"{tmp_path}/*.log")
        parse = Parse.spec(inputs=[lines])
        hours = WindowBolt.spec(inputs={parse: Grouping.GLOBAL}, secs=3600, time_field="time")

    for name in "abc":  # each takes about eight reads
        text = "".join(f"{36 * n} {name * 2000}\n" for n in range(1000))
        (tmp_path / f"{name}.log").write_text(text)
    with LocalCluster(Hours, UNTIL_DONE) as cluster:
        for _ in range(30):
            cluster.next_tuple("lines")
            cluster.advance(1)
        sizes = [(start, len(values)) for start, _, values in cluster.emitted("hours")]
        assert sizes == [(3600 * hour, 300) for hour in range(10)]
    assert max(max(seen[:at]) - seen[at] for at in range(1, len(seen), 10)) < 36_000 / 2


@pytest.mark.parametrize("par", [1, 2])
def test_a_job_reads_what_the_files_held_at_its_start(run, par):
    run.conf |= UNTIL_DONE
    run.append(b"a\nhalf")
    (run.folder / "b.log").write_bytes(b"b\nno end")
    (run.folder / "c.log.gz").write_bytes(gzip.compress(b"c\nd"))
    total = sum(each.stat().st_size for each in run.folder.iterdir())
    run.start("*", par)
    assert [sum(getattr(e, x) for e in splits(run).values()) for x in ("done", "total")] == [
        0,
        total,
    ]
    run.add(" written", "later")
    run.add("new", name="new.log")
    run.cluster.restart("lines")
    assert sorted(run.read()) == ["a", "b", "c", "d", "half written", "no end"]
    run.cluster.restart("lines")
    assert run.read(60) == []
    assert set(states(run).values()) == {"FINISHED"}
    assert all(each.done == each.total for each in splits(run).values())
    assert run.cluster._checkpoints.agent.progress(run.cluster.now).is_finished


@pytest.mark.parametrize(
    ("options", "first", "second"),
    [
        ({}, ["A", "1"], ["B half written", "C"]),
        ({"record_start": "[A-Z]"}, [], ["A\n1", "B half written"]),
    ],
)
def test_a_job_that_stays_open_leaves_an_unfinished_line_for_the_next(run, options, first, second):
    run.conf |= KEEP_OPEN
    run.append(b"A\n1\nB half")
    assert run.start(last_line_secs=1, **options).read(60) == first
    assert states(run) == {"app.log": "FINISHED"}
    run.stop()
    run.add(" written", "C")
    assert run.start(**options).read(60) == second
    run.add("D")
    del run.conf["topology.until.done"]
    assert run.start(**options).read(60)[-1] == "D"


def test_a_logs_lag_is_its_unread_bytes(run):
    run.add(*["x" * 999] * 3000)
    run.start().cluster.next_tuple("lines")
    unread = 3000 - len(run.cluster.emitted("lines"))
    assert 0 < unread < 3000 and splits(run)["app.log"].lag == 1000 * unread
    run.read()
    assert splits(run)["app.log"].lag == 0


def test_a_snapshot_packs_only_the_positions_that_have_changed(run):
    for number in range(200):
        run.add(f"line {number}", name=f"{number}-{'long name ' * 20}.log")
    run.start("*").read()
    (spout,) = run.cluster.instances("lines")
    before = spout.snapshot()
    run.add("more", name=f"7-{'long name ' * 20}.log")
    run.read()
    assert sum(value is not before[name] for name, value in spout.snapshot().items()) == 1
    listed = spout.splits()
    assert {each.state for each in listed} == {SplitState.CAUGHT_UP} and len(listed) == 200
    assert len(msgspec.msgpack.encode(listed)) * 10_000 / 200 < 1.5e6


@pytest.mark.parametrize(
    ("name", "content"),
    [("b.parquet", b"PAR1\x15\x04\x15"), ("b.log.gz", gzip.compress(b"x\n" * 9999)[:-20])],
    ids=["binary", "cut short"],
)
def test_a_file_that_a_job_cannot_read_is_a_dead_letter(run, name, content):
    run.conf |= UNTIL_DONE
    run.add("a")
    (run.folder / name).write_bytes(content)
    assert "a" in run.start("*").read(60)
    assert run.cluster.dead_letters("lines") == [("", "", str(run.folder / name))]
