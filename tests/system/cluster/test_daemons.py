"""Starting, stopping and killing the daemons."""

import signal
import socket
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from daemons import Daemon, as_options, squall
from probes import Bolt
from topologies import Submitter, bolt, spout
from waiting import until, until_gone

ENDLESS = {"test.count": 10**9, "topology.workers": 2, "topology.max.spout.pending": 1}


@pytest.fixture
def submit(own_cluster, tmp_path):
    """Does not kill its topologies afterwards, since Nimbus may be gone."""
    return Submitter(own_cluster, tmp_path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_dev_listens_on_loopback_and_leaves_no_process(own_cluster, submit, number):
    dev = own_cluster.start("dev")
    assert f"127.0.0.1:{own_cluster.port}" in dev.output
    submit(ENDLESS, spout=spout(), sink=bolt()).acked(1)
    pids = [dev.process.pid, *dev.descendants()]
    sockets = [each for pid in pids for each in psutil.Process(pid).net_connections()]
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"] * 8

    assert dev.stop(number) == (-number if number == signal.SIGKILL else 0)
    until_gone(*pids)


def test_a_topology_outlasts_a_restart_of_dev(own_cluster, submit):
    dev = own_cluster.start("dev")
    topology = submit(spout=spout(), sink=bolt())
    topology.acked(1)
    dev.stop()
    own_cluster.start("dev")
    assert topology.acked(2) == [0, 0]


def test_the_daemons_run_singly_and_start_in_any_order(own_cluster, submit):
    own_cluster.start("supervisor").until_it_says("Waiting for the Nimbus")
    own_cluster.start("nimbus")
    assert submit(spout=spout(), sink=bolt()).acked(1) == [0]


def test_a_topology_waits_for_a_free_slot_and_says_so(own_cluster, submit):
    own_cluster.start("nimbus")
    first = submit({"topology.workers": 3}, spout=spout(), sink=bolt(par=2))
    own_cluster.start("supervisor")
    first.acked(1)
    assert "2 of 3 workers" in first.info().sched_status
    second = submit(spout=spout())
    assert "0 of 1 workers" in second.info().sched_status
    first.drain()
    assert second.acked(1) == [0]
    code = Path(own_cluster.conf["storm.local.dir"], "supervisor/stormdist")
    until(lambda: len(list(code.iterdir())) == 1)


@pytest.mark.parametrize("victim", ["nimbus", "supervisor"])
def test_killing_a_daemon_disturbs_no_worker(own_cluster, submit, victim):
    daemons = {name: own_cluster.start(name) for name in ("nimbus", "supervisor")}
    topology = submit(ENDLESS, spout=spout(), sink=bolt())
    topology.acked(1)
    daemons[victim].stop(signal.SIGKILL)
    topology.acked(len(topology.acked()) + 100)

    own_cluster.start(victim)
    acked = len(topology.acked())
    until(lambda: topology.total("spout", "acked") > acked)
    topology.drain()
    assert topology.acked() == topology.notes("sink", "got")
    [pid] = topology.notes("sink", "start")
    until_gone(pid)


def test_children_die_with_their_worker_even_without_a_supervisor(own_cluster, submit):
    class Deaf(Bolt):
        def process(self, tup):
            self.note("helper", subprocess.Popen(["sleep", "3600"]).pid)
            time.sleep(3600)

    own_cluster.start("nimbus")
    supervisor = own_cluster.start("supervisor")
    topology = submit(spout=spout(), deaf=bolt(Deaf))
    pids = topology.notes("deaf", "helper", 1) + topology.notes("deaf", "start")
    supervisor.stop(signal.SIGKILL)
    topology.worker_of("deaf").kill()
    until_gone(*pids)


def test_a_taken_port_or_folder_is_named(own_cluster, tmp_path):
    own_cluster.start("dev")
    same_folder = squall("nimbus", *as_options(own_cluster.conf))
    assert "Another Nimbus is using" in same_folder.stderr
    same_port = squall("dev", *as_options(own_cluster.conf | {"storm.local.dir": str(tmp_path)}))
    assert f"Cannot listen on 127.0.0.1:{own_cluster.port} (nimbus.thrift.port)" in same_port.stderr
    assert same_folder.returncode == same_port.returncode == 1


def test_a_store_from_a_newer_squall_is_refused(own_cluster):
    own_cluster.start("nimbus").stop()
    with closing(
        sqlite3.connect(Path(own_cluster.conf["storm.local.dir"], "cluster.sqlite"))
    ) as db:
        db.execute("PRAGMA user_version = 99")
    assert "from a newer Squall" in squall("nimbus", *as_options(own_cluster.conf)).stderr


def test_dev_does_not_join_the_cluster_of_a_file_it_only_found(own_cluster, tmp_path, monkeypatch):
    (tmp_path / "storm.yaml").write_text(
        "storm.zookeeper.servers: [127.0.0.1]\n"
        f"storm.local.dir: {tmp_path}/production\n"
        f"nimbus.thrift.port: {own_cluster.port}\n"
        "my.own.key: 5\n"
    )
    monkeypatch.setenv("STORM_CONF_DIR", str(tmp_path))
    own_cluster.daemons.append(Daemon(["dev"], tmp_path / "dev.log"))
    own_cluster.daemons[0].until_it_says("Ready")
    assert '"my.own.key": 5' in own_cluster.call("getNimbusConf")
    assert not (tmp_path / "production").exists()


@pytest.mark.parametrize(
    "conf",
    [
        {"storm.zookeeper.servers": ["zk1.invalid"]},
        {"nimbus.seeds": ["nimbus1.invalid"]},
        {"storm.local.hostname": "worker1.invalid"},
    ],
)
@pytest.mark.parametrize("daemon", ["nimbus", "supervisor"])
def test_a_conf_for_many_hosts_needs_trusted_networks(own_cluster, daemon, conf):
    result = squall(daemon, *as_options(own_cluster.conf | conf))
    assert result.returncode == 1
    assert "1.invalid" in result.stderr and "\n    squall.trusted.networks: [" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
def test_workers_without_their_supervisor_are_not_lost_and_can_be_steered(
    own_cluster, submit, number
):
    own_cluster.conf |= {"nimbus.supervisor.timeout.secs": 6, "supervisor.worker.timeout.secs": 4}
    own_cluster.start("nimbus")
    supervisor = own_cluster.start("supervisor")
    topology = submit(ENDLESS, spout=spout(), sink=bolt())
    topology.acked(1)
    supervisor.process.send_signal(number)
    until(lambda: not own_cluster.call("getClusterInfo").supervisors)

    acked = len(topology.acked())
    until(lambda: topology.total("spout", "acked") > acked)
    own_cluster.call("deactivate", topology.name)
    topology.notes("spout", "deactivate", 1)
    supervisor.process.send_signal(signal.SIGCONT)
    if number == signal.SIGSTOP:  # it wakes with old reports, and believes the topology active
        until(lambda: own_cluster.call("getClusterInfo").supervisors)
        until(
            lambda: all(
                "supervisor.proxy" not in " ".join(each.as_dict(["cmdline"])["cmdline"] or [])
                for each in topology.worker_of("spout").children()
            )
        )
    until(lambda: topology.total("spout", "acked") == len(topology.acked()))
    assert len(topology.notes("spout", "activate")) == 1
    topology.drain()
    [pid] = topology.notes("sink", "start")
    until_gone(pid)


def test_a_worker_whose_port_is_taken_says_so_and_moves(own_cluster, submit, ports):
    slots = own_cluster.conf["supervisor.slots.ports"] = sorted(ports.reserve() for _ in range(3))
    own_cluster.start("dev", {"nimbus.task.launch.secs": 1})
    with socket.create_server(("127.0.0.1", slots[0])):
        topology = submit(ENDLESS, spout=spout(), sink=bolt())
        assert topology.error("sink", f"Cannot listen on 127.0.0.1:{slots[0]}")
        topology.acked(1)
    assert {port for _, port in topology.places().values()} == set(slots[1:])


def test_a_disabled_supervisor_offers_no_slots(own_cluster):
    own_cluster.start("dev", {"supervisor.enable": False})
    assert [each.num_workers for each in own_cluster.call("getClusterInfo").supervisors] == [0]


def test_kill_workers_stops_them_and_the_supervisor_starts_new_ones(own_cluster, submit):
    own_cluster.start("dev")
    topology = submit(ENDLESS, spout=spout(), sink=bolt())
    topology.acked(1)
    assert squall("kill_workers", *as_options(own_cluster.conf)).stdout == "Stopped 2 worker(s).\n"
    until_gone(topology.notes("sink", "start", 2)[0])


def test_old_uploads_code_and_logs_are_cleaned_up(own_cluster, submit):
    conf = {"nimbus.inbox.jar.expiration.secs": 2, "nimbus.file.copy.expiration.secs": 2}
    own_cluster.start("dev", conf | {"logviewer.cleanup.age.mins": 0.02})
    own_cluster.call("beginFileUpload")
    gone, stays = submit(spout=spout(), sink=bolt()), submit(spout=spout())
    gone.acked(1)
    gone.drain()

    def counts():
        folders = "nimbus/inbox", "nimbus/vault", "supervisor/stormdist", "logs/workers-artifacts"
        return [
            len(list(Path(own_cluster.conf["storm.local.dir"], each).iterdir())) for each in folders
        ]

    until(lambda: counts() == [0, 1, 1, 1])
    assert "Started" in stays.log()


def test_a_folder_that_cannot_be_written_names_its_setting(tmp_path):
    (tmp_path / "file").touch()
    result = squall("nimbus", "-c", f"storm.local.dir={tmp_path}/file/state")
    assert result.returncode == 1 and "Set storm.local.dir" in result.stderr
