"""Fetching jars with Maven, and compiling against them."""

import hashlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import jars
from squall.cluster.host.java.compiler import compiled, fetch_compiler
from squall.cluster.host.java.jvm import QUICK_START, JavaError, find_jvm
from squall.cluster.host.java.maven import resolve
from squall.cluster.host.java.storm_jars import USUAL_VERSION, Storm
from squall.projects.java import client
from squall.runtime import java

HELLO = """class Hello {
    public static void main(String[] words) {
        System.out.print(new org.apache.storm.tuple.Values("a", 1));
    }
}"""


@pytest.fixture
def storm(tmp_path):
    (tmp_path / "Hello.java").write_text(HELLO)
    return Storm(find_jvm(), USUAL_VERSION, jars.storm_home())


def output(storm, classes):
    class_path = ":".join([*storm.class_path, str(classes)])
    return subprocess.check_output(["java", *QUICK_START, "-cp", class_path, "Hello"], text=True)


def test_those_who_want_the_same_classes_share_one_compilation(storm, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    javac = tmp_path / "jdk/bin/javac"
    javac.parent.mkdir(parents=True)
    javac.write_text(f'#!/bin/sh\necho >> {tmp_path}/runs\nexec javac "$@"')
    javac.chmod(0o755)
    storm = storm._replace(jvm=storm.jvm._replace(home=tmp_path / "jdk"))
    with ThreadPoolExecutor(4) as pool:
        [classes] = set(pool.map(compiled, [tmp_path] * 4, [storm] * 4))
    assert output(storm, classes) == "[a, 1]"
    assert (tmp_path / "runs").read_text() == "\n"
    (tmp_path / "Hello.java").write_text("class Hello { Missing field; }")
    with pytest.raises(JavaError, match=r"(?s)does not compile.*Missing"):
        compiled(tmp_path, storm)


@pytest.mark.heavy
def test_a_jre_compiles_once_a_compiler_is_fetched(storm, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    storm = storm._replace(jvm=storm.jvm._replace(home=tmp_path))  # which has no bin/javac
    with pytest.raises(JavaError, match=r"has no compiler. Run `squall java fetch"):
        compiled(tmp_path, storm)
    fetch_compiler(storm.jvm)
    assert output(storm, compiled(tmp_path, storm)) == "[a, 1]"
    assert (compiled(java.SOURCES, storm) / "squall/host/Host.class").is_file()
    assert (compiled(client.SOURCES, storm) / "squall/Redirected.class").is_file()


@pytest.mark.heavy
def test_a_download_that_differs_from_its_checksum_is_refused(storm, tmp_path):
    name = "altered"
    folder = tmp_path / f"example/{name}/1"
    folder.mkdir(parents=True)
    pom = (
        "<project><modelVersion>4.0.0</modelVersion><groupId>example</groupId>"
        f"<artifactId>{name}</artifactId><version>1</version></project>"
    ).encode()
    for suffix, content, summed in ("pom", pom, pom), ("jar", b"altered", b"original"):
        (folder / f"{name}-1.{suffix}").write_bytes(content)
        (folder / f"{name}-1.{suffix}.sha1").write_text(hashlib.sha1(summed).hexdigest())
    with pytest.raises(JavaError, match="Checksum validation failed"):
        resolve([f"example:{name}:1"], [f"own^{tmp_path.as_uri()}"], ["--update-snapshots"])
