"""node-storm as a client, with a Thrift runtime and an interface of Storm 0.9's time."""

import shutil
import subprocess

from jars import ROOT
from tools import require
from topologies import Running
from waiting import until

EXECUTE = """
require('node-storm').drpc.client(process.argv[1]).execute('node', 'héllo').done(console.log)
"""
LIST_AND_KILL = """
var nimbus = require('node-storm/lib/nimbus')(process.argv[1])
nimbus.getClusterInfo().done(function (cluster) {
  cluster.topologies.forEach(function (each) { console.log(each.name, each.status) })
  nimbus.killTopology('by-node', {wait_secs: 0})
})
"""


def test_node_storm_submits_calls_lists_and_kills(cluster, node_storm, tmp_path):
    require("jar")
    shutil.copytree(node_storm, tmp_path, dirs_exist_ok=True)
    shutil.copy(ROOT / "tests/node/topology.js", tmp_path)
    nimbus = f"127.0.0.1:{cluster.port}"

    def node(*arguments):
        return subprocess.check_output(
            ["node", *arguments], stdin=subprocess.DEVNULL, cwd=tmp_path, text=True, timeout=60
        )

    node("topology.js", nimbus, "by-node")
    until(lambda: cluster.summary("by-node"))  # it does not wait for Nimbus's answer
    topology = Running(cluster, "by-node", tmp_path)
    assert node("-e", EXECUTE, f"127.0.0.1:{cluster.conf['drpc.port']}") == "héllo!\n"
    assert "by-node ACTIVE" in node("-e", LIST_AND_KILL, nimbus)
    topology.until_removed()
