"""Spout to bolt through a real broker. The other tests that need one are heavy."""

from squall import Topology
from squall.connectors import KafkaBolt, KafkaSpout
from squall.testing import LocalCluster
from waiting import until


def test_a_topic_is_copied_and_only_the_record_that_is_refused_is_a_dead_letter(broker, name):
    records = [(b"%d" % number, b"\xff%d" % number) for number in range(100)]
    broker.write(broker.create(name, 2), [*records[:50], (None, b"no key"), *records[50:]])
    broker.create(f"{name}-out", config={"cleanup.policy": "compact"})
    broker.create(f"{name}-dead")

    class Copy(Topology):
        config = {"kafka.bootstrap.servers": broker.address, "kafka.group.id": name}
        spout = KafkaSpout.spec(
            topics=name, dead_letter_topic=f"{name}-dead", max_retries=0, commit_secs=0.1
        )
        bolt = KafkaBolt.spec(inputs=[spout], topic=f"{name}-out", value_field="value")

    with LocalCluster(Copy) as cluster:

        def is_committed():
            cluster.next_tuple("spout", 200)
            cluster.advance(0.01)
            return sum(broker.committed(name, name)) == 101

        until(is_committed, 90)
    copies = [(each.key(), each.value()) for each in broker.read(f"{name}-out")]
    assert sorted(copies) == sorted(records)
    assert [each.value() for each in broker.read(f"{name}-dead")] == [b"no key"]
