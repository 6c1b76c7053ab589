"""The spout in a topology with checkpoints, against a real broker."""

import json
from collections import Counter
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from kafka_pipelines import counting, results, run_until, running_counts, spout_conf
from squall import Bolt, Topology
from squall.checkpoints.messages import SplitState
from squall.connectors import KafkaBolt, KafkaSpout
from squall.testing import LocalCluster
from waiting import until

pytestmark = pytest.mark.heavy


class Picky(Bolt):
    def process(self, tup):
        if tup.values.value == "bad":
            raise ValueError("it is bad")


@pytest.fixture
def reading(broker, name, tmp_path):
    """Runs of one test share their state."""

    def reading(conf=(), par=1, **options):
        class Reading(Topology):
            config = spout_conf(broker, name) | {"topology.checkpoints": True}
            clicks = KafkaSpout.spec(par=par, **options)
            picky = Picky.spec(inputs=[clicks])

        conf = {"topology.state.url": f"sqlite:///{tmp_path}/state.db", **dict(conf)}
        return LocalCluster(Reading, conf, raise_errors=False)

    return reading


def numbered(*numbers):
    return [(None, str(each)) for each in numbers]


def values(cluster):
    return [each[-1] for each in cluster.emitted("clicks")]


def splits(cluster):
    return {each.name: each for spout in cluster.instances("clicks") for each in spout.splits()}


def states(cluster):
    return {name: each.state for name, each in splits(cluster).items()}


def move_group(broker, name, offset):
    with closing(broker.consumer(name)) as consumer:
        consumer.commit(offsets=[TopicPartition(name, 0, offset)], asynchronous=False)


def test_the_group_gives_the_first_start_and_the_checkpoint_every_later_one(broker, name, reading):
    broker.write(broker.create(name), numbered(*range(5)))
    move_group(broker, name, 3)
    with reading() as cluster:
        run_until(cluster, lambda: broker.committed(name, name) == [5])
        assert values(cluster) == ["3", "4"]
    move_group(broker, name, 1)
    broker.write(name, numbered(5))
    with reading({"storm.id": "second"}, start="earliest") as cluster:
        run_until(cluster, lambda: broker.committed(name, name) == [6])
        assert values(cluster) == ["5"]


def test_latest_is_the_same_place_after_a_crash_and_the_group_hears_only_of_commits(
    broker, name, reading
):
    broker.write(broker.create(name), numbered(0))
    with reading({"topology.checkpoint.interval.secs": 1}, start="latest") as cluster:
        run_until(cluster, lambda: "Reading" in "".join(cluster.logs("clicks")))
        broker.write(name, numbered(1))
        until(lambda: cluster.next_tuple("clicks") or values(cluster))
        cluster.instances("clicks")[0].deactivate()
        assert broker.committed(name, name) == [1]
        move_group(broker, name, 2)
        cluster.restart("clicks")
        run_until(cluster, lambda: values(cluster) == ["1", "1"])


def test_counts_are_exact_as_tasks_and_partitions_change(broker, name, tmp_path):
    broker.create(name, 3), broker.create(f"{name}-out", 2)
    conf = {"topology.state.url": f"sqlite:///{tmp_path}/state.db"}
    sent, admin = Counter(), broker.admin()
    for par, partitions in (2, 4), (3, 5), (1, 6):
        with LocalCluster(counting(broker, name, par), conf) as cluster:
            admin.create_partitions([NewPartitions(name, partitions)])[name].result()
            until(lambda partitions=partitions: len(broker.ends(name)) == partitions)
            keys = [b"%d" % (number % 40) for number in range(200)]
            broker.write(name, [(key, "click") for key in keys])
            sent.update(keys)
            run_until(cluster, lambda: broker.committed(name, name) == broker.ends(name))
    assert results(broker, name) == running_counts(sent)


@pytest.mark.parametrize("refresh_secs", [0.2, 4])
def test_a_recreated_topic_is_counted_exactly(broker, name, refresh_secs):
    """With a late refresh, the client has read from the new topic before that is noticed."""
    broker.write(broker.create(name), [("ann", "click")] * 100)
    broker.create(f"{name}-out")
    with LocalCluster(counting(broker, name, 1), {"kafka.refresh.secs": refresh_secs}) as cluster:
        run_until(cluster, lambda: broker.committed(name, name) == [100])
        broker.delete(name)
        broker.write(broker.create(name), [("ann", "click")] * 150)
        run_until(cluster, lambda: len(cluster.emitted("count")) >= 250)
        cluster.restart("clicks")
        run_until(cluster, lambda: broker.committed(name, name) == [150])
    assert results(broker, name) == running_counts({b"ann": 250})


def test_a_topic_that_was_recreated_between_two_runs_is_read_whole(broker, name, reading):
    broker.write(broker.create(name), numbered(0))
    with reading() as cluster:
        run_until(cluster, lambda: values(cluster))
    broker.delete(name)
    broker.write(broker.create(name), numbered(7, 8))
    with reading(start="latest") as cluster:
        run_until(cluster, lambda: values(cluster))
        assert values(cluster) == ["7", "8"]
        assert "was deleted" in cluster.errors("clicks")[0]


def test_splits_hold_time_back_until_they_are_found_and_read(broker, name, reading):
    with reading() as cluster:
        run_until(cluster, lambda: cluster.errors("clicks"))
        assert list(states(cluster).values()) == [SplitState.BEHIND]
        broker.write(broker.create(name, 2), numbered(0), partition=1)
        unread = {f"{name}/0": SplitState.CAUGHT_UP, f"{name}/1": SplitState.BEHIND}
        until(lambda: states(cluster) == unread)
        assert splits(cluster)[f"{name}/0"].lag == 0
        until(lambda: splits(cluster)[f"{name}/1"].lag == 1)
        run_until(cluster, lambda: values(cluster))
        assert states(cluster) == dict.fromkeys(unread, SplitState.CAUGHT_UP)


def test_the_least_advanced_partition_is_read_first_and_the_others_stay_whole(
    broker, name, reading
):
    broker.create(name, 3)
    for number in range(3):
        broker.write(name, numbered(*range(30_000)), partition=number)
    with reading(
        {"topology.checkpoint.interval.secs": 1}, fields=["partition", "offset"]
    ) as cluster:
        run_until(cluster, lambda: "Reading" in "".join(cluster.logs("clicks")))
        (spout,) = cluster.instances("clicks")
        until(lambda: spout._input._read() and len(spout._input._chunks) == 3)
        for least in 2, 0, 1:
            times = {f"{name}/{number}": int(number != least) for number in range(3)}
            spout.runtime_context.split_times = times
            cluster.next_tuple("clicks")
            assert cluster.emitted("clicks")[-1][0] == least
        until(lambda: cluster.next_tuple("clicks", 20) or len(values(cluster)) >= 90_000)
        emitted = cluster.emitted("clicks")
    for number in range(3):
        assert [offset for each, offset in emitted if each == number] == list(range(30_000))


def test_a_job_ends_at_the_offsets_of_its_start_even_after_a_crash(broker, name, reading):
    broker.create(name, 2)
    producer = broker.producer({"transactional.id": name})
    producer.init_transactions(60)
    for value, end in ("kept", producer.commit_transaction), ("no", producer.abort_transaction):
        producer.begin_transaction()
        producer.produce(name, value, partition=0)
        producer.flush()
        end(60)
    job = {"topology.until.done": True, "topology.keep.open": True}

    def is_done():
        return set(states(cluster).values()) == {SplitState.FINISHED}

    with reading(job | {"storm.id": "first"}) as cluster:
        until(
            lambda: len(states(cluster)) == 2 and not cluster.advance(1) and cluster.logs("clicks")
        )
        admin = broker.admin()
        admin.create_partitions([NewPartitions(name, 3)])[name].result()
        until(lambda: len(broker.ends(name)) == 3)
        for number in range(3):
            broker.write(name, numbered(number), partition=number)
        cluster.restart("clicks")
        run_until(cluster, is_done)
        assert values(cluster) == ["kept"]
        assert all(each.done == each.total for each in splits(cluster).values())
    with reading(job | {"storm.id": "second"}, par=2) as cluster:
        run_until(cluster, is_done)
        assert sorted(values(cluster)) == ["0", "1", "2"]
        assert broker.committed(name, name) == broker.ends(name)


def test_dead_letters_reach_their_topic_once_it_exists_and_hold_nothing_up(broker, name, reading):
    data = [b"1", b"{\xff", b'"bad"', b'"%b"' % (b"x" * 9000), b"2"]
    broker.write(broker.create(name), [(b"\xff", each) for each in data], headers={"own": b"h"})
    dead = f"{name}-dead"
    conf = {"topology.max.tuple.bytes": 8192, "topology.message.timeout.secs": 2}
    with reading(conf, value_format="json", dead_letter_topic=dead) as cluster:
        run_until(cluster, lambda: "Cannot yet send" in "".join(cluster.errors("clicks")))
        assert values(cluster) == [1, "bad", 2] and broker.committed(name, name) == [5]
        assert [each[2] for each in cluster.dead_letters("clicks")] == [1, 3]
        cluster.restart("clicks")
        broker.create(dead)
        run_until(cluster, lambda: len(broker.read(dead)) >= 3)
        run_until(cluster, lambda: not cluster.instances("clicks")[0]._input._forwarder.is_busy)
        cluster.advance(2)
        cluster.restart("clicks")
        cluster.advance(5)
        assert cluster.instances("clicks")[0]._input._forwarder is None  # nothing is sent again
    letters = {dict(each.headers())["squall.offset"]: each for each in broker.read(dead)}
    assert {k: v.value() for k, v in letters.items()} == {b"%d" % n: data[n] for n in (1, 2, 3)}
    assert {each.key() for each in letters.values()} == {b"\xff"}
    assert letters[b"3"].headers()[0] == ("own", b"h")
    assert b"topology.max.tuple.bytes" in dict(letters[b"3"].headers())["squall.reason"]
    assert dict(letters[b"2"].headers())["squall.component"] == b"picky"


@pytest.mark.parametrize("has_topic", [True, False])
def test_a_job_ends_after_its_dead_letters_are_sent_or_cannot_be(broker, name, reading, has_topic):
    broker.write(broker.create(name), numbered(*["{"] * 2500, 7))
    dead = broker.create(f"{name}-dead") if has_topic else f"{name}-dead"
    job = {"topology.until.done": True}
    with reading(job, value_format="json", dead_letter_topic=dead) as cluster:
        until(lambda: cluster.next_tuple("clicks", 20) or values(cluster) == [7])
        cluster.end_input()
        assert len(cluster.dead_letters("clicks")) == 2500
        if has_topic:
            assert sum(broker.ends(dead)) == 2500


@pytest.mark.parametrize("eager", [False, True])
def test_what_the_sink_is_refused_reaches_the_dead_letter_topic(broker, name, eager):
    broker.write(broker.create(name), [("a", "1"), (None, '{"no":"key"}'), ("b", "2")])
    broker.create(f"{name}-out", config={"cleanup.policy": "compact"})

    class Copy(Topology):
        config = spout_conf(broker, name) | {"topology.checkpoints": True}
        clicks = KafkaSpout.spec(dead_letter_topic=broker.create(f"{name}-dead"))
        copies = KafkaBolt.spec(
            inputs=[clicks], topic=f"{name}-out", value_field="value", eager=eager
        )

    with LocalCluster(Copy) as cluster:
        run_until(cluster, lambda: broker.read(f"{name}-dead"))
    assert [each.value() for each in broker.read(f"{name}-out")] == [b"1", b"2"]
    assert [json.loads(each.value()) for each in broker.read(f"{name}-dead")] == [{"no": "key"}]
