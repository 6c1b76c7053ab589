"""Storm's own connectors against real servers, all in one network namespace."""

import sys
from collections import Counter
from random import Random

import fsspec
import pytest

import jars
import servers
from hosted import stores, systems
from hosted.building import build
from hosted.expected import task_for, task_ids
from hosted.systems import START_SECS, new_name, started
from postgres import Postgres
from probes import Relay
from squall.cluster.host.java.maven import resolve
from tools import require
from topologies import bolt
from waiting import until, until_gone
from zookeeper import ZooKeeper

sys.path.append(str(jars.ROOT / "benchmarks"))
from harness.broker import KAFKA_VERSION, SMALL_JVM, Broker, kafka_lib

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600), pytest.mark.usefixtures("inside")]

PRICES = {"apple": 3, "pear": 4, "plum": 1, "fig": 9, "lime": 2, "kiwi": 5, "date": 7}
_STORM = jars.peers.STORM_VERSION
_HADOOP = [f"org.apache.hadoop:hadoop-client-{part}:3.4.1^org.slf4j" for part in ("api", "runtime")]
_HBASE = "2.6.4-hadoop3"
_ARTIFACTS = {
    "connectors": [
        f"org.apache.storm:storm-kafka-client:{_STORM}^org.slf4j",
        f"org.apache.storm:storm-redis:{_STORM}^org.slf4j",
        f"org.apache.storm:storm-jdbc:{_STORM}^org.slf4j",
        f"org.apache.storm:storm-hdfs:{_STORM}^*",
        f"org.apache.storm:storm-autocreds:{_STORM}^*",
        f"org.apache.kafka:kafka-clients:{KAFKA_VERSION}^org.slf4j",
        "org.postgresql:postgresql:42.7.4",
        *_HADOOP,
    ],
    "to HBase": [
        "org.apache.storm:storm-hbase:2.5.0^*",  # Storm 2.6 dropped it.
        "org.apache.storm:storm-autocreds:2.5.0^*",
        f"org.apache.hbase:hbase-shaded-client:{_HBASE}^org.slf4j",
        "com.google.guava:guava:33.0.0-jre^*",
        "commons-lang:commons-lang:2.6",
    ],
    "HBase": [f"org.apache.hbase:hbase-server:{_HBASE}"],
}


@pytest.fixture(scope="module")
def libraries():
    require("java", "mvn")
    return {name: list(resolve(artifacts).values()) for name, artifacts in _ARTIFACTS.items()}


@pytest.fixture(scope="module")
def inside(space, libraries, storm_lib):
    """All is installed first, because the namespace reaches no registry."""
    jars.storm_home()
    kafka_lib()
    servers.hadoop_lib()
    with space.entered():
        yield


@pytest.fixture(scope="module")
def squall(tmp_path_factory, ports, inside):
    with systems.squall(tmp_path_factory.mktemp("squall"), ports, jars.storm_home()) as system:
        yield system


@pytest.fixture(params=["storm", "squall"])
def system(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def kafka(tmp_path_factory, ports, inside):
    folder = tmp_path_factory.mktemp("kafka") / "broker"
    with Broker(folder, ports.reserve(), ports.reserve(), jvm=SMALL_JVM) as broker:
        broker.start()
        yield broker


@pytest.fixture(scope="module")
def redis(tmp_path_factory, ports, inside):
    port = ports.reserve()
    with stores.redis(tmp_path_factory.mktemp("redis"), port) as ask:
        yield port, ask


@pytest.fixture(scope="module")
def hdfs(tmp_path_factory, ports, inside):
    port = ports.reserve()
    with servers.hdfs(tmp_path_factory.mktemp("hdfs"), ports, port) as web_url:
        yield f"hdfs://127.0.0.1:{port}", web_url


@pytest.fixture(scope="module")
def hbase(tmp_path_factory, ports, inside, libraries, storm_lib):
    folder, port = tmp_path_factory.mktemp("hbase"), ports.reserve()
    with ZooKeeper(folder / "zookeeper", port, storm_lib) as zookeeper:
        zookeeper.start()
        with stores.hbase(folder, libraries["HBase"], port) as counters:
            yield port, counters


@pytest.fixture(scope="module")
def postgres(ports, inside):
    """The one that other tests share is outside the namespace."""
    with Postgres(ports.reserve()) as server:
        yield server


@pytest.fixture
def shop(database):
    database.execute("CREATE TABLE sales (key varchar, message varchar, price int)")
    database.execute("CREATE TABLE prices (item varchar, price int)")
    for row in PRICES.items():
        database.execute("INSERT INTO prices VALUES (%s, %s)", row)
    return database


class FailsOnce(Relay):
    auto_ack = False

    def process(self, tup):
        self.note("got", tup.values[0])
        if tup.values[0] == "order7" and self.first_time():
            self.fail(tup)
        else:
            super().process(tup)
            self.ack(tup)


@pytest.fixture(scope="module")
def connectors(tmp_path_factory, libraries, storm_lib):
    sources = ["connectors/Connectors.java", "connectors/Moving.java"]
    path = tmp_path_factory.mktemp("connectors") / "code.jar"
    parts = {"relay": bolt(FailsOnce)}
    return build(path, sources, [storm_lib / "*", *libraries["connectors"]], parts)


def orders(start, end):
    return [(f"order{n}", Random(n).choice(list(PRICES))) for n in range(start, end)]


def test_kafka_to_jdbc_redis_hdfs_and_kafka(
    system, connectors, libraries, kafka, redis, hdfs, shop
):
    name, (redis_port, ask_redis), (hdfs_url, web_url) = new_name(), redis, hdfs
    kafka.write(kafka.create(name, 4), orders(0, 200))
    kafka.create(f"{name}-out")
    jdbc_url = f"jdbc:postgresql://127.0.0.1:{shop.server.port}/{shop.name}?user=squall"
    arguments = kafka.address, redis_port, jdbc_url, hdfs_url
    with system.running(
        connectors, "Connectors", *arguments, name=name, uploads=libraries["connectors"]
    ) as topology:
        until(lambda: systems.total(topology, "orders", "acked") == 200, 2 * START_SECS)
        assert topology.notes("relay", "got").count("order7") == 2
        assert max(kafka.committed(name, name)) < 0
        topology.kill(15)
        until(lambda: kafka.committed(name, name) == kafka.ends(name), 60)

    sales = sorted((key, item, PRICES[item]) for key, item in orders(0, 200))
    assert sorted(shop.execute("SELECT * FROM sales")) == sales
    lines = ask_redis("HGETALL", name)
    assert dict(zip(lines[::2], lines[1::2], strict=True)) == {k: str(p) for k, _, p in sales}
    files, root = fsspec.url_to_fs(web_url)
    written = [files.cat_file(each).decode() for each in files.ls(f"{root}/{name}", detail=False)]
    assert sorted("".join(written).splitlines()) == sorted(f"{k},{i},{p}" for k, i, p in sales)
    copies = [(each.key().decode(), each.value().decode()) for each in kafka.read(f"{name}-out")]
    assert sorted(copies) == sorted(orders(0, 200))


def test_hbase(system, libraries, hbase, tmp_path, storm_lib):
    name, (port, counters), uploads = new_name(), hbase, libraries["to HBase"]
    words = [f"{name}-{item}" for _, item in orders(0, 50)]
    code = build(tmp_path / "code.jar", ["hbase/ToHBase.java"], [storm_lib / "*", *uploads])
    with system.running(code, "ToHBase", port, *words, uploads=uploads) as topology:
        assert sorted(started(topology, "spout").acked(len(words))) == sorted(words)
        assert {k: n for k, n in counters().items() if k.startswith(name)} == Counter(words)


def test_a_topology_moves_from_storm_with_its_offsets_and_its_state(
    storm, squall, connectors, libraries, kafka, redis
):
    """Orders arrive while it runs on Storm, while it runs nowhere, and while it runs on Squall."""
    name = kafka.create(new_name(), 4)
    uploads = [each for each in libraries["connectors"] if "hadoop" not in each.name]

    def running_on(system):
        arguments = kafka.address, redis[0]
        return system.running(connectors, "Moving", *arguments, name=name, uploads=uploads)

    def deliver(start, end):
        kafka.write(name, orders(start, end))
        until(lambda: kafka.committed(name, name) == kafka.ends(name), 2 * START_SECS)

    def counts(end):
        """What each task must have counted, of the orders before `end`."""
        tasks = task_ids({"$checkpointspout": 1, "__acker": 2, "count": 3})["count"]
        items = [item for _, item in orders(0, end)]
        return {task: Counter(i for i in items if task_for(i, tasks) == task) for task in tasks}

    with running_on(storm) as before:
        deliver(0, 100)
        deliver(100, 200)
        before.kill(1)
        before.until_removed()
        until_gone(*before.notes("count", "start"))
    kafka.write(name, orders(200, 300))
    with running_on(squall) as after:
        deliver(300, 400)
        assert after.by_task("count", "restored") == {t: [c] for t, c in counts(200).items()}
        # A rebalance must not renumber the tasks, though it changes the number of workers.
        assert squall.squall("rebalance", name, "-w", 0, "-n", 1).returncode == 0
        after.notes("count", "restored", 6)
        deliver(400, 500)

    restored = after.by_task("count", "restored")
    assert all(own in restored[task] for task, own in counts(400).items())
    seen, expected = Counter(item for _, item in orders(0, 200)), set()
    for _, item in orders(200, 500):
        seen[item] += 1
        expected.add((item, seen[item]))
    got = after.notes("count", "got")
    assert sorted((key, item) for key, item, _ in got) == sorted(orders(200, 500))
    assert {(item, count) for _, item, count in got} == expected
