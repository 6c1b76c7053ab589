"""`topology.task.max.memory.mb`, in any language."""

import os
import signal
import subprocess
import sys
import time

import pytest

from probes import Bolt
from tools import require
from topologies import bolt, spout
from waiting import until, until_gone

LIMIT = {"topology.task.max.memory.mb": 150}
CAUSE = "of memory, which is over its limit of 150 MB (topology.task.max.memory.mb), and was killed"
# Each outlasts a check while it is small, and then fills 200 MB.
HOGS = {
    "node": """
        setTimeout(() => {
          console.error("survived");
          const kept = Buffer.alloc(200 << 20, 1);
          setInterval(() => kept, 1000);
        }, 1200);""",
    "ruby": 'sleep 1.2; warn "survived"; kept = "x" * (200 << 20); sleep',
    "go": """
        package main
        import ("bytes"; "time")
        var kept []byte
        func main() {
            time.Sleep(1200 * time.Millisecond)
            println("survived")
            kept = bytes.Repeat([]byte{1}, 200 << 20)
            time.Sleep(time.Hour)
        }""",
}


@pytest.mark.parametrize("language", ["node", "ruby", pytest.param("go", marks=pytest.mark.heavy)])
def test_a_runtime_starts_within_the_limit_and_is_stopped_past_it(submit, tmp_path, language):
    require(language)
    command, files = (language, "hog"), {"hog": HOGS[language]}
    if language == "go":
        (tmp_path / "hog.go").write_text(HOGS["go"])
        subprocess.run(["go", "build", "hog.go"], cwd=tmp_path, check=True)
        command, files = ("./hog", ""), {"hog": (tmp_path / "hog").read_bytes()}
    topology = submit(LIMIT, files=files, spout=spout(command))
    assert "survived" in topology.error("spout", CAUSE)


@pytest.mark.parametrize("library", ["pystorm", "squall"])
def test_a_components_limit_counts_its_descendants_and_spares_the_rest(submit, library):
    class Hog(Bolt):
        def process(self, tup):
            code = "import time; kept = b'x' * (80 << 20); time.sleep(600)"
            apart = subprocess.Popen([sys.executable, "-c", code], start_new_session=True)
            self.note("helper", apart.pid)
            orphan = f'{sys.executable} -c "{code}" > /dev/null & echo $!'
            self.note("helper", int(subprocess.check_output(orphan, shell=True)))
            apart.wait()

    class Large(Bolt):
        def setup(self):
            self.kept = b"x" * (200 << 20)

    submit.library = library
    storms_own = {"topology.component.resources.onheap.memory.mb": 1, "worker.heap.memory.mb": 1}
    topology = submit(
        storms_own | {"topology.message.timeout.secs": 3600},
        spout=spout(),
        hog=bolt(Hog, conf=LIMIT),
        large=bolt(Large),
    )
    topology.error("hog", CAUSE)
    assert topology.failed(1) == [0]
    until_gone(*topology.notes("hog", "helper", 2))
    topology.notes("hog", "start", 2)
    assert len(topology.notes("large", "start")) == 1


def test_pages_that_forked_processes_share_count_once(submit):
    class Forking(Bolt):
        def setup(self):
            self.kept = b"x" * (80 << 20)
            for _ in range(3):
                if not os.fork():
                    signal.pause()
            self.note("forked", time.time())

    topology = submit(LIMIT, spout=spout(), forking=bolt(Forking))
    topology.notes("forking", "forked", 1)
    seen = max(each.uptime_secs for each in topology.info().executors)
    until(lambda: max(each.uptime_secs for each in topology.info().executors) >= seen + 3)
    assert topology.errors("forking") == []
