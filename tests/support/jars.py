"""Storm's own jars, which Maven installs into the user's cache on first use."""

import runpy
from pathlib import Path
from types import SimpleNamespace

from squall.cluster.host.java.maven import fetch_storm
from tools import require

ROOT = Path(__file__).parents[2]
peers = SimpleNamespace(**runpy.run_path(ROOT / "benchmarks/harness/peers.py"))


def storm():
    require("java", "mvn")
    return peers.storm_lib()


def storm_home(version=peers.STORM_VERSION):
    """What `squall java fetch` installs. Daemons find it in the cache, or take it as STORM_HOME."""
    require("java", "mvn")
    return fetch_storm(version)


def old_storm():
    require("java", "mvn")
    return peers.maven("storm-1", peers.COPY_DEPENDENCIES, pom=ROOT / "tests/java/storm-1.xml")


def java_11():
    """The JAVA_HOME of conda-forge's build. Debian has only newer ones."""
    require("micromamba")
    command = ["micromamba", "create", "-y", "-p", "./jdk", "-c", "conda-forge", "openjdk=11"]
    return peers.installed("java-11", repr(command), lambda _: command) / "jdk/lib/jvm"


def flux():
    require("java", "mvn")
    return peers.maven("flux", peers.COPY_ALONE, "-Dartifact=org.apache.storm:flux-core:2.8.4")
