import os
import signal
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

import jars
from daemons import Cluster, Ports
from postgres import Postgres
from tools import require
from topologies import Submitter
from zookeeper import ZooKeeper

_REAL_HOME = str(Path.home())

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_configure():
    """Tests stop commands with SIGINT. Under `nohup ... &` children would inherit it as ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """No test may find the developer's storm.yaml, or write to their state folder."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME", f"{Path.home()}/.cache"))
        patch.setenv("HOME", str(home))
        patch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
        settings = [name for name in os.environ if name.startswith("SQUALL_CONF_")]
        for name in "STORM_CONF_DIR", "STORM_HOME", "XDG_STATE_HOME", *settings:
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def ports():
    with Ports() as reserved:
        yield reserved


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, ports):
    """A `squall dev` that tests share."""
    with Cluster(tmp_path_factory.mktemp("cluster"), ports, slots=8) as shared:
        shared.start("dev")
        yield shared


@pytest.fixture
def own_cluster(tmp_path, ports):
    """A cluster with no daemon started, for tests that stop and start them."""
    with Cluster(tmp_path / "cluster", ports, slots=2) as own:
        yield own


@pytest.fixture
def submit(cluster, tmp_path):
    with Submitter(cluster, tmp_path) as submitter:
        yield submitter


@pytest.fixture(scope="session")
def storm_lib():
    """Apache Storm's jars, installed from Maven on first use."""
    return jars.storm()


@pytest.fixture(scope="session")
def node_storm():
    """A folder whose node_modules has node-storm, installed from npm on first use."""
    require("node", "npm")
    # Its one native dependency, for WebSockets, is never used.
    command = ["npm", "install", "--ignore-scripts", "--prefix", ".", "node-storm@0.0.1"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", _REAL_HOME)  # for the developer's npm settings
        return jars.peers.installed("node-storm", repr(command), lambda _: command)


@pytest.fixture
def zookeeper(tmp_path, ports, storm_lib):
    with ZooKeeper(tmp_path / "zookeeper", ports.reserve(), storm_lib) as server:
        server.start()
        yield server


@pytest.fixture
def host(tmp_path, ports, zookeeper):
    """Makes hosts that share the ZooKeeper, each with its own folder and ports."""
    with ExitStack() as stack:

        def make(name, slots=0, conf=()):
            conf = zookeeper.conf | dict(conf)
            return stack.enter_context(Cluster(tmp_path / name, ports, slots, conf))

        yield make


@pytest.fixture(scope="session")
def postgres(ports):
    with Postgres(ports.reserve()) as server:
        yield server


@pytest.fixture
def database(postgres):
    """An empty PostgreSQL database. A test may stop and start its `server`."""
    postgres.start()
    return postgres.create_database()
