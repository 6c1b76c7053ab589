"""`run` and `dev` with /proc, /sys and Python's Linux-only calls hidden. This is still no Mac."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from io import FileIO
from urllib.request import urlopen

import psutil
import pytest

from daemons import OWN_TRACEBACK, squall
from jars import ROOT
from projects import write
from tools import require_namespaces
from waiting import until, until_gone

TOPOLOGY = """
    import os, select, subprocess, time

    from squall import Bolt, Grouping, Spout, Topology
    from squall.state import StatefulBolt

    class Numbers(Spout):
        outputs = ["third"]

        def restore(self, positions):
            self.next = positions.get("next", 0)

        def snapshot(self):
            return {"next": self.next}

        def next_tuple(self):
            if self.next < 30:
                self.emit([self.next % 3])
                self.next += 1

    class Count(StatefulBolt):
        def initialize(self, conf, context):
            assert not (hasattr(select, "epoll") or os.listdir("/proc"))
            breakpoint()
            self.log(f"sleeper {subprocess.Popen(['sleep', '300']).pid}")

        def update(self, state, tup):
            state["n"] = state.get("n", 0) + 1

    class Hog(Bolt):
        def initialize(self, conf, context):
            self.kept = b"x" * conf.get("hog", 0)

        def process(self, tup):
            pass

    class Counting(Topology):
        config = {"topology.workers": 2, "topology.task.max.memory.mb": 100}
        numbers = Numbers.spec()
        count = Count.spec(inputs={numbers: Grouping.fields("third")})
        hog = Hog.spec(inputs=[numbers])
"""
FLOW = """
    from squall.flow import Files, Flow, Tumbling

    flow = Flow()
    numbers = flow.read(Files("{folder}/in.jsonl"), time=lambda each: each["n"])
    sums = numbers.key_by(lambda _: "all").window(Tumbling(secs=50)).sum(lambda each: each["n"])
    sums.map(lambda result: {{"sum": result.value}}).write(Files("{folder}/out"))
"""


@pytest.fixture(autouse=True)
def _hidden(tmp_path, monkeypatch):
    """Puts a `squall` on the PATH that starts the real one with those things hidden."""
    require_namespaces()
    (moved := tmp_path / "proc").mkdir()
    mounts = f"mount -t proc none {moved}; mount -t tmpfs none /proc; mount -t tmpfs none /sys"
    script = f"""\
        #!/bin/sh
        export MOVED_PROC={moved} PYTHONPATH={ROOT}/tests/support/without_linux
        exec unshare --mount sh -ec '{mounts}; exec "$@"' - {sys.prefix}/bin/squall "$@"
    """
    write(tmp_path / "bin", {"squall": script})
    (tmp_path / "bin/squall").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)


def test_run_counts_words_with_pystorm_components(tmp_path):
    words = re.findall("[a-z]+", (ROOT / "README.md").read_text().lower())
    (tmp_path / "text").write_text("\n".join(words))
    file = ROOT / "examples/wordcount/topology.yaml"
    result = squall("run", file, "--for", 3, "-c", f"wordcount.file={tmp_path}/text")
    assert result.returncode == 0 and not OWN_TRACEBACK.search(result.stdout + result.stderr)
    assert "Takes the native path" in result.stdout
    ((word, count),) = Counter(words).most_common(1)
    assert f" {count} {word}\n" in result.stdout.rpartition(f"Top words of {len(words):,}:")[2]


def test_run_takes_a_flow_to_its_end(tmp_path):
    job = write(tmp_path / "job", {"sums.py": FLOW.format(folder=tmp_path)})
    (tmp_path / "in.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(100)))
    result = squall("run", job / "sums.py", "--until-done")
    assert result.returncode == 0, result.stdout + result.stderr
    lines = [line for each in tmp_path.glob("out/[!.]*") for line in each.read_text().splitlines()]
    assert sorted(json.loads(each)["sum"] for each in lines) == [1225, 3725]


@pytest.mark.heavy
def test_dev_keeps_state_limits_memory_and_leaves_no_process_when_killed(own_cluster, tmp_path):
    dev = own_cluster.start("dev")
    job = write(tmp_path / "job", {"topology.py": TOPOLOGY})

    def shown(*words):
        return own_cluster.squall(*words).stdout

    assert "Every task has started" in shown("submit", job, "-n", "counting")
    until(lambda: shown("state", "show", "counting", "count").count("{'n': 10}") == 3)
    with urlopen(f"http://127.0.0.1:{own_cluster.conf['ui.port']}/health") as reply:
        assert reply.status == 200
    (sleeper,) = re.findall(r"sleeper (\d+)", shown("logs", "counting"))
    shown("restart", "counting", "-c", f"hog={150 << 20}")
    until_gone(int(sleeper))
    until(lambda: "over its limit of 100 MB" in shown("logs", "counting"))
    until(lambda: shown("logs", "counting", "-g", "sleeper").count("sleeper") > 1)
    pids = dev.descendants()
    workers = [each for each in psutil.Process(dev.process.pid).children() if is_worker(each)]
    assert len(workers) == 2
    for each in dev.process, *workers:  # none of them can clean up
        each.send_signal(signal.SIGSTOP)
    for each in dev.process, *workers:
        each.kill()
    until_gone(*pids)


def is_worker(process):
    return "squall.worker" in process.cmdline()


@pytest.mark.heavy
def test_run_debugs_on_a_terminal_and_refuses_a_pipe(tmp_path):
    job = write(tmp_path / "job", {"topology.py": TOPOLOGY})
    assert "needs a terminal" in squall("run", "--debug", job).stderr
    ours, theirs = pty.openpty()
    command = ["squall", "run", "--debug", "--for", "0.5", job]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs) as run, FileIO(ours, "r+") as tty:
        try:
            os.close(theirs)
            tty.write(b"p 6 * 7 * 1000\ncontinue\n")
            output = b""
            with suppress(OSError):  # the last process has closed the terminal
                while chunk := tty.read(4096):
                    output += chunk
            assert run.wait(60) == 0 and b"42000" in output
        finally:
            run.kill()


@pytest.mark.heavy
def test_no_other_module_uses_a_call_that_macos_lacks(tmp_path):
    command = [sys.executable, "-m", "mypy", "--platform=darwin", f"--cache-dir={tmp_path}/cache"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    modules = set(re.findall(r"^src/squall/(\S+):\d+: error: Module has no attr", found, re.M))
    assert modules == {"cluster/platform.py", "cluster/host/init.py"}  # a Mac never gives it pid 1
