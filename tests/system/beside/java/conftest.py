"""Each test here runs on Apache Storm and on Squall, and expects the same values of both."""

from contextlib import ExitStack

import pytest

import jars
from hosted import systems
from hosted.building import build
from network import Namespace
from probes import Bolt, Relay, Spout
from tools import require_namespaces
from topologies import bolt, spout


@pytest.fixture(scope="session")
def space():
    """A network namespace for servers that listen on every interface. It reaches no registry."""
    require_namespaces()
    with ExitStack() as stack:
        yield Namespace(stack)


@pytest.fixture(scope="session")
def storm(tmp_path_factory, space, storm_lib):
    with systems.storm(tmp_path_factory.mktemp("storm"), space, storm_lib) as system:
        yield system


@pytest.fixture(scope="module", params=["storm", "squall", "squall-2.1.1"])
def system(request, tmp_path_factory, ports):
    """Storm, or Squall on the jars of some version of Storm, and perhaps on Java 11."""
    name, *version = request.param.removesuffix("-java11").split("-")
    if name == "storm":
        system = request.getfixturevalue("storm")
        with request.getfixturevalue("space").entered():
            yield system
    else:
        home = jars.storm_home(*version)
        java = jars.java_11() if request.param.endswith("-java11") else None
        with systems.squall(tmp_path_factory.mktemp(name), ports, home, java) as system:
            yield system


@pytest.fixture(scope="module")
def code(system, tmp_path_factory):
    """Makes a jar of a main class in tests/java/hosted, by default with the system's own jars."""

    def make(main, lib=system.lib, **options):
        parts = {"spout": spout(Spout), "relay": bolt(Relay), "sink": bolt(Bolt)}
        path = tmp_path_factory.mktemp("code") / "code.jar"
        return build(path, [f"hosted/{main}.java"], [lib / "*"], parts, **options)

    return make
