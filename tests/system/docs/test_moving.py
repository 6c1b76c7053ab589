"""The programs of moving-from-storm.md."""

import json

from daemons import squall
from projects import write

COMPONENT = "import streamparse\nclass {}(streamparse.{}):\n    outputs = {}\n"


def test_a_clojure_topology_written_again_in_python_is_read(block, tmp_path):
    files = {
        "config.json": '{"library": "", "topology_specs": "topologies/"}',
        "topologies/wordcount.clj": "(ns wordcount)",
        "topologies/wordcount.py": block("docs/moving-from-storm.md", "class WordCount(").text,
        "src/spouts/words.py": COMPONENT.format("WordSpout", "Spout", ["word"]),
        "src/bolts/wordcount.py": COMPONENT.format("WordCounter", "Bolt", ["word", "count"]),
    }
    write(tmp_path, files)
    result = squall("check", "--json", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    tasks = {each["id"]: each["tasks"] for each in json.loads(result.stdout)[0]["components"]}
    assert tasks == {"word-spout": 1, "count-bolt": 2}
