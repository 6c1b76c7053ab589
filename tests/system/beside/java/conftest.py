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

_HEAVY = pytest.mark.heavy
_SYSTEMS = [
    pytest.param("storm", marks=_HEAVY),
    "squall",
    pytest.param("squall-2.1.1", marks=_HEAVY),
    pytest.param("squall-2.5.0", marks=_HEAVY),
]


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


@pytest.fixture(scope="module", params=_SYSTEMS)
def system(request, tmp_path_factory, ports):
    """Storm, or Squall on the jars of some version of Storm."""
    name, *version = request.param.split("-")
    if name == "storm":
        system = request.getfixturevalue("storm")
        with request.getfixturevalue("space").entered():
            yield system
    else:
        home = jars.storm_home(*version)
        with systems.squall(tmp_path_factory.mktemp(name), ports, home) as system:
            yield system


@pytest.fixture(scope="module")
def code(system, tmp_path_factory):
    """The topologies of tests/java/hosted, compiled with the system's own jars."""
    sources = [f"hosted/{each}.java" for each in ("Core", "Requests", "Timeouts", "Windows")]
    parts = {"spout": spout(Spout), "relay": bolt(Relay), "sink": bolt(Bolt)}
    return build(tmp_path_factory.mktemp("code") / "code.jar", sources, [system.lib / "*"], parts)
