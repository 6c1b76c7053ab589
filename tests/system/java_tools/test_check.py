"""`squall check`, and Flux files with Java classes."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import jars
from daemons import squall
from tools import require_namespaces
from topologies import Running
from waiting import until

FLUX = "org.apache.storm.flux.Flux"
FILE = """
name: shouting
config: {topology.workers: 2, topology.max.spout.pendng: 5, topology.kryo.register: [a.B], mine: 1}
spouts:
  - {id: words, className: org.apache.storm.testing.TestWordSpout}
bolts:
  - id: sink
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs: [[python3, sink.py, --password, hunter2], [unused]]
    parallelism: 3
    configMethods:
      - {name: addComponentConfig, args: [topology.transfer.batch.size, 50]}
streams:
  - {from: words, to: sink, grouping: {type: SHUFFLE}}
"""
WITH_JAVA = """
name: ${name}
spouts:
  - {id: words, className: org.apache.storm.testing.TestWordSpout}
bolts:
  - {id: shout, className: Submitting$Shout, constructorArgs: ["!"]}
  - id: sink
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs: [[python3, sink.py], [unused]]
streams:
  - {from: words, to: shout, grouping: {type: SHUFFLE}}
  - {from: shout, to: sink, grouping: {type: SHUFFLE}}
"""


def checked(*words, **options):
    result = squall("check", *words, "--json", **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def ways(verdict):
    return {each["id"]: (each["runs_as"], each["tasks"]) for each in verdict["components"]}


def unused(verdict):
    return {(each["key"], each["component"]) for each in verdict["without_effect"]}


def test_a_project_is_described_and_so_is_its_running_topology(cluster, tmp_path):
    (tmp_path / "topology.yaml").write_text(FILE)
    [verdict] = checked(cwd=tmp_path)
    assert ways(verdict) == {"words": ("stock", 1), "sink": ("shell", 3)}
    assert (verdict["workers"], verdict["needs"]) == (2, []) and "hunter2" not in str(verdict)
    assert unused(verdict) == {
        ("topology.max.spout.pendng", None),
        ("topology.kryo.register", None),
        ("topology.transfer.batch.size", "sink"),
    }
    assert cluster.squall("submit", "--no-wait", "-i", cwd=tmp_path).returncode == 0
    [running] = checked("--nimbus", f"127.0.0.1:{cluster.port}", "shouting")
    Running(cluster, "shouting", tmp_path).kill(0)
    assert (ways(running), unused(running)) == (ways(verdict), unused(verdict))


def test_a_refusal_is_the_one_that_nimbus_gives(cluster, tmp_path):
    (tmp_path / "topology.yaml").write_text(FILE.replace("python3", "./absent"))
    refusal = (
        cluster.squall("submit", cwd=tmp_path).stderr.splitlines()[-1].removeprefix("squall: ")
    )
    result = squall("check", cwd=tmp_path)
    assert "./absent" in refusal
    assert (result.returncode, result.stdout) == (1, f"shouting would be refused. {refusal}\n")


def test_a_main_class_is_checked_and_cannot_touch_its_cluster(cluster, code, tmp_path):
    (tmp_path / "topology.yaml").write_text(FILE)
    assert cluster.squall("submit", "--no-wait", "-i", "-n", "kept", cwd=tmp_path).returncode == 0
    [verdict] = checked(code, "Submitting", "fixed", cluster.port, "kept")
    assert (cluster.summary("kept").status, cluster.summary("fixed")) == ("INACTIVE", None)
    Running(cluster, "kept", tmp_path).kill(0)
    assert ways(verdict) == {"words": ("java", 1), "shout": ("java", 1), "sink": ("shell", 2)}
    assert unused(verdict) == {("topology.priority", None)}
    assert "Storm 2.8, on each supervisor. This host has Storm 2.8.3." in verdict["needs"][0]


@pytest.mark.heavy
def test_a_main_class_that_never_returns_is_stopped(code):
    [verdict] = checked(code, "Submitting", "watching")
    assert ways(verdict) == {"words": ("stock", 1), "sink": ("shell", 2)}


@pytest.mark.heavy
def test_the_topologies_of_a_real_storm_are_checked_with_their_jars(code, tmp_path):
    require_namespaces()
    jars.storm()
    command = [sys.executable, Path(__file__).with_name("on_storm.py"), tmp_path, code]
    variables = os.environ | {"PYTHONPATH": str(jars.ROOT / "benchmarks")}
    [verdict] = json.loads(subprocess.check_output(command, env=variables))
    assert ways(verdict) == {"words": ("stock", 1), "sink": ("shell", 2)}  # "java" without the jar
    assert unused(verdict) == {("topology.priority", None)}


@pytest.fixture
def project(code, tmp_path, monkeypatch):
    """A Flux file with a Java bolt, and app.jar, which has that class and Flux."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "topology.yaml").write_text(WITH_JAVA)
    (tmp_path / "my.properties").write_text(f"name=flux-{tmp_path.name[-12:]}")
    shutil.copy(next(jars.flux().iterdir()), "app.jar")
    with zipfile.ZipFile("app.jar", "a") as archive, zipfile.ZipFile(code) as own:
        for name in set(own.namelist()) - set(archive.namelist()):
            archive.writestr(name, own.read(name))
    return f"flux-{tmp_path.name[-12:]}"


def test_submit_has_flux_build_java_classes_and_adds_the_resources(
    cluster, project, code, tmp_path
):
    assert "see --jar" in cluster.squall("submit").stderr
    assert f"does not hold {FLUX}" in cluster.squall("submit", "--jar", code).stderr
    with zipfile.ZipFile(code) as archive:
        script = archive.read("resources/sink.py").decode()
    (tmp_path / "resources").mkdir()
    (tmp_path / "resources/sink.py").write_text(script.replace("got", "edited"))
    result = cluster.squall("submit", "--jar", "app.jar", "--filter", "my.properties")
    assert result.returncode == 0, result.stderr
    topology = Running(cluster, project, tmp_path)
    until(lambda: "edited MIKE!" in topology.log("sink"))
    topology.kill(0)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "words",
    [
        ["run", "--jar", "app.jar", "--for", 8],
        ["jar", "app.jar", FLUX, "topology.yaml", "--local", "--sleep", 25_000],
    ],
    ids=["run", "jar"],
)
def test_a_flux_file_with_java_classes_runs_on_a_private_cluster(project, words):
    result = squall(*words, "--filter", "my.properties")
    assert result.returncode == 0 and "got MIKE!" in result.stdout, result.stderr


@pytest.mark.heavy
def test_java_classes_run_without_pythons_linux_only_calls(project, monkeypatch):
    """A JVM on Linux needs /proc, so that stays."""
    monkeypatch.setenv("PYTHONPATH", str(jars.ROOT / "tests/support/without_linux"))
    result = squall("run", "--jar", "app.jar", "--for", 8, "--filter", "my.properties")
    assert result.returncode == 0 and "got MIKE!" in result.stdout, result.stderr
