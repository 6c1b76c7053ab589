"""Page infos, log levels, sampling, credentials and the profiler."""

import json
import os
from pathlib import Path

import pytest
from streamparse.thrift import storm_thrift as thrift
from thriftpy2.thrift import TApplicationException

from probes import Bolt, Numbers, Relay
from squall.thrift.idl import missing_field, storm
from topologies import bolt, spout
from waiting import until


def test_every_call_of_the_idl_is_served(cluster):
    with cluster.own_client() as nimbus:
        for name in storm.Squall.thrift_services:
            try:
                nimbus._send(name)  # without any of its arguments
                nimbus._recv(name)
            except Exception as error:
                assert "does not serve" not in str(error) and "Internal error" not in str(error)


def test_pages_sum_the_counters(cluster, submit):
    class Failing(Bolt):
        def process(self, tup):
            if tup.values.value == 7:
                self.send_message({"command": "error", "msg": "seven"})
                self.fail(tup)

    conf = {"test.count": 100, "topology.workers": 2, "topology.tick.tuple.freq.secs": 0.1}
    topology = submit(
        conf | {"db.password": "hunter2"},
        spout=spout(),
        relay=bolt(Relay, par=2, conf={"topology.tasks": 4}),
        sink=bolt(Failing, {"relay": "shuffle"}),
    )
    until(lambda: topology.total("spout", "acked") == topology.total("sink", "acked") == 99)
    until(lambda: topology.total("relay", "acked") == 100)

    page = cluster.call("getTopologyPageInfo", topology.id, "60", False)
    assert (page.num_tasks, page.num_executors, page.num_workers) == (6, 4, 2)
    totals = page.topology_stats
    assert [each["600"] for each in (totals.window_to_emitted, totals.window_to_acked)] == [200, 99]
    sink = page.id_to_bolt_agg_stats["sink"]
    assert (sink.specific_stats.bolt.executed, sink.common_stats.failed) == (100, 1)
    assert 0 < sink.specific_stats.bolt.capacity < 1 and sink.last_error.error.endswith("seven")
    assert page.id_to_spout_agg_stats["spout"].specific_stats.spout.complete_latency_ms > 0
    assert "hunter2" not in page.topology_conf

    relay = cluster.call("getComponentPageInfo", topology.id, "relay", ":all-time", False)
    assert [each.stats.common_stats.acked for each in relay.exec_stats] == [50, 50]
    assert relay.sid_to_output_stats["default"].common_stats.emitted == 100
    assert [each.componentId for each in relay.gsid_to_input_stats] == ["spout"]
    until(
        lambda: (
            len(
                cluster.call(
                    "getComponentPageInfo", topology.id, "relay", "600", True
                ).gsid_to_input_stats
            )
            == 2
        )
    )
    with pytest.raises(TApplicationException, match="has no component nope"):
        cluster.call("getComponentPageInfo", topology.id, "nope", "600", False)

    workers = cluster.call("getSupervisorPageInfo", None, "127.0.0.1", False).worker_summaries
    assert [each.component_to_num_tasks["relay"] for each in workers] == [2, 2]
    with cluster.own_client() as nimbus:
        [owner] = nimbus.getOwnerResourceSummaries(None)
        assert (owner.total_topologies, owner.total_tasks) == (1, 6)
        assert nimbus.getOwnerResourceSummaries("nobody")[0].total_topologies == 0
        assert missing_field(nimbus.getComponentPageInfo(topology.id, "sink", None, True)) is None
    topology.drain()
    assert topology.id in cluster.call("getTopologyHistory", "anyone").topo_ids


def test_log_levels_apply_by_component_and_expire(cluster, submit):
    class Chatty(Bolt):
        def process_tick(self, tup):
            self.log("chat")
            self.log("alarm", level="error")

    def is_muted(component):
        return [line.split()[-1] for line in topology.log(component).splitlines()[-3:]] == [
            "alarm"
        ] * 3

    topology = submit(
        {"topology.tick.tuple.freq.secs": 0.05}, spout=spout(), a=bolt(Chatty), b=bolt(Chatty)
    )
    result = cluster.squall("set_log_level", topology.name, "-l", "ROOT=warn", "-l", "b=INFO:3")
    assert result.stdout.startswith("ROOT=WARN\nb=INFO for ")
    until(lambda: is_muted("a"))
    until(lambda: is_muted("b"))
    assert topology.log("b").count("chat") > topology.log("a").count("chat")
    assert list(cluster.call("getLogConfig", topology.id).named_logger_level) == ["ROOT"]
    assert "Everything" in cluster.squall("set_log_level", topology.name, "-r", "ROOT").stdout
    until(lambda: not is_muted("a"))
    for wrong, message in ("c=INFO", "has no component c"), ("a=LOUD", "LOUD is not a log level"):
        assert message in cluster.squall("set_log_level", topology.name, "-l", wrong).stderr


def test_debug_logs_a_sample_of_one_components_emits(cluster, submit):
    topology = submit({"test.count": 2000}, active=False, spout=spout(), relay=bolt(Relay))
    cluster.call("debug", topology.name, "relay", True, 10.0)
    cluster.call("activate", topology.name)
    topology.acked(2000)
    assert topology.info().component_debug["relay"].samplingpct == 10
    topology.drain()
    assert 100 < topology.log("relay").count("Emitting") < 320
    assert "Emitting" not in topology.log("spout")


def test_credentials_reach_running_components(cluster, submit):
    class Holder(Bolt):
        def process_tick(self, tup):
            self.note("has", json.loads(Path(os.environ["SQUALL_CREDENTIALS_FILE"]).read_text()))

    topology = submit({"topology.tick.tuple.freq.secs": 0.05}, spout=spout(), b=bolt(Holder))
    assert topology.notes("b", "has", 1)[0] == {}
    cluster.call("uploadNewCredentials", topology.name, thrift.Credentials({"ticket": "hunter2"}))
    until(lambda: topology.notes("b", "has")[-1] == {"ticket": "hunter2"})
    assert len(topology.notes("b", "start")) == 1


def test_the_profiler_dumps_or_restarts_a_worker(cluster, submit):
    def request(action):
        [(host, port)] = set(topology.places().values())
        wish = thrift.ProfileRequest(
            thrift.NodeInfo(host, {port}), getattr(thrift.ProfileAction, action)
        )
        cluster.call("setWorkerProfiler", topology.id, wish)

    topology = submit(spout=spout(Numbers), sink=bolt())
    until(lambda: topology.total("spout", "acked"))
    request("JSTACK_DUMP")
    until(lambda: "Task 1 of [sink]: pid" in topology.log("worker"))
    assert "most recent call first" in topology.log("worker")
    request("JVM_RESTART")
    topology.notes("sink", "start", 2)
    topology.lost_nothing()
    assert topology.errors("sink") == []
    with pytest.raises(TApplicationException, match="JMAP_DUMP is not available"):
        request("JMAP_DUMP")
