"""What a container asks of a daemon: an answer to probes, and the duties of process 1."""

import signal
import subprocess
import sys

import psutil
import pytest

from daemons import Daemon, as_options, squall
from projects import write
from squall.cluster.host import health
from squall.stream.errors import SquallError
from tools import require_namespaces
from waiting import until

ORPHANING = """
import subprocess, sys
from squall.cluster.host.init import fork_if_init

fork_if_init()
subprocess.run("sleep 0.1 &", shell=True)
print(flush=True)
sys.exit(int(input()))
"""
LISTING = """
    import os

    from squall import Spout, Topology

    class Variables(Spout):
        outputs = ["nothing"]

        def initialize(self, conf, context):
            self.log(f"Has {[each for each in os.environ if each.startswith('SQUALL_CONF_')]}")

        def next_tuple(self):
            pass

    class Listing(Topology):
        variables = Variables.spec()
"""


@pytest.mark.parametrize("status", [7, 128 + signal.SIGTERM])
def test_process_1_reaps_orphans_and_passes_on_signals_and_the_status(status):
    require_namespaces()
    command = ["unshare", "--pid", "--fork", "--kill-child", sys.executable, "-c", ORPHANING]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        (first,) = psutil.Process(process.pid).children()
        until(lambda: len(first.children()) == 1)
        if status == 7:
            process.communicate(b"7\n")
        else:
            first.terminate()
        assert process.wait(30) == status


def test_the_command_does_those_duties_when_it_is_process_1():
    require_namespaces()
    isolated = ["unshare", "--pid", "--fork", "--kill-child"]
    command = [*isolated, "squall", "list", "--config", "/dev/stdin"]  # it waits for its conf
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        (first,) = until(psutil.Process(process.pid).children)
        until(first.children)
        first.terminate()  # the kernel would drop this for a process 1 with no handler
        assert process.wait(30) == 128 + signal.SIGTERM


def test_a_task_does_not_inherit_the_daemons_tokens(tmp_path, monkeypatch):
    monkeypatch.setenv("SQUALL_CONF_DRPC_HTTP_TOKEN", "0123456789abcdef")
    monkeypatch.setenv("SQUALL_CONF_TOPOLOGY_DEBUG", "false")
    result = squall("run", write(tmp_path / "job", {"topology.py": LISTING}), "--for", 0.1)
    assert "Has ['SQUALL_CONF_TOPOLOGY_DEBUG']" in result.stdout, result.stderr


def test_a_supervisor_is_live_at_once_and_ready_while_it_has_a_leader(own_cluster, monkeypatch):
    logs = own_cluster.folder / ("long" * 30)
    monkeypatch.setenv("SQUALL_CONF_STORM_LOG_DIR", str(logs))
    assert "No supervisor is running" in squall("health", "supervisor", "--live").stderr
    daemon = Daemon(["supervisor", *as_options(own_cluster.conf)], own_cluster.folder / "log")
    own_cluster.daemons.append(daemon)
    daemon.until_it_says("Waiting for the Nimbus")
    assert squall("health", "supervisor").returncode == 1
    assert squall("health", "supervisor", "--live").returncode == 0
    nimbus = own_cluster.start("nimbus")
    until(lambda: health.ask(logs, "supervisor") == health.ask(logs, "nimbus") == "ready")
    assert squall("health", "supervisor").stdout == "supervisor is ready\n"
    nimbus.stop(signal.SIGKILL)
    until(lambda: "waiting for a leading" in health.ask(logs, "supervisor"))
    with pytest.raises(SquallError, match="No nimbus is running"):
        health.ask(logs, "nimbus")
    daemon.process.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(health, "_PATIENCE_SECS", 0.2)
    with pytest.raises(SquallError, match="has not answered"):
        health.ask(logs, "supervisor")
