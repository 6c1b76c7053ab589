"""Fan-out and gather."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from streamparse.thrift import storm_thrift as thrift

from daemons import Daemon
from functions import execute, function
from probes import Bolt
from tools import require
from topologies import Stock, bolt
from waiting import until_gone


class Spread(Bolt):
    def process(self, tup):
        count, _, trouble = tup.values.args.partition(" ")
        for number in range(1, int(count) + 1):
            self.emit([tup.values.request, trouble if trouble and number == 5 else number])
        if trouble == "stray":
            self.emit(["not a request", 0])
        if trouble == "loose":
            self.emit([tup.values.request, 1], stream="undeclared", anchors=[])


class Sum(Bolt):
    def setup(self):
        self.sums = {}

    def process(self, tup):
        request = tup.values[0]
        if tup.stream == "__finish":
            self.emit([request, self.sums.pop(request, 0)])
        elif tup.values[1] == "fail":
            self.fail(tup)
        elif tup.values[1] == "crash":
            os._exit(1)
        elif isinstance(tup.values[1], int):
            self.sums[request] = self.sums.get(request, 0) + tup.values[1]


@pytest.fixture(params=[1, 3], ids=["one worker", "three workers"])
def summing(request, submit):
    """The function sums the numbers up to its argument, in two stages."""
    pair, gather = {"default": ["request", "value"]}, {"topology.drpc.gather": True}
    return submit(
        {"topology.workers": request.param, "topology.message.timeout.secs": 600},
        spout=function()["spout"],
        prepare=bolt(Stock("org.apache.storm.drpc.PrepareRequest"), streams={}, par=2),
        spread=bolt(Spread, {"prepare": "shuffle"}, streams=pair, par=2),
        part=bolt(Sum, {"spread": "shuffle"}, streams=pair, par=3, conf=gather),
        total=bolt(Sum, {"part": []}, streams=pair, conf=gather),
        work=bolt(
            Stock("org.apache.storm.drpc.JoinResult", "prepare"),
            {"total": ["request"], ("prepare", "ret"): ["request"]},
            streams={},
            par=2,
        ),
        back=function()["return"],
    )


def test_each_request_is_gathered_whole(cluster, summing):
    sizes = [0, 1, 2, 5000, *range(10, 200)]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda size: execute(cluster, "f", str(size)), sizes))
    assert answers == [str(size * (size + 1) // 2) for size in sizes]
    assert cluster.squall("rebalance", summing.name, "-n", 2).returncode == 0
    assert execute(cluster, "f", "4") == "10"
    summing.drain()


def test_a_request_that_fails_in_part_never_gives_a_partial_answer(cluster, summing):
    for trouble, culprit in (
        ("fail", "[part] failed"),
        ("crash", "[part] crashed"),
        ("stray", "[spread]: Bad message, because its first value must be the id of a request"),
        ("loose", "[spread]: Bad message"),
    ):
        for _ in range(3):
            with pytest.raises(thrift.DRPCExecutionException) as caught:
                execute(cluster, "f", f"9 {trouble}")
            assert culprit in caught.value.msg
        assert execute(cluster, "f", "9") == "45"
    assert summing.error("spread", "first value must be the id of a request in progress")
    summing.drain()


def test_the_reach_example_by_the_command_that_run_prints(tmp_path):
    require("curl")
    run = Daemon(
        ["run", Path(__file__).parents[3] / "examples/reach/topology.yaml"], tmp_path / "output"
    )
    try:
        run.until_it_says("ARGUMENTS")
        [url] = re.findall(r"curl (\S+)/ARGUMENTS", run.output)
        for page, reach in ("launch", b"500"), ("blog", b"150"), ("quiet", b"0"):
            command = ["curl", "-s", "--noproxy", "*", f"{url}/example.com/{page}"]
            assert subprocess.check_output(command, timeout=60) == reach
        pids = run.descendants()
    finally:
        assert run.stop() == 0
    until_gone(*pids)
