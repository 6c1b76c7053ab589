"""FileSpout on a log that the real logrotate rotates."""

import subprocess
import time

import pytest

from followed import Run
from tools import require

OPTIONS = [
    "create",
    "nocreate, compress",
    "create, compress, delaycompress, start 0",
    "copytruncate",
    "copytruncate, compress, olddir old, createolddir",
    "copytruncate, extension .log",
    "copy",
    "renamecopy, olddir old, createolddir",
    "create, olddir ../old, createolddir, compress, delaycompress",
    "create, extension .log, compress, delaycompress",
    "create, addextension .txt",
    "create, compress, compresscmd /usr/bin/xz, compressext .xz",
]
DATED = "create, dateext, dateformat -%Y-%m-%d_%s, extension .log, compress"


@pytest.fixture
def run(tmp_path):
    require("logrotate", "xz")
    made = Run(tmp_path)
    yield made
    made.stop()


def rotate(run, options, keep=9):
    conf = run.folder.parent / "logrotate.conf"
    conf.write_text("\n".join([f"{run.log} {{", f"rotate {keep}", *options.split(", "), "}\n"]))
    conf.chmod(0o644)
    run.folder.chmod(0o755)
    subprocess.run(["logrotate", "-f", "-s", conf.with_suffix(".state"), conf], check=True)


@pytest.mark.parametrize(("glob", "down"), [("app.log", True), ("app.log", False), ("*", True)])
@pytest.mark.parametrize("options", [*OPTIONS, pytest.param(DATED, marks=pytest.mark.heavy)])
def test_each_line_comes_once(run, options, glob, down):
    written = ["first", "second"]
    run.add(*written)
    run.start(glob, par=2).read()
    if down:
        run.stop()
    for number in range(3):
        run.add(f"before {number}")
        if options == DATED:  # logrotate refuses to use a name twice
            time.sleep(1)
        rotate(run, options)
        run.add(f"after {number}")
        written += [f"before {number}", f"after {number}"]
        if not down:
            run.read()
    if down:
        run.start(glob, par=2)
    run.read(10), run.read(10)
    assert sorted(each.line for each in run.got) == sorted(written) and run.errors() == []
    assert run.start(glob, par=3).read(10) + run.read(10) == run.errors() == []


def test_a_file_that_logrotate_has_deleted_is_reported(run):
    run.add("a")
    run.start().read()
    run.stop()
    for line in "bc":
        run.add(line)
        rotate(run, "create, compress", keep=1)
    assert run.start().read(10) + run.read(10) == ["c"]
    (error,) = run.errors()
    assert "app.log" in error and "after byte 2 are lost" in error
