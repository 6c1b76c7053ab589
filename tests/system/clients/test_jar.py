"""Real Flux, and `squall jar` in its place."""

import json
import os
import re
import shutil
import subprocess
import zipfile

import pytest
from msgspec.structs import replace

import jars
from daemons import squall
from java_client import java
from probes import Bolt
from squall.thrift.idl import STORM_VERSION
from squall.thrift.topology import from_thrift
from topologies import Running, bolt, jar, spout, zipped
from waiting import until

FLUX = "org.apache.storm.flux.Flux"
FILTERS = "--filter", "my.properties", "--env-filter"


class Sink(Bolt):
    def process(self, tup):
        self.note("got", os.environ["GREETING"])


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working directory with Flux files and code.jar, which holds one of them."""
    shutil.copytree(jars.ROOT / "tests/flux", tmp_path, dirs_exist_ok=True)
    (tmp_path / "code.jar").write_bytes(jar({"spout": spout(), "sink": bolt(Sink)}))
    add_to_jar(tmp_path, "overrides.yaml")
    name_it(tmp_path, "flux")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEST_FOLDER", str(tmp_path))
    return tmp_path


def add_to_jar(project, *names):
    with zipfile.ZipFile(project / "code.jar", "a") as archive:
        for name in names:
            archive.write(project / name, name)
            (project / name).unlink()


def name_it(project, name):
    (project / "my.properties").write_text(f'topology.name={name}\ngreetings=["hi", "hello"]\n')


def as_submitted(topology):
    """Less what differs from one submit to the next, and the order in which Java's maps iterate."""
    with topology.cluster.own_client() as nimbus:
        conf = json.loads(nimbus.getTopologyConf(topology.id))
        model = from_thrift(nimbus.getUserTopology(topology.id))
    components = {
        each.id: replace(each, inputs=set(each.inputs), json_conf=json.loads(each.json_conf))
        for each in model.components
    }
    return components, conf | dict.fromkeys(["storm.id", "topology.name", "nimbus.thrift.port"])


def test_squall_jar_submits_just_what_real_flux_does(cluster, project):
    name_it(project, "by-flux")
    command = java(project, cluster.port, [jars.storm(), jars.flux()], project / "code.jar")
    subprocess.run([*command, FLUX, "--remote", *FILTERS, "main.yaml"], check=True, timeout=120)
    theirs = Running(cluster, "by-flux", project)
    assert theirs.notes("sink", "got", 20) == ["hello"] * 20
    until(lambda: re.search(r'INFO From \[count\]: \["[a-z]+",2\]', theirs.log("log")))

    name_it(project, "by-squall")
    result = cluster.squall("jar", "code.jar", FLUX, "--remote", "-i", *FILTERS, "main.yaml")
    assert "Submitted by-squall" in result.stdout
    ours = Running(cluster, "by-squall", project)
    assert ours.info().status == "INACTIVE"
    components, conf = as_submitted(ours)
    assert (components, conf) == as_submitted(theirs)
    assert (conf["kept"], conf["overridden"], conf["added"]) == ("mine", True, [1, 2.5, None])
    assert "unconnected" not in components
    theirs.kill(0)
    ours.kill(0)


@pytest.mark.parametrize(
    "how",
    [("jar", "--local", "--sleep", "500"), ("local", "--local-ttl", "0.5")],
    ids=["1.x", "2.x"],
)
def test_a_jar_runs_on_a_private_cluster(project, how):
    add_to_jar(project, "main.yaml", "my.properties")
    result = squall(how[0], "code.jar", FLUX, *how[1:], "-n", "-R", *FILTERS, "/main.yaml")
    assert result.returncode == 0, result.stderr
    assert "From [count]" in result.stdout


def test_a_dry_run_describes_the_topology_and_needs_no_cluster(project):
    result = squall("jar", "code.jar", FLUX, "--dry-run", *FILTERS, "main.yaml")
    assert result.returncode == 0
    assert "from [spout] on stream [default], by PARTIAL_KEY value" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["main.yaml", FLUX, "main.yaml"], "main.yaml is not a readable jar or zip"),
        (["absent.jar", FLUX, "main.yaml"], "absent.jar: No such file"),
        (["code.jar", FLUX, "-R", "main.yaml"], "code.jar holds no main.yaml"),
        (["code.jar", FLUX, "--colour", "main.yaml"], "unrecognized arguments: --colour"),
    ],
)
def test_a_mistake_is_named(project, arguments, message):
    result = squall("jar", *arguments)
    assert result.returncode == 1 and message in result.stderr


def test_a_damaged_file_in_the_jar_is_named(project):
    data = bytearray(zipped({"main.yaml": "name: mine"}))
    data[data.index(b"main.yaml") + len("main.yaml")] = 0xFF  # its first compressed byte
    (project / "code.jar").write_bytes(data)
    result = squall("jar", "code.jar", FLUX, "-R", "main.yaml")
    assert result.stderr.startswith("squall: code.jar is not a readable jar or zip")


def test_version_begins_as_storms_does_and_suits_the_project(tmp_path):
    def first_line(**variables):
        return squall("version", cwd=tmp_path, env=os.environ | variables).stdout.splitlines()[0]

    assert first_line() == f"Storm {STORM_VERSION}"
    (tmp_path / "project.clj").write_text(
        '; [org.apache.storm/storm-core "0.9.5"]\n'
        ':dependencies [[org.apache.storm/storm-core "1.1.0"]]'
    )
    assert first_line() == "Storm 1.1.0"
    assert first_line(SQUALL_STORM_VERSION="1.2.4") == "Storm 1.2.4"
