"""A job that ends or drains finishes its files, and its last checkpoint names none of them."""

import fsspec
import pytest

from sinks import crash, job, run
from squall import Topology
from squall.connectors import FileSpout, JsonLinesBolt
from squall.testing import LocalCluster

pytestmark = pytest.mark.parametrize("scheme", ["", "memory:/"])


def take(url):
    """Remove the files as a reader would. Returns their suffixes, and the number of lines."""
    system, folder = fsspec.url_to_fs(url)
    paths = system.find(folder)
    lines = sum(system.cat_file(each).count(b"\n") for each in paths)
    for each in paths:
        system.rm(each)
    return [each.rpartition(".")[2] for each in paths], lines


def test_a_drain(tmp_path, scheme):
    url = f"{scheme}{tmp_path}/out"
    options = {"state": tmp_path / "state", "folder": url, "roll_secs": 100}
    cluster = job(JsonLinesBolt, range(30), **options)
    run(cluster, 5)
    agent = cluster._checkpoints.agent
    for each in agent.participants.values():
        each.is_draining = True
    assert not agent.is_settled
    cluster.advance(0)
    assert agent.is_settled and take(url) == (["jsonl"], 30)
    crash(cluster)
    with job(JsonLinesBolt, range(30), **options):
        assert take(url) == ([], 0)


@pytest.mark.parametrize("keep_open", [False, True])
def test_the_end_of_the_input(tmp_path, scheme, keep_open):
    url = f"{scheme}{tmp_path}/out"
    (tmp_path / "in").write_text("a\nb\nc\n")

    class Copy(Topology):
        read = FileSpout.spec(path=str(tmp_path / "in"))
        save = JsonLinesBolt.spec(inputs=[read], folder=url, roll_secs=100)

    conf = {"topology.until.done": True, "topology.keep.open": keep_open}
    with LocalCluster(Copy, conf) as cluster:
        run(cluster, 5)
        assert cluster._checkpoints.agent.progress(cluster.now).is_finished
        assert take(url) == (["jsonl"], 3)
    assert take(url) == ([], 0)
