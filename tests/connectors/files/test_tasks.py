"""FileSpout's files among its tasks, and its mistakes."""

import gzip
import os
import shutil
import socket
from contextlib import ExitStack

import pytest

from squall import Bolt, Grouping, Topology
from squall.connectors import FileSpout
from squall.connectors.files import logs
from squall.state import WindowBolt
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
        assert all(len(each._logs.present) > 50 for each in run.cluster.instances("lines"))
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
    (run.folder / "a.zst").write_bytes(b"\x28\xb5\x2f\xfd\n")
    (run.folder / "b.gz").write_bytes(gzip.compress(b"b\nc\n")[:-6])
    assert run.start("*").read() + run.read() == ["b", "c"]
    assert [("zstd" in each, "b.gz" in each) for each in run.errors()] == [(1, 0), (0, 1)]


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


def test_a_backlog_of_several_logs_makes_no_line_late(tmp_path):
    class Parse(Bolt):
        outputs = ["time"]

        def process(self, tup):
            self.emit([int(tup.values.line.split()[1])])

    class Hours(Topology):
        lines = FileSpout.spec(path=f"{tmp_path}/*.log")
        parse = Parse.spec(inputs=[lines])
        hours = WindowBolt.spec(inputs={parse: Grouping.GLOBAL}, secs=3600, time_field="time")

    def run(cluster, turns):
        for _ in range(turns):
            cluster.next_tuple("lines")
            cluster.advance(10)

    for name in "ab":
        (tmp_path / f"{name}.log").write_text("".join(f"{name} {36 * n}\n" for n in range(1000)))
    with LocalCluster(Hours) as cluster:
        run(cluster, 40)
        sizes = {start: len(values) for start, _, values in cluster.emitted("hours")}
        assert sizes == {3600 * hour: 200 for hour in range(10)}
        with (tmp_path / "a.log").open("a") as log:  # once it has caught up, late is late
            log.write("a 5\n")
        cluster.next_tuple("lines")
        cluster.advance(0.5)
        cluster.next_tuple("lines")
        assert "Dropped 1 late" in cluster.errors("hours")[0]
