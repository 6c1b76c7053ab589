"""A cluster on ZooKeeper keeps running through the loss of any part."""

import asyncio
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import AsyncMock, Mock

import pytest
from thriftpy2.thrift import TApplicationException

from daemons import as_options, squall
from probes import Holder, Numbers, Relay
from squall.cluster.host.background import running
from squall.cluster.settings.keys import ClusterSettings, parse
from squall.supervisor.daemon import Supervisor
from squall.ui.client import NimbusDownError, connect
from topologies import Submitter, bolt, spout
from waiting import until


def pipeline(via, folder, conf=()):
    return Submitter(via, folder)(
        {"topology.workers": 3, "topology.message.timeout.secs": 3600, **dict(conf)},
        spout=spout(Numbers),
        relay=bolt(Relay),
        sink=bolt(inputs={"relay": "shuffle"}),
    )


def until_led_by(nimbus):
    def leads():
        with suppress(TApplicationException):
            return nimbus.call("getLeader").port == nimbus.port

    until(leads, 60)


def was_undisturbed(topology):
    topology.keeps_flowing()
    topology.lost_nothing()
    starts = [len(topology.notes(each, "start")) for each in ("spout", "relay", "sink")]
    return starts == [1, 1, 1] and topology.failed() == []


def test_a_follower_takes_over_with_the_code_when_the_leader_and_its_disk_are_lost(host, tmp_path):
    first, second, workers = host("first"), host("second"), host("workers", slots=3)
    leader = first.start("nimbus")
    second.start("nimbus")
    assert second.call("getLeader").port == first.port
    topology = pipeline(second, tmp_path)  # through the follower
    leader.stop(signal.SIGKILL)
    shutil.rmtree(first.conf["storm.local.dir"])

    until_led_by(second)
    workers.start("supervisor")
    assert was_undisturbed(topology)
    first.start("nimbus")
    until(lambda: topology.info().replication_count == 2)
    nimbuses = first.call("getClusterInfo").nimbuses
    assert [(each.port, each.isLeader) for each in nimbuses] == [
        (second.port, True),
        (first.port, False),
    ]


def test_a_leader_that_comes_back_without_its_disk_gets_the_code_from_a_follower(host, tmp_path):
    first = host("first", slots=3, conf={"storm.zookeeper.session.timeout": 60_000})
    leader = first.start("nimbus")
    host("second").start("nimbus")
    topology = pipeline(first, tmp_path)
    leader.stop(signal.SIGKILL)
    shutil.rmtree(first.conf["storm.local.dir"])
    first.start("nimbus")
    first.start("supervisor")
    assert first.call("getLeader").port == first.port
    topology.keeps_flowing()


def test_a_submit_fails_without_the_copies_that_it_asks_for(host, tmp_path):
    first = host("first")
    first.start("nimbus")
    host("dead", conf={"storm.zookeeper.session.timeout": 60_000}).start("nimbus").stop(
        signal.SIGKILL
    )
    conf = {"topology.min.replication.count": 2, "topology.max.replication.wait.time.sec": 1}
    with pytest.raises(TApplicationException, match="0 other Nimbuses hold the upload, and 1 must"):
        pipeline(first, tmp_path, conf)
    assert first.call("getClusterInfo").topologies == []
    assert pipeline(first, tmp_path).info().replication_count == 1  # a dead one is not waited for


def test_a_leader_whose_session_expires_is_replaced_and_then_follows(host, tmp_path):
    first, second = host("first"), host("second", slots=3)
    leader = first.start("nimbus")
    second.start("nimbus")
    second.start("supervisor")
    topology = pipeline(second, tmp_path)
    topology.keeps_flowing()

    leader.process.send_signal(signal.SIGSTOP)
    until_led_by(second)
    until(lambda: topology.total("spout", "acked"))
    leader.process.send_signal(signal.SIGCONT)
    leader.until_it_says("Following the leader")
    assert first.call("getLeader").port == second.port
    assert was_undisturbed(topology)
    first.call("killTopology", topology.name)
    topology.until_removed()


def test_a_zookeeper_outage_stops_nothing(host, zookeeper, tmp_path):
    only = host("only", slots=3, conf={"nimbus.supervisor.timeout.secs": 5})
    nimbus, supervisor = only.start("nimbus"), only.start("supervisor")
    topology = pipeline(only, tmp_path)
    topology.keeps_flowing()

    zookeeper.kill()
    nimbus.until_it_says("No longer leading")
    supervisor.stop(signal.SIGKILL)
    only.start("supervisor").until_it_says("Adopted worker")
    with (
        pytest.raises(NimbusDownError, match=r"No Nimbus leads: ZooKeeper .* does not answer"),
        connect(parse(ClusterSettings, only.conf)) as watcher,
    ):
        watcher.cluster()  # which waits for longer than every timeout here
    topology.keeps_flowing()

    zookeeper.start()
    until_led_by(only)
    until(lambda: only.call("getClusterInfo").supervisors)
    assert was_undisturbed(topology)


def test_a_dead_hosts_executors_move_and_spread_out_again(host, tmp_path):
    conf = {"nimbus.supervisor.timeout.secs": 4}
    first, second = host("first", 2, conf), host("second", 1, conf)
    first.start("nimbus")
    first.start("supervisor")
    supervisor = second.start("supervisor")
    topology = pipeline(first, tmp_path)
    topology.settled(workers=3)
    topology.keeps_flowing()

    supervisor.stop(signal.SIGKILL)
    second.kill_workers()
    topology.settled(workers=2)
    assert "2 of 3 workers" in topology.info().sched_status
    topology.keeps_flowing()

    second.start("supervisor")
    topology.settled(workers=3)
    topology.keeps_flowing()
    topology.lost_nothing()


async def fail_and_only_then_adopt(conf):
    folder = parse(ClusterSettings, conf).local_path / "supervisor"
    supervisor = Supervisor(conf, Mock(), asyncio.Event(), folder, tethered=False)
    supervisor.uplink.run = AsyncMock(side_effect=PermissionError)
    with pytest.raises(PermissionError):
        await supervisor.run_uplink()
    adopted = asyncio.Event()
    supervisor.uplink.leader = AsyncMock(side_effect=adopted.set)
    async with running(supervisor.run()):
        await adopted.wait()
        assert len(supervisor._runners) == 3


def test_a_slip_in_the_conf_costs_neither_code_nor_workers(host, zookeeper, tmp_path):
    only = host("only", slots=3, conf={"storm.zookeeper.auth.payload": "squall:right"})
    nimbus, supervisor = only.start("nimbus"), only.start("supervisor")
    topology = pipeline(only, tmp_path)
    topology.keeps_flowing()
    nimbus.stop()
    supervisor.stop(signal.SIGKILL)

    only.start("nimbus", {"storm.zookeeper.root": "/strom"}).stop()
    wrong = only.conf | {"storm.zookeeper.auth.payload": "squall:wrong"}
    assert squall("supervisor", *as_options(wrong)).returncode == 1
    asyncio.run(fail_and_only_then_adopt(wrong))
    only.start("nimbus")
    assert topology.info().replication_count == 1
    assert was_undisturbed(topology)


def test_a_follower_that_cannot_store_blocks_no_submit_and_a_frozen_one_no_command(host, tmp_path):
    first, second = host("first"), host("second")
    leader, follower = first.start("nimbus"), second.start("nimbus")
    shutil.rmtree(f"{second.conf['storm.local.dir']}/nimbus/tmp")
    topology = pipeline(first, tmp_path)
    leader.until_it_says(f"Cannot copy files to Nimbus 127.0.0.1:{second.port}")

    follower.process.send_signal(signal.SIGSTOP)
    seeds = f"nimbus.seeds=['127.0.0.1:{second.port}', '127.0.0.1:{first.port}']"
    assert topology.name in squall("list", "-c", seeds).stdout


def test_a_restart_and_its_command_carry_on_under_the_next_leader(host, tmp_path):
    first, second = host("first"), host("second", slots=1)
    leader = first.start("nimbus")
    second.start("nimbus")
    second.start("supervisor")
    topology = Submitter(second, tmp_path)(spout=spout(), sink=bolt(Holder))
    topology.notes("sink", "got", 1)
    with ThreadPoolExecutor() as pool:
        command = pool.submit(second.squall, "restart", topology.name, "-w", 3)
        topology.notes("spout", "deactivate", 1)
        leader.stop(signal.SIGKILL)
    assert command.result().stdout.startswith("Restarted")
    assert len(topology.notes("sink", "start")) == 2


def test_a_hung_worker_without_a_supervisor_moves(host, tmp_path):
    conf = {"nimbus.supervisor.timeout.secs": 4, "supervisor.worker.timeout.secs": 2}
    first, second = host("first", 1, conf), host("second", 1, conf)
    nimbus, supervisor = first.start("nimbus"), first.start("supervisor")
    topology = pipeline(first, tmp_path, {"topology.workers": 1})
    topology.keeps_flowing()
    second.start("supervisor")
    supervisor.stop(signal.SIGKILL)
    nimbus.until_it_says("A proxy for")
    topology.worker_of("sink").suspend()
    topology.notes("sink", "start", 2)
    topology.lost_nothing()
