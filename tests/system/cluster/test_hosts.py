"""Three hosts, as network namespaces, from one storm.yaml's worth of settings."""

import socket
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

from daemons import Cluster, Ports
from jars import ROOT
from network import Network
from probes import Numbers, Relay
from tools import require_namespaces
from topologies import Submitter, bolt, spout
from waiting import is_running, until, until_gone
from zookeeper import ZooKeeper

ADDRESSES = FIRST, SECOND, THIRD = "192.0.2.1", "192.0.2.2", "192.0.2.3"
STRANGER = "192.0.2.99"


@pytest.fixture
def hosts(tmp_path, storm_lib):
    """The test itself runs on the first, beside ZooKeeper and the leader."""
    require_namespaces()
    with ExitStack() as stack:
        network = stack.enter_context(Network())
        spaces = {address: network.add_host(address) for address in [*ADDRESSES, STRANGER]}
        stack.enter_context(spaces[FIRST].entered())
        zookeeper = stack.enter_context(ZooKeeper(tmp_path / "zookeeper", 2181, storm_lib, FIRST))
        zookeeper.start()
        conf = zookeeper.conf | {
            "squall.trusted.networks": ["192.0.2.0/28"],
            "nimbus.thrift.port": 6627,
            "supervisor.slots.ports": [6700],
            "nimbus.supervisor.timeout.secs": 4,
        }
        clusters = {}
        for address in ADDRESSES:
            with spaces[address].entered(), Ports() as ports:
                clusters[address] = stack.enter_context(Cluster(tmp_path / address, ports, 0, conf))
                clusters[address].port = 6627
                if address != THIRD:
                    clusters[address].start("nimbus")
                clusters[address].start("supervisor")
        until(lambda: len(clusters[FIRST].call("getClusterInfo").supervisors) == 3)
        topology = Submitter(clusters[FIRST], tmp_path)(
            {"topology.workers": 3, "topology.message.timeout.secs": 3600},
            spout=spout(Numbers, par=3),
            relay=bolt(Relay, par=3),
            sink=bolt(inputs={"relay": ["value"]}, par=3),
        )
        topology.keeps_flowing()
        assert {host for host, _ in topology.places().values()} == set(ADDRESSES)
        yield network, spaces, topology


def sink_on(topology, address):
    [task] = [t for t, (host, _) in topology.places().items() if host == address and 4 <= t <= 6]
    return psutil.Process(topology.by_task("sink", "start")[task][-1])


def test_a_host_that_is_cut_off_is_replaced_and_comes_back_with_nothing_lost(hosts):
    network, _, topology = hosts
    stale, bystander = sink_on(topology, THIRD), sink_on(topology, SECOND)

    network.unplug(THIRD)
    topology.settled(workers=2)
    topology.keeps_flowing()
    assert is_running(stale.pid) and is_running(bystander.pid)

    network.plug(THIRD)
    topology.settled(workers=3)
    topology.keeps_flowing()
    topology.lost_nothing()


def test_a_worker_that_only_its_peers_can_reach_learns_from_them_that_it_was_replaced(hosts):
    _, spaces, topology = hosts
    worker = sink_on(topology, THIRD).parent()
    spaces[THIRD].ip(f"route add blackhole {FIRST}/32")
    until_gone(worker.pid)
    topology.settled(workers=2)
    topology.keeps_flowing()
    topology.lost_nothing()


def test_strangers_are_turned_away_from_every_port(hosts):
    _, spaces, topology = hosts
    with spaces[FIRST].entered():
        daemons = topology.cluster.daemons[0], *map(topology.cluster.start, ("drpc", "ui"))
        pids = [*(each.process.pid for each in daemons), sink_on(topology, FIRST).ppid()]
        sockets = [each for pid in pids for each in psutil.Process(pid).net_connections()]
    ports = {each.laddr.port for each in sockets if each.status == "LISTEN"}
    assert len(ports) == 7 and {6627, 6700} < ports

    def is_hung_up_on(source, port):
        with spaces[source].entered(), closing(socket.socket()) as connection:
            connection.settimeout(30 if source == STRANGER else 0.5)
            with suppress(ConnectionError):
                connection.connect((FIRST, port))
                if port == 6700:
                    connection.sendall(b"\0SP\0\0\x50\0\0")  # how an nng push socket begins
                try:
                    while connection.recv(100):
                        pass
                except TimeoutError:
                    return False
        return True

    for port in ports:
        assert is_hung_up_on(STRANGER, port) and not is_hung_up_on(THIRD, port)
    assert f"Turned away {STRANGER}" in topology.cluster.daemons[0].output


@pytest.mark.heavy
def test_counts_stay_exact_as_a_cluster_grows_and_its_hosts_are_drained():
    """The benchmark checks that, and fails otherwise."""
    require_namespaces()
    command = [sys.executable, ROOT / "benchmarks/hosts.py", "--hosts", "2", "4", "--seconds", "1"]
    assert "4 hosts: " in subprocess.check_output(command, text=True)
