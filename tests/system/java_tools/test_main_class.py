"""`squall jar`, `local` and `classpath`, with a Java main class."""

import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

import jars
from daemons import squall
from squall.cluster.host.java.compiler import compiled
from squall.cluster.host.java.storm_jars import find_client
from topologies import Running
from waiting import until


def conf_of(topology):
    return json.loads(topology.cluster.call("getTopologyConf", topology.id))


def dependency_blobs(cluster):
    return [key for key in cluster.call("listBlobs", "").keys if key.startswith("dep-")]


def test_jar_runs_the_class_with_its_arguments_and_the_options(cluster, code, tmp_path):
    words = ["by-main", "--its-own", "-x", "a b"]
    options = ["-c", "list=[1, 'a,b=c']", "-c", "text=1 + é"]
    result = squall(
        "jar",
        code,
        "Submitting",
        *words,
        *options,
        "-c",
        f"nimbus.seeds=['localhost:{cluster.port}']",
    )
    assert result.returncode == 0, result.stderr
    topology = Running(cluster, "by-main", tmp_path)
    conf = conf_of(topology)
    assert (conf["words"], conf["list"], conf["text"]) == (words, [1, "a,b=c"], "1 + é")
    until(lambda: "got " in topology.log("sink"))
    own = cluster.summary("by-main")  # only its two sinks ask for anything
    assert (own.assigned_cpu, own.assigned_memonheap, own.assigned_memoffheap) == (10, 128, 32)
    topology.kill(0)


@pytest.mark.heavy
def test_jars_and_artifacts_are_on_the_class_path_of_a_submit_and_an_update(
    cluster, code, tmp_path
):
    further = next(jars.storm().glob("commons-io-*.jar"))
    artifacts = "org.apache.commons:commons-compress:1.28.0^commons-io^commons-codec:commons-codec"
    result = cluster.squall(
        "jar", code, "Submitting", "needy", "1", "--jars", further, "--artifacts", artifacts
    )
    assert result.returncode == 0, result.stderr
    shared = [  # the blob of --jars was only for this submit
        "dep-org.apache.commons-commons-compress-jar-1.28.0.jar",
        "dep-org.apache.commons-commons-lang3-jar-3.18.0.jar",
    ]
    assert dependency_blobs(cluster) == shared
    topology = Running(cluster, "needy", tmp_path)
    until(lambda: "has commons-io and commons-lang3, version 1" in topology.log("shout"))
    words = "Submitting", "needy", "--version", "2", "--jars", further, "--artifacts", artifacts
    result = cluster.squall("update", code, *words)
    assert result.returncode == 0 and "Updated needy" in result.stdout, result.stderr
    assert "has commons-io and commons-lang3, version 2" in topology.log("shout")
    assert dependency_blobs(cluster) == shared
    topology.kill(0)


@pytest.mark.heavy
def test_jar_uses_the_key_stores_of_a_tls_folder(own_cluster, code, tmp_path):
    assert (
        squall("certs", tmp_path / "certs", "--host", "127.0.0.1", "--client", "ann").returncode
        == 0
    )
    own_cluster.start("nimbus", {"squall.tls.dir": str(tmp_path / "certs/hosts/127.0.0.1")})
    moved = (tmp_path / "certs/clients/ann").rename(tmp_path / "moved")
    result = own_cluster.squall(
        "jar", code, "Submitting", "secure", "-c", f"squall.tls.dir={moved}"
    )
    assert result.returncode == 0, result.stderr
    assert "secure" in own_cluster.squall("list", "-c", f"squall.tls.dir={moved}").stdout


def test_local_keeps_the_class_from_the_cluster_that_it_names(cluster, code):
    result = squall("local", code, "Submitting", "fixed", cluster.port, "any", "--local-ttl", 5)
    assert result.returncode == 0, result.stderr
    assert "nothing to kill" in result.stdout and "Running fixed" in result.stdout
    assert cluster.summary("fixed") is None


@pytest.mark.heavy
@pytest.mark.parametrize(("version", "package"), [("0.9.4", "backtype"), ("1.0.3", "org.apache")])
def test_the_clients_of_pyleus_and_petrel_submit_through_a_storm_link(
    cluster, code, tmp_path, monkeypatch, version, package
):
    jars.storm_home(version)
    monkeypatch.setenv("SQUALL_STORM_VERSION", version)
    source = Path(__file__).with_name("Submitting.java").read_text()
    source = re.sub(r".*// since Storm 1\.0", "", source)
    (tmp_path / "Submitting.java").write_text(
        source.replace("org.apache.storm", f"{package}.storm")
    )
    jar = shutil.make_archive(tmp_path / "old", "zip", compiled(tmp_path, find_client(version)))
    with zipfile.ZipFile(jar, "a") as archive, zipfile.ZipFile(code) as usual:
        archive.writestr("resources/sink.py", usual.read("resources/sink.py"))
    name = f"old-{version[0]}"
    (tmp_path / "storm").symlink_to(shutil.which("squall"))
    options = "-c", "nimbus.host=127.0.0.1", "-c", f"nimbus.thrift.port={cluster.port}"
    command = [tmp_path / "storm", "jar", jar, "Submitting", name, *options]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    topology = Running(cluster, name, tmp_path)
    until(lambda: "got " in topology.log("sink"))
    topology.kill(0)


def test_classpath_runs_storms_classes():
    jars.storm_home()
    class_path = squall("classpath").stdout.strip()
    command = ["java", "-cp", class_path, "org.apache.storm.utils.VersionInfo"]
    assert subprocess.check_output(command, text=True).startswith(
        f"Storm {jars.peers.STORM_VERSION}"
    )


def test_without_storms_jars_the_step_is_named(code, tmp_path):
    result = squall("jar", code, "Submitting", env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)})
    assert result.returncode == 1 and "Run `squall java fetch 2.8.3`" in result.stderr
