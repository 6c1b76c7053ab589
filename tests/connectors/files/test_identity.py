"""Which files FileSpout takes for one log, and the ids that their lines get."""

import os
import shutil
import time
import zipfile
import zlib

import pytest

from followed import Run, pack
from squall import Spout, Topology
from squall.connectors.files.open_file import Head
from squall.state import Store
from squall.testing import LocalCluster

# The names of three rotations of app.log.
SCHEMES = {
    "log4j date": "app-2027-01-0{}.log",
    "log4j index": "app-{}.log",
    "log4j index, gzip": "app-{}.log.gz",
    "log4j date and index": "app-2025-04-02_{}.log.gz",
    "log4j monthly folders": "2025-0{0}/app-0{0}-28-2025-1.log.gz",
    "log4j zip": "app-2025-04-02-{}.log.zip",
    "log4j 1": "app.log.2025-04-02-1{}",
    "logback date": "app.2025-04-0{}.log",
    "logback date and index": "archived/app-2025-04-02.{}.log.gz",
    "logback window": "app.{}.log.zip",
    "logback daily folders": "2025/04/0{}/app.log",
    "month names": "app-0{}-Jan-2027.log",
    "old": "old/app.log.{}",
    "old beside": "../old/app.log.{}.gz",
}


def move(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    plain = source.rename(target.with_suffix("") if target.suffix in (".gz", ".zip") else target)
    if target.suffix == ".gz":
        pack(plain)
    elif target.suffix == ".zip":
        with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(plain, plain.name)
        plain.unlink()


def settle(run):
    return run.read() + run.read(10) + run.read(10)


@pytest.mark.parametrize(("down", "par"), [(False, 2), (True, 3)])
@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_rotation_schemes(run, scheme, down, par):
    run.add("history", "before the first start")
    os.utime(run.log, (1e9, 1e9))
    move(run.log, run.folder / scheme.format(0 if "0{" not in scheme else 9))
    run.add("a", "b")
    run.start(par=par).read()
    if down:
        run.stop()
    for number in 1, 2, 3:
        run.add(f"end {number}")
        move(run.log, run.folder / scheme.format(number))
        run.add(f"start {number}")
        # These are not rotated forms of app.log.
        run.add("a", "b", "foreign", name=f"app{number}-x.txt")
        run.add("foreign", name=f"other-2027-01-0{number}.log")
        run.add("foreign", name="app-errors.log")
        if not down:
            run.read()
    settle(run.start(par=par) if down else run)
    assert run.errors() == [] and settle(run.start(par=2)) == [] and run.errors() == []
    expected = [f"{word} {number}" for word in ("start", "end") for number in (1, 2, 3)]
    assert sorted(each.line for each in run.got) == sorted(["a", "b", *expected])


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_under_a_wide_glob_compression_repeats_nothing(run, scheme):
    run.add("a", "b")
    run.start("**/*").read()
    target = run.folder / scheme.format(1).removesuffix(".gz").removesuffix(".zip")
    move(run.log, target)
    run.add("c")
    assert run.read() == ["c"]
    pack(target)
    assert settle(run) + settle(run.start("**/*")) == [] and run.errors() == []


def test_a_scheme_is_remembered_for_when_the_live_file_is_empty(run):
    run.add("a")
    run.start().read()
    move(run.log, run.folder / "old/app-1.log")
    run.read()
    run.stop()
    run.add("b")
    move(run.log, run.folder / "old/app-2.log.gz")
    assert run.start(par=2).read() == ["b"]


@pytest.mark.parametrize("name", ["app-2.log", "other.log.gz", "host2/app.log", "../x/app.log.1"])
def test_a_file_with_the_same_header_is_not_taken_for_a_missing_log(run, name):
    run.add("header")
    run.start().read()
    run.stop()
    run.add("header", "foreign", name="new")
    move(run.folder / "new", run.folder / name)
    run.log.unlink()
    assert settle(run.start()) == []


@pytest.mark.parametrize("rotated", [False, True])
def test_a_reused_inode_with_the_same_header_is_not_the_log(run, rotated):
    run.add("header")
    run.start().read()
    run.stop()
    if rotated:
        (run.folder / "app.log.1").write_text("header\nown\n")
    run.log.rename(run.folder / "other.txt").write_text("header\nforeign\n")
    assert settle(run.start()) == ["own"] * rotated


@pytest.mark.parametrize("glob", ["app.log", "*", "**/*"])
@pytest.mark.parametrize(
    ("name", "count"),
    [("app.log.bak", 1), ("app (copy).log", 1), ("app.log~", 300), ("saved/x.txt", 300)],
)
def test_a_copy_is_not_read(run, glob, name, count):
    lines = [f"line {number}" for number in range(count)]
    run.add(*lines)
    run.start(glob).read()
    (run.folder / "saved").mkdir()
    shutil.copy(run.log, run.folder / name)
    run.add("more")
    assert settle(run) + run.read(3600) == ["more"]
    run.stop()
    run.add("unread")
    shutil.copy(run.log, run.folder / "app.log.1")
    pack(run.folder / "app.log.1")
    run.log.write_text("")
    assert settle(run.start(glob, par=2)) == ["unread"] and run.errors() == []


def test_a_copy_that_is_there_at_the_start_and_one_that_diverges(run):
    lines = [f"line {number}" for number in range(300)]
    run.add(*lines, "more")
    run.add(*lines, name="a.log")
    assert run.start("*").read() == [*lines, "more"]
    assert len(run.warnings("a.log: it is a copy of")) == 1
    run.add("its own", name="a.log")
    assert run.read() == [*lines, "its own"]
    run.has_each_once([*lines, *lines, "more", "its own"])


@pytest.mark.parametrize("down", [False, True])
def test_a_copy_that_outlasts_its_original_is_read_only_if_it_grows(run, down):
    run.add("header", name="app-errors.log")
    run.add("header", "a long line")
    assert run.start("*").read() == ["header", "a long line"]
    if down:
        run.stop()
    run.log.unlink()
    assert settle(run.start("*") if down else run) == []
    run.add("own", name="app-errors.log")
    assert settle(run.start("*") if down else run) == ["header", "own"]


def test_identical_files_of_a_series_are_all_read(run):
    lines = [f"line {number}" for number in range(300)]
    for number in range(3):
        run.add(*lines, name=f"part-{number}.log")
    run.start("*").read()
    run.has_each_once(lines * 3)


def test_unread_lines_that_are_gone_are_reported_once(run):
    run.conf["topology.max.spout.pending"] = 1
    run.add(*"abc")
    run.start().cluster.next_tuple("lines")
    run.stop()
    run.log.unlink()
    settle(run.start())
    (error,) = run.errors()
    assert "Lines are lost" in error and "app.log" in error and "byte 2" in error
    assert settle(run.start()) == run.errors() == []


def test_a_file_that_was_replaced_while_the_spout_was_down_is_reported(run):
    run.add("a")
    run.start().read()
    run.stop()
    run.log.write_text("new\n")
    assert settle(run.start()) == ["new"]
    (error,) = run.errors()
    assert "Any lines after byte 2 are lost" in error


def test_a_line_has_the_same_id_in_any_run(run, tmp_path):
    def fresh_run(name):
        (tmp_path / name).mkdir()
        other = Run(tmp_path / name)
        other.folder = run.folder
        other.start(name.replace("all", "*"), par=2).read()
        other.stop()
        return {each.id: each.line for each in other.got}

    run.start()
    for day in "123":
        for line in "header", f"{day} x", "same", "same":
            run.add(line)
            run.start().read()
        if day != "3":
            run.rotate("rename", compress=True)
    ids = {each.id: each.line for each in run.got}
    assert len(ids) == 12 and fresh_run("all") == ids
    live = fresh_run("app.log")
    assert len(live) == 4 and live.items() <= ids.items()


def test_an_id_is_not_given_again_long_after_its_file_has_gone(run, monkeypatch):
    for day in range(3):
        monkeypatch.setattr(time, "time", lambda day=day: 2e9 + 86400 * day)
        settle(run.start())
        run.add("ping")
        assert run.start().read() == ["ping"]
        run.log.write_text("")
        settle(run)
    run.has_each_once(["ping"] * 3)


def test_what_release_0_1_stored_is_taken_over_once(run):
    data = b"a\nb\nc\nd\n"
    run.log.write_bytes(data)
    path, name = str(run.log), "0123456789abcdef"
    position = {"family": Head(0, data).family, "path": path, "head": [0, data], "offset": 4}
    position |= {"inode": run.log.stat().st_ino, "marks": [[8, 8, zlib.crc32(data)]]}
    stored = {f"log {name}": position, f"glob {path}": 0}
    # Both kept failing. The position has passed one, and was held back before the other.
    stored |= {f"line {name}-{end}": [x, f"{name}-{end}", path] for x, end in [("a", 1), ("d", 7)]}

    class Old(Spout):
        outputs = ["line"]

        def initialize(self, storm_conf, context):
            Store(self).save(stored)

        def next_tuple(self):
            pass

    LocalCluster(type("Follow", (Topology,), {"lines": Old.spec()}), run.conf).close()
    run.add("e")
    run.start(par=2).cluster.restart("lines")
    run.read()
    run.start().read()
    expected = [(line, f"{name}-{end}") for line, end in zip("acde", (1, 5, 7, 9), strict=True)]
    assert sorted(each[:2] for each in run.got) == expected
