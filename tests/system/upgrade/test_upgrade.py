"""Today's daemons start on what a release stored, and its topologies go on with exact results.

`make_snapshots.py` wrote the snapshots, by running `topologies/` on that release. If this test
fails, an upgrade would break a user's cluster: add a migration or keep the old name. So that it
outlasts rewrites, it sees only commands, Thrift and the topologies' output.
"""

import hashlib
import json
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition

from daemons import Cluster, as_options
from waiting import until

from . import scenario, snapshots

SNAPSHOTS = sorted(Path(__file__).parent.glob("*/SHA256SUMS"))
STATUSES = {"api": "ACTIVE", "flux": "ACTIVE", "pipeline": "ACTIVE", "stock": "INACTIVE"}
GROUPS = "pipeline.records", "from-storm"  # the default, and one from Storm's KafkaSpoutConfig
EACH_TYPE = [
    *(None, True, -1, 2**70, 1.5, "é", b"\xff", [1], (2,), {3: 4}, {5}, frozenset([6])),
    *(Counter(a=2, b=1), deque([7], maxlen=3), Decimal("1.10"), date(2020, 1, 2)),
    *(datetime(2020, 1, 2, 3), timedelta(days=1, seconds=2, microseconds=3)),
    datetime(2020, 1, 2, 3, tzinfo=timezone(timedelta(hours=2))),
]


def each_snapshot():
    for sums in SNAPSHOTS:
        for digest, name in map(str.split, sums.read_text().splitlines()):
            yield sums.with_name(name), digest


def test_the_snapshots_are_as_the_release_wrote_them():
    """A search and replace that renames a module must not rename it in them too."""
    assert SNAPSHOTS
    for path, digest in each_snapshot():
        assert hashlib.sha256(path.read_bytes()).hexdigest() == digest, f"{path} has been edited"


def consumer(address, group):
    conf = {"bootstrap.servers": address, "group.id": group, "enable.partition.eof": True}
    return closing(Consumer(conf))


@pytest.fixture
def kafka():
    """The topic `in` has two records, and each spout's group has committed the first."""
    with scenario.mock_kafka() as (address, producer):
        for value in "before", "after":
            producer.produce("in", value, partition=0)
        assert not producer.flush(30)
        for group in GROUPS:
            with consumer(address, group) as client:
                client.commit(offsets=[TopicPartition("in", 0, 1)], asynchronous=False)
        yield address


def values_in(address, topic):
    """Waits for the first. Offsets do not count the records, since each commit takes one too."""
    with consumer(address, "test") as client:
        numbers = client.list_topics(topic, timeout=30).topics[topic].partitions
        partitions = [TopicPartition(topic, number, 0) for number in numbers]
        until(lambda: any(client.get_watermark_offsets(each)[1] for each in partitions))
        client.assign(partitions)
        values, ended = [], set()
        while len(ended) < len(partitions):
            message = until(lambda: client.consume(1, timeout=1))[0]
            if error := message.error():
                assert error.code() == KafkaError._PARTITION_EOF, error
                ended.add(message.partition())
            else:
                values.append(message.value())
        return values


@pytest.fixture(
    params=[path for path, _ in each_snapshot()], ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def upgraded(request, tmp_path, ports, database, kafka, monkeypatch):
    store, root = request.param.stem, tmp_path / "root"
    root.mkdir()
    monkeypatch.setenv("HOME", str(root))  # the spouts read ~/events.log
    with ExitStack() as stack:
        conf, client = {}, None
        if store == "zookeeper":
            zookeeper = request.getfixturevalue("zookeeper")
            conf, client = zookeeper.conf, stack.enter_context(zookeeper.client())
        cluster = stack.enter_context(Cluster(root / "cluster", ports, scenario.SLOTS, conf))
        slots = cluster.conf["supervisor.slots.ports"]
        snapshots.restore(request.param.read_text("utf-8"), root, slots, database, kafka, client)
        scenario.start(cluster, store)
        yield SimpleNamespace(cluster=cluster, root=root)


def errors(cluster):
    with cluster.client() as nimbus:
        return [
            f"{topology.name} [{component}]: {each.error}"
            for topology in nimbus.getClusterInfo().topologies
            for component, found in nimbus.getTopologyInfo(topology.id).errors.items()
            for each in found
        ]


def idle_components(cluster, name):
    """Spouts that have emitted nothing, and bolts that have executed nothing."""

    def has_worked(stats):
        counts = stats.specific.bolt.executed if stats.specific.bolt else stats.emitted
        return any(counts.get(":all-time", {}).values())

    executors = cluster.call("getTopologyInfo", cluster.summary(name).id).executors
    return {each.component_id for each in executors if not (each.stats and has_worked(each.stats))}


def test_a_cluster_goes_on_where_it_stopped(upgraded, database, kafka):
    cluster, root = upgraded.cluster, upgraded.root

    def squall(*arguments):
        return scenario.run(cluster, *arguments)

    def wait_for(read, wanted):
        """A component that cannot load reports an error, which ends the wait."""
        with suppress(AssertionError):  # what follows says more than a timeout does
            until(lambda: read() == wanted or errors(cluster), 90)
        assert not errors(cluster), "\n".join(errors(cluster))
        assert read() == wanted

    listed = json.loads(squall("list", "--json"))
    assert {each["name"]: each["status"] for each in listed} == STATUSES
    history = cluster.call("getTopologyHistory", cluster.summary("api").owner)
    assert any(each.startswith("gone-") for each in history.topo_ids)
    assert squall("blobstore", "cat", "price") == scenario.PRICE
    assert squall("blobstore", "cat", "unused") == "second"

    # A line that was read again would be in the output twice, and in the totals and windows.
    events = scenario.BEFORE + scenario.AFTER
    scenario.append(root, scenario.AFTER)
    wait_for(lambda: scenario.results(root, database), scenario.expected(events))

    # Nimbus checks the stored components again, and the tasks open the state as it is now.
    with ThreadPoolExecutor(len(STATUSES)) as pool:
        list(pool.map(partial(squall, "restart"), STATUSES))
    scenario.append(root, scenario.LAST)
    expected = scenario.expected(events + scenario.LAST)
    wait_for(lambda: scenario.results(root, database), expected)
    kept = {"kept": repr(EACH_TYPE), "first_user": "ann"}
    wait_for(lambda: scenario.written(root, "api", "kept"), [kept])

    squall("activate", "stock")
    drpc = as_options({"drpc.port": cluster.conf["drpc.port"]})
    assert json.loads(squall("drpc-client", "count", "x", "--json", *drpc)) == ["1"]
    wait_for(lambda: idle_components(cluster, "stock"), set())
    assert values_in(kafka, "pipeline") == values_in(kafka, "stock") == [b"after"]

    # After the drain, nothing more can arrive that would spoil the results.
    squall("kill", *STATUSES, "-w", 60)
    until(lambda: not cluster.call("getClusterInfo").topologies, 90)
    assert scenario.results(root, database) == expected
