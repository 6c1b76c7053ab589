"""The topology, conf and commands of scheduling.md."""

import shlex

import yaml

COMPONENTS = """
from squall import Bolt, Spout, Topology

class Images(Spout):
    outputs = ["path"]

    def next_tuple(self):
        pass

class Score(Bolt):
    def process(self, tup):
        pass

"""


def test_requests_are_reserved_shown_and_changed(block, own_cluster, tmp_path):
    def squall(*words):
        result = own_cluster.squall(*words, cwd=project)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def reserved(table):
        return table.splitlines()[2].split()[4:7]

    (project := tmp_path / "project").mkdir()
    topology = block("docs/scheduling.md", "class Scoring(")
    (project / "topology.py").write_text(COMPONENTS + topology.text)
    own_cluster.start("dev", yaml.safe_load(block("docs/scheduling.md", "cpu.capacity:").text))
    squall("submit", "--name", "scoring")
    assert reserved(squall("hosts")) == reserved(block("docs/scheduling.md", "Memory_MB").text)
    squall(*shlex.split(block("docs/scheduling.md", "squall rebalance").text)[1:])
    assert reserved(squall("hosts")) == ["100/600", "1024/12000", "gpu.count=2/2"]
