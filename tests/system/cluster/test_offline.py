"""A host whose only network is loopback, as a laptop's is on a train."""

import re
import subprocess

from jars import ROOT
from tools import require_namespaces


def test_two_workers_reach_each_other(tmp_path):
    require_namespaces()
    (tmp_path / "text").write_text("offline words\n")
    offline = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    run = ["squall", "run", ROOT / "examples/wordcount/topology.yaml", "--for", "2"]
    command = ["timeout", "60", *offline, *run, "-c", f"wordcount.file={tmp_path}/text"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "on 2 worker(s)" in result.stdout and result.returncode == 0, result.stdout
    assert re.search(r"^lines +1/1 +[1-9]\S* +\S+ +[1-9]", result.stdout, re.M), result.stdout
