"""Rebalance, restart and update of a running topology."""

import json
import shutil
import time
from collections import Counter

import pytest
from streamparse.thrift import storm_thrift as thrift
from thriftpy2.thrift import TApplicationException

from probes import Bolt, Holder, Numbers, Relay, UntrackedSpout
from topologies import Submitter, bolt, jar, spout
from waiting import until


def textbook(submit, blue_tasks=2, yellow_tasks=6):
    topology = submit(
        {"topology.workers": 2, "topology.message.timeout.secs": 3600},
        **{
            "blue-spout": spout(Numbers, par=2, conf={"topology.tasks": blue_tasks}),
            "green-bolt": bolt(Relay, {"blue-spout": "shuffle"}, par=2, conf={"topology.tasks": 4}),
            "yellow-bolt": bolt(
                inputs={"green-bolt": "shuffle"}, par=6, conf={"topology.tasks": yellow_tasks}
            ),
        },
    )
    topology.keeps_flowing("blue-spout")
    return topology


def rebalance(topology, *options):
    arguments = "-n", 5, "-e", "blue-spout=3", "-e", "yellow-bolt=10", *options
    result = topology.cluster.squall("rebalance", topology.name, *arguments)
    assert result.returncode == 0, result.stderr
    topology.keeps_flowing("blue-spout")
    topology.lost_nothing("blue-spout", "yellow-bolt")
    assert topology.notes("blue-spout", "fail") == []
    assert max(Counter(topology.notes("yellow-bolt", "got")).values()) == 1
    return result.stdout


def shape(topology):
    executors = topology.info().executors
    loads = Counter(each.port for each in executors)
    counts = Counter(each.component_id for each in executors)
    return sorted(loads.values()), [counts[name] for name in sorted(counts)]


def test_the_textbook_rebalance_moves_only_what_must_move(host, tmp_path):
    cluster = host("only", slots=5)
    cluster.start("nimbus")
    cluster.start("supervisor")
    topology = textbook(Submitter(cluster, tmp_path))
    assert shape(topology) == ([5, 5], [2, 2, 6])
    before = topology.places()

    output = rebalance(topology)

    assert "yellow-bolt has 6 tasks, so it got 6 executors, not 10" in output
    assert "add --tasks blue-spout=3" in output
    assert shape(topology) == ([2] * 5, [2, 2, 6])
    starts = {}
    for component in "blue-spout", "green-bolt", "yellow-bolt":
        starts |= topology.by_task(component, "start")
    moved = {task for task, place in topology.places().items() if place != before[task]}
    assert {task for task, pids in starts.items() if len(pids) > 1} == moved
    assert len(moved) == 6  # each old worker keeps its spout and its green executor


def test_with_enough_tasks_it_gives_the_executors_asked_for(submit):
    topology = textbook(submit, blue_tasks=3, yellow_tasks=10)
    assert "15 executors on 5 worker(s)" in rebalance(topology)
    assert shape(topology) == ([3] * 5, [3, 2, 10])
    assert (
        json.loads(topology.cluster.call("getTopologyConf", topology.id))["topology.workers"] == 5
    )


def test_tasks_changes_the_number_of_tasks(submit):
    topology = textbook(submit)
    rebalance(topology, "--tasks", "blue-spout=3", "--tasks", "yellow-bolt=10")
    assert shape(topology) == ([3] * 5, [3, 2, 10])
    assert len(topology.places()) == 17


def test_a_rebalance_by_thrift_loses_no_untracked_tuple(cluster, submit):
    topology = submit(
        {"topology.workers": 3, "test.count": 10**9, "topology.message.timeout.secs": 3600},
        spout=spout(UntrackedSpout),
        z1=bolt(Relay),
        z2=bolt(inputs={"z1": "shuffle"}),
    )
    for workers in 1, 2:
        topology.notes("z2", "got", len(topology.notes("z2", "got")) + 100)
        cluster.call("rebalance", topology.name, thrift.RebalanceOptions(num_workers=workers))
        topology.settled(workers)
    topology.drain()
    assert topology.notes("z2", "got") == topology.notes("spout", "emit")


def test_a_rebalance_that_cannot_drain_waits_out_its_time_and_keeps_the_status(cluster, submit):
    topology = submit({"topology.message.timeout.secs": 3600}, spout=spout(), z=bolt(Holder))
    topology.notes("z", "got", 1)
    cluster.call("deactivate", topology.name)
    cluster.call("rebalance", topology.name, thrift.RebalanceOptions(wait_secs=2, num_workers=2))
    assert topology.info().status == "REBALANCING"
    with pytest.raises(TApplicationException, match="already being rebalanced"):
        cluster.call("rebalance", topology.name, thrift.RebalanceOptions())
    assert topology.failed(1) == [0]
    assert topology.info().status == "INACTIVE"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-e", "nope=1"], "Invalid component nope, valid values are spout"),
        (["-e", "spout=0"], "Number of executors of spout must be greater than 0"),
        (["-e", "spout"], "expected COMPONENT=NUMBER"),
        (["--tasks", "spout=99999"], "spout [spout] has 99,999 tasks"),
        (["-t", '{"topology.debug": "maybe"}'], 'topology.debug cannot be "maybe"'),
    ],
)
def test_a_bad_rebalance_is_refused(cluster, submit, options, message):
    topology = submit(spout=spout())
    assert message in cluster.squall("rebalance", topology.name, *options).stderr
    assert topology.info().status == "ACTIVE"


def test_restart_starts_every_task_afresh_with_new_conf(cluster, submit):
    topology = submit({"topology.workers": 2}, spout=spout(Numbers), sink=bolt())
    topology.keeps_flowing()
    assert cluster.squall("restart", topology.name, "-c", "mine=5").stdout.startswith("Restarted")
    assert len(topology.notes("sink", "start")) == len(topology.notes("spout", "start")) == 2
    assert json.loads(cluster.call("getTopologyConf", topology.id))["mine"] == 5
    topology.keeps_flowing()
    topology.lost_nothing()


def update(topology, folder, source, sink):
    """With a Flux file that has a bolt more than the running topology."""
    parts = {"spout": spout(source), "relay": bolt(Relay), "sink": bolt(sink)}
    (folder / "code.zip").write_bytes(jar(parts))
    shutil.unpack_archive(folder / "code.zip", folder)

    def vertex(name, kind):
        return {
            "id": name,
            "className": f"org.apache.storm.flux.wrappers.{kind.lower()}s.FluxShell{kind}",
            "constructorArgs": [["python3", f"run_{name}.py"], ["value"]],
        }

    flux = {
        "name": topology.name,
        "config": {"test.folder": str(topology.folder), "topology.workers": 2, "version": 2},
        "spouts": [vertex("spout", "Spout")],
        "bolts": [vertex("relay", "Bolt"), vertex("sink", "Bolt")],
        "streams": [
            {"from": a, "to": b, "grouping": {"type": "SHUFFLE"}}
            for a, b in [("spout", "relay"), ("relay", "sink")]
        ],
    }
    (folder / "flux.yaml").write_text(json.dumps(flux))
    return topology.cluster.squall("update", folder / "flux.yaml")


class NewSink(Bolt):
    def process(self, tup):
        super().process(tup)
        self.note("new", self.storm_conf["version"])


class BrokenSink(Bolt):
    def setup(self):
        time.sleep(0.5)
        raise ImportError("no such library")


class BrokenSpout(Numbers):
    def setup(self):
        time.sleep(0.5)
        raise ImportError("no such library")


def test_update_replaces_code_and_conf_with_nothing_lost_or_repeated(submit, tmp_path):
    topology = submit(spout=spout(Numbers), sink=bolt())
    topology.keeps_flowing()
    assert update(topology, tmp_path, Numbers, NewSink).stdout.startswith("Updated")
    assert set(topology.notes("sink", "new", 100)) == {2}
    topology.lost_nothing()
    assert max(Counter(topology.notes("sink", "got")).values()) == 1
    assert topology.cluster.summary(topology.name).id == topology.id
    until(lambda: topology.total("spout", "acked") == len(topology.notes("sink", "new")))


@pytest.mark.parametrize(("source", "sink"), [(Numbers, BrokenSink), (BrokenSpout, NewSink)])
def test_an_update_that_does_not_start_is_undone(submit, tmp_path, source, sink):
    topology = submit(spout=spout(Numbers), sink=bolt())
    topology.keeps_flowing()
    result = update(topology, tmp_path, source, sink)
    assert result.returncode == 1
    assert "is as it was" in result.stderr and "ImportError: no such library" in result.stderr
    topology.keeps_flowing()
    topology.lost_nothing()
    assert (len(topology.places()), topology.failed(), topology.notes("sink", "new")) == (2, [], [])
