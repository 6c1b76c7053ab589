"""Storm's Java client, in two generations, and the topologies that it builds."""

import json
import os
import sys
import uuid

import pytest

import jars
from java_client import JavaClient
from probes import Bolt
from squall.cluster.host.java.jvm import QUICK_START
from squall.stream.topology import Grouping, Input
from squall.thrift.topology import from_thrift
from topologies import Running, bolt, spout


class Sink(Bolt):
    def _setup_component(self, conf, context):
        del context["source->stream->fields"]  # pystorm cannot bear one called global-count
        super()._setup_component(conf, context)

    def setup(self):
        self.note("launch", [sys.argv[1:], os.environ.get("GREETING"), os.environ["PATH"]])

    def process(self, tup):
        self.note(tup.component, list(tup.values))


class Exclaim(Bolt):
    def process(self, tup):
        self.emit([tup.values[0], tup.values[1] + "!"])


@pytest.fixture(scope="module", params=[jars.storm, jars.old_storm], ids=["2.8.3", "1.2.4"])
def java(request, cluster, tmp_path_factory):
    parts = {"spout": spout(), "sink": bolt(Sink), "exclaim": bolt(Exclaim)}
    with JavaClient(
        tmp_path_factory.mktemp("java"), cluster.port, request.param(), parts
    ) as client:
        yield client


@pytest.fixture
def attempt(java, cluster, tmp_path):
    """Submits a method of Topologies.java, and returns the running topology or the refusal."""
    name = f"java{uuid.uuid4().hex[:8]}"

    def submit(method, *conf):
        answer = java("submit", method, name, "test.folder", tmp_path, *conf)
        return Running(cluster, name, tmp_path) if answer == "submitted" else answer

    yield submit
    if cluster.summary(name):
        Running(cluster, name, tmp_path).kill(0)


def model_of(topology):
    with topology.cluster.own_client() as nimbus:
        return from_thrift(nimbus.getUserTopology(topology.id))


def test_every_method_of_nimbus_answers(java):
    assert java("callEverything", f"calls{uuid.uuid4().hex[:8]}") == "[]"


def test_shell_subclasses_run_their_command_with_their_environment(attempt):
    topology = attempt("shell")
    assert sorted(topology.acked(40)) == list(range(40))
    assert len(topology.by_task("sink", "spout")) == 2
    arguments, greeting, path = topology.notes("sink", "launch")[0]
    assert (arguments, greeting) == (["한글 🌀"], "grüß")
    assert path.startswith(os.environ["PATH"]) and path.endswith(":/opt/mine")
    assert model_of(topology).component("sink").inputs == (
        Input("spout", "default", Grouping.PARTIAL_KEY, ("value",)),
    )


def test_an_environment_may_be_any_usual_kind_of_map(attempt):
    sinks = [each for each in model_of(attempt("environments")).components if each.role == "bolt"]
    environments = [json.loads(each.json_conf)["topology.shell.environment"] for each in sinks]
    assert environments == [{"A": "1"}] * 8


def test_the_tutorials_components_count_words(attempt):
    topology = attempt("tutorial")
    assert topology.notes("sink", "global", 12)[:12] == [[n] for n in range(1, 13)]
    assert topology.notes("sink", "sum", 12)[:12] == [[n] for n in range(1, 13)]
    counts = topology.notes("sink", "count", 12)
    for word in {word for word, _ in counts}:
        own = [count for each, count in counts if each == word]
        assert own == list(range(1, len(own) + 1))
    assert [each.component_id for each in topology.info().executors].count("words") == 1
    topology.drain()


def test_a_linear_drpc_topology_answers_the_drpc_client(java, attempt, cluster):
    assert isinstance(attempt("linear"), Running)
    assert java("execute", cluster.conf["drpc.port"], "twice", "héllo") == "héllo!!"


@pytest.mark.parametrize(
    ("method", "component", "class_name"),
    [
        ("pureJava", "sink", "Topologies$Pure"),
        ("javaGrouping", "spout", "Topologies$Source"),
        ("withLogic", "sink", "Topologies$BelowFiltering"),
        ("withCallback", "sink", "Topologies$Finishing"),
    ],
    ids=["bolt", "grouping", "subclass", "interface"],
)
def test_java_code_runs_in_the_jvm_unless_storm_1_sent_it(
    request, attempt, method, component, class_name
):
    jars.storm_home()
    topology = attempt(method, "topology.worker.childopts", " ".join(QUICK_START))
    if request.node.callspec.params["java"] is jars.old_storm:
        assert f"[{component}] ({class_name}). The topology was submitted" in topology
        assert "with Storm 1.2.4" in topology
    else:
        assert sorted(topology.acked(40)) == list(range(40))
        assert "Started in the JVM" in topology.log(component)
        assert topology.log().count("Started in the JVM") == 1


def test_the_submitter_may_choose_to_leave_java_logic_out(attempt):
    topology = attempt("withLogic", "topology.shell.ignore.java.logic", "true")
    assert len(topology.acked(40)) == 40
