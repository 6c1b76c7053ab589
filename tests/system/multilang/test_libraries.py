"""Components on other people's multilang libraries, unchanged and without a setting."""

import re
import subprocess
from pathlib import Path

import psutil
import pytest

import jars
from tools import require
from topologies import bolt, spout
from waiting import until

PEERS = Path(__file__).parents[2] / "peers"
# The long one spans many reads, so some end in the middle of a character.
VALUES = [*range(500), "fail", "hé \U0001f600" * 40_000, "x\nend\n", {"a": [1.5, None, True]}]
GO = pytest.param("go", marks=pytest.mark.heavy)  # a first build compiles Go's own library


def storms_own(suffix):
    """The library from Storm's jar, and the components that use it."""
    require("mvn")
    return {f"storm.{suffix}": jars.peers.multilang(suffix)} | own(f"components.{suffix}")


def own(name):
    return {name: (PEERS / name).read_bytes()}


def launcher(command):
    """Storm's Thrift struct has room for one argument, and these commands take two."""
    return {"start": f'#!/bin/sh\nexec {command} "$1"\n'}


@pytest.fixture(scope="session")
def go_program(tmp_path_factory):
    require("go")
    program = tmp_path_factory.mktemp("go") / "components"
    subprocess.run(["go", "build", "-o", program, PEERS / "components.go"], check=True)
    return program


@pytest.fixture
def files(request):
    """What the jar needs for `./start spout` and `./start bolt`."""
    match request.param:
        case "storm.py":
            return storms_own("py") | launcher("python3 components.py")
        case "storm.rb":
            require("ruby")
            return storms_own("rb") | launcher("ruby components.rb")
        case "storm.js":
            require("node")
            return storms_own("js") | launcher("node components.js")
        case "node-storm":
            modules = request.getfixturevalue("node_storm") / "node_modules"
            return own("node-storm.js") | launcher(f"env NODE_PATH={modules} node node-storm.js")
        case "go":
            return {"start": request.getfixturevalue("go_program").read_bytes()}


@pytest.mark.parametrize(
    "files", ["storm.py", "storm.rb", "storm.js", "node-storm", GO], indirect=True
)
def test_a_spout_and_a_bolt_emit_ack_fail_replay_and_drain(submit, files, request):
    library = request.node.callspec.params["files"]
    parts = {
        "spout": spout(("./start", "spout"), streams={"default": ["value"], "heard": ["what"]}),
        "bolt": bolt(("./start", "bolt")),
        "sink": bolt(inputs={"bolt": "shuffle"}),
        "heard": bolt(inputs={("spout", "heard"): "shuffle"}),
    }
    if library == "node-storm":  # its other kind of bolt
        parts["relay"], parts["bolt"].inputs = bolt(("./start", "")), {"relay": "shuffle"}
    topology = submit({"test.values": VALUES, "topology.workers": 2}, files=files, **parts)
    verdicts = [["ack", index] for index in range(len(VALUES))] + [["fail", VALUES.index("fail")]]
    assert sorted(topology.notes("heard", "got", len(verdicts))) == verdicts
    assert sorted(topology.notes("sink", "got"), key=VALUES.index) == VALUES
    [sink] = topology.by_task("sink", "start")
    pids = re.findall(r"as pid (\d+)", topology.log("bolt"))
    worker = psutil.Process(int(pids[-1])).parent()
    topology.drain()
    assert topology.log("bolt").count(f"Went to [{sink}]") == len(VALUES)
    assert topology.log("bolt").count("Started `") == 1
    until(lambda: not worker.is_running())
    assert not re.search("Read EOF|end of file", topology.log("bolt"))
    assert topology.log("spout").count("Started `") == (3 if library == "go" else 1)


@pytest.mark.heavy  # it sits out two waits, as node-storm does above
@pytest.mark.parametrize("files", ["storm.js"], indirect=True)
def test_a_storm_js_spout_that_syncs_only_for_next(submit, files):
    topology = submit(files=files, spout=spout(("./start", "bare")), sink=bolt())
    assert topology.notes("sink", "got", 1000) == list(range(1000))
    until(lambda: topology.total("spout", "acked") == 1000)
    assert topology.errors("spout") == []
