"""A cluster with mutual TLS serves those who have its certificates, and no one else."""

import asyncio
import json
import shutil
import signal
import ssl
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest
import requests

import wire
from daemons import as_options, squall
from functions import function
from jars import ROOT
from java_client import JavaClient, java
from probes import Numbers
from secure import TOKEN, Secure, make_certs
from squall.cli.certificates import issue_host, open_authority
from squall.cluster.net.access import access_for
from squall.cluster.net.tls import client_context
from squall.cluster.settings.keys import ClusterSettings, parse
from squall.drpc import AsyncDRPCClient, DRPCClient
from squall.stream.errors import SquallError
from squall.thrift.client import open_nimbus
from topologies import Submitter, bolt, spout
from zookeeper import ZooKeeper


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    return make_certs(tmp_path_factory.mktemp("certs"), "--host", "other.invalid,192.0.2.1")


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    """Another cluster's."""
    return make_certs(tmp_path_factory.mktemp("foreign"))


@pytest.fixture(scope="module")
def secure(tmp_path_factory, ports, certs):
    conf = {"squall.stall.timeout.secs": 5}
    with Secure(tmp_path_factory.mktemp("secure"), ports, 3, certs, conf) as cluster:
        cluster.start("dev")
        yield cluster


@pytest.fixture(scope="module")
def served(secure, tmp_path_factory):
    """A function whose tuples pass between two workers."""
    with Submitter(secure, tmp_path_factory.mktemp("served")) as submit:
        topology = submit({"topology.workers": 2}, **function())
        with DRPCClient(port=secure.conf["drpc.port"], timeout=60, tls=secure.alice) as client:
            assert client.execute("f", "up") == "up!"
        yield topology


def listeners(secure, served):
    own = psutil.Process(secure.daemons[0].process.pid).net_connections()
    ports = {each.laddr.port for each in own if each.status == "LISTEN"}
    ports |= {port for _, port in served.places().values()}
    assert len(ports) == 8
    return ports


def test_squalls_own_clients_work(secure, served):
    port, large = secure.conf["drpc.port"], "é" * 400_000
    with DRPCClient(port=port, timeout=60, tls=secure.alice) as client:
        assert [client.execute("f", each) for each in ("a", large)] == ["a!", f"{large}!"]

    async def call():
        async with AsyncDRPCClient(port=port, timeout=60, tls=str(secure.alice)) as client:
            both = asyncio.gather(client.execute("f", large), client.execute("f", "b"))
            return [*await both, await client.execute("f", "c")]

    assert asyncio.run(call()) == [f"{large}!", "b!", "c!"]
    assert served.name in secure.squall("list").stdout
    assert "Running tasks" in secure.squall("logs", served.name).stdout
    assert '"d!"' in secure.squall("drpc-client", "f", "d", "-c", f"drpc.port={port}").stdout
    cert = secure.alice / "cert.pem", secure.alice / "key.pem"
    assert secure.get("drpc.http.port", "/drpc/f/e", cert=cert).text == "e!"
    assert served.name in secure.get("ui.port", "/", cert=cert).text
    tried = secure.get("ui.port", "/drpc/call", "POST", json={"function": "f"}, cert=cert)
    assert tried.json()["result"] == "!"
    assert "Leading" in secure.get("ui.port", "/logs.txt?daemon=nimbus", cert=cert).text


def test_storms_java_client_works_with_the_conf_that_was_made_for_it(
    secure, served, certs, storm_lib, tmp_path
):
    made = squall("certs", certs, "--client", "java", "-c", f"nimbus.thrift.port={secure.port}")
    assert made.returncode == 0
    conf = (certs / "clients/java/storm.yaml").read_text()
    with JavaClient(tmp_path, 1, storm_lib, {"spout": spout(), "sink": bolt()}, conf) as client:
        assert client("submit", "shell", "from-java", "test.folder", tmp_path) == "submitted"
    assert secure.summary("from-java")
    made_conf = "--config", certs / "clients/java/storm.yaml"
    assert squall("kill", "from-java", "-w", "0", *made_conf).returncode == 0

    source = ROOT / "tests/java/SecureCaller.java"
    command = java(tmp_path, 1, [storm_lib], tmp_path, conf)
    output = subprocess.check_output([*command, source, str(secure.conf["drpc.port"]), "f", "hi"])
    assert b"=hi!" in output


@contextmanager
def shake_hands(port, certs, identity):
    context = ssl.create_default_context(cafile=certs / "ca.pem")
    if identity:
        context.load_cert_chain(identity / "cert.pem", identity / "key.pem")
    with context.wrap_socket(wire.connect(port), server_hostname="127.0.0.1") as connection:
        yield connection


def test_every_port_wants_a_certificate_of_this_cluster(secure, served, certs, foreign):
    workers = {port for _, port in served.places().values()}
    http = {secure.conf["ui.port"], secure.conf["drpc.http.port"]}
    file_request = wire.framed(b"\x82\xa4type\xabFileRequest\xa6digest\xd9\x40" + b"0" * 64)
    thrift_ports = {secure.port, secure.conf["drpc.port"], secure.conf["drpc.invocations.port"]}

    def question(port):
        if port in workers | http:
            return wire.PUSH_GREETING if port in workers else b"GET /x HTTP/1.0\r\n\r\n"
        return wire.framed(wire.call("dance")) if port in thrift_ports else file_request

    def answers(port, identity):
        with suppress(ssl.SSLError, ConnectionError), shake_hands(port, certs, identity) as peer:
            peer.sendall(question(port))
            return bool(peer.recv(100))
        return False

    for port in listeners(secure, served):
        assert answers(port, secure.alice)
        assert not answers(port, None) and not answers(port, foreign / "clients/alice")
        assert wire.first_answer(port, question(port))[:1] in (b"", b"\x15")  # or TLS's alert
    assert "Turned away 127.0.0.1: TLS: peer_did_not_return" in secure.daemons[0].output


def test_a_refusal_reaches_the_client_through_tls(secure, certs):
    with shake_hands(secure.port, certs, secure.alice) as connection:
        connection.sendall(wire.number(2**30) + wire.call("uploadChunk"))
        assert b"the limit is 1,048,576" in wire.until_closed(connection)


def test_a_handshake_that_never_comes_is_hung_up_on(secure, served):
    for connection in [wire.connect(port, 60) for port in listeners(secure, served)]:
        with connection:
            assert wire.until_closed(connection) == b""


def test_a_client_that_is_turned_away_is_told_what_it_may_lack(secure, foreign):
    port = "-c", f"nimbus.thrift.port={secure.port}"
    for command in "list", "top":
        assert "squall.tls.dir" in squall(command, *port).stderr
    stranger = "-c", f"squall.tls.dir={foreign}/clients/alice"
    assert "TLS: " in squall("list", *port, *stranger).stderr
    with pytest.raises(ConnectionError, match=r"squall\.tls\.dir"):
        DRPCClient(port=secure.conf["drpc.port"], timeout=30).execute("f")


def test_storms_tls_port_is_honoured_and_a_client_checks_the_servers_name(ports, certs, tmp_path):
    with Secure(tmp_path / "cluster", ports, 0, certs) as cluster:
        cluster.start("nimbus", {"nimbus.thrift.port": 1, "nimbus.thrift.tls.port": cluster.port})
        context = client_context(cluster.alice)
        with open_nimbus([("localhost", cluster.port)], tls=context) as nimbus:
            assert nimbus.getLeader().tlsPort == cluster.port
        # The resolver takes this for 127.0.0.1, and the certificate does not have it.
        with pytest.raises(SquallError, match="mismatch"):
            open_nimbus([("127.1", cluster.port)], tls=context).__enter__()


@pytest.fixture
def secure_zookeeper(tmp_path, ports, storm_lib, certs):
    """The conf for its TLS port, which wants a certificate."""
    own, port = certs / "hosts/127.0.0.1", ports.reserve()
    (tmp_path / "zk.pem").write_text((own / "key.pem").read_text() + (own / "cert.pem").read_text())
    with ZooKeeper(tmp_path / "zookeeper", ports.reserve(), storm_lib) as server:
        with (tmp_path / "zookeeper/zoo.cfg").open("a") as file:
            netty = "org.apache.storm.shade.org.apache.zookeeper.server.NettyServerCnxnFactory"
            file.write(
                f"secureClientPortAddress=127.0.0.1\nsecureClientPort={port}\n"
                f"serverCnxnFactory={netty}\nssl.keyStore.location={tmp_path}/zk.pem\n"
                f"ssl.trustStore.location={own}/ca.pem\n"
            )
        server.start()
        yield server.conf | {
            "storm.zookeeper.port": port,
            "storm.zookeeper.ssl.enable": True,
            "storm.zookeeper.session.timeout": 20_000,
        }


def test_zookeeper_a_follower_and_a_proxy_use_tls_too(secure_zookeeper, ports, certs, tmp_path):
    def host(name, slots=0):
        return Secure(tmp_path / name, ports, slots, certs, secure_zookeeper)

    with host("first") as first, host("second", 2) as second:
        first.start("nimbus")
        second.start("nimbus")
        supervisor = second.start("supervisor")
        submit = Submitter(second, tmp_path)
        topology = submit({"topology.workers": 2}, spout=spout(Numbers), sink=bolt())
        assert topology.info().replication_count == 2
        topology.acked(1)
        supervisor.stop(signal.SIGKILL)
        second.call("deactivate", topology.name)
        topology.notes("spout", "deactivate", 1)


@pytest.mark.parametrize("tls", [True, False], ids=["with TLS", "without"])
def test_a_token_stands_in_for_a_certificate_over_http(ports, certs, tmp_path, tls):
    conf = {"ui.token": TOKEN, "drpc.http.token": TOKEN[::-1]}
    conf |= {} if tls else {"squall.tls.dir": None}
    with Secure(tmp_path / "cluster", ports, 0, certs, conf) as cluster, requests.Session() as web:
        cluster.start("dev")
        web.trust_env, web.verify = False, certs / "ca.pem"
        ui, drpc = (
            f"http{'s' * tls}://127.0.0.1:{cluster.conf[key]}"
            for key in ("ui.port", "drpc.http.port")
        )

        def status(url, authorization=None, method="GET"):
            return web.request(method, url, headers={"Authorization": authorization}).status_code

        for path in "/", "/metrics", "/health", "/static/squall.css", "/logs/lines", "/none":
            assert status(ui + path) == 401
        assert status(f"{ui}/api/v1/topology/t/kill/0", method="POST") == 401
        wrong = ["", "Bearer", f"Bearer {TOKEN[:-1]}", TOKEN, "Basic !", "Basic a", "Bearer é"]
        for each in [*wrong, f"Bearer {TOKEN[::-1]}"]:
            assert status(ui, each) == 401
        for each in [None, *wrong, f"Bearer {TOKEN}"]:
            assert status(f"{drpc}/none", each) == 401
        assert status(f"{drpc}/none", f"bearer {TOKEN[::-1]}") == 404
        assert status(f"{ui}/metrics", f"Bearer {TOKEN}") == 200
        assert web.get(ui).headers["www-authenticate"].startswith("Basic ")
        shown = web.get(f"{ui}/api/v1/cluster/configuration", auth=("anyone", TOKEN)).json()
        assert shown["ui.token"] == shown["drpc.http.token"] == "*****"


def test_a_certificate_that_will_not_do_stops_the_daemon(own_cluster, certs, foreign, tmp_path):
    def refusal(folder, **more):
        conf = own_cluster.conf | {"squall.tls.dir": str(folder), **more}
        result = squall("nimbus", *as_options(conf))
        assert result.returncode == 1 and "Traceback" not in result.stderr
        return result.stderr

    host, mixed = certs / "hosts/127.0.0.1", tmp_path / "mixed"
    assert "ca.pem: No such file" in refusal(tmp_path)
    assert "will not do for this host" in refusal(certs / "clients/alice")
    assert "mismatch" in refusal(host, **{"storm.local.hostname": "127.0.0.2"})
    shutil.copytree(host, mixed)
    shutil.copy(foreign / "ca.pem", mixed)
    assert "will not do for this host" in refusal(mixed)
    (mixed / "key.pem").write_text("no key")
    assert "cannot use ca.pem, cert.pem and key.pem" in refusal(mixed)
    issue_host(open_authority(certs), mixed, ["127.0.0.1"], days=0)
    assert "expired" in refusal(mixed)


@pytest.mark.parametrize(
    ("command", "key", "value"),
    [("nimbus", "nimbus.thrift.tls.port", 6067), ("list", "nimbus.thrift.client.use.tls", True)],
)
def test_a_conf_that_asks_for_storms_tls_is_not_served_in_the_clear(
    own_cluster, command, key, value
):
    result = squall(command, *as_options(own_cluster.conf | {key: value}))
    assert f"{key} asks for TLS. Set squall.tls.dir" in result.stderr


def test_a_host_goes_by_its_certificate_and_needs_no_trusted_network(certs):
    conf = {"squall.tls.dir": str(certs / "hosts/other.invalid"), "nimbus.seeds": ["n.invalid"]}
    access = access_for(parse(ClusterSettings, conf))
    assert (access.host, access.bind) == ("other.invalid", "0.0.0.0")
    assert access.admits("192.0.2.9")
    both = access_for(parse(ClusterSettings, conf | {"squall.trusted.networks": ["192.0.2.0/29"]}))
    assert both.admits("192.0.2.1") and not both.admits("192.0.2.9")


def test_certs_keeps_its_authority_and_its_files_private(tmp_path):
    authority = (make_certs(tmp_path / "c") / "ca.pem").read_bytes()
    first = (tmp_path / "c/hosts/127.0.0.1/cert.pem").read_bytes()
    make_certs(tmp_path / "c")
    assert (tmp_path / "c/hosts/127.0.0.1/ca.pem").read_bytes() == authority
    assert (tmp_path / "c/hosts/127.0.0.1/cert.pem").read_bytes() != first
    assert not [each for each in tmp_path.rglob("*") if each.stat().st_mode & 0o077]
    for bad in ["--host", "../up"], ["--client", ".."], ["--host", "a,"], []:
        assert squall("certs", tmp_path / "d", *bad).stderr.startswith("squall: ")
    assert not (tmp_path / "d").exists()
    (tmp_path / "c/ca-key.pem").unlink()
    assert "ca-key.pem: No such file" in squall("certs", tmp_path / "c", "--client", "b").stderr
    assert (tmp_path / "c/ca.pem").read_bytes() == authority


def test_no_use_of_tls_changes_the_default_of_the_process(certs):
    default = json.dumps(ssl.create_default_context().cert_store_stats())
    context = client_context(certs / "clients/alice")
    assert context.check_hostname and context.cert_store_stats()["x509_ca"] == 1
    assert json.dumps(ssl.create_default_context().cert_store_stats()) == default
    assert ssl._create_default_https_context is ssl.create_default_context
