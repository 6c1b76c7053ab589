"""FileSpout on files that are rotated, truncated and replaced."""

import bz2
import gzip
import lzma
import random
import shutil

import pytest

from followed import pack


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
