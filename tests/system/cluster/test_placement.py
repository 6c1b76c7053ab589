"""Resources and drains on real daemons, through the commands, Thrift and the UI."""

import asyncio
import json
import signal

import pytest
from msgspec.structs import replace

from probes import Numbers, Relay
from records import deployment
from squall.cluster.protocol.messages import WorkerSpec
from squall.cluster.store.records import FIRST_RELEASE, RELEASE, Slot
from squall.supervisor.daemon import open_supervisor
from squall.supervisor.process import WorkerProcess
from topologies import Submitter, bolt, spout
from waiting import is_running, until
from web import Web

CPU = "topology.component.cpu.pcore.percent"
ON_HEAP = "topology.component.resources.onheap.memory.mb"
SMALL, LARGE = "127.0.0.1", "localhost"  # two hosts' names


def capacity(name, cpu, **named):
    return {
        "storm.local.hostname": name,
        "supervisor.cpu.capacity": cpu,
        "supervisor.memory.capacity.mb": 1000,
        "supervisor.resources.map": named,
    }


def pipeline(cluster, folder, **relay):
    return Submitter(cluster, folder)(
        {"topology.workers": 2, "topology.message.timeout.secs": 3600, CPU: 40},
        name="numbers",
        spout=spout(Numbers),
        relay=bolt(Relay, conf=relay),
        sink=bolt(inputs={"relay": "shuffle"}),
    )


def run(cluster, *words):
    result = cluster.squall(*words)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def hosts_of(topology):
    return {host for host, _ in topology.places().values()}


def test_a_topology_waits_for_room_runs_within_it_and_leaves_a_drained_host(host, tmp_path):
    small = host("small", 1, capacity(SMALL, 100))
    large = host("large", 1, capacity(LARGE, 150, gpu=2))
    nimbus = small.start("nimbus")
    small.start("supervisor")
    until(lambda: small.call("getClusterInfo").supervisors)
    gpu = {"topology.component.resources.map": {"gpu": 1, ON_HEAP: 300}}
    topology = pipeline(small, tmp_path, **gpu)
    assert "asks for 120% CPU and 1 gpu, and lacks 20% CPU and 1 gpu" in run(small, "list")

    large.start("supervisor")
    topology.keeps_flowing()
    assert hosts_of(topology) == {SMALL, LARGE} and topology.places()[1][0] == LARGE
    check_figures(small, topology)
    refused = small.squall("rebalance", "numbers", "-r", '{"sink": {"cpu.pcore.percent": 400}}')
    assert "It does not fit: it asks for 480% CPU, and lacks 230% CPU" in refused.stderr

    assert "The hosts are: 127.0.0.1, localhost" in small.squall("drain", "elsewhere").stderr
    nimbus.stop(signal.SIGKILL)
    nimbus = small.start("nimbus")
    until(lambda: len(small.call("getClusterInfo").supervisors) == 2)
    [task] = [task for task, (name, _) in topology.places().items() if name == SMALL]
    [leaving] = topology.by_task(["relay", "sink", "spout"][task - 1], "start")[task]
    assert "Drained 127.0.0.1" in run(small, "drain", SMALL)
    assert hosts_of(topology) == {LARGE} and not is_running(leaving)
    topology.keeps_flowing()

    nimbus.stop(signal.SIGKILL)  # the drain is on record
    small.start("nimbus")
    until(lambda: len(small.call("getClusterInfo").supervisors) == 2)
    statuses = {each["host"]: each["status"] for each in json.loads(run(small, "hosts", "--json"))}
    assert (statuses, hosts_of(topology)) == ({SMALL: "drained", LARGE: "active"}, {LARGE})
    run(small, "undrain", SMALL)
    topology.settled(workers=2)
    stuck = small.squall("drain", LARGE)
    assert stuck.returncode and "numbers: It cannot leave localhost: it asks for" in stuck.stderr
    topology.keeps_flowing()
    topology.lost_nothing()
    assert topology.failed() == [] and len(topology.notes("relay", "start")) == 1


def check_figures(cluster, topology):
    """Two executors are on the large host, and one on the small."""
    with cluster.own_client() as nimbus:
        info = nimbus.getClusterInfo()
        page = nimbus.getTopologyPageInfo(topology.id, ":all-time", False)
    large = next(each for each in info.supervisors if each.host == LARGE)
    assert large.total_resources == {"cpu.pcore.percent": 150, "memory.mb": 1000, "gpu": 2}
    assert (large.used_cpu, large.used_mem, large.used_generic_resources) == (80, 300, {"gpu": 1})
    assert (page.requested_cpu, page.assigned_cpu, page.assigned_memonheap) == (120, 120, 300)
    assert sorted(each.assigned_cpu for each in page.workers) == [40, 80]
    assert "1/1 80/150 300/1000 gpu=1/2" in " ".join(run(cluster, "hosts").split())

    cluster.start("ui")
    web = Web(cluster)
    expected = {
        "cluster/summary": {"totalCpu": 250, "availCpu": 130, "availMem": 1700}
        | {"cpuAssignedPercentUtil": "48.000", "availGenerics": "gpu=1.0", "fragmentedCpu": 130},
        f"topology/{topology.id}": {"assignedTotalMem": 300, "assignedGenericResources": "gpu=1.0"},
        f"topology/{topology.id}/component/relay": {"requestedCpu": 40, "requestedMemOnHeap": 300},
        f"owner-resources/{page.owner}": {"totalCpuUsage": 120, "totalMemoryUsage": 300},
    }
    for path, figures in expected.items():
        assert figures.items() <= web.api(path).items()
    assert "48%" in web.get("/").text
    assert "80 of 150" in web.get("/supervisor.html", host=LARGE).text
    assert "asks for 120% CPU, 300 MB, gpu=1.0" in web.get("/topology.html", id=topology.id).text


def test_a_supervisor_that_leaves_lets_the_tuples_finish_and_takes_them_up_again(
    own_cluster, tmp_path
):
    own_cluster.start("nimbus")
    topology = pipeline(own_cluster, tmp_path)

    async def run_and_leave():
        conf = own_cluster.conf | {"supervisor.cpu.capacity": 200}
        async with open_supervisor(conf) as supervisor:
            await asyncio.to_thread(topology.keeps_flowing)
            await asyncio.wait_for(supervisor.leave(), 60)
            assert not any(map(is_running, topology.notes("sink", "start")))

    for _ in range(2):
        asyncio.run(run_and_leave())
        assert own_cluster.summary("numbers").num_workers == 0
        assert sorted(topology.acked()) == sorted(topology.notes("spout", "emit"))
    assert topology.failed() == []


def test_a_worker_does_not_join_a_topology_that_runs_on_another_release(tmp_path):
    """As when Squall is upgraded under a running supervisor, which then restarts a worker."""
    older = replace(deployment(), release=FIRST_RELEASE)

    async def start():
        worker = await WorkerProcess.launch(tmp_path / "slot", tmp_path / "log", tethered=True)
        worker.channel.send(WorkerSpec(older, Slot("a", SMALL, 6700), "{}", "", ""))
        try:
            with pytest.raises(ConnectionError):
                while True:
                    await asyncio.wait_for(worker.channel.receive(), 60)
        finally:
            await worker.end()

    asyncio.run(start())
    assert f"runs on Squall 0.1, and this host now has {RELEASE}" in (tmp_path / "log").read_text()
