"""JsonLinesBolt with checkpoints, on a disk and on a file system that cannot append."""

import json
import os
import socket
import time
from pathlib import Path

import fsspec
import pytest

from sinks import crash, crashes, job, run
from squall.connectors import JsonLinesBolt
from squall.connectors.files.sink import pending
from squall.connectors.files.sink.outputs import RemoteFiles

VALUES = list(range(100))


class Folder:
    def __init__(self, url):
        self.url = url
        self.system, self.path = fsspec.url_to_fs(url)

    def names(self):
        return [each.rpartition("/")[2] for each in self.system.find(self.path)]

    def hidden(self):
        return [each for each in self.names() if not each.endswith(".jsonl")]

    def numbers(self):
        paths = self.system.glob(f"{self.path}/*.jsonl")
        lines = [line for path in paths for line in self.system.cat_file(path).splitlines()]
        return sorted(json.loads(each)["n"] for each in lines)

    def job(self, values=VALUES, **options):
        return job(JsonLinesBolt, values, folder=self.url, **options)


@pytest.fixture
def disk(tmp_path):
    return Folder(f"{tmp_path}/out")


@pytest.fixture(params=["disk", "remote"])
def out(request, disk):
    return disk if request.param == "disk" else Folder(f"memory:/{disk.url}")


def test_a_file_spans_checkpoints_and_shows_only_committed_lines(out):
    with out.job(interval=2, roll_secs=14.5) as cluster:
        run(cluster, 15)
        assert out.numbers() == VALUES and len(out.names()) == 1
    with out.job([-1], interval=50, roll_bytes=1) as cluster:
        run(cluster, 49)
        assert out.numbers() == VALUES
        cluster.advance(1)
        assert out.numbers() == [-1, *VALUES] and not out.hidden()


@pytest.mark.parametrize("is_after", [False, True])
@pytest.mark.parametrize("step", ["collect", "prepare", "commit", "_finish", "_resume"])
def test_each_line_is_written_once_through_crashes(out, monkeypatch, step, is_after):
    calls = crashes(monkeypatch, JsonLinesBolt, step, is_after)
    with out.job(par=2, interval=1.5, roll_secs=2) as cluster:
        run(cluster)
        assert len(calls) > 5
        assert out.numbers() == VALUES and not out.hidden()


@pytest.mark.parametrize("is_after", [False, True])
def test_a_crash_at_a_rename_repeats_nothing_that_a_reader_has_taken(disk, monkeypatch, is_after):
    calls, taken, rename = crashes(monkeypatch, Path, "rename", is_after), [], os.rename

    def take_at_once(old, new):
        rename(old, new)
        if str(new).endswith(".jsonl"):
            taken.extend(disk.numbers())
            Path(new).unlink()

    monkeypatch.setattr(os, "rename", take_at_once)
    with disk.job(interval=1.5, roll_secs=2) as cluster:
        run(cluster)
    assert len(calls) > 5 and sorted(taken) == VALUES and disk.names() == []


@pytest.mark.parametrize("stop", [crash, lambda cluster: cluster.close()])
def test_the_number_of_tasks_may_change(out, tmp_path, stop):
    for par in 3, 1, 4:
        cluster = out.job(state=tmp_path / "state", par=par, interval=2.5)
        run(cluster, 4)
        stop(cluster)
    with out.job(state=tmp_path / "state", par=2) as cluster:
        run(cluster, 10)
    assert out.numbers() == VALUES and not out.hidden()


@pytest.mark.parametrize("has_cut", [False, True])
def test_a_stale_task_changes_no_finished_file(out, tmp_path, has_cut):
    stale = out.job(state=tmp_path / "state", interval=2.5)
    run(stale, 4)
    if has_cut:
        stale.instances("save")[0].prepare()
    with out.job(state=tmp_path / "state") as cluster:
        stale.next_tuple("read", 2)
        stale.close()
        run(cluster, 10)
    assert out.numbers() == VALUES and not out.hidden()


def test_a_stop_during_a_checkpoint_leaves_the_length_to_the_next_start(out, tmp_path):
    with out.job(state=tmp_path / "state") as cluster:
        run(cluster, 1)
        cluster.instances("save")[0].commit = lambda *_: None  # it never hears of the commit
        run(cluster, 1)
    assert out.numbers() == []
    with out.job(state=tmp_path / "state"):
        assert out.numbers() == VALUES[:20]


def test_other_states_and_eager_tasks_leave_a_pending_file_alone(disk, tmp_path):
    first = disk.job(state=tmp_path / "state", interval=2.5)
    run(first, 4)
    crash(first)
    (path,) = Path(disk.url).iterdir()
    before = path.read_bytes()
    for eager, value in (False, -1), (True, -2):
        with disk.job([value], eager=eager) as other:
            run(other, 1)
    assert disk.numbers() == [-2, -1] and path.read_bytes() == before
    with disk.job(state=tmp_path / "state") as cluster:
        run(cluster, 10)
    assert disk.numbers() == [-2, -1, *VALUES] and not disk.hidden()


def test_a_file_on_another_host_is_reported_and_never_deleted(disk, tmp_path, monkeypatch):
    first = disk.job(state=tmp_path / "state")
    run(first, 1)
    crash(first)
    Path(disk.url).rename(tmp_path / "away")
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    with disk.job(state=tmp_path / "state") as cluster:
        assert "its committed 80 bytes" in cluster.errors("save")[0]
    (tmp_path / "away").rename(disk.url)
    with disk.job(state=tmp_path / "state"):
        assert len(disk.hidden()) == 1


def test_a_full_disk_or_a_store_that_is_away_loses_nothing(out, monkeypatch):
    owner, name = (RemoteFiles, "put") if "://" in out.url else (os, "pwrite")
    works, calls = getattr(owner, name), []

    def fails_at_first(*arguments):
        calls.append(arguments)
        if len(calls) == 1 and owner is os:
            return works(arguments[0], arguments[1][:3], arguments[2])
        if len(calls) < 5:
            raise OSError("No space left")
        return works(*arguments)

    monkeypatch.setattr(owner, name, fails_at_first)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with out.job(roll_secs=2) as cluster:
        run(cluster, 15)
        assert out.numbers() == VALUES
        (error,) = cluster.errors("save")
        assert "Waiting for" in error and "No space left" in error


def test_lines_in_memory_are_bounded(tmp_path, monkeypatch):
    out = Folder(f"memory:/{tmp_path}")
    monkeypatch.setattr(pending, "_MAX_CARRIED_BYTES", 100)
    monkeypatch.setattr("squall.connectors.sink._MAX_WAITING_BYTES", 200)
    with out.job(interval=60) as cluster:
        cluster.next_tuple("read", 2)
        assert out.numbers() == []
        cluster.next_tuple("read")
        assert out.numbers() == VALUES[:30]
