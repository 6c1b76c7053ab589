"""Storm's routes for drawing a topology, for its resources, and for its log files."""

from pathlib import Path

import pytest
import requests

from topologies import Submitter, bolt, spout
from waiting import until
from web import Web

CONF = {
    "test.count": 40,
    "topology.workers": 2,
    "topology.component.cpu.pcore.percent": 5,
    "topology.component.resources.onheap.memory.mb": 32,
}


@pytest.fixture(scope="module")
def topology(cluster, tmp_path_factory):
    with Submitter(cluster, tmp_path_factory.mktemp("api")) as submit:
        streams = {"default": ["value"], "2nd stream": ["value"]}
        inputs = {"spout": ["value"], ("spout", "2nd stream"): "all"}
        running = submit(CONF, spout=spout(streams=streams), sink=bolt(inputs=inputs))
        until(lambda: running.total("spout", "acked") == 40)
        yield running


@pytest.fixture
def web(cluster):
    return Web(cluster)


def test_the_visualization_has_storms_shape(web, topology):
    graph = web.api(f"topology/{topology.id}/visualization", params={"window": 600})
    source, sink = graph["spout"], graph["sink"]
    assert (source[":type"], source[":transferred"], source[":inputs"]) == ("spout", 40, [])
    assert source[":stats"][0][":transferred"]["600"] == {"default": 40}
    assert source[":latency"] > 0 and web.get(sink[":link"]).status_code == 200
    assert sorted((each[":sani-stream"], each[":grouping"]) for each in sink[":inputs"]) == [
        ("_s_nd_stream", "all"),
        ("default", "fields"),
    ]
    [row] = web.api(f"topology/{topology.id}/visualization-init")["visualizationTable"]
    assert [each["stream"] for each in row] == ["2nd stream", "default"]


def test_resources_are_in_rest_and_prometheus(web, topology):
    page = web.api(f"topology/{topology.id}")
    assert (page["requestedCpu"], page["assignedTotalMem"]) == (10, 64)
    # An earlier test's topology may still hold some.
    until(lambda: web.metrics("squall_supervisor_memory_reserved_bytes") == [64 << 20])
    owner = web.api(f"owner-resources/{page['owner']}")
    assert (owner["totalReqCpu"], owner["totalReqMem"], owner["cpuGuarantee"]) == (10, 64, "N/A")
    assert web.metrics("squall_topology_cpu_requested_cores", topology=topology.name) == [0.1]


def test_log_files_are_listed_searched_and_downloaded(web, cluster, topology):
    names = web.api("listLogs", params={"topoId": topology.id})
    [name] = [each for each in names if each.endswith("/sink-1.log")]
    assert "task=1" in web.get("/api/v1/log", file=name).url
    rotated = Path(cluster.conf["storm.local.dir"], "logs/workers-artifacts", f"{name}.1")
    filler = bytes(range(256)) * 5000  # so that it takes several requests to the supervisor
    rotated.write_bytes(content := filler + "é needle one\n".encode() + filler + b"needle two")
    assert web.get("/api/v1/download", file=f"{name}.1").content == content

    query = {"file": f"{name}.1", "search-string": "needle", "num-matches": 1}
    first = web.api("search", params=query)
    second = web.api("search", params=query | {"start-byte-offset": first["nextByteOffset"]})
    assert first["matches"][0]["byteOffset"] == content.index(b"needle")
    assert first["matches"][0]["beforeString"].endswith("é ")
    assert second["matches"][0]["afterString"] == " two"

    def deep(**more):
        query = {"search-string": "needle", "num-matches": 5} | more
        return web.api(f"deepSearch/{topology.id}", params=query)

    def found(worker):
        return {
            each["fileName"]: len(each["matches"]) for each in worker["matches"] if each["matches"]
        }

    assert list(map(found, deep())) == [{}, {}]
    one = deep(port=name.split("/")[1], **{"search-archived": "on"})
    assert found(one) == {f"{name}.1": 2}
    assert web.get(one["matches"][-1]["matches"][0]["logviewerURL"]).status_code == 200

    assert f"{topology.id} is accepted" in web.get("/api/v1/daemondownload", file="nimbus.log").text
    for file, status in ("/etc/passwd", 400), (f"{name}/../../dev.log", 400), (f"{name}.2", 404):
        assert web.get("/api/v1/download", file=file).status_code == status
    assert web.get("/api/v1/search", file=name).status_code == 400


def test_a_download_whose_file_goes_is_seen_to_be_cut_short(web, cluster, topology):
    name = f"{web.api('listLogs', params={'topoId': topology.id})[0]}.3"
    path = Path(cluster.conf["storm.local.dir"], "logs/workers-artifacts", name)
    with path.open("wb") as file:
        file.truncate(1 << 30)  # far more than sockets hold
    reply = web.request("GET", "/api/v1/download", params={"file": name}, stream=True)
    chunks = reply.iter_content(1 << 20)
    next(chunks)
    path.unlink()
    with pytest.raises(requests.exceptions.ChunkedEncodingError, match="IncompleteRead"):
        sum(map(len, chunks))
