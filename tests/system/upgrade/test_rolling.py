"""A running cluster of an earlier release is upgraded one daemon at a time, and loses nothing."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from thriftpy2.thrift import TApplicationException
from uv import find_uv_bin

from daemons import as_options
from jars import ROOT
from probes import Numbers, Relay
from tools import require
from topologies import Submitter, bolt, spout
from waiting import until

from . import scenario

pytestmark = pytest.mark.heavy
COMMIT = "1c8cb77"
USERS = "ann", "bob", "cy", "zoë"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A context in which `squall` is that commit's, built from git's history."""
    require("git")
    source, environment = map(tmp_path_factory.mktemp, ("source", "released"))
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    uv = find_uv_bin()
    subprocess.check_call([uv, "venv", "--quiet", "--python", sys.executable, environment])
    install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", environment]
    subprocess.check_call([*install, f"{source}[postgres]"])

    @contextmanager
    def first_on_the_path():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", str(environment / "bin"), prepend=os.pathsep)
            yield

    return first_on_the_path


class OldCluster:
    """Two Nimbuses and three supervisors, with a pystorm topology and one that keeps state."""

    def __init__(self, host, released, root, database):
        self.root, self.events = root, []
        self.nimbuses = [host(f"nimbus{n}") for n in range(2)]
        self.hosts = [host(f"host{n}", slots=3) for n in range(3)]
        self.client = self.nimbuses[0]
        (root / "api").mkdir()
        scenario.append(root, [])
        conf = {"topology.message.timeout.secs": 3600}  # so no timeout can hide a lost tuple
        with released():
            for each in self.nimbuses:
                each.start("nimbus")
            for each in self.hosts:
                each.start("supervisor")
            self.until_all_have_joined()
            scenario.run(self.client, "blobstore", "create", "price", input=scenario.PRICE)
            own = {"topology.state.url": database.url, "jsonl.folder": str(root / "api")}
            path = Path(__file__).with_name("topologies") / "api/topology.py"
            scenario.run(self.client, "submit", path, *as_options(conf | own))
        self.numbers = Submitter(self.client, root)(
            conf | {"topology.workers": 3},
            name="numbers",
            spout=spout(Numbers),
            relay=bolt(Relay, par=2),
            sink=bolt(inputs={"relay": ["value"]}, par=3),
        )

    def until_all_have_joined(self):
        def have_joined():
            with suppress(TApplicationException):  # there is no leader yet
                return len(self.client.call("getClusterInfo").supervisors) == len(self.hosts)

        until(have_joined, 60)

    def upgrade_nimbuses(self):
        for each in self.nimbuses:
            each.daemons[-1].stop()
            each.start("nimbus")
            self.until_all_have_joined()
            self.keeps_running()

    def upgraded_workers(self):
        """For each topology, whether each worker that has tasks is of today's installation."""
        found = {"api": [], "numbers": []}
        for process in psutil.process_iter(["cmdline", "cwd"]):
            words, folder = process.info["cmdline"] or [], process.info["cwd"] or ""
            if "squall.worker" in words and folder.startswith(str(self.root.parent)):
                with suppress(OSError, psutil.Error):  # its output goes to its topology's log
                    log = Path(f"/proc/{process.pid}/fd/1").readlink()
                    if process.children():
                        found[log.parts[-3].partition("-")[0]].append("released" not in words[0])
        return found

    def feed(self):
        first = len(self.events) + 1
        ids = range(first, first + 20)
        more = [scenario.Event(n, USERS[n % len(USERS)], scenario.START + n, n) for n in ids]
        scenario.append(self.root, more)
        self.events += more

    def keeps_running(self):
        self.feed()
        expected = scenario.expected(self.events)["api costs"]
        until(lambda: {r["user"]: r["cost"] for r in self.rows("cost")} == expected, 90)
        self.numbers.keeps_flowing()
        until(lambda: all(len(set(each)) == 1 for each in self.upgraded_workers().values()))

    def rows(self, field):
        return scenario.written(self.root, "api", field)

    def windows(self):
        return {(r["user"], r["start"], r["end"]): r["values"] for r in self.rows("values")}


@pytest.fixture
def old(host, released, tmp_path, database, monkeypatch):
    (root := tmp_path / "root").mkdir()
    monkeypatch.setenv("HOME", str(root))  # the spout reads ~/events.log
    cluster = OldCluster(host, released, root, database)
    cluster.keeps_running()
    assert cluster.upgraded_workers() == {"api": [False] * 2, "numbers": [False] * 3}
    return cluster


def supervisor_id(host):
    return Path(host.conf["storm.local.dir"], "supervisor/id").read_text()


def test_hosts_are_drained_and_upgraded_in_turn_and_no_tuple_fails(old):
    old.upgrade_nimbuses()
    assert len(old.numbers.notes("spout", "start")) == 1
    for each in old.hosts:
        old.feed()
        scenario.run(old.client, "drain", supervisor_id(each))
        each.daemons[-1].stop()
        old.keeps_running()
        each.start("supervisor")
        scenario.run(old.client, "undrain", supervisor_id(each))
        old.keeps_running()
    assert old.upgraded_workers() == {"api": [True] * 2, "numbers": [True] * 3}
    # The windows have no record ids, so a tuple that came twice would be in them twice.
    expected = scenario.expected(old.events)["api sliding windows"]
    until(lambda: old.windows() == expected)
    old.numbers.lost_nothing()
    assert old.numbers.failed() == []


def test_hosts_that_are_upgraded_without_a_drain_replace_their_old_workers(old):
    old.upgrade_nimbuses()
    for each in old.hosts:
        each.daemons[-1].stop(signal.SIGKILL)  # as `systemctl restart` does, which spares workers
        each.start("supervisor")
        old.keeps_running()
    until(lambda: old.upgraded_workers() == {"api": [True] * 2, "numbers": [True] * 3})
    old.numbers.lost_nothing()


def test_a_supervisor_that_is_upgraded_before_nimbus_starts_no_task_and_says_why(old):
    old.hosts[0].daemons[-1].stop()
    old.hosts[0].start("supervisor").until_it_says("Upgrade every Nimbus before the supervisors")
    assert not any(map(any, old.upgraded_workers().values()))
    old.nimbuses[1].daemons[-1].stop()
    old.nimbuses.pop()
    old.upgrade_nimbuses()
    old.numbers.lost_nothing()
