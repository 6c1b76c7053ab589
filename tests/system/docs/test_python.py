"""The programs of python.md and state.md."""

import shutil

from jars import ROOT
from projects import write
from squall import Bolt
from squall.testing import BoltTester
from tools import require

# In place of the library: it answers nothing until 200 requests are waiting.
HTTPX = """
    import asyncio
    from types import SimpleNamespace

    class AsyncClient:
        def __init__(self):
            self.waiting, self.full = 0, asyncio.Event()

        async def get(self, url):
            self.waiting += 1
            if self.waiting == 200:
                self.full.set()
            await self.full.wait()
            return SimpleNamespace(status_code=int(url.removeprefix("/status/")))
"""
FETCH_IMPORTS = "import httpx\nfrom squall import Bolt, Spout, Topology"
FETCH_JOB = """
class Urls(Spout):
    outputs = ["url"]
    codes = list(range(200, 500))

    def next_tuple(self):
        if self.codes:
            self.emit([f"/status/{self.codes.pop()}"])

class Keep(Bolt):
    def process(self, tup):
        note([tup.values.url, tup.values.status])

class Job(Topology):
    urls = Urls.spec()
    fetch = Fetch.spec(inputs=[urls])
    keep = Keep.spec(inputs=[fetch])
"""
MIXED = """
from squall import Bolt, DRPCFunction, Grouping, ShellSpout, Topology

class Count(Bolt):
    def process(self, tup):
        tasks = [int(k) for k, v in self.context["task->component"].items() if v == "count"]
        note([tup.values.word, sorted(tasks).index(self.task_id)])

class Shout(DRPCFunction):
    def call(self, args):
        return args.upper()
"""
LINES_JS = """
    const { spout, emit } = require("./multilang");
    const lines = ["a to the", "wind storm"];
    spout({ next: () => lines.length && emit([lines.shift()]) });
"""


def test_split_emits_the_words_of_a_batch(block):
    program = block("docs/python.md", "class Split(").run(Bolt=Bolt)
    with BoltTester(program["Split"], fields=["line"]) as split:
        split.send(["the wind"], [""], ["rose  again"])
        assert split.emitted() == [("the",), ("wind",), ("rose",), ("again",)]
        assert split.acked() == [("the wind",), ("",), ("rose  again",)]


def test_fetch_has_200_requests_in_progress(block, deploy, notes, tmp_path):
    source = "\n".join(
        [notes.python, FETCH_IMPORTS, block("docs/python.md", "class Fetch(").text, FETCH_JOB]
    )
    folder = write(tmp_path / "fetch", {"topology.py": source, "httpx.py": HTTPX})
    deploy("fetch", folder / "topology.py")
    assert sorted(notes.read(300)) == [[f"/status/{code}", code] for code in range(200, 500)]


def test_mixed_groups_by_length_and_answers_calls(block, cluster, deploy, notes, tmp_path):
    require("node")
    split, mixed = block("docs/python.md", "class Split("), block("docs/python.md", "class Mixed(")
    source = "\n".join([notes.python, MIXED, split.text, mixed.text])
    folder = write(tmp_path / "mixed", {"topology.py": source, "lines.js": LINES_JS})
    shutil.copy(ROOT / "examples/node-wordcount/resources/multilang.js", folder)
    deploy("mixed", folder / "topology.py")

    assert dict(notes.read(5)) == {"a": 1, "to": 2, "the": 3, "wind": 0, "storm": 1}
    port = f"drpc.port={cluster.conf['drpc.port']}"
    assert cluster.squall("drpc-client", "shout", "hi", "-c", port).stdout == 'shout "hi" => "HI"\n'


def test_hits_counts_each_path_and_minute_once_the_lag_has_passed(block):
    program = block("docs/state.md", "class Hits(").run()
    with BoltTester(program["Hits"], fields=["id", "path", "time"], key=["path"]) as hits:
        hits.send([1, "/a", 60], [2, "/b", 70], [3, "/a", 119], [4, "/a", 124])
        hits.advance(1)
        assert hits.emitted() == []

        hits.restart()
        hits.send([5, "/a", 118], [6, "/a", 126])
        assert hits.emitted() == []  # one record alone moves no time
        hits.send([7, "/a", 127])
        assert sorted(hits.emitted()) == [("/a", 60, 3), ("/b", 60, 1)]
        hits.end_input()
        assert hits.emitted()[2:] == [("/a", 120, 3)]
