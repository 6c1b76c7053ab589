"""One contract for both stores, and what is particular to ZooKeeper."""

import random
import shutil
import signal
import socket
import threading
from contextlib import ExitStack, suppress

import pytest
from kazoo.exceptions import NoAuthError

from daemons import as_options, squall
from records import deployment, program
from squall.cluster.settings.keys import ClusterSettings, parse
from squall.cluster.store.base import StoreUnavailableError
from squall.cluster.store.factory import new_store
from squall.cluster.store.records import Blob, Deployment, NimbusAddress
from squall.stream.errors import SquallError
from waiting import until
from zookeeper import ZooKeeper

ONE, TWO = (NimbusAddress("127.0.0.1", port, 1, 0) for port in (1, 2))


def is_up(store):
    with suppress(StoreUnavailableError):
        store.leader()
        return True


@pytest.fixture(params=["embedded", "zookeeper"])
def connect(request, tmp_path):
    conf = {"storm.local.dir": str(tmp_path)}
    if request.param == "zookeeper":
        conf |= request.getfixturevalue("zookeeper").conf
    with ExitStack() as stack:

        def connect():
            store = new_store(parse(ClusterSettings, conf))
            stack.callback(store.close)
            until(lambda: is_up(store))
            return store

        yield connect


def test_records_outlast_their_writer(connect):
    store, odd = connect(), deployment(id="ö /%.. \U0001f600-1-0")
    assert store.campaign(ONE)
    for record in deployment(), deployment(owner="second"), odd:
        store.save(record.id, record)
    store.save("key", Blob("key", "00", 1, 1))
    store.remove(Blob, "key")
    store.remove(Blob, "key")
    with pytest.raises(SquallError, match="the limit is 1,000,000"):
        store.save(
            "big", deployment(program=program(json_conf=random.Random(0).randbytes(2**20).hex()))
        )
    store.close()

    again = connect()
    assert sorted(again.load(Deployment), key=lambda each: each.id) == [
        deployment(owner="second"),
        odd,
    ]
    assert again.load(Blob) == []


def test_one_leads_at_a_time_and_only_it_can_write(connect):
    first, second = connect(), connect()
    assert first.leader() is None
    first.register(ONE)
    assert first.campaign(ONE) and not second.campaign(TWO)
    assert (second.leader(), second.nimbuses()) == (ONE, [ONE])
    with pytest.raises(StoreUnavailableError, match="not the leader"):
        second.save("t", deployment())

    first.close()
    assert second.campaign(TWO) and second.leader() == TWO
    with pytest.raises(StoreUnavailableError):
        first.save("t", deployment())
    assert second.load(Deployment) == []


@pytest.mark.parametrize("connect", ["zookeeper"], indirect=True)
def test_a_deposed_leader_that_does_not_know_it_cannot_write(connect, zookeeper):
    old, new = connect(), connect()
    assert old.campaign(ONE)
    with zookeeper.client() as client:
        client.delete("/storm/squall/leader")
    assert new.campaign(TWO)
    with pytest.raises(StoreUnavailableError, match="not the leader"):
        old.save("t", deployment())


@pytest.mark.parametrize(
    ("node", "data", "message"),
    [
        ("/storm/storms", b"", "belongs to an Apache Storm"),
        ("/storm/squall", b"99", "newer Squall"),
    ],
)
def test_a_root_that_is_not_ours_is_refused(host, zookeeper, node, data, message):
    with zookeeper.client() as client:
        client.create(node, data, makepath=True)
    for daemon in "nimbus", "supervisor":
        result = squall(daemon, *as_options(host(daemon).conf))
        assert result.returncode == 1 and message in result.stderr
    host("other", conf={"storm.zookeeper.root": "/apps/squall/"}).start("nimbus")


def test_digest_auth_keeps_others_out(host, zookeeper):
    first = host("first", conf={"storm.zookeeper.auth.payload": "squall:hunter2"})
    first.start("nimbus")
    assert "hunter2" not in first.call("getNimbusConf")
    with zookeeper.client() as client, pytest.raises(NoAuthError):
        client.get("/storm/squall/leader")
    wrong = host("second", conf={"storm.zookeeper.auth.payload": "squall:guess"})
    assert "refuses access" in squall("nimbus", *as_options(wrong.conf)).stderr


@pytest.mark.parametrize("connect", ["zookeeper"], indirect=True)
def test_a_zookeeper_that_has_lost_its_data_is_used_again(connect, zookeeper, tmp_path):
    store = connect()
    assert store.campaign(ONE)
    for _ in range(50):  # further than the new server will count by itself
        store.save("t", deployment())
    zookeeper.kill()
    shutil.rmtree(tmp_path / "zookeeper/version-2")
    zookeeper.start()
    until(lambda: is_up(store))
    with pytest.raises(StoreUnavailableError, match="not the leader"):
        store.save("t", deployment())
    assert store.campaign(ONE) and store.load(Deployment) == []


def test_a_server_that_falls_silent_is_left_for_another(ports, tmp_path, storm_lib):
    """Frequent requests keep kazoo from sending the pings by which it would notice."""
    with ExitStack() as stack:
        servers = [
            stack.enter_context(ZooKeeper(tmp_path / name, ports.reserve(), storm_lib))
            for name in "ab"
        ]
        conf = {
            "storm.zookeeper.servers": [
                f"127.0.0.1:{s.conf['storm.zookeeper.port']}" for s in servers
            ],
            "storm.zookeeper.session.timeout": 20_000,
            "storm.zookeeper.connection.timeout": 1000,
        }
        servers[0].start()
        store = new_store(parse(ClusterSettings, conf))
        until(lambda: is_up(store))
        servers[1].start()
        servers[0].process.send_signal(signal.SIGSTOP)
        assert not is_up(store)
        until(lambda: is_up(store), 60)
        store.close()


def test_silent_servers_share_the_session_timeout_and_hold_up_no_exit(monkeypatch):
    timeouts, ended = [], threading.Event()

    def dial_in_vain(address, timeout):
        timeouts.append(timeout)
        ended.wait()
        raise TimeoutError

    monkeypatch.setattr(socket, "create_connection", dial_in_vain)
    conf = {"storm.zookeeper.servers": [f"127.0.0.1:{port}" for port in (1, 2, 3, 4)]}
    store = new_store(parse(ClusterSettings, conf | {"storm.zookeeper.session.timeout": 20_000}))
    until(lambda: timeouts)
    store.close()
    ended.set()
    assert timeouts[0] <= 5
