"""Storm's Java client against Nimbus."""

import shutil
import subprocess
import sys
from pathlib import Path

from waiting import until

ROOT = Path(__file__).parents[2]


def test_the_java_client_submits_reads_and_kills(cluster, storm_lib, tmp_path):
    jar = shutil.make_archive(tmp_path / "code", "zip", ROOT / "examples/wordcount", "resources")
    (tmp_path / "storm.yaml").write_text(
        f"nimbus.seeds: [127.0.0.1]\nnimbus.thrift.port: {cluster.port}\n"
    )
    java = ["java", "-cp", f"{tmp_path}:{storm_lib}/*", f"-Dstorm.jar={jar}"]
    command = [*java, ROOT / "tests/java/Client.java", sys.executable, "lines.py"]
    output = subprocess.check_output(command, text=True, cwd=tmp_path, timeout=120)
    assert {"topologies 1", "spouts [lines]", "absent is not alive"} <= set(output.splitlines())
    until(lambda: cluster.summary("java") is None)
