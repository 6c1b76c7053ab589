"""What is past a limit is refused by a Nimbus that has little memory and time to spare."""

import json
import os
import resource

import psutil
import pytest
from thriftpy2.thrift import TException

from daemons import Cluster
from squall.stream.errors import SquallError
from squall.thrift.client import upload
from topologies import bolt, spout, to_thrift, zipped
from topologies import upload as upload_as_streamparse

LIMIT = 4 << 20
COMMAND = "x", ""


@pytest.fixture(scope="module")
def nimbus(tmp_path_factory, ports):
    conf = {"nimbus.max.code.bytes": LIMIT, "nimbus.thrift.max_buffer_size": 4 << 20}
    with Cluster(tmp_path_factory.mktemp("limits"), ports, 0, conf) as cluster:
        process = psutil.Process(cluster.start("nimbus").process.pid)
        # Not its address space, of which each new thread reserves much.
        process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + (150 << 20),) * 2)
        process.rlimit(resource.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + 10,) * 2)
        yield cluster


def test_an_endless_upload_is_cut_off_and_removed(nimbus, tmp_path):
    with (tmp_path / "jar").open("w+b") as file:
        file.truncate(100 << 30)
        with pytest.raises(SquallError) as caught, nimbus.own_client() as client:
            upload(client, file)
        assert "exceeds nimbus.max.code.bytes, 4,194,304" in str(caught.value)
        assert file.tell() < 2 * LIMIT
    assert not [each for each in nimbus.folder.rglob("stormjar-*") if each.stat().st_size >> 20]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (lambda: {"files": {"resources/a": bytes(200 << 20)}}, "unpacks to more than nimbus.max"),
        (lambda: {"parts": {"b": bolt(COMMAND, par=2**31 - 1)}}, "a topology may have 10,000"),
        (lambda: {"parts": {f"b{n}": bolt(COMMAND) for n in range(1000)}}, "may have 1,000"),
        (lambda: {"conf": json.dumps({"noise": os.urandom(1_200_000).hex()})}, "1,000,000"),
        (lambda: {"conf": "[" * 1_000_000}, "the conf is not valid JSON"),
    ],
    ids=["unpacked", "tasks", "components", "record", "nesting"],
)
def test_a_submit_past_a_limit_is_refused(nimbus, given, cause):
    given = {"files": {}, "parts": {}, "conf": "{}"} | given()
    topology = to_thrift({"spout": spout(COMMAND)} | given["parts"])
    with nimbus.client() as client, pytest.raises(TException) as caught:
        location = upload_as_streamparse(client, zipped(given["files"]))
        client.submitTopology("large", location, given["conf"], topology)
    assert cause in (getattr(caught.value, "msg", None) or caught.value.message)
    assert nimbus.summary("large") is None
