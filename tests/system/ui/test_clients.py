"""The UI as Storm's clients use it, and across hosts."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from daemons import Daemon
from probes import Numbers
from topologies import Submitter, bolt, spout
from waiting import until
from web import Web


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="`sparse stats` needs setuptools 65")
def test_streamparse_reads_the_rest_api(cluster, submit, tmp_path):
    topology = submit({"test.count": 123}, name="plain", spout=spout(), sink=bolt())
    until(lambda: topology.total("spout", "acked") == topology.total("sink", "acked") == 123)
    own = {"nimbus": "127.0.0.1", "ui.port": cluster.conf["ui.port"], "use_ssh_for_nimbus": False}
    (tmp_path / "config.json").write_text(json.dumps({"envs": {"test": own}}))
    lein = tmp_path / "lein"  # sparse asks it only for the version of Storm's jar
    lein.write_text("#!/bin/sh\necho '[org.apache.storm/storm-core \"2.8.3\"]'\n")
    lein.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "LEIN_ROOT": "1", "no_proxy": "*"}

    for command, expected in [
        ("stats", topology.id),
        ("stats -n plain", r"All time +\| +123 "),
        ("stats -n plain -c spout", r"\[2-2\].* 123 "),
        ("stats -n plain -c sink", r"spout +\| +default .* 123 "),
        ("worker_uptime", r"\[1-1\].*/api/v1/log"),
        ("slot_usage", r"127\.0\.0\.1 .* 1 \(2\)"),
    ]:
        argv = ["sparse", *command.split()]
        printed = subprocess.check_output(argv, cwd=tmp_path, env=os.environ | env, text=True)
        assert re.search(expected, printed) and "MISSING" not in printed, printed


def test_logs_and_tuples_come_from_every_host_also_through_a_follower_and_a_failover(
    host, tmp_path
):
    first, second = host("first", 1), host("second", 1)
    leader = first.start("nimbus")
    second.start("nimbus")
    second.start("ui")
    for each in first, second:
        each.start("supervisor")
    until(lambda: len(first.call("getClusterInfo").supervisors) == 2)
    topology = Submitter(second, tmp_path)(
        {"topology.workers": 2, "topology.min.replication.count": 2},
        spout=spout(Numbers, par=2),
        sink=bolt(par=2),
    )
    topology.notes("sink", "start", 2)
    ports = {str(port) for _, port in topology.places().values()}
    started = second.squall("logs", topology.name, "sink", "-g", "as pid").stdout
    assert set(re.findall(r"127\.0\.0\.1:(\d+) sink-", started)) == ports and len(ports) == 2
    nimbus_logs = Web(second).get("/logs.txt", daemon="nimbus").text
    assert "Leading" in nimbus_logs and "Following the leader" in nimbus_logs

    command = ["tap", topology.name, "spout", "-c", f"nimbus.thrift.port={second.port}"]
    tap = Daemon(command, tmp_path / "tap")
    try:
        until(lambda: {each[:1] for each in tap.output.splitlines()} >= {"3", "4"})
        leader.stop(signal.SIGTERM)
        newest = max(topology.notes("spout", "emit"))
        until(lambda: any(int(n) > newest for n in re.findall(r"\[(\d+)\]", tap.output)), 60)
    finally:
        assert tap.stop() == 0
