"""Which of a host's releases of Storm a topology gets, and what is said if there is none."""

import zipfile

import pytest

from squall.cluster.host.cache import filled_once
from squall.cluster.host.java.jvm import JavaError
from squall.cluster.host.java.storm_jars import find_client, find_storm, inventory


def release(home, version, java=11):
    name = "lib-worker/storm-client" if version >= "2" else "lib/storm-core"
    jar = home / f"{name}-{version}.jar"
    jar.parent.mkdir(parents=True)
    with zipfile.ZipFile(jar, "w") as archive:
        header = bytes.fromhex("cafebabe0000") + (44 + java).to_bytes(2)
        archive.writestr("org/apache/storm/Config.class", header)
    return jar


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    """A host with Java 11. The function adds releases to its cache."""
    java = tmp_path / "jre/bin/java"
    java.parent.mkdir(parents=True)
    java.write_text(
        "#!/bin/sh\necho '    java.home = /jre\n    java.specification.version = 11' >&2"
    )
    java.chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "jre"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda version, java=11: release(
        tmp_path / f"squall/java/storm-{version}", version, java
    )


def test_the_exact_version_comes_first_and_then_the_newest_of_its_minor_version(fetched):
    for version in "1.2.4", "2.6.1", "2.6.2", "2.6.10", "2.7.0", "3.0.0":
        fetched(version)
    named = "2.6.2", "2.6.0", "2.7.1-SNAPSHOT", None, "Unknown"
    chosen = [inventory().for_topology(each).version for each in named]
    assert chosen == ["2.6.2", "2.6.10", "2.7.0", "2.7.0", "2.7.0"]
    assert find_client("1.2.2").class_path[0].endswith("storm-1.2.4/lib/*")


@pytest.mark.parametrize(
    ("version", "message"),
    [
        ("2.5.0", "no jars of Storm 2.5.0 in .*. Run `squall java fetch 2.5.0`"),
        ("2.8.3", "Storm 2.8.3 needs Java 17 or later, and `java` is 11"),
        ("1.2.4", "submitted with Storm 1.2.4, and Java components run on Storm 2.1 to 2.8"),
    ],
)
def test_a_version_that_cannot_run_is_refused_with_the_step_to_take(fetched, version, message):
    fetched("2.8.3", java=17)
    fetched("1.2.4")
    with pytest.raises(JavaError, match=message):
        find_storm(version)


def test_storm_home_hides_the_cache(fetched, tmp_path, monkeypatch):
    fetched("2.6.2")
    home = tmp_path / "home"
    monkeypatch.setenv("STORM_HOME", str(home))
    with pytest.raises(JavaError, match="has no jars of Storm"):
        find_storm("2.6.2")
    release(home, "2.4.0")
    with pytest.raises(JavaError, match=r"is Storm 2.4.0, and Storm 2.6.2 is needed"):
        find_storm("2.6.2")
    (home / "extlib").mkdir()
    monkeypatch.setenv("STORM_EXT_CLASSPATH", "/a.jar:/b/*")
    assert find_storm(None).class_path == [
        f"{home}/lib-worker/*",
        f"{home}/extlib/*",
        "/a.jar",
        "/b/*",
    ]


def test_everything_that_is_missing_is_named_at_once(fetched, monkeypatch):
    fetched("2.6.2").write_text("damaged")
    monkeypatch.setenv("JAVA_HOME", "/nowhere")
    with pytest.raises(JavaError, match=r"JAVA_HOME is /nowhere.*squall java fetch 2.6.2"):
        find_storm("2.6.2")


def test_a_failed_fill_leaves_no_folder(tmp_path):
    def fail(staged):
        (staged / "half").touch()
        raise JavaError

    with pytest.raises(JavaError):
        filled_once(tmp_path / "jars", fail)
    folder = filled_once(tmp_path / "jars", lambda staged: (staged / "whole").touch())
    assert [each.name for each in filled_once(folder, fail).iterdir()] == ["whole"]
