"""Kafka to count to Kafka through rollbacks, with a real broker."""

from collections import Counter

from kafka_pipelines import counting, results, run_until, running_counts
from squall.testing import LocalCluster


def test_each_count_is_written_once_through_crashes_of_every_component(broker, name):
    broker.create(name, 3), broker.create(f"{name}-out", 2)
    sent = Counter()
    conf = {"topology.checkpoint.interval.secs": 1}
    with LocalCluster(counting(broker, name), conf) as cluster:
        for victim in "clicks", "count", "counts":
            keys = [b"%d" % (number * number % 11) for number in range(100)]
            broker.write(name, [(key, "click") for key in keys])
            sent.update(keys)
            before = len(cluster.emitted("count"))
            run_until(cluster, lambda before=before: len(cluster.emitted("count")) > before)
            cluster.restart(victim)
        run_until(cluster, lambda: broker.committed(name, name) == broker.ends(name))
        assert len(cluster.emitted("count")) > sent.total()  # so some records were read again
    assert results(broker, name) == running_counts(sent)
