"""What `squall run` says that it writes to, and when it may use a real Kafka group."""

import json

import pytest

from squall.cli.run.isolation import isolate
from squall.projects.flux.reader import Definition
from squall.stream.errors import SquallError
from squall.stream.topology import PYTHON_COMMAND, Component, Topology

KAFKA = {"kafka.bootstrap.servers": "k:9092", "kafka.topics": "clicks"}
LIVE = {"kafka.group.id": "live"}
STATE = {"topology.state.url": "postgresql://app:hunter2@db/state"}


def component(name, conf=(), module="squall.connectors"):
    role = "spout" if name.endswith("Spout") else "bolt"
    argv = PYTHON_COMMAND, f"{module}:{name}"
    return Component(name.lower(), role, argv, json_conf=json.dumps(dict(conf)))


COUNT = component("Count", module="mine")


def run(*components, conf=KAFKA, overrides=(), cluster=()):
    definition = Definition("job", conf | dict(overrides), Topology(components), [])
    return isolate(definition, dict(cluster), dict(overrides))


def test_every_kind_of_destination_is_listed_with_its_password_masked():
    isolated = run(
        component("KafkaSpout", {"kafka.dead.letter.topic": "dead"}),
        COUNT,
        component("KafkaBolt", {"kafka.topic": "out", "kafka.topic.field": "to"}),
        component("KafkaBolt", {"kafka.topic": "far", "kafka.bootstrap.servers": ["a:1", "b:2"]}),
        component("SqlBolt", {"sql.table": "shop.orders"}),
        component("JsonLinesBolt", {"jsonl.folder": "sftp://ann:hunter2@files/out"}),
        cluster={"sql.url": "postgresql://app:hunter2@db/shop"},
    )
    assert isolated.writes_to == [
        "topic dead on k:9092",
        "topic out on k:9092",
        "any topic that the field to names, on k:9092",
        "topic far on a:1,b:2",
        "table shop.orders in postgresql://app:*****@db/shop",
        "folder sftp://ann:*****@files/out",
    ]


def test_it_says_when_it_will_repeat_the_files_of_an_earlier_run(tmp_path):
    sink = component("JsonLinesBolt", {"jsonl.folder": str(tmp_path)})
    (tmp_path / "jsonlinesbolt-20270104T183151Z-0eb2622120aebd52.jsonl").touch()
    assert "which has files of an earlier run" in run(sink).writes_to[0]
    assert run(sink, overrides=STATE).writes_to == [f"folder {tmp_path}"]


def test_a_subclass_of_a_connector_is_known_by_its_options():
    sql = {"sql.url": "sqlite:////data/db", "sql.table": "t"}
    assert run(component("Mine", sql, "mine"), COUNT).writes_to == ["table t in sqlite:////data/db"]
    with pytest.raises(SquallError, match="offsets of the group live on k:9092"):
        run(component("MySpout", module="mine"), overrides=LIVE)


@pytest.mark.parametrize("overrides", [{}, {"topology.state.url": None}, {"kafka.group.id": None}])
def test_a_live_group_and_state_in_the_topologys_conf_are_left_alone(overrides):
    isolated = run(component("KafkaSpout"), COUNT, conf=KAFKA | LIVE | STATE, overrides=overrides)
    assert isolated.writes_to == []
    assert isolated.definition.conf["topology.state.url"] is None
    assert isolated.definition.conf["kafka.group.suffix"].startswith("trial-")


@pytest.mark.parametrize(
    "bolt",
    [
        COUNT,
        component("AggregateBolt", module="squall.state"),
        component("Count", STATE, "mine"),  # its URL is real, but its namespace is the run's own
    ],
)
@pytest.mark.parametrize(
    ("own", "overrides", "group", "cause"),
    [
        ({}, LIVE, "live", "-c kafka.group.id"),
        ({}, LIVE | {"topology.state.url": None}, "live", "-c kafka.group.id"),
        ({"kafka.group.id": "own"}, LIVE, "own", "-c kafka.group.id"),
        ({"kafka.group.suffix": "eu"}, {}, "job.kafkaspout.eu", "the option group_suffix"),
        ({"kafka.group.suffix": None}, {}, "job.kafkaspout", "the option group_suffix"),
    ],
)
def test_a_real_group_is_refused_if_the_state_is_thrown_away(bolt, own, overrides, group, cause):
    with pytest.raises(SquallError) as refusal:
        run(component("KafkaSpout", own), bolt, overrides=overrides)
    for words in f"the group {group} on", f"leave out {cause}", "add -c topology.state.url=":
        assert words in str(refusal.value)


def test_a_real_group_is_used_and_listed_if_the_state_is_kept_or_there_is_none():
    offsets = "offsets of the group live on k:9092"
    kept = run(component("KafkaSpout"), COUNT, overrides=LIVE | STATE)
    assert kept.writes_to == [offsets, "state in postgresql://app:*****@db/state"]
    sink = component("KafkaBolt", {"kafka.topic": "out"})
    copy = run(component("KafkaSpout"), sink, overrides=LIVE)
    assert copy.writes_to == [offsets, "topic out on k:9092"]
