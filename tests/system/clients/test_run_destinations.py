"""`squall run` says what it writes to, and does not move a real Kafka group without its state."""

import json

from daemons import Daemon, as_options, squall
from jars import ROOT
from projects import write
from waiting import until

ARCHIVE = """
    from squall import Topology
    from squall.connectors import FileSpout, JsonLinesBolt

    class Archive(Topology):
        lines = FileSpout.spec(path="*.log")
        out = JsonLinesBolt.spec(inputs=[lines], folder={folder!r}, fields=["line"])
"""


def test_the_folder_that_is_listed_is_the_one_written_to(tmp_path):
    out = tmp_path / "out"
    files = {"topology.py": ARCHIVE.format(folder=str(out)), "a.log": "one\n"}
    run = Daemon(["run", write(tmp_path / "job", files) / "topology.py"], tmp_path / "output")
    try:
        until(lambda: any(each.stat().st_size for each in out.glob("*")))
    finally:
        assert run.stop() == 0
    assert f"this run writes to:\n  folder {out}\nRunning " in run.output
    assert [json.loads(each.read_text()) for each in out.iterdir()] == [{"line": "one"}]


def test_a_real_group_is_refused_before_anything_starts():
    conf = {
        "kafka.group.id": "live",
        "kafka.bootstrap.servers": "127.0.0.1:1",
        "topology.python.requirements": None,
    }
    result = squall("run", ROOT / "examples/kafka-count/topology.py", "--for", 0, *as_options(conf))
    assert result.returncode == 1 and "Running" not in result.stdout
    assert "would commit the offsets of the group live on 127.0.0.1:1" in result.stderr
