"""What Nimbus makes of a topology with Java components."""

import json

import pytest

from squall.cluster.settings.keys import SettingError
from squall.nimbus.programs import rebalanced
from squall.nimbus.submission import examine
from squall.stream.errors import InvalidTopologyError
from squall.stream.layout import components_by_task
from topologies import Stock, bolt, spout, thrift, to_thrift

JAVA = Stock("com.example.Mine")


def program(conf=(), **parts):
    return examine(to_thrift(parts), dict(conf), None)


def test_without_java_nothing_is_added():
    plain = program(
        spout=spout(), Z=bolt(), count=bolt(Stock("org.apache.storm.testing.TestGlobalCount"))
    )
    assert (plain.java, plain.json_conf) == (None, "{}")
    assert components_by_task(plain.executors) == {1: "Z", 2: "count", 3: "spout"}


def test_storms_own_components_take_up_task_ids():
    conf = {
        "topology.workers": 2,
        "topology.eventlogger.executors": 1,
        "topology.metrics.consumer.register": [
            {"class": "A"},
            {"class": "A", "parallelism.hint": 3},
        ],
    }
    first = program(conf, spout=spout(), Z=bolt(JAVA), count=bolt(JAVA, par=2))
    ids = {1: "Z", 9: "count", 10: "count", 11: "spout"}
    assert components_by_task(first.executors) == ids
    after = rebalanced(first, 3, {"count": 1}, {}, {})
    assert (components_by_task(after.executors), after.identity) == (ids, first.identity)


def test_the_kryo_settings_of_all_components_are_merged():
    own = {"topology.kryo.register": ["A", {"B": "Theirs"}], "topology.kryo.decorators": ["D"]}
    conf = {"topology.kryo.register": [{"B": "Mine"}, "C"], "topology.kryo.decorators": ["D", "E"]}
    assert json.loads(program(conf, spout=spout(JAVA, conf=own)).json_conf) == {
        "topology.kryo.register": {"A": None, "B": "Mine", "C": None},
        "topology.kryo.decorators": ["D", "E"],
    }


@pytest.mark.parametrize(
    "conf",
    [
        {"topology.kryo.register": "A"},
        {"topology.kryo.register": [1]},
        {"topology.metrics.consumer.register": [{}]},
        {"topology.eventlogger.executors": "many"},
    ],
)
def test_a_malformed_setting_is_refused(conf):
    with pytest.raises(SettingError):
        program(conf, spout=spout(JAVA))


def test_worker_hooks_bring_shell_components_into_the_jvm():
    topology = to_thrift({"spout": spout()})
    topology.worker_hooks = [b"\xac\xed\x00\x05"]
    [component] = examine(topology, {}, None).topology.components
    assert component.java == "org.apache.storm.spout.ShellSpout"


def test_a_java_serializer_brings_only_shell_components_into_the_jvm():
    conf = {"topology.multilang.serializer": "com.example.Protobuf"}
    parts = {"spout": spout(("squall-component", "mine:Spout")), "sink": bolt()}
    python, shell = program(conf, **parts).topology.components
    assert (python.java, shell.java) == (None, "org.apache.storm.task.ShellBolt")
    with pytest.raises(InvalidTopologyError, match=r"bolt \[sink\] needs the serializer com"):
        rebalanced(program(**parts), None, {}, {}, conf)


def test_a_java_grouping_cannot_take_the_emits_of_the_python_api():
    topology = to_thrift({"spout": spout(("squall-component", "mine:Spout")), "sink": bolt()})
    inputs = topology.bolts["sink"].common.inputs
    inputs[next(iter(inputs))] = thrift.Grouping(custom_object=JAVA.code.java_object)
    with pytest.raises(InvalidTopologyError, match=r"spout \[spout\] is on Squall's Python API"):
        examine(topology, {}, None)


def test_a_version_that_no_host_could_run_is_refused_without_asking_any():
    topology = to_thrift({"spout": spout(JAVA)})
    topology.storm_version = "1.2.4"
    with pytest.raises(InvalidTopologyError, match=r"\[spout\] \(com.example.Mine\).*Storm 1.2.4"):
        examine(topology, {}, None)
