"""Servers and topologies come and go under load."""

import signal
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from daemons import Daemon, as_options, squall
from functions import curl, function, poller
from network import Namespace
from squall.drpc import DRPCClient, DRPCError
from tools import require, require_namespaces
from topologies import Submitter
from waiting import until, until_gone


@contextmanager
def load(*hosts):
    """Four callers on each host. Yields the count of each outcome, and checks every answer."""
    outcomes, stop = Counter(), threading.Event()

    def call(host, caller):
        with DRPCClient(port=host.conf["drpc.port"], timeout=60) as client:
            for number in range(10**6):
                if stop.wait(0.002):
                    return
                try:
                    assert client.execute("f", f"{caller}-{number}") == f"{caller}-{number}!"
                    outcomes[host] += 1
                except (DRPCError, ConnectionError) as error:
                    outcomes[type(error)] += 1

    with ThreadPoolExecutor(4 * len(hosts)) as pool:
        callers = [pool.submit(call, host, f"{host.port}-{n}") for host in hosts for n in range(4)]
        try:
            yield outcomes
        finally:
            stop.set()
        for each in callers:
            each.result()


def keeps_answering(outcomes, *hosts):
    before = outcomes.copy()
    until(lambda: all(outcomes[host] > before[host] + 100 for host in hosts))


def test_a_restart_or_rebalance_of_the_topology_fails_no_call(cluster, submit):
    topology = submit(
        {"topology.workers": 2, "topology.message.timeout.secs": 600}, **function(par=2)
    )
    with load(cluster) as outcomes:
        for command in ["restart"], ["rebalance", "-n", 4], ["rebalance", "-n", 1]:
            keeps_answering(outcomes, cluster)
            assert cluster.squall(*command, topology.name).returncode == 0
        keeps_answering(outcomes, cluster)
    assert list(outcomes) == [cluster]


def test_a_killed_worker_leaves_no_caller_waiting(cluster, submit):
    topology = submit({"topology.workers": 3, "topology.message.timeout.secs": 600}, **function())
    with load(cluster) as outcomes:
        for _, port in topology.places().values():
            keeps_answering(outcomes, cluster)
            folder = f"{cluster.conf['storm.local.dir']}/supervisor/workers/{port}"
            worker = psutil.Process(int(Path(folder, "pid").read_text()))
            worker.kill()
            until_gone(worker.pid)
        keeps_answering(outcomes, cluster)


def test_two_servers_work_side_by_side_and_restart_alone(host, tmp_path):
    first, second = host("first", slots=2), host("second")
    nimbus = first.start("nimbus")
    first.start("supervisor")
    first.start("drpc")
    topology = Submitter(first, tmp_path)({"topology.workers": 2}, **function())
    server = second.start("drpc")
    with load(first, second) as outcomes:
        keeps_answering(outcomes, first, second)
        nimbus.stop(signal.SIGKILL)
        for number in signal.SIGKILL, signal.SIGTERM:
            gunicorn = server.descendants()
            server.stop(number)
            until_gone(*gunicorn)
            keeps_answering(outcomes, first)
            server = second.start("drpc")
            keeps_answering(outcomes, first, second)
    assert len(topology.notes("work", "start")) == 1


def test_gunicorn_is_restarted_and_http_callers_hear_of_a_shutdown(own_cluster):
    require("curl")
    server = own_cluster.start("drpc")
    assert curl(own_cluster, "/")[0] == 404
    gunicorn = server.descendants()
    assert "gunicorn" in psutil.Process(gunicorn[0]).cmdline()
    psutil.Process(gunicorn[0]).kill()
    until_gone(*gunicorn)
    with ThreadPoolExecutor() as pool, poller(own_cluster) as invocations:
        answer = pool.submit(curl, own_cluster, "/drpc/f")
        until(lambda: invocations.fetchRequest("f").request_id)
        server.stop()
    body = {"error": "SERVER_SHUTDOWN", "errorMessage": "Server Shutting Down"}
    assert answer.result() == (503, "application/json", body)


def test_dev_takes_a_free_port_where_a_default_one_is_taken(own_cluster, tmp_path):
    require_namespaces()
    conf = {key: each for key, each in own_cluster.conf.items() if not key.startswith("drpc.")}
    with (
        ExitStack() as stack,
        Namespace(stack).entered(),
        socket.create_server(("127.0.0.1", 3772)),
    ):
        dev = Daemon(["dev", *as_options(conf)], tmp_path / "dev.log")
        own_cluster.daemons.append(dev)
        dev.until_it_says("Ready")
        assert ":3772" not in dev.output and "127.0.0.1:3773" in dev.output
        assert "127.0.0.1:3772 (drpc.port)" in squall("drpc", *as_options(conf)).stderr
