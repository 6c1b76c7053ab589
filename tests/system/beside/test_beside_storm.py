"""The same topologies on Apache Storm and on Squall.

Each difference that is allowed here has a row in docs/moving-from-storm.md.
"""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import jars
from tools import require_namespaces

pytestmark = pytest.mark.heavy

ACKER = "__acker"
# Of the resource-aware scheduler, and of its blacklist.
RESOURCE_FIELD = re.compile(r"\.(\w*(cpu|mem|resources)\w*|blacklisted)$")


def observe(system, tmp_path_factory):
    require_namespaces()
    folder = tmp_path_factory.mktemp(system)
    path = os.pathsep.join(str(jars.ROOT / each) for each in ("benchmarks", "tests/support"))
    command = [sys.executable, Path(__file__).with_name("observe.py"), system, folder]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
    return json.loads((folder / "seen.json").read_text())


@pytest.fixture(scope="module")
def both(tmp_path_factory, storm_lib):
    """Gives Storm's and Squall's observations under some keys."""
    seen = [observe(system, tmp_path_factory) for system in ("storm", "squall")]

    def under(*keys):
        found = seen
        for key in keys:
            found = [each[key] for each in found]
        return found

    return under


def test_tuples_and_verdicts_are_the_same(both):
    storm, squall = both("results")
    assert squall == storm
    assert storm["failed"] == list(range(0, 60, 10)) and storm["tasks for each key"] == [1] * 7


def test_counters_are_the_same(both):
    storm, squall = both("counters")
    assert squall == storm
    assert storm["spout"] == {"acked": 54, "failed": 6}


@pytest.mark.parametrize("kind", ["commands", "inputs"])
def test_children_get_messages_of_the_same_form(both, kind):
    storm, squall = both("conversation", kind)
    assert squall == storm and len(storm) >= 3


@pytest.mark.parametrize("component", ["spout", "picky"])
def test_handshakes_differ_only_by_the_acker(both, component):
    def without_task_ids(context):
        tasks = context["task->component"]
        sizes = Counter(name for name in tasks.values() if name != ACKER)
        return context | {"task->component": sizes, "taskid": tasks[str(context["taskid"])]}

    storm, squall = both("conversation", "handshakes", component, 1)
    assert without_task_ids(squall) == without_task_ids(storm)


def test_a_component_sees_the_same_settings(both):
    storm, squall = both("conversation", "handshakes", "picky", 0)
    assert {"mine", "storm.id", "topology.name", "topology.tick.tuple.freq.secs"} <= squall.keys()
    shared = [key for key in storm if key in squall and key.startswith(("topology.", "mine"))]
    assert [key for key in shared if storm[key] != squall[key]] == [
        "topology.shellbolt.max.pending"
    ]


def test_replies_lack_only_what_is_about_resources(both):
    storm, squall = both("replies", "fields")
    assert len(storm) > 200
    assert [each for each in storm if each not in squall and not RESOURCE_FIELD.search(each)] == []


def test_tasks_are_divided_among_executors_alike(both):
    storm, squall = both("replies", "executors")
    assert squall | {ACKER: [1]} == storm


def test_an_error_is_reported_without_a_java_stack(both):
    [storm], [squall] = both("replies", "errors")
    assert storm.startswith(f"java.lang.Exception: {squall}\n")


def test_mistakes_raise_the_same_exceptions(both):
    storm, squall = both("refusals")
    assert {what for what in storm if storm[what][0] != squall[what][0]} == {"no spout"}
    for what in "name in use", "name allowed", "unknown name":  # which scripts look for
        assert squall[what] == storm[what]


def test_drpc_gives_the_same_answers_and_says_more_of_a_failure(both):
    storm, squall = both("drpc")
    assert squall["é"] == ["answer", "é!"]
    kind, message = squall["fail"]
    assert squall | {"fail": [kind, message.partition(":")[0]]} == storm


def test_a_topology_on_squalls_python_api_is_submitted_to_either_and_acks(both):
    assert both("python project") == [{"failed": 0, "errors": []}] * 2
