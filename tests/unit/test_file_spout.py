"""FileSpout on real files, with a clock that the test moves."""

import bz2
import gzip
import lzma
import os
import random
import shutil
import socket
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from squall import Bolt, Grouping, Topology
from squall.connectors import FileSpout, file_finder
from squall.connectors.file_lines import Cutter
from squall.state import WindowBolt
from squall.stream.errors import SquallError
from squall.testing import LocalCluster


class Run:
    """A topology that can be down, and can come back with other tasks."""

    def __init__(self, folder):
        self.folder = folder / "logs"
        self.folder.mkdir()
        self.log = self.folder / "app.log"
        self.conf = {"topology.state.url": f"sqlite:///{folder}/state.sqlite"}
        self.got = []
        self.held, self.refused = set(), set()
        self.cluster = None

    def start(self, glob="app.log", par=1, **options):
        self.stop()
        run = self

        class Sink(Bolt):
            auto_ack = False

            def process(self, tup):
                run.got.append(tup.values)
                if tup.values.line in run.refused:
                    self.fail(tup)
                elif tup.values.line not in run.held:
                    self.ack(tup)

        class Follow(Topology):
            lines = FileSpout.spec(path=f"{self.folder}/{glob}", par=par, **options)
            sink = Sink.spec(inputs=[lines])

        self.cluster = LocalCluster(Follow, self.conf)
        return self

    def stop(self):
        if self.cluster:
            self.cluster.close()
            self.cluster = None

    def read(self, secs=1):
        """The lines that come in that time."""
        before = len(self.got)
        for step in secs, 1, 1:
            self.cluster.advance(step)
            count = None
            while count != len(self.got):
                count = len(self.got)
                self.cluster.next_tuple("lines", 3)
        return [each.line for each in self.got[before:]]

    def add(self, *lines, name="app.log"):
        with (self.folder / name).open("a") as file:
            file.writelines(f"{each}\n" for each in lines)

    def rotate(self, how, compress=False):
        """As logrotate does."""
        for old in sorted(self.folder.glob("app.log.*"), key=lambda p: -int(p.name.split(".")[2])):
            parts = old.name.split(".")
            old.rename(old.with_name(".".join([*parts[:2], str(int(parts[2]) + 1), *parts[3:]])))
        first = self.folder / "app.log.1"
        if how == "rename":
            self.log.rename(first)
        else:
            shutil.copy(self.log, first)
        self.log.write_bytes(b"")
        if compress:
            pack(first)

    def errors(self):
        return self.cluster.errors("lines")

    def has_each_once(self, lines):
        """After de-duplication by id."""
        by_id = {}
        for line, line_id, _ in self.got:
            assert by_id.setdefault(line_id, line) == line
        assert sorted(by_id.values()) == sorted(lines)


def pack(path, module=gzip, suffix=".gz"):
    packed = path.with_name(path.name + suffix)
    packed.write_bytes(module.compress(path.read_bytes()))
    shutil.copystat(path, packed)
    path.unlink()
    return packed


@pytest.fixture
def run(tmp_path):
    made = Run(tmp_path)
    yield made
    made.stop()


@given(
    st.lists(st.text("a\rഊĀ\N{SNOWMAN}", max_size=8)),
    st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]),
    st.integers(1, 30),
)
def test_lines_are_the_same_however_the_bytes_are_cut(texts, encoding, step):
    data = "".join(f"{each}\n" for each in texts).encode(encoding)
    cutter = Cutter(0, encoding, 12)
    parts = [cutter.feed(data[at : at + step]) for at in range(0, len(data), step)]
    lines = [each.removesuffix("\r") for each in texts]
    short = [each for each in lines if len(each.encode(encoding)) <= 12]
    assert [text for each in parts for text in each.texts] == short
    spans = [span for each in parts for span in zip(each.starts, each.ends, strict=True)]
    assert [data[start:end].decode(encoding) for start, end in spans] == short
    assert sum(len(each.too_long) for each in parts) == len(lines) - len(short)
    assert cutter.offset == len(data)


@pytest.mark.parametrize(
    ("data", "options", "lines"),
    [
        (b"\xef\xbb\xbfa\r\n\r\nb\n", {}, ["a", "", "b"]),
        (b"a\xff\nb\x0c\xe2\x80\xa8c\rd\n", {}, ["a\ufffd", "b\x0c\u2028c\rd"]),
        ("é\r\nb\r\n".encode("utf-16"), {}, ["é", "b"]),
        ("\ufeffé\nb\n".encode("utf-16-be"), {}, ["é", "b"]),
        (b"\xe9\n", {"encoding": "latin-1"}, ["é"]),
    ],
)
def test_files_as_people_save_them(run, data, options, lines):
    run.log.write_bytes(data)
    assert run.start(**options).read() == lines
    assert run.start(**options).read(60) == []


def test_a_last_line_waits_for_its_newline_but_not_for_ever(run):
    with run.log.open("w", buffering=1, newline="") as file:

        def write(text):
            print(text, end="", file=file, flush=True)

        write("fir")
        assert run.start().read() == []
        write("st\nsec")
        assert run.read() == ["first"]
        write("ond")
        assert run.read() == [] and run.read(30) == ["second"]
        assert run.start().read() == run.read(60) == []
        write("\r\nthi")
        assert run.read() == [] and run.read(30) == ["thi"]
        write("rd\n")
        assert run.read() == ["third"]
    run.has_each_once(["first", "second", "thi", "third"])


def test_a_file_of_one_unfinished_line(run):
    run.log.write_text("only")
    assert run.start().read(31) == ["only"]
    run.add("", "next")
    assert run.read() == ["next"]


def test_a_huge_line_is_reported_and_the_rest_goes_on(run):
    run.add("a", "x" * 1_000_000, "y" * 8_000_000, "b")
    run.start()
    assert [len(each) for each in run.read() + run.read() + run.read()] == [1, 1_000_000, 1]
    (error,) = run.errors()
    assert "byte 1,000,003" in error and "max_line_bytes" in error


def test_it_resumes_from_the_acked_prefix_with_the_same_ids(run):
    run.add(*"abcd")
    run.held = {"c"}
    assert run.start().read() == list("abcd")
    run.held = set()
    assert run.start().read() == list("cd")
    assert run.start().read() == []
    run.has_each_once("abcd")


def test_a_failing_line_is_replayed_and_outlasts_its_file_but_holds_no_other_back(run):
    run.add(*"abc")
    run.refused = {"b"}
    run.start().read()
    assert set(run.read()) == {"b"}
    assert set(run.start().read()) == {"b"}
    run.stop()
    run.log.unlink()
    run.refused = set()
    assert run.start(par=3).read() == ["b"]
    assert run.start().read() == []
    run.has_each_once("abc")


def test_limits_on_replays_and_on_what_is_pending(run):
    run.add(*"ab")
    run.refused, run.held = {"a"}, {"b"}
    assert run.start(max_replays=1, max_pending=1).read() == list("aba")
    assert "after 1 replays: a" in run.errors()[0]
    run.add("c")
    assert run.read() == []
    run.held = set()
    assert run.read(31) == list("bc")


@pytest.mark.parametrize("glob", ["app.log", "app.log*"])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("how", ["rename", "copy"])
@pytest.mark.parametrize("down", [False, True])
def test_several_rotations(run, how, compress, glob, down):
    run.add("header", "a")
    assert run.start(glob).read() == ["header", "a"]
    if down:
        run.stop()
    run.add("b")
    for line in "cde":
        run.rotate(how, compress)
        run.add("header", line)
    lines = (run.start(glob) if down else run).read() + run.read(10)
    assert sorted(lines) == [*"bcde", "header", "header", "header"]
    assert run.start(glob, par=2).read(60) == [] and run.errors() == []
    run.has_each_once([*"abcde", *["header"] * 4])


def test_a_backlog_comes_oldest_first(run):
    run.add("a")
    run.start().stop()
    for line in "bcd":
        run.rotate("rename")
        run.add(line)
    assert run.start().read() == list("abcd")


def test_files_rotated_before_the_start_are_read_only_if_the_glob_names_them(run):
    for module, suffix in (gzip, ".gz"), (bz2, ".bz2"), (lzma, ".xz"):
        run.log.write_text(f"{suffix}\nend")
        run.rotate("rename")
        pack(run.folder / "app.log.1", module, suffix)
    run.add("new")
    assert run.start().read(60) == ["new"]
    lines = run.start("app.log*").read()
    assert sorted(lines) == [".bz2", ".gz", ".xz", "end", "end", "end"]
    assert run.start("app.log*").read(60) == []


@pytest.mark.parametrize("name", ["app.log.1", "put-aside", None])
def test_a_writer_that_still_holds_the_old_file(run, name):
    with run.log.open("a", buffering=1) as writer:
        writer.write("a\n")
        run.start().read()
        run.log.rename(run.folder / name) if name else run.log.unlink()
        run.add("new")
        assert run.read() == ["new"]
        writer.write("b\n")
        assert run.read() == ["b"]
        if name:
            run.stop()
            writer.write("c\n")
            assert run.start().read() == ["c"]


def test_a_copy_that_is_seen_before_the_truncation_and_lacks_the_last_lines(run):
    lines = [f"line {number}" for number in range(500)]
    run.add(*lines)
    run.start().read()
    copy = run.folder / "app.log.1"
    copy.write_bytes(run.log.read_bytes()[:2000])
    assert run.read() == []
    shutil.copy(run.log, copy)
    run.add("late")
    assert run.read() == ["late"]
    run.log.write_text("line 0\n")
    assert run.read(60) == ["line 0"]
    assert run.start().read(60) == []
    run.has_each_once([*lines, "late", "line 0"])


def test_an_archive_that_is_seen_while_it_is_written(run):
    lines = [str(random.Random(number).random()) for number in range(5000)]
    run.add(*lines[:10])
    run.start("app*").read()
    run.rotate("rename")
    run.add(*lines[10:], name="app.log.1")
    data = gzip.compress((run.folder / "app.log.1").read_bytes())
    for size in 5, len(data) // 2, len(data):
        (run.folder / "app.log.1.gz").write_bytes(data[:size])
        run.read()
    (run.folder / "app.log.1").unlink()
    run.read(60), run.read(60)
    assert [each.line for each in run.got] == lines and run.errors() == []


@pytest.mark.parametrize("down", [False, True])
def test_truncation_and_a_reused_inode(run, down):
    header = "h" * 3000
    run.add(header, "old")
    run.start().read()
    if down:
        run.stop()
    run.log.write_text(f"{header}\nnew and longer\n")
    assert (run.start() if down else run).read() == [header, "new and longer"]
    run.has_each_once([header, header, "old", "new and longer"])


def test_the_same_text_after_a_truncation_or_deletion_is_new(run):
    run.add("ping")
    run.start().read()
    for empty in lambda: run.log.write_text(""), run.log.unlink:
        empty()
        run.read()
        run.add("ping")
        assert run.read(10) == ["ping"]
    run.has_each_once(["ping"] * 3)


def test_a_writer_that_keeps_its_offset_through_a_truncation(run):
    with run.log.open("w", buffering=1) as writer:
        writer.write("x" * 20_000 + "\n")
        run.start().read()
        run.rotate("copy")
        writer.write("after\n")
        assert run.read() == ["after"]
    assert run.start().read(60) == []


def test_a_file_that_is_replaced_by_a_longer_copy(run):
    run.add("a")
    run.start().read()
    (run.folder / "new").write_text("a\nb\n")
    (run.folder / "new").rename(run.log)
    assert run.read() + run.read(10) == ["b"]


def test_many_files_identical_ones_and_links_among_changing_tasks(run, monkeypatch):
    monkeypatch.setattr(file_finder, "_MOST_OPEN", 10)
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
        assert all(len(each._finder.logs) > 50 for each in run.cluster.instances("lines"))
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
    away = run.folder.rename(run.folder.with_name("away"))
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
        ({"path": "*", "encoding": "utf-16"}, "superset of ASCII"),
        ({"path": "*", "encoding": "nonsense"}, "encoding cannot be"),
    ],
)
def test_mistakes(options, text):
    with pytest.raises(SquallError, match=text), ExitStack() as stack:
        spec = FileSpout.spec(**options)
        stack.enter_context(LocalCluster(type("Wrong", (Topology,), {"lines": spec})))


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_writes_rotations_and_restarts(run, seed):
    chance = random.Random(seed)
    glob, header = chance.choice(["app.log", "app.log*"]), chance.choice([[], ["header"]])
    written = [*header, "first"]
    run.add(*written)
    run.start(glob)
    for step in range(40):
        action = chance.choice(["write", "write", "rotate", "read", "read", "restart", "stop"])
        lines = [f"{step} {n} {'x' * chance.randrange(99)}" for n in range(chance.randrange(1, 30))]
        if action == "rotate":
            run.rotate(chance.choice(["rename", "copy"]), chance.random() < 0.4)
            lines = header + lines
        if action in ("write", "rotate"):
            run.add(*lines)
            written += lines
            run.held = set(chance.sample(lines, 1))
            run.refused = set(chance.sample(lines, 1))
        elif action == "stop":
            run.stop()
        elif action == "restart" or not run.cluster:
            run.start(glob, par=chance.randint(1, 3))
        else:
            run.read()
    run.held = run.refused = set()
    run.start(glob).read(60)
    run.has_each_once(written)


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
