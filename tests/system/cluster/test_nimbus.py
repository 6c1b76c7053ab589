"""Nimbus's Thrift service, through streamparse's client."""

import json
import socket
import struct
from contextlib import closing

import pytest
from streamparse.thrift import storm_thrift as thrift
from thriftpy2.thrift import TApplicationException

import jars
from probes import Bolt, Holder
from squall.thrift.idl import missing_field, storm
from topologies import Part, Stock, bolt, spout, to_thrift, upload, zipped
from waiting import until

EMPTY_JAR = zipped({})


def refusal(cluster, topology=None, name="refused", conf="{}", jar=EMPTY_JAR):
    with cluster.client() as nimbus, pytest.raises(thrift.InvalidTopologyException) as caught:
        location = jar if isinstance(jar, str) else upload(nimbus, jar)
        nimbus.submitTopology(name, location, conf, topology or to_thrift({"spout": spout()}))
    assert cluster.summary(name) is None
    return caught.value.msg


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({}, "has no spout"),
        ({"__s": spout()}, "spout [__s] is not a valid component id"),
        ({"s": spout(streams={"__x": []})}, "spout [s] declares stream [__x]"),
        ({"s": spout(streams={"x": ["a", "a"]})}, "spout [s] declares a field twice"),
        ({"s": spout(("", ""))}, "spout [s] has no command"),
        ({"s": spout(("./absent", ""))}, "spout [s] runs ./absent, which is not under resources/"),
        ({"s": spout(par=0)}, "spout [s] has no tasks"),
        ({"s": spout(par=0, conf={"topology.tasks": 2})}, "spout [s] has parallelism 0"),
        ({"s": spout(par=2**31 - 1)}, "spout [s] has 2,147,483,647 tasks"),
        (
            {"s": spout(conf={"topology.tasks": "many"})},
            'spout [s], topology.tasks cannot be "many"',
        ),
        ({"s": spout(conf={"mine": {"a": float("nan")}})}, "spout [s], mine holds a number that"),
        ({"s": spout(), "b": bolt()}, "bolt [b] subscribes from non-existent component [spout]"),
        (
            {"s": spout(), "b": bolt(inputs={("s", "nope"): "all"})},
            "bolt [b] subscribes from non-existent stream [nope] of component [s]",
        ),
        (
            {"s": spout(), "b": bolt(inputs={"s": ["zz"]})},
            "bolt [b] groups by non-existent fields ['zz']",
        ),
    ],
)
def test_a_topology_that_cannot_run_is_refused(cluster, parts, message):
    assert message in refusal(cluster, to_thrift(parts))


def test_java_code_that_cannot_run_is_refused_by_component_and_class(own_cluster, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(own_cluster.folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(own_cluster.folder))
    own_cluster.start("dev")
    topology = to_thrift({"spout": spout(), "b": bolt(), "c": bolt()})
    java = thrift.JavaObject("com.example.Mine", [])
    [source] = topology.bolts["b"].common.inputs
    topology.bolts["b"].common.inputs[source] = thrift.Grouping(custom_object=java)
    topology.bolts["c"].bolt_object = thrift.ComponentObject(java_object=java)
    message = refusal(own_cluster, topology)
    assert message.startswith(
        "These components need a JVM: spout [spout] (org.apache.storm.spout.ShellSpout), "
        "bolt [c] (com.example.Mine). On 127.0.0.1: "
    )
    assert "JAVA_HOME" in message and "squall java fetch" in message


def test_java_code_is_refused_if_a_supervisor_cannot_compile_the_host(own_cluster, monkeypatch):
    monkeypatch.setenv("STORM_HOME", str(jars.storm_home()))
    (own_cluster.folder / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(own_cluster.folder / "file"))
    own_cluster.start("dev")
    message = refusal(own_cluster, to_thrift({"spout": spout(Stock("com.example.Mine"))}))
    assert "(com.example.Mine). On 127.0.0.1: Cannot write to" in message


def test_ids_must_be_unique_and_spouts_have_no_inputs(cluster):
    topology = to_thrift({"spout": spout(), "b": bolt()})
    topology.spouts["spout"].common.inputs = topology.bolts["b"].common.inputs
    assert "spout [spout] declares inputs" in refusal(cluster, topology)
    topology.bolts["spout"] = topology.bolts["b"]
    assert refusal(cluster, topology) == "Duplicate component ids: [spout]"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "a.b"}, "Topology name 'a.b' is not valid"),
        ({"name": ""}, "is not valid"),
        ({"conf": "{"}, "not valid JSON"),
        ({"conf": '{"mine": [1e999]}'}, "conf, mine holds a number that JSON cannot carry"),
        ({"conf": "[]"}, "must be a JSON object"),
        ({"conf": '{"topology.workers": 99999999999999999999}'}, "topology.workers cannot be 9"),
        ({"conf": '{"topology.workers": 0}'}, "topology.workers cannot be 0"),
        ({"conf": '{"topology.environment": {"A": []}}'}, "topology.environment cannot be"),
        ({"jar": b"not a zip"}, "not a readable jar or zip"),
        ({"jar": zipped({"resources/a": "a" * 99})[:-1]}, "not a readable jar or zip"),
        ({"jar": zipped({"resources/../../out": ""})}, "leads outside"),
        ({"jar": __file__}, "is not a finished upload"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_name_conf_or_jar_is_refused(cluster, arguments, message):
    assert message in refusal(cluster, **arguments)


def test_only_issued_locations_can_be_written_to(cluster, tmp_path):
    with pytest.raises(TApplicationException, match="not an upload in progress"):
        cluster.call("uploadChunk", str(tmp_path / "target"), b"data")
    assert list(tmp_path.iterdir()) == []


def test_one_upload_over_many_connections_can_be_submitted_twice(cluster):
    jar = zipped({"resources/start": "#!/bin/sh\necho I ran >&2\n"})
    location = cluster.call("beginFileUpload")
    cluster.call("uploadChunk", location, jar[:10])
    cluster.call("uploadChunk", location, jar[10:])
    cluster.call("finishFileUpload", location)
    for name in "first", "second":
        cluster.call(
            "submitTopology", name, location, "{}", to_thrift({"s": Part(("./start", ""))})
        )
    cluster.call("killTopologyWithOpts", "first", thrift.KillOptions(0))
    second = cluster.summary("second").id
    assert "I ran" in until(lambda: cluster.call("getTopologyInfo", second).errors["s"])[0].error
    cluster.call("killTopology", "second")
    until(lambda: cluster.summary("second") is None)


def test_a_name_is_taken_until_its_topology_is_gone(cluster, submit):
    name = "café au lait %s"
    assert cluster.call("isTopologyNameAllowed", name)
    conf = {"topology.message.timeout.secs": 3600}
    topology = submit(conf, name=name, spout=spout(), holder=bolt(Holder))
    topology.notes("holder", "got", 1)
    topology.kill(3600)

    assert not cluster.call("isTopologyNameAllowed", name)
    with pytest.raises(thrift.AlreadyAliveException) as caught:
        submit(name=name, spout=spout())
    assert caught.value.msg == f"{name} is already alive"
    with pytest.raises(TApplicationException, match="has been killed"):
        cluster.call("activate", name)

    topology.kill(0)
    assert cluster.call("isTopologyNameAllowed", name)
    assert not any(cluster.call("isTopologyNameAllowed", bad) for bad in ["", "a/b", "a:b", "a\\b"])


@pytest.mark.parametrize(
    "method",
    ["killTopology", "activate", "deactivate", "getTopologyInfo", "getTopologyConf", "getTopology"],
)
def test_an_unknown_topology_is_not_alive(cluster, method):
    with pytest.raises(thrift.NotAliveException) as caught:
        cluster.call(method, "nope")
    assert caught.value.msg == "nope is not alive"


def test_counters_are_exact_and_errors_come_newest_first(cluster, submit):
    class Picky(Bolt):
        def process(self, tup):
            self.emit([1])
            self.emit([2])
            if tup.values.value % 10 == 0:
                self.send_message({"command": "error", "msg": str(tup.values.value)})
                self.fail(tup)

    topology = submit(
        {"test.count": 150, "topology.workers": 2, "topology.max.error.report.per.interval": 99},
        spout=spout(),
        picky=bolt(Picky),
        sink=bolt(inputs={"picky": "all"}, par=3),
    )
    expected = {
        "spout": {"emitted": 150, "transferred": 150, "acked": 135, "failed": 15},
        "picky": {"emitted": 300, "transferred": 900, "executed": 150, "acked": 135, "failed": 15},
        "sink": {"emitted": 0, "executed": 900, "acked": 900, "failed": 0},
    }
    until(
        lambda: expected == {c: {m: topology.total(c, m) for m in ms} for c, ms in expected.items()}
    )

    assert [int(each.split()[-1]) for each in topology.errors("picky")] == list(range(140, 40, -10))
    for choice, count in (thrift.NumErrorsChoice.ONE, 1), (thrift.NumErrorsChoice.NONE, 0):
        info = cluster.call("getTopologyInfoWithOpts", topology.id, thrift.GetInfoOptions(choice))
        assert len(info.errors["picky"]) == count
    stats = info.executors[-1].stats
    assert set(stats.emitted) == {"600", "10800", "86400", ":all-time"}
    assert stats.emitted["600"] == {"default": 150}
    assert stats.specific.spout.complete_ms_avg["600"]["default"] > 0


def test_replies_hold_every_field_that_any_client_requires(cluster, submit):
    topology = submit(spout=spout(), sink=bolt(inputs={"spout": []}, par=2))
    until(lambda: topology.total("spout", "acked"))
    options = storm.GetInfoOptions()
    with cluster.own_client() as nimbus:
        leader, summary = nimbus.getLeader(), nimbus.getClusterInfo()
        replies = [
            nimbus.getTopologySummaries(),
            nimbus.getTopologySummary(topology.id),
            nimbus.getTopologySummaryByName(topology.name),
            nimbus.getTopologyInfoByName(topology.name),
            nimbus.getTopologyInfoByNameWithOpts(topology.name, options),
            nimbus.getTopology(topology.id),
        ]
    assert missing_field([leader, summary, *replies]) is None
    assert (leader.host, leader.port, leader.isLeader) == ("127.0.0.1", cluster.port, True)
    assert [(s.num_workers, s.num_used_workers) for s in summary.supervisors] == [(8, 1)]
    assert (replies[1].num_tasks, replies[1].num_executors, replies[1].num_workers) == (3, 3, 1)
    submitted = to_thrift({"spout": spout(), "sink": bolt(inputs={"spout": []}, par=2)})
    assert cluster.call("getUserTopology", topology.id) == submitted


def test_confs_come_back_without_secrets(cluster, submit):
    conf = {
        "mine": None,
        "db.password": "hunter2",
        "dbs": [{"url": "postgresql://me:hunter2@db/x"}],
        "topology.environment": {"API_TOKEN": "hunter2"},
    }
    topology = submit(conf, spout=spout(conf={"secret.key": "hunter2"}))
    text = cluster.call("getTopologyConf", topology.id)
    assert "hunter2" not in text + str(cluster.call("getUserTopology", topology.id))
    assert {"mine": None, "storm.id": topology.id}.items() <= json.loads(text).items()
    nimbus_conf = json.loads(cluster.call("getNimbusConf"))
    assert nimbus_conf["storm.log.dir"] == cluster.conf["storm.local.dir"] + "/logs"


def framed(body):
    return struct.pack(">I", len(body)) + body


def old_style_call(name, arguments=b"\0"):
    return struct.pack(">I", len(name)) + name + b"\x01" + struct.pack(">I", 7) + arguments


def exchange(cluster, data):
    with closing(socket.create_connection(("127.0.0.1", cluster.port), timeout=30)) as connection:
        connection.sendall(data)
        return connection.recv(1 << 16)


@pytest.mark.parametrize(
    ("data", "answer"),
    [
        (framed(old_style_call(b"getLeader")), b"127.0.0.1"),
        (framed(old_style_call(b"dance")), b"Squall does not serve dance"),
        (framed(old_style_call(b"getLeader", b"\x0f\0\x09\x02\x7f\xff\xff\xff")), b"ends early"),
        (b"\x7f\xff\xff\xff" + old_style_call(b"uploadChunk"), b"the limit is 1,048,576"),
    ],
    ids=["no version header", "unknown call", "huge list", "huge frame"],
)
def test_unusual_frames_are_answered(cluster, data, answer):
    assert answer in exchange(cluster, data)


def test_another_protocol_is_hung_up_on(cluster):
    assert exchange(cluster, b"GET / HTTP/1.1\r\n\r\n") == b""
    assert cluster.call("getLeader").isLeader
