"""One host, whose store, code and logs are on a disk that fills up."""

import signal
from pathlib import Path

import pytest
from thriftpy2.thrift import TApplicationException

from daemons import Cluster
from disks import SmallDisk
from probes import Numbers
from squall.thrift.idl import storm
from tools import require_namespaces
from topologies import Submitter, bolt, spout
from waiting import is_running, until, until_gone


@pytest.fixture
def disk(tmp_path):
    require_namespaces()  # whoever may make those may mount
    with SmallDisk(tmp_path / "disk") as small:
        yield small


@pytest.fixture
def only(disk, tmp_path, ports):
    conf = {"storm.local.dir": str(disk.path / "state")}
    with Cluster(tmp_path / "host", ports, 2, conf) as host:
        host.start("nimbus")
        host.start("supervisor")
        yield host


def pipeline(host, folder, conf=()):
    topology = Submitter(host, folder)(conf, spout=spout(Numbers), sink=bolt())
    topology.keeps_flowing()
    return topology


@pytest.mark.parametrize("of_inodes", [False, True])
def test_uploads_are_refused_but_topologies_run_and_can_be_killed(only, disk, tmp_path, of_inodes):
    topology = pipeline(only, tmp_path)
    worker = topology.worker_of("sink")
    (disk.path / "state/nimbus/vault" / ("0" * 64)).touch()  # for the next Nimbus to mark
    with disk.full(of_inodes):
        with pytest.raises(TApplicationException, match="cannot store the upload: No space left"):
            pipeline(only, tmp_path)
        only.daemons[0].stop(signal.SIGKILL)
        only.start("nimbus")
        topology.keeps_flowing()
        topology.lost_nothing()
        topology.drain()
        until_gone(worker.pid)


def test_a_worker_outlasts_new_credentials_and_tasks_that_find_no_room(only, disk, tmp_path):
    topology = pipeline(only, tmp_path, {"topology.workers": 2})
    workers = [topology.worker_of(each) for each in ("spout", "sink")]
    with disk.full(), only.own_client() as nimbus:
        nimbus.uploadNewCredentials(topology.name, storm.Credentials({"key": "new"}))
        topology.error("sink", "Cannot write the new credentials (No space left")
        nimbus.rebalance(topology.name, storm.RebalanceOptions(0, 1))
        until(lambda: not all(is_running(w.pid) for w in workers))
    topology.keeps_flowing()
    worker = topology.worker_of("sink")
    assert worker in workers
    until(lambda: "new" in Path(worker.cwd(), "credentials.json").read_text())
    topology.lost_nothing()


def test_a_worker_that_cannot_start_says_why_and_starts_once_there_is_room(only, disk, tmp_path):
    topology = pipeline(only, tmp_path)
    worker = topology.worker_of("sink")
    (disk.path / "state/supervisor/workers").rename(disk.path / "kept")  # so its files free nothing
    (disk.path / "state/supervisor/workers").mkdir()
    with disk.full(of_inodes=False):
        worker.kill()
        topology.error("sink", "could not be started: [Errno 28] No space left")
    topology.keeps_flowing()
    topology.lost_nothing()
    assert len(only.daemons[1].descendants()) == 3
