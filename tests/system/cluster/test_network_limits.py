"""Past a listener's limits comes a quick, clear refusal, from daemons whose memory is capped."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

import wire
from daemons import Cluster, squall
from functions import curl, poller
from probes import Numbers
from squall.drpc import DRPCClient
from topologies import Submitter, bolt, spout
from waiting import until
from wire import LIST, MAP, STRING, STRUCT, call, field, framed, number

THRIFT_PORTS = "nimbus.thrift.port", "drpc.port", "drpc.invocations.port"
HTTP_PORTS = "ui.port", "drpc.http.port"
CALLS = dict(zip(THRIFT_PORTS, ("getTopology", "execute", "fetchRequest"), strict=True))
HUGE = number(2**31 - 1)


def start_capped(cluster, spare_bytes, conf=()):
    """gunicorn starts later, and inherits the cap."""
    process = psutil.Process(cluster.start("dev", conf).process.pid)
    most = process.memory_info().data + spare_bytes
    process.rlimit(psutil.RLIMIT_DATA, (most, most))


@pytest.fixture(scope="module")
def capped(tmp_path_factory, ports):
    with Cluster(tmp_path_factory.mktemp("capped"), ports, 0) as cluster:
        short = {"squall.stall.timeout.secs": 2, "squall.idle.timeout.secs": 4}
        start_capped(cluster, 128 << 20, short)
        yield cluster


TOO_MUCH = {
    "string": (field(STRING, 1, HUGE), b"ends early", b"the limit is 1,048,576"),
    "negative string": (field(STRING, 1, b"\xff" * 4), b"ends early", b"the limit is 1,048,576"),
    "declared list": (field(LIST, 9, STRUCT + HUGE), b"ends early", b"the limit is 100,000"),
    "declared map": (field(MAP, 9, STRUCT * 2 + HUGE), b"ends early", b"the limit is 100,000"),
    "real lists": (field(LIST, 9, STRUCT + number(99_000) + bytes(99_000)) * 9, *[b"100,000"] * 2),
    "nesting": (field(STRUCT, 9, b"") * 5000, b"depth", b"more than 64 deep"),
}


@pytest.mark.parametrize("kind", TOO_MUCH)
@pytest.mark.parametrize("key", THRIFT_PORTS)
def test_a_thrift_value_that_is_too_large_or_deep(capped, key, kind):
    arguments, in_a_frame, without = TOO_MUCH[kind]
    request = call(CALLS[key], arguments)
    assert in_a_frame in wire.first_answer(capped.conf[key], framed(request))
    assert without in wire.first_answer(capped.conf[key], request)


@pytest.mark.parametrize("key", THRIFT_PORTS)
def test_a_frame_that_is_too_large(capped, key):
    answer = wire.first_answer(capped.conf[key], HUGE + call(CALLS[key]))
    assert b"2,147,483,647 bytes, and the limit is 1,048,576" in answer


def test_calls_without_frames_are_answered_in_kind_however_they_are_cut(capped):
    with closing(wire.connect(capped.port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in call("getLeader"):
            connection.sendall(bytes([byte]))
        connection.sendall(call("dance") + call("getLeader"))
        connection.shutdown(socket.SHUT_WR)
        answers = wire.until_closed(connection)
    assert answers.startswith(b"\x80\x01\0\x02") and answers.count(b"127.0.0.1") == 2
    assert b"does not serve dance" in answers


def cluster_port(cluster):
    sockets = psutil.Process(cluster.daemons[0].process.pid).net_connections()
    named = {cluster.conf[key] for key in THRIFT_PORTS + HTTP_PORTS}
    [port] = {each.laddr.port for each in sockets if each.status == "LISTEN"} - named
    return port


def test_a_frame_that_is_too_large_between_squalls_own_processes(capped):
    invocations = capped.conf["drpc.invocations.port"]
    for port, start in (cluster_port(capped), b""), (invocations, b"SQL1"):
        assert wire.first_answer(port, start + HUGE + b"more") == b""


@pytest.mark.parametrize("key", HTTP_PORTS)
def test_http_ports_refuse_other_protocols_and_endless_headers(capped, key):
    port = capped.conf[key]
    assert b"speaks HTTP" in wire.first_answer(port, framed(call("execute")))
    assert b" 431 " in wire.first_answer(port, b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * 20_000)
    assert "speaks HTTP" in squall("list", "-c", f"nimbus.thrift.port={port}").stderr
    with pytest.raises(ConnectionError, match="speaks HTTP"):
        DRPCClient(port=port).execute("f")  # with no timeout of its own


def test_silence_ends_a_connection_on_every_port(capped):
    starts = [(capped.conf[key], each) for key in THRIFT_PORTS for each in (b"", b"\0\0\0\x09a")]
    starts += [(capped.conf[key], each) for key in HTTP_PORTS for each in (b"", b"GET / HT")]
    starts += [(cluster_port(capped), b""), (cluster_port(capped), b"\0")]
    with ExitStack() as stack:
        connections = [stack.enter_context(wire.connect(port)) for port, _ in starts]
        for connection, (_, start) in zip(connections, starts, strict=True):
            connection.sendall(start)
        for connection, (_, start) in zip(connections, starts, strict=True):
            assert (b" 408 " in wire.until_closed(connection)) == start.startswith(b"GET")


def test_a_call_may_take_longer_than_any_silence_and_a_pool_outlasts_it(capped):
    def outlast_the_idle_time():
        with closing(wire.connect(capped.conf["drpc.port"])) as idle:
            assert wire.until_closed(idle) == b""

    def fetch():
        with poller(capped) as server:
            return server.fetchRequest("slow").request_id

    def answer(*requests):
        with poller(capped) as server:
            for each in requests:
                server.result(each, "done")

    with (
        DRPCClient(port=capped.conf["drpc.port"], timeout=60) as client,
        ThreadPoolExecutor() as pool,
    ):
        assert not fetch()  # now the server knows that something serves it
        first = pool.submit(client.execute, "slow")
        answer(until(fetch))
        assert first.result() == "done"
        with DRPCClient(port=capped.conf["drpc.port"], timeout=60) as other:
            waiting = pool.submit(other.execute, "slow"), pool.submit(curl, capped, "/drpc/slow")
            requests = until(fetch), until(fetch)
            outlast_the_idle_time()
            answer(*requests)
            assert [waiting[0].result(), waiting[1].result()[2]] == ["done", "done"]
        again = pool.submit(client.execute, "slow")  # its pooled connection has been closed
        answer(until(fetch))
        assert again.result() == "done"


def test_a_resting_client_is_not_taken_for_a_stalled_one(own_cluster):
    own_cluster.start("nimbus", {"squall.stall.timeout.secs": 1})
    with own_cluster.client() as used, own_cluster.client() as unused:
        used.getLeader()
        with closing(wire.connect(own_cluster.port)) as stalled:
            stalled.sendall(b"\0\0")
            assert wire.until_closed(stalled) == b""
        assert used.getLeader().isLeader and unused.getLeader().isLeader


def test_too_many_connections(own_cluster):
    start_capped(own_cluster, 128 << 20, {"squall.max.connections": 20})
    for key in *THRIFT_PORTS, *HTTP_PORTS:
        port = own_cluster.conf[key]
        request = b"GET /none HTTP/1.0\r\n\r\n" if key in HTTP_PORTS else framed(call("dance"))
        with ExitStack() as stack:
            for _ in range(20):
                stack.enter_context(wire.connect(port))
            assert b"20 connections, the limit (squall.max" in wire.first_answer(port, request)
        until(lambda p=port, r=request: b"squall.max" not in wire.first_answer(p, r))
    with ExitStack() as stack:
        connections = [
            stack.enter_context(wire.connect(cluster_port(own_cluster))) for _ in range(21)
        ]
        assert wire.until_closed(connections[-1]) == b""


def test_unfinished_requests_hold_only_so_much_between_them(own_cluster):
    start_capped(own_cluster, 400 << 20)
    most_of_a_frame = framed(call("uploadChunk", bytes(1_000_000)))[:-1]
    with ExitStack() as stack:
        connections = [stack.enter_context(wire.connect(own_cluster.port)) for _ in range(500)]
        for each in connections:
            with suppress(ConnectionError):
                each.sendall(most_of_a_frame)
        assert own_cluster.call("getLeader").isLeader
        assert b"already hold 268,435,456 bytes" in connections[-1].recv(1000)
    until(
        lambda: b"already hold" not in wire.first_answer(own_cluster.port, most_of_a_frame + b"\0")
    )


def test_a_workers_port_drops_what_is_too_large_or_too_many(own_cluster, tmp_path):
    own_cluster.start("dev", {"squall.stall.timeout.secs": 3600})
    with Submitter(own_cluster, tmp_path) as submit, ExitStack() as stack:
        topology = submit({"topology.workers": 2}, spout=spout(Numbers), sink=bolt())
        topology.acked(1)
        port, failed = own_cluster.conf["supervisor.slots.ports"][0], len(topology.failed())
        connections = [stack.enter_context(wire.connect(port, 60)) for _ in range(300)]
        for each in connections:
            each.sendall(wire.PUSH_GREETING)
        connections[-1].sendall((1 << 40).to_bytes(8))
        for each in connections[-1], connections[0]:
            wire.until_closed(each)
        topology.keeps_flowing()
        assert "over 257 connections" in topology.log("worker") and len(topology.failed()) == failed
