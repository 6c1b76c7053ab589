"""FileSpout's files among its tasks, and its mistakes."""

import gzip
import os
import shutil
import socket
from contextlib import ExitStack

import pytest

from squall import Topology
from squall.connectors import FileSpout
from squall.connectors.files import logs
from squall.stream.errors import SquallError
from squall.testing import LocalCluster


def test_many_files_identical_ones_and_links_among_changing_tasks(run, monkeypatch):
    monkeypatch.setattr(logs, "_MAX_OPEN", 10)
    descriptors = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    expected = []
    for turn, par in enumerate([3, 1, 4]):
        run.start("**/*.log", par)
        lines = [f"{number // 2} {turn}" for number in range(600)]
        for number, line in enumerate(lines):
            run.add(line, name=f"{number}.log")
        if not turn:
            (run.folder / "link.log").symlink_to("7.log")
            (run.folder / "folder.log").mkdir()
            os.mkfifo(run.folder / "pipe.log")
        assert sorted(run.read()) == sorted(lines)
        assert len(os.listdir("/proc/self/fd")) < descriptors + 100  # noqa: PTH208
        assert all(len(each._input._logs.present) > 50 for each in run.cluster.instances("lines"))
        expected += lines
    (run.folder / "0.log").rename(run.folder / "aside")
    run.add("last", name="aside")
    assert run.read() == ["last"]
    run.has_each_once([*expected, "last"])


def test_a_glob_that_matches_nothing_yet(run):
    assert run.start("later/*.log").read() == []
    assert sum("No file matches" in each for each in run.cluster.logs("lines")) == 1
    (run.folder / "later").mkdir()
    run.add("a", name="later/a.log")
    assert run.read() == ["a"]


def test_what_cannot_be_read_is_reported_once(run):
    (run.folder / "a.lz4").write_bytes(b"\x04\x22\x4d\x18\n")
    (run.folder / "b.gz").write_bytes(gzip.compress(b"b\nc\n")[:-6])
    assert run.start("*").read() + run.read() == ["b", "c"]
    assert [("lz4 format" in each, "b.gz" in each) for each in run.errors()] == [(1, 0), (0, 1)]


def test_a_task_that_moves_to_another_host_and_back(run, monkeypatch):
    run.add("a")
    run.start().read()
    run.stop()
    away = run.folder.parent / "another/host/logs"
    os.renames(run.folder, away)
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "other")
        assert run.start().read() == []
        assert "is not here on other" in run.errors()[0]
        shutil.copytree(away, run.folder)
        run.add("b")
        assert run.read() == ["b"]
    run.add("c")
    assert run.start().read() == ["c"] and run.errors() == []


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({}, "path is not set"),
        ({"path": "s3://bucket/*"}, "local files"),
        ({"path": "*", "encoding": "cp037"}, "superset of ASCII"),
        ({"path": "*", "record_start": "("}, "not a regular expression"),
        ({"path": "*", "encoding": "nonsense"}, "encoding cannot be"),
    ],
)
def test_mistakes(options, text):
    with pytest.raises(SquallError, match=text), ExitStack() as stack:
        spec = FileSpout.spec(**options)
        stack.enter_context(LocalCluster(type("Wrong", (Topology,), {"lines": spec})))
