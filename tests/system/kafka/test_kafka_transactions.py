"""The bolt's transactions against a real broker."""

import random
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AclBinding

from chains import Source
from harness.broker import SMALL_JVM, Broker
from squall import Grouping, Topology
from squall.connectors import KafkaBolt
from squall.connectors.kafka import markers
from squall.connectors.kafka.client import Clients, FatalKafkaError
from squall.connectors.kafka.options import KafkaBoltOptions
from squall.connectors.kafka.transactions import TransactionalWriter
from squall.connectors.sink import Outage
from squall.sdk.options import OptionError
from squall.testing import LocalCluster
from waiting import until

pytestmark = pytest.mark.heavy
COMPACT = {"cleanup.policy": "compact"}


@pytest.fixture
def writer(broker, name):
    """Each call gives another task with the same writer's name."""
    opened = []

    def writer(on_wait=lambda _: None, writer_name=name, **options):
        usual = {"bootstrap_servers": broker.address, "topic": name}
        clients = Clients(SimpleNamespace(runtime_context=SimpleNamespace(error=print)))
        options = KafkaBoltOptions(**usual | options)
        opened.append(TransactionalWriter(clients, options, writer_name, on_wait))
        return opened[-1]

    yield writer
    for each in opened:
        each.close()


def records(topic, *values, key=b"k"):
    return {at: (topic, value, key) for at, value in enumerate(values)}


def written(broker, topic):
    return [each.value() for each in broker.read(topic)]


def test_a_stale_writer_neither_finishes_its_transaction_nor_repeats_it(broker, name, writer):
    broker.create(name)
    successor = writer()

    def take_over(_):
        if not taken:
            with closing(broker.consumer(settings={"isolation.level": "read_uncommitted"})) as raw:
                raw.assign([TopicPartition(name, 0, 0)])
                taken.append(until(lambda: raw.poll(0.1)))
            successor.write(1, records(name, b"1"))
            successor.write(2, records(name, b"2"))

    taken = []
    with pytest.raises(FatalKafkaError, match="fenced"):
        writer(take_over).write(1, records(name, b"1"))
    assert writer().write(1, records(name, b"1")) == {}  # one that connects late finds the marker
    assert written(broker, name) == [b"1", b"2"]


def test_storms_usual_properties_do_not_turn_transactions_off(broker, name, writer):
    properties = {"acks": "1", "retries": 0, "delivery.timeout.ms": 120_000, "max.in.flight": 9}
    broker.create(name)
    for _ in range(2):
        writer(properties=properties).write(1, records(name, b"1"))
    assert written(broker, name) == [b"1"]


def test_refusals_are_the_same_after_a_crash_however_many_they_are(broker, name, writer):
    broker.create(name, config=COMPACT)
    keys = random.Random(1).choices([b"k", None], k=60_000)
    batch = {at: (name, b"%d" % at, key) for at, key in enumerate(keys)}
    refused = writer().write(1, batch)
    assert sorted(refused) == [at for at, key in enumerate(keys) if key is None]
    assert len(markers.pages_of(refused)) > 1
    assert writer().write(1, batch) == refused
    assert written(broker, name) == [value for _, value, key in batch.values() if key]


@pytest.mark.parametrize("properties", [{}, {"compression.type": "lz4"}])
def test_only_records_above_the_topics_limit_are_refused(broker, name, writer, properties):
    broker.create(name, config={"max.message.bytes": str(256 << 10)})
    sizes = [10_000] * 60 + [300_000, 200_000, 400_000] + [10_000] * 60
    values = list(map(random.Random(1).randbytes, sizes))
    assert sorted(writer(properties=properties).write(1, records(name, *values))) == [60, 62]
    assert written(broker, name) == [each for each in values if len(each) < 256 << 10]


def test_a_missing_topic_is_refused_if_a_field_names_it_and_is_otherwise_waited_for(
    broker, name, writer
):
    other = broker.create(f"{name}-other")
    batch = {0: (name, b"0", None), 1: (other, b"1", None)}
    with pytest.raises(Outage, match=name):
        writer().write(1, batch)
    for _ in range(2):
        assert list(writer(topic=None, topic_field="to").write(1, batch)) == [0]
    assert written(broker, other) == [b"1"]


def test_a_marker_is_renewed_with_its_refusals(broker, name, writer):
    batch = {0: (broker.create(name, config=COMPACT), b"0", None), 1: (name, b"1", b"k")}
    (first := writer()).write(7, batch)
    before = broker.ends("__consumer_offsets")
    first.renew()
    assert broker.ends("__consumer_offsets") > before
    assert broker.committed(f"squall-{name}", name) == [7]
    assert list(writer().write(7, batch)) == [0]
    assert written(broker, name) == [b"1"]


class Crash(Exception):
    pass


@pytest.mark.parametrize("is_written", [False, True])
def test_one_task_finishes_what_two_had_committed(broker, name, tmp_path, is_written):
    broker.create(name, config=COMPACT)

    class Pairs(Source):
        outputs = ["key", "value"]

    class Crashing(KafkaBolt):
        def write(self, batches, transaction):
            if is_written:
                super().write(batches, transaction)
            raise Crash

    def cluster_of(sink, par):
        class Test(Topology):
            config = {"kafka.bootstrap.servers": broker.address, "topology.checkpoints": True}
            pairs = Pairs.spec()
            out = sink.spec(
                inputs={pairs: Grouping.fields("value")}, topic=name, value_field="value", par=par
            )

        return LocalCluster(Test, {"topology.state.url": f"sqlite:///{tmp_path}/state.db"})

    rows = [(None if number == 3 else "k", number) for number in range(20)]
    with cluster_of(Crashing, 2) as cluster, pytest.raises(Crash):
        cluster.feed("pairs", *rows)
    with cluster_of(KafkaBolt, 1) as cluster:
        cluster.restart("out")
        assert cluster.dead_letters("out") == [(None, 3)]
    assert sorted(map(int, written(broker, name))) == [number for key, number in rows if key]


def test_without_the_right_to_transactions_or_to_its_marker_it_names_eager(tmp_path, ports, writer):
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with Broker(tmp_path / "b", ports.reserve(), ports.reserve(), settings, SMALL_JVM) as strict:
        strict.start()
        options = {"bootstrap_servers": strict.address, "topic": strict.create("out")}
        assert writer(writer_name="free", **options).check()
        admin = strict.admin()
        for kind, name in ("TRANSACTIONAL_ID", "a"), ("GROUP", "b"):
            acl = AclBinding(kind, f"squall-{name}", "LITERAL", "User:other", "*", "ALL", "ALLOW")
            admin.create_acls([acl])[acl].result()
        strict.create("later")  # the broker hears of it after the rights
        for name in "a", "b":
            with pytest.raises(OptionError, match="eager=True"):
                writer(writer_name=name, **options).check()
