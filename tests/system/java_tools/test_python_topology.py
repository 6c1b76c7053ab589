"""Java components in a topology that is defined in Python."""

import json
import shutil

import pytest

from daemons import squall
from topologies import Running
from waiting import until

FILE = """
from {library} import JavaBolt, JavaSpout, Topology
from parts import Sink

class Job(Topology):
    words = JavaSpout.spec(
        full_class_name="org.apache.storm.testing.TestWordSpout", args_list=[], outputs=["word"]
    )
    shout = JavaBolt.spec(
        full_class_name="Submitting$Named",
        args_list=["!", 3, True],
        inputs=[words],
        outputs=["word"],
    )
    sink = Sink.spec(inputs=[shout])
"""
PARTS = """
from {library} import Bolt

class Sink(Bolt):
    def process(self, tup):
        self.log(f"got {{tup.values[0]}}")
"""


@pytest.mark.parametrize(
    "library", ["squall", pytest.param("streamparse", marks=pytest.mark.heavy)]
)
def test_java_classes_come_from_the_jar_and_get_their_arguments(cluster, code, tmp_path, library):
    for folder in "src", "topologies":
        (tmp_path / folder).mkdir()
    config = {"topology_specs": "topologies", "serializer": "json"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / f"topologies/on_{library}.py").write_text(FILE.format(library=library))
    (tmp_path / "src/parts.py").write_text(PARTS.format(library=library))
    shutil.copy(code, tmp_path / "app.jar")
    refusal = squall("check", cwd=tmp_path).stderr
    assert "bolt [shout] (Submitting$Named) must come in a jar: add --jar FILE" in refusal
    result = cluster.squall("submit", "--jar", "app.jar", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    topology = Running(cluster, f"on_{library}", tmp_path)
    until(lambda: "got MIKE(!!!" in topology.log("sink"))
    topology.kill(0)
