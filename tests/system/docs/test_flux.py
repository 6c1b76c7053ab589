"""The Flux files of flux.md, and the conf for blobs in commands.md."""

import json
import shutil
import textwrap
from collections import Counter

import pytest

from projects import write
from tools import require

SPOUT = "org.apache.storm.flux.wrappers.spouts.FluxShellSpout"
BOLT = "org.apache.storm.flux.wrappers.bolts.FluxShellBolt"
SPLIT_JS = """
    const fs = require("node:fs");
    const send = (message) => console.log(`${JSON.stringify(message)}\\nend`);
    let conf, context;

    require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
      if (line === "end") return;
      const message = JSON.parse(line);
      if (message.pidDir) {
        ({ conf, context } = message);
        fs.writeFileSync(`${message.pidDir}/${process.pid}`, "");
        return send({ pid: process.pid });
      }
      if (message.stream === "__heartbeat") return send({ command: "sync" });
      if (message.stream === "default") {
        const note = {
          line: message.tuple[0],
          task: context.taskid,
          streams: context["stream->outputfields"],
          tick: conf["topology.tick.tuple.freq.secs"],
          env: process.env.NODE_ENV,
        };
        fs.appendFileSync(conf.notes, `${JSON.stringify(note)}\\n`);
      }
      send({ command: "ack", id: message.id });
    });
"""


def spout_script(rows=(), initialize="pass"):
    """It emits each of the rows once."""
    return textwrap.dedent(f"""
        import pystorm

        class Rows(pystorm.Spout):
            rows = {list(rows)!r}

            def initialize(self, conf, context):
                {initialize}

            def next_tuple(self):
                if self.rows:
                    self.emit(self.rows.pop())

        Rows().run()
    """)


def shell(name, class_name, fields=(), **more):
    """A component for a Flux file, as JSON, which is also YAML."""
    arguments = [["python3", f"{name}.py"], fields]
    return json.dumps({"id": name, "className": class_name, "constructorArgs": arguments, **more})


def test_wordcount_has_its_tasks_streams_and_settings(block, cluster, deploy, notes, tmp_path):
    require("node")
    lines = [f"line {number}" for number in range(20)] * 3
    files = {
        "topology.yaml": block("docs/flux.md", "name: wordcount").text,
        "resources/lines.py": spout_script([line] for line in lines),
        "resources/split.js": SPLIT_JS,
    }
    folder = write(tmp_path / "job", files)
    deploy("wordcount", folder / "topology.yaml", "-c", f"notes={notes.path}")

    summary = cluster.summary("wordcount")
    assert (summary.num_workers, summary.num_executors, summary.num_tasks) == (2, 1 + 2, 1 + 4)
    got = notes.read(len(lines))
    assert sorted(each["line"] for each in got) == sorted(lines)
    assert len({(each["line"], each["task"]) for each in got}) == 20  # one task for each line
    assert len({each["task"] for each in got}) > 1
    for each in got:
        assert each["streams"] == {"default": ["word"], "errors": ["line", "reason"]}
        assert (each["tick"], each["env"]) == (5, "production")


def test_partial_key_grouping_shares_a_word_between_two_tasks(block, deploy, notes, tmp_path):
    count = """
import pystorm

class Count(pystorm.Bolt):
    def process(self, tup):
        note(self.task_id)

Count().run()
"""
    rest = f"""
name: partial
spouts: [{shell("split", SPOUT, ["number", "word"])}]
bolts: [{shell("count", BOLT, parallelism=4)}]
"""
    files = {
        "topology.yaml": block("docs/flux.md", "PartialKeyGrouping").text + rest,
        # The word comes second, because the first field is the key by default.
        "split.py": spout_script([number, "wind"] for number in range(40)),
        "count.py": notes.python + count,
    }
    deploy("partial", write(tmp_path / "job", files) / "topology.yaml")
    assert list(Counter(notes.read(40)).values()) == [20, 20]


def test_an_include_adds_and_one_with_override_replaces(block, deploy, notes, tmp_path):
    own = "name: own\nconfig: {a: own, b: own}\n"
    files = {
        "topology.yaml": block("docs/flux.md", "includes:").text + own,
        "common.yaml": f"config: {{a: common, c: common}}\nspouts: [{shell('s', SPOUT, ['x'])}]",
        "live.yaml": "name: live\nconfig: {b: live}",
        "s.py": notes.python
        + spout_script(initialize="note([conf[key] for key in ('topology.name', 'a', 'b', 'c')])"),
    }
    deploy("live", write(tmp_path / "job", files) / "topology.yaml")
    assert notes.read(1) == [["live", "own", "live", "common"]]


@pytest.fixture
def _model(cluster, tmp_path):
    """Set up before `deploy`, because a blob cannot be deleted while a topology uses it."""
    folder = write(tmp_path / "model", {"weights": "1 2 3"})
    archive = shutil.make_archive(str(folder), "gztar", folder)
    assert cluster.squall("blobstore", "create", "model", "-f", archive).returncode == 0
    yield
    assert cluster.squall("blobstore", "delete", "model").returncode == 0


@pytest.mark.usefixtures("_model")
def test_a_blob_is_unpacked_in_the_working_directory(block, deploy, notes, tmp_path):
    conf = textwrap.indent(block("docs/commands.md", "topology.blobstore.map:").text, "  ")
    files = {
        "topology.yaml": f"name: blob\nspouts: [{shell('s', SPOUT, ['x'])}]\nconfig:\n{conf}",
        "s.py": notes.python + spout_script(initialize="note(open('model/weights').read())"),
    }
    deploy("blob", write(tmp_path / "job", files) / "topology.yaml")
    assert notes.read(1) == ["1 2 3"]
